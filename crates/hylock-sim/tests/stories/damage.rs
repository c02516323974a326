//! Sectors that have been destroyed. Damage never means "free".

use hylock_core::format::{Knock, RowImage};
use hylock_core::{JoinError, Slot};
use hylock_sim::{Life, NodeId, Setup};

use crate::stage::*;

fn hosts_of_one_row<const N: usize>(way: Way) -> (Story, [NodeId; N]) {
    hosts_in(one_row(Setup::default()), way)
}

/// Destroys the sector that a slot's first entries go in.
fn damage_cell(sim: &mut Story, slot: Slot) {
    let offset = sim.layout().row(0).sector(slot, 0);
    sim.damage(offset);
}

fn is_sound(sim: &Story, slot: Slot) -> bool {
    let layout = sim.layout().row(0);
    let bytes = &sim.disk_bytes()[layout.sector(0, 0) as usize..];
    RowImage { layout, band: layout.last_band(), bytes }.cell(slot).damage().is_none()
}

/// The damage counts as a claim until the holder has written the real one again.
#[test]
fn damage_does_not_free_a_live_hosts_lock() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_of_one_row(way);
        let (holder, slot) = (sim.acquire(ada, "vm", Exclusive), sim.slot(ada));
        sim.set_value(holder, b"kept");
        sim.run_for(BEAT);
        damage_cell(&mut sim, slot);

        let waiter = sim.request(bob, "vm", Exclusive);
        assert!(sim.still_waits_after(waiter, BEAT * 3));
        assert!(is_sound(&sim, slot) && sim.claim(ada, "vm").is_some());
        sim.release(holder);
        let grant = sim.granted(waiter);
        assert_eq!((&*grant.value, grant.abandoned), (&b"kept"[..], false));
    }
}

/// A host mends its cell when asked, even in a row that it has never used.
#[test]
fn a_live_host_repairs_a_cell_that_holds_others_up() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_of_one_row(way);
        let slot = sim.slot(ada);
        damage_cell(&mut sim, slot);
        sim.pause(ada, BEAT * 3);

        let waiter = sim.request(bob, "vm", Exclusive);
        assert!(sim.still_waits_after(waiter, BEAT * 2));
        assert!(!sim.granted(waiter).abandoned);
        assert!(is_sound(&sim, slot));
    }
}

/// It may hide a writer's claim on any lock of the row.
#[test]
fn damage_in_a_dead_hosts_cell_is_abandonment() {
    let (mut sim, [ada, bob]) = hosts_of_one_row(Way::Links);
    let (holder, slot) = (sim.acquire(ada, "vm", Exclusive), sim.slot(ada));
    sim.run_for(BEAT);
    sim.vanish(ada);
    damage_cell(&mut sim, slot);

    for name in ["vm", "never used"] {
        assert!(sim.touch(bob, name, Exclusive).abandoned, "{name}");
        assert!(sim.clients[holder].was_lost);
    }
    sim.run_for(KEEP + BEAT);
    assert!(!sim.touch(bob, "vm", Exclusive).abandoned, "Bob has tidied up");
}

/// The repair keeps a dead mark on the whole row, in place of whatever was lost.
#[test]
fn a_slots_next_host_repairs_its_cell_and_remembers_the_loss() {
    let (mut sim, [ada, bob]) = hosts_of_one_row(Way::Links);
    let (_, slot) = (sim.acquire(ada, "vm", Exclusive), sim.slot(ada));
    sim.kill(ada);
    sim.until_life(ada, Life::Ended);
    damage_cell(&mut sim, slot);

    let heir = sim.newcomer_in("cy", slot);
    sim.touch(heir, "other", Shared);
    sim.run_for(MOMENT);
    assert!(is_sound(&sim, slot));
    assert!(sim.touch(bob, "vm", Shared).abandoned);
}

/// Nothing can have been lost there, and the slot's first host mends it.
#[test]
fn damage_in_an_unused_cell_stops_nobody() {
    let (mut sim, [ada]) = hosts_of_one_row(Way::Links);
    damage_cell(&mut sim, 7);
    let (grant, wait) = sim.timed_touch(ada, "vm");
    assert!(!grant.abandoned && wait < BEAT * 2);

    let bob = sim.newcomer_in("bob", 7);
    assert!(!sim.touch(bob, "vm", Exclusive).abandoned);
    assert!(is_sound(&sim, 7));
}

/// A band mark that cannot be read may have been set.
#[test]
fn a_damaged_band_mark_hides_no_host() {
    let (mut sim, [ada]) = hosts_in(one_row(with_slots(16)), Way::Links);
    sim.touch(ada, "other", Exclusive);
    let far = sim.newcomer_in("far", 12);
    sim.acquire(far, "vm", Exclusive);
    let mark = sim.layout().row(0).mark(0);
    sim.damage(mark);
    assert!(!sim.can_take(ada, "vm", Exclusive));
}

/// The next pulse writes it again, and meanwhile nobody takes the slot or its locks.
#[test]
fn a_damaged_heartbeat_mends_itself() {
    let (mut sim, [ada, bob]) = hosts();
    sim.acquire(ada, "vm", Exclusive);
    let (owner, offset) = (sim.heartbeat_of(ada).owner, sim.layout().heartbeat(sim.slot(ada)));
    sim.hold_writes(ada, BEAT * 3);
    sim.damage(offset);
    sim.run_for(BEAT * 2);
    assert!(!sim.can_take(bob, "vm", Exclusive));

    sim.run_for(BEAT * 3);
    assert_eq!((sim.heartbeat_of(ada).owner, sim.nodes[ada].life), (owner, Life::Member));
}

/// The error names the slot, and what is wrong with it.
#[test]
fn nobody_joins_through_a_damaged_heartbeat_or_door() {
    let mut sim = Story::new(with_slots(2), Way::Links, 0);
    let layout = sim.layout();
    sim.damage(layout.heartbeat(0));
    sim.damage(layout.admission(1, Knock::Y));
    let machine = sim.machine("ada");
    let ada = sim.start(machine);
    sim.until_life(ada, Life::Ended);
    let error = JoinError::NoSlot { live: 0, stuck: vec![1], damaged: vec![0] };
    assert_eq!(sim.nodes[ada].join_error, Some(error));

    assert!(sim.forget(1));
    let ada = sim.join(machine);
    assert_eq!(sim.slot(ada), 1);
}

/// The other copy serves.
#[test]
fn one_damaged_superblock_costs_nothing() {
    for offset in [0, 4096] {
        let (mut sim, [ada]) = hosts();
        sim.acquire(ada, "vm", Exclusive);
        sim.damage(offset);
        sim.run_for(LEASE * 2);
        let bob = sim.newcomer("bob");
        assert!(!sim.can_take(bob, "vm", Exclusive));
    }
}
