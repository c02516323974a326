//! Heartbeats that stay damaged.

use std::time::Duration;

use hylock_core::{Lapse, Report};
use hylock_sim::{Life, NodeId, Setup};

use crate::stage::*;

const RIDE: Duration = Duration::from_secs(20);

fn brisk() -> Setup {
    let mut setup = one_row(Setup::default());
    setup.timings.ride_through = RIDE;
    setup
}

fn destroy(sim: &mut Story, node: NodeId) {
    let offset = sim.layout().heartbeat(sim.slot(node));
    sim.damage(offset);
}

/// Destroys each of the node's pulses as it lands.
fn keep_destroying(sim: &mut Story, node: NodeId, span: Duration) {
    let (slot, end) = (sim.slot(node), sim.now() + span);
    while sim.now() < end {
        destroy(sim, node);
        sim.run_until("a pulse landed", |it| {
            it.legible_heartbeat(slot).is_some() || it.now() >= end
        });
    }
}

/// Nobody saw her last pulses, which raised her ceiling.
#[test]
fn those_who_knew_a_dead_host_break_it_and_tokens_go_on_rising() {
    let (mut sim, [ada, bob]) = hosts_in(Setup { token_window: 4, ..brisk() }, Way::Disk);
    sim.touch(ada, "vm", Exclusive);
    sim.until_scan(bob);
    sim.run_for(MOMENT);
    sim.pause(bob, BEAT);
    for _ in 0..30 {
        sim.touch(ada, "vm", Exclusive);
    }
    sim.acquire(ada, "vm", Exclusive);
    sim.vanish(ada);
    // Her last pulse may still be on its way.
    sim.run_for(MOMENT);
    destroy(&mut sim, ada);
    let grant = sim.touch(bob, "vm", Exclusive);
    assert!(grant.abandoned && grant.token > 1 << 40, "{grant:?}");

    // The verdict serves those who never knew her.
    let cy = sim.newcomer("cy");
    assert!(!sim.touch(cy, "vm", Exclusive).abandoned);
}

/// It may have had a journal, so only an operator can say that its locks are free.
#[test]
fn a_dead_host_that_nobody_knew_waits_for_forget() {
    let (mut sim, [ada]) = hosts_in(brisk(), Way::Links);
    let slot = sim.slot(ada);
    sim.acquire(ada, "vm", Exclusive);
    sim.vanish(ada);
    destroy(&mut sim, ada);
    let bob = sim.newcomer("bob");
    assert!(!sim.can_take(bob, "vm", Exclusive));
    assert!(sim.has_logged(bob, &Report::Illegible(slot)));

    let waiter = sim.request(bob, "vm", Exclusive);
    assert!(sim.forget(slot));
    assert!(sim.granted(waiter).abandoned);
    let heir = sim.newcomer_in("cy", slot);
    assert!(sim.nodes[heir].id().generation > sim.nodes[ada].id().generation);
}

#[test]
fn a_host_whose_pulses_are_all_destroyed_stops_before_it_is_broken() {
    let (mut sim, [ada, bob]) = hosts_in(brisk(), Way::Links);
    sim.acquire(ada, "vm", Exclusive);
    let waiter = sim.request(bob, "vm", Exclusive);
    sim.run_for(LEASE * 2);
    keep_destroying(&mut sim, ada, RIDE + LEASE + GRACE + BEAT * 3);
    assert_eq!(sim.nodes[ada].lapse, Some(Lapse::Illegible));
    assert!(sim.granted(waiter).abandoned);
}

/// Now and then Ada's scan finds her heartbeat sound, and Bob's never does.
#[test]
fn one_sound_read_among_many_does_not_keep_it_going() {
    let (mut sim, [ada, bob]) = hosts_in(brisk(), Way::Disk);
    sim.acquire(ada, "vm", Exclusive);
    sim.request(bob, "vm", Exclusive);
    for _ in 0..5 {
        keep_destroying(&mut sim, ada, BEAT * 7);
        sim.hold_reads(bob, BEAT * 3);
        sim.run_for(BEAT * 5 / 2);
    }
    assert_eq!(sim.nodes[ada].lapse, Some(Lapse::Illegible));
}

/// Bob could read nothing in between, when the heartbeat was sound.
#[test]
fn damage_in_two_reads_far_apart_is_no_death() {
    let (mut sim, [ada, bob]) = hosts_in(brisk(), Way::Disk);
    sim.acquire(ada, "vm", Exclusive);
    for _ in 0..3 {
        sim.hold_reads(bob, Duration::ZERO);
        keep_destroying(&mut sim, ada, BEAT * 3);
        destroy(&mut sim, ada);
        sim.hold_reads(bob, FOR_GOOD);
        sim.run_for(RIDE);
    }
    assert_eq!(sim.nodes[ada].life, Life::Member);
    assert_eq!(sim.verdict(sim.slot(ada)).generation, 0);
}
