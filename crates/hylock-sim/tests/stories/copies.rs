//! Copies of the disk, and of a machine.

use hylock_core::{JoinError, Lapse, Report};
use hylock_sim::{Life, Setup};

use crate::props::*;
use crate::stage::*;

/// Neither side can know that it has the true one. The checker watches for grants and
/// acknowledgements between them.
#[test]
fn two_witnesses_on_two_copies_do_not_both_go_on() {
    for take in 0..8 {
        let (mut sim, [ada, bob]) = elders_with(take, |_| {});
        sim.acquire(ada, "vm", Exclusive);
        let waiter = sim.request(bob, "vm", Exclusive);
        sim.run_for(BEAT);
        sim.excuse_storage();
        sim.clone_disk(&[bob]);
        assert!(sim.still_waits_after(waiter, BEAT * 2));
        sim.run_for(BEAT * 4);
        assert!([ada, bob].iter().any(|&it| sim.nodes[it].lapse == Some(Lapse::Diverged)));
    }
}

#[test]
fn one_host_on_a_copy_stops_and_the_others_go_on() {
    for take in 0..8 {
        let (mut sim, [ada, bob, cy]) = elders_with(take, |_| {});
        sim.acquire(ada, "vm", Exclusive);
        sim.acquire(cy, "db", Exclusive);
        sim.run_for(BEAT);
        sim.excuse_storage();
        sim.clone_disk(&[cy]);
        assert!(sim.touch(bob, "db", Exclusive).abandoned);
        let lapses = [ada, bob, cy].map(|it| sim.nodes[it].lapse);
        assert_eq!(lapses, [None, None, Some(Lapse::Diverged)]);
        assert!(sim.has_logged(ada, &Report::Estranged(sim.nodes[cy].id())));
    }
}

/// Cy cannot hear that it is on a copy, so its locks must not be broken while it runs.
#[test]
fn the_many_stop_if_the_one_does_not() {
    let (mut sim, [ada, bob, cy]) = elders();
    sim.excuse_storage();
    sim.clone_disk(&[cy]);
    [ada, bob].into_iter().for_each(|it| sim.cut_one_way(it, cy, FOR_GOOD));
    sim.run_for(LEASE + GRACE);
    assert_eq!([ada, bob].map(|it| sim.nodes[it].lapse), [Some(Lapse::Diverged); 2]);
}

/// They are too young to be witnesses, so they have not spoken since the copy was made.
#[test]
fn a_first_request_from_another_copy_is_not_granted() {
    let (mut sim, [ada, bob]) = hosts();
    sim.touch(ada, "vm", Exclusive);
    sim.excuse_storage();
    sim.clone_disk(&[bob]);
    sim.run_for(BEAT * 5);
    let waiter = sim.request(bob, "vm", Exclusive);
    sim.run_for(BEAT * 2);
    assert_eq!(sim.clients[waiter].grant, None);
    assert_eq!(sim.sent(ada, "GRANTED"), [""; 0]);
}

/// A backup may be opened without harm to those who use the original.
#[test]
fn a_host_that_joins_a_copy_is_a_stranger() {
    let (mut sim, [ada, bob]) = elders();
    sim.acquire(ada, "vm", Exclusive);
    let machine = sim.machine("cy");
    sim.excuse_storage();
    sim.clone_disk(&[machine]);
    let cy = sim.join(machine);
    let waiter = sim.request(cy, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, LEASE * 3));
    [ada, bob].into_iter().for_each(|it| sim.assert_unharmed(it));
    assert_eq!(sim.heard(cy, ""), [""; 0]);
}

#[test]
fn a_cloned_machine_takes_neither_the_slot_nor_the_locks_of_its_original() {
    let (mut sim, [ada]) = hosts_in(Setup::default(), Way::Links);
    sim.acquire(ada, "vm", Exclusive);
    let clone = sim.clone_machine(ada);
    let twin = sim.join(clone);
    assert_ne!(sim.slot(twin), sim.slot(ada));
    assert!(!sim.can_take(twin, "vm", Exclusive));
}

/// The folder says that Ada has exited. Her pulses show that its word is worth nothing.
#[test]
fn a_clone_that_has_seen_its_original_run_never_reuses_its_slot() {
    let (mut sim, [ada]) = hosts_in(with_slots(1), Way::Links);
    let clone = sim.clone_machine(ada);
    let twin = sim.start(clone);
    sim.run_for(BEAT * 3);
    assert!(sim.has_logged(twin, &Report::FolderCopied(sim.nodes[ada].id())));
    sim.stall_storage(ada, FOR_GOOD);
    sim.run_until("the clone gave up", |sim| sim.nodes[twin].life != Life::Joining);
    let error = JoinError::NoSlot { live: 0, stuck: vec![0], damaged: vec![] };
    assert_eq!(sim.nodes[twin].join_error, Some(error));
}
