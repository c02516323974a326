//! Telling the next holder that a writer died.

use hylock_core::Mode::{ConcurrentWrite, ProtectedWrite};
use hylock_sim::{Life, NodeId};

use crate::stage::*;

fn kill_holder(sim: &mut Story, node: NodeId, name: &str, mode: Mode) {
    let holder = sim.acquire(node, name, mode);
    sim.kill_client(holder);
    sim.wait(holder);
}

/// Its host lives, and records the death before anyone else is let in.
#[test]
fn a_killed_writer_leaves_the_lock_abandoned() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        let holder = sim.acquire(ada, "vm", Exclusive);
        let waiter = sim.request(bob, "vm", Shared);
        sim.run_for(BEAT * 2);
        sim.hold_writes(ada, BEAT * 2);
        sim.kill_client(holder);

        assert!(sim.still_waits_after(waiter, BEAT));
        assert!(sim.granted(waiter).abandoned);
        assert_ne!(sim.claim(ada, "vm").unwrap().dead, 0);
    }
}

/// Whether the client dies or its whole host, only a write mode leaves anything to tidy up.
#[test]
fn only_the_death_of_a_writer_is_told() {
    let (mut sim, [ada, bob]) = hosts();
    for mode in Mode::ALL {
        kill_holder(&mut sim, ada, &format!("client {mode}"), mode);
        sim.acquire(ada, &format!("host {mode}"), mode);
    }
    sim.vanish(ada);
    for mode in Mode::ALL {
        let writes = [ConcurrentWrite, ProtectedWrite, Exclusive].contains(&mode);
        for name in [format!("client {mode}"), format!("host {mode}")] {
            assert_eq!(sim.touch(bob, &name, Exclusive).abandoned, writes, "{name}");
        }
    }
}

/// Readers and concurrent writers are told, and change nothing.
#[test]
fn only_a_sole_writer_ends_an_abandonment() {
    for sole in [ProtectedWrite, Exclusive] {
        let (mut sim, [ada, bob, cy]) = hosts();
        sim.acquire(ada, "vm", Exclusive);
        sim.vanish(ada);
        for (node, mode) in [(bob, Shared), (cy, ConcurrentWrite), (cy, Shared), (bob, sole)] {
            assert!(sim.touch(node, "vm", mode).abandoned, "{mode}");
        }
        assert!(!sim.touch(cy, "vm", Shared).abandoned);

        sim.depart(bob);
        let di = sim.newcomer("di");
        assert!(!sim.touch(di, "vm", Exclusive).abandoned);
    }
}

/// The hold of a writer that was told lasts until its clean mark is on the disk.
#[test]
fn tidying_up_is_durable_before_the_lock_moves_on() {
    let (mut sim, [ada, bob]) = hosts();
    kill_holder(&mut sim, ada, "vm", Exclusive);
    let tidier = sim.acquire(bob, "vm", Exclusive);
    let waiter = sim.request(ada, "vm", Exclusive);
    sim.hold_writes(bob, BEAT * 2);
    sim.release(tidier);

    assert!(sim.still_waits_after(waiter, BEAT) && sim.clients[tidier].is_waiting);
    assert!(!sim.granted(waiter).abandoned);
}

/// A writer that dies while tidying up has not tidied up.
#[test]
fn a_second_death_keeps_the_lock_abandoned() {
    let (mut sim, [ada, bob, cy]) = hosts();
    kill_holder(&mut sim, ada, "vm", Exclusive);
    let tidier = sim.acquire(bob, "vm", Exclusive);
    sim.set_value(tidier, b"half done");
    sim.wait(tidier);
    sim.kill(bob);
    assert!(sim.touch(cy, "vm", Exclusive).abandoned);
}

/// A host that leaves withdraws its write claims, so nothing is left to look like a death.
#[test]
fn a_clean_leave_is_not_a_death() {
    let (mut sim, [ada, bob, cy]) = hosts();
    sim.kill(cy);
    sim.touch(ada, "vm", Exclusive);
    sim.depart(ada);
    assert!(!sim.touch(bob, "vm", Exclusive).abandoned);
}

/// The next host writes over the dead one's claim, and leaves a dead mark in its place.
#[test]
fn a_slots_next_host_preserves_an_abandonment() {
    let (mut sim, [ada, bob]) = hosts_in(one_row(with_slots(2)), Way::Links);
    sim.acquire(ada, "vm", Exclusive);
    sim.kill(ada);
    sim.until_life(ada, Life::Ended);
    for name in ["cy", "di"] {
        let heir = sim.newcomer(name);
        sim.touch(heir, "other", Exclusive);
        sim.depart(heir);
    }
    let [(_, mark)] = sim.claims("vm")[..] else { panic!("not one entry") };
    assert!(mark.active == Mode::Null && mark.dead != 0, "{mark:?}");
    assert!(sim.touch(bob, "vm", Exclusive).abandoned);
}

/// An operator can drop the marks on names that nobody will take again. Values stay.
#[test]
fn clearing_marks_frees_their_room() {
    let (mut sim, [ada]) = hosts_in(with_slots(1), Way::Links);
    let names = ["a", "b", "c", "d", "e", "f"];
    sim.store(ada, "valued", b"kept");
    for name in names {
        sim.acquire(ada, name, Exclusive);
    }
    sim.kill(ada);
    sim.until_life(ada, Life::Ended);

    let operator = sim.newcomer("operator");
    sim.clear_marks(operator);
    sim.run_until("the marks were cleared", |sim| sim.nodes[operator].has_cleared_marks);
    assert!(names.iter().all(|name| sim.claims(name).is_empty()));
    assert_eq!(sim.values("valued")[0].1.value.to_vec(), b"kept");
}
