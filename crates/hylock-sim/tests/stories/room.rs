//! What happens when a host's cell fills up.

use hylock_core::Refusal;
use hylock_sim::{NodeId, Setup};

use crate::stage::*;

/// Each host has one sector for all its locks.
fn cramped<const N: usize>() -> (Story, [NodeId; N]) {
    let mut setup = one_row(Setup::default());
    setup.geometry.cell_sectors = 1;
    hosts_in(setup, Way::Links)
}

/// Names of a length at which two values and a claim fit in a sector, and three values do not.
fn long_names() -> [String; 3] {
    ["a", "b", "c"].map(|letter| letter.repeat(60))
}

/// Idle claims never stand in the way of a new one.
#[test]
fn a_full_cell_evicts_its_longest_idle_claims() {
    let (mut sim, [ada]) = cramped();
    sim.acquire(ada, "held", Exclusive);
    let names: Vec<_> = (0..30).map(|number| format!("vm-{number}")).collect();
    for name in &names {
        sim.touch(ada, name, Exclusive);
    }
    let is_kept: Vec<_> = names.iter().map(|name| sim.claim(ada, name).is_some()).collect();
    assert!(!is_kept[0] && is_kept[28] && is_kept.is_sorted(), "{is_kept:?}");
    assert!(sim.claim(ada, "held").is_some());
}

/// An evicted lock is as good as FREE: others take it unasked, and its last host must stake.
#[test]
fn an_evicted_lock_is_not_reused() {
    let (mut sim, [ada, bob]) = cramped();
    for number in 0..30 {
        sim.touch(ada, &format!("vm-{number}"), Exclusive);
    }
    sim.acquire(bob, "vm-0", Exclusive);
    assert!(sim.sent(bob, "ASK").is_empty());
    assert!(!sim.can_take(ada, "vm-0", Exclusive));
}

/// With nothing idle to evict the request fails, on that host alone and until something is.
#[test]
fn a_cell_full_of_held_locks_refuses_another() {
    let (mut sim, [ada, bob]) = cramped();
    let name = |number| format!("{number:0140}");
    let holders = [0, 1].map(|number| sim.acquire(ada, &name(number), Exclusive));
    let third = sim.request(ada, &name(2), Exclusive);
    assert_eq!(sim.refusal(third), Some(Refusal::RowFull));
    assert!(!sim.can_take(bob, &name(0), Exclusive));
    assert!(sim.can_take(bob, &name(2), Exclusive));

    sim.finish(holders[0]);
    assert!(sim.can_take(ada, &name(2), Exclusive));
}

/// Values are never evicted, so they fill a cell until they are deleted.
#[test]
fn deleting_a_value_gives_its_room_back() {
    let (mut sim, [ada]) = cramped();
    let [first, second, third] = long_names();
    sim.store(ada, &first, b"1");
    sim.store(ada, &second, b"2");
    let holder = sim.acquire(ada, &third, Exclusive);
    sim.set_value(holder, b"3");
    assert_eq!(sim.refusal(holder), Some(Refusal::RowFull));
    sim.finish(holder);

    sim.store(ada, &first, b"");
    sim.run_for(KEEP + BEAT);
    sim.store(ada, &third, b"3");
    assert!(sim.values(&first).is_empty());
    assert_eq!(&*sim.touch(ada, &second, Shared).value, b"2");
}

/// The room comes back even for a claim that cannot be staked without it.
#[test]
fn deleted_values_do_not_keep_a_claim_out() {
    let (mut sim, [ada]) = cramped();
    for value in [&b"set"[..], b""] {
        sim.store(ada, &"a".repeat(140), value);
    }
    sim.run_for(KEEP * 2);
    for _ in 0..3 {
        let client = sim.request(ada, &"b".repeat(200), Exclusive);
        if sim.refusal(client).is_none() {
            return;
        }
        sim.run_for(KEEP * 2);
    }
    panic!("the cell is still full, of nothing");
}
