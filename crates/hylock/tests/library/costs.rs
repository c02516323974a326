//! How much I/O and how many messages each way of getting a lock takes.

use hylock::Mode::{Exclusive, Shared};
use hylock::{FormatOptions, Space, Stats};

use crate::rig::*;

fn cost(space: &Space, action: impl FnOnce()) -> Stats {
    let before = space.stats();
    action();
    space.stats() - before
}

fn take(space: &Space, name: &str) {
    drop(space.lock_timeout(name, Exclusive, PATIENCE).unwrap());
}

fn writes_and_reads(stats: Stats) -> (u64, u64) {
    (stats.lock_writes, stats.lock_reads)
}

#[test]
fn a_free_lock_takes_one_write_and_one_read() {
    let rig = Rig::with(&small(still()));
    let [ada, _bob] = rig.hosts(["ada", "bob"]);
    for name in ["a", "b", "c", "d"] {
        let cost = cost(&ada, || take(&ada, name));
        assert_eq!((writes_and_reads(cost), cost.messages_sent), ((1, 1), 0));
    }
}

#[test]
fn a_reused_slot_reads_once_more_when_it_first_touches_a_row() {
    let rig = Rig::with(&FormatOptions { hosts: 1, locks: Some(2), ..small(still()) });
    assert_eq!(rig.superblock().geometry.rows, 1);
    rig.host("ada").close().unwrap();
    let bob = rig.successor("bob");
    assert_eq!(writes_and_reads(cost(&bob, || take(&bob, "a"))), (1, 2));
    assert_eq!(writes_and_reads(cost(&bob, || take(&bob, "b"))), (1, 1));
}

#[test]
fn taking_a_lock_again_costs_nothing() {
    let rig = Rig::with(&small(still()));
    let ada = rig.host("ada");
    take(&ada, "job");
    let cost = cost(&ada, || {
        for _ in 0..1000 {
            take(&ada, "job");
            ada.try_lock("job", Shared).unwrap().convert(Exclusive).unwrap();
        }
    });
    assert_eq!(cost, Stats::default());
}

#[test]
fn a_hand_off_between_hosts_with_claims_takes_two_messages_and_no_io() {
    let rig = Rig::with(&small(still()));
    let [ada, bob] = rig.hosts(["ada", "bob"]);
    let round = || [&ada, &bob].into_iter().for_each(|space| take(space, "job"));
    round();
    round();
    let before = [ada.stats(), bob.stats()];
    (0..100).for_each(|_| round());
    for cost in [ada.stats() - before[0], bob.stats() - before[1]] {
        assert_eq!((writes_and_reads(cost), cost.membership_io), ((0, 0), 0));
        assert_eq!(cost.messages_sent, 200, "a request and a grant in each round");
    }
}
