//! The same conversation, carried by the disk.

use hylock_core::format::ClaimState::Managed;
use hylock_sim::{Life, Setup};

use crate::stage::*;

/// L34: a watcher polls the row and the owner's heartbeat, and a pulsing owner keeps its lock.
#[test]
fn a_held_lock_is_watched_until_it_is_released() {
    let (mut sim, [ada, bob]) = hosts_by(Way::Disk);
    let holder = sim.acquire(ada, "vm", Exclusive);
    let waiter = sim.request(bob, "vm", Exclusive);
    for _ in 0..3 {
        let before = sim.nodes[bob].counts;
        assert!(sim.still_waits_after(waiter, LEASE));
        let after = sim.nodes[bob].counts;
        assert!(after.row_reads >= before.row_reads + 9 && after.scans >= before.scans + 9);
    }
    assert!(sim.heartbeat_of(bob).wanted.contains(sim.layout().row_of(b"vm")));

    sim.release(holder);
    assert!(!sim.still_waits_after(waiter, BEAT / 2));
    sim.granted(waiter);
}

/// L35: an idle claim passes to a watcher only when its own host withdraws it.
#[test]
fn no_timer_takes_an_idle_lock_from_a_live_host() {
    let mut setup = Setup::default();
    setup.timings.keep = BEAT * 2;
    let (mut sim, [ada, bob]) = hosts_in(setup, Way::Disk);
    sim.touch(ada, "vm", Exclusive);
    sim.run_for(BEAT);
    sim.pause(ada, BEAT * 7);

    let waiter = sim.request(bob, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, BEAT * 6));
    assert_eq!(sim.shown(ada, "vm"), Managed);
    assert!(!sim.granted(waiter).abandoned);
    assert_eq!((sim.claim(ada, "vm"), sim.nodes[ada].life), (None, Life::Member));
}

/// L38: there is no manager and no quorum, so one survivor with no network is enough.
#[test]
fn locking_outlasts_a_lost_network_and_every_other_host() {
    let (mut sim, nodes @ [ada, bob, cy, di, ed]) = hosts();
    sim.run_for(LEASE * 2);
    nodes.into_iter().for_each(|machine| sim.isolate(machine, FOR_GOOD));
    for node in nodes {
        assert!(!sim.touch(node, "vm", Exclusive).abandoned);
    }

    for node in [ada, bob, cy, di] {
        sim.acquire(node, &format!("vm-{node}"), Exclusive);
        sim.vanish(node);
    }
    for node in [ada, bob, cy, di] {
        assert!(sim.touch(ed, &format!("vm-{node}"), Exclusive).abandoned);
    }
}

/// Keeping a lock that was wanted through the disk would only slow the next asker.
#[test]
fn a_lock_asked_for_through_the_disk_is_freed_on_release() {
    let (mut sim, [ada, bob]) = hosts_by(Way::Disk);
    sim.touch(ada, "vm", Exclusive);
    let (_, wait) = sim.timed_touch(bob, "vm");
    assert!(wait < BEAT * 2, "Ada did not yield before her claim ran out");

    sim.run_for(MOMENT);
    assert!(sim.claims("vm").is_empty());
    assert_eq!(sim.nodes[ada].counts.lock_messages + sim.nodes[bob].counts.lock_messages, 0);
}

/// A published want is honoured even by a host that believes its link to be good.
#[test]
fn a_link_that_works_only_one_way_starves_nobody() {
    for (from, to) in [(0, 1), (1, 0)] {
        let (mut sim, [ada, bob]) = hosts();
        sim.cut_one_way(from, to, FOR_GOOD);
        for node in [ada, bob].repeat(3) {
            assert!(sim.timed_touch(node, "vm").1 < BEAT * 4);
        }
    }
}

/// A host weakens its claim to what it holds, which lets a compatible asker in.
#[test]
fn a_reader_with_an_exclusive_claim_makes_way_for_another() {
    let (mut sim, [ada, bob]) = hosts_by(Way::Disk);
    sim.touch(ada, "vm", Exclusive);
    sim.acquire(ada, "vm", Shared);
    assert_eq!(sim.claim(ada, "vm").unwrap().active, Exclusive);

    sim.acquire(bob, "vm", Shared);
    assert_eq!(sim.claim(ada, "vm").unwrap().active, Shared);
}

/// When the network comes back, so do hand-offs with no I/O.
#[test]
fn hosts_return_to_their_links() {
    let (mut sim, [ada, bob]) = hosts();
    sim.touch(ada, "vm", Exclusive);
    sim.isolate(ada, BEAT * 5);
    sim.touch(bob, "vm", Exclusive);
    sim.run_for(BEAT * 10);
    for node in [ada, bob, ada, bob] {
        sim.touch(node, "vm", Exclusive);
        sim.run_for(BEAT * 2);
    }
    let cost = sim.cost_of(|sim| assert!(sim.can_take(ada, "vm", Exclusive)));
    assert_eq!(cost, Cost { messages: 2, ..NOTHING });
}
