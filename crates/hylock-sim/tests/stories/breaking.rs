//! Taking over from hosts that have died.

use hylock_core::format::{SlotState, Stage, Verdict};
use hylock_sim::{Life, NodeId};

use crate::stage::*;

fn is_broken(sim: &Story, node: NodeId) -> bool {
    let verdict = sim.verdict(sim.slot(node));
    (verdict.generation, verdict.stage) == (sim.nodes[node].id().generation, Stage::Clear)
}

/// L31: a read with no conflicting claim needs no reply, but being the same machine is no claim.
#[test]
fn a_restarted_machine_waits_for_its_own_old_lock() {
    let (mut sim, [ada]) = hosts();
    sim.acquire(ada, "vm", Exclusive);
    sim.vanish(ada);
    sim.reboot(ada);
    let again = sim.join(ada);
    assert_ne!(sim.slot(again), sim.slot(ada));

    let waiter = sim.request(again, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, LEASE + GRACE));
    assert!(sim.granted(waiter).abandoned && is_broken(&sim, ada));
    assert!(sim.heard(again, "GRANTED").is_empty());
}

/// L36: a dead host is broken once, after its lease and grace, and then its locks can be staked.
#[test]
fn a_dead_hosts_locks_are_taken_over_whether_held_or_idle() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob, cy]) = hosts_by(way);
        sim.run_for(LEASE * 2);
        sim.acquire(ada, "held", Exclusive);
        sim.touch(ada, "idle", Exclusive);
        sim.vanish(ada);

        let waiters = [(bob, "held"), (cy, "idle")].map(|(it, name)| sim.request(it, name, Shared));
        sim.run_for(LEASE + GRACE - BEAT);
        assert!(waiters.iter().all(|&waiter| sim.clients[waiter].is_waiting));
        assert!(waiters.iter().all(|&waiter| sim.granted(waiter).abandoned));
        sim.run_for(LEASE);
        assert!(is_broken(&sim, ada));
        assert_eq!(sim.nodes[bob].counts.verdicts + sim.nodes[cy].counts.verdicts, 2);
    }
}

/// H12: a verdict voids all of a silent host's claims, and nobody else writes its heartbeat.
#[test]
fn a_silent_heartbeat_is_cleared_by_verdict() {
    let (mut sim, [ada, bob]) = hosts();
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        sim.acquire(ada, name, Exclusive);
    }
    sim.vanish(ada);
    sim.run_for(MOMENT);
    let last_words = sim.heartbeat_of(ada);

    sim.run_for(RIDE_THROUGH + LEASE * 2);
    assert!(is_broken(&sim, ada), "though nobody was waiting");
    assert_eq!(sim.heartbeat_of(ada), last_words);
    assert!(names.iter().all(|name| sim.timed_touch(bob, name).1 < MOMENT));
}

/// H13: the pulses of a slot's next host do not keep the last one's claims alive.
#[test]
fn a_restarted_host_does_not_inherit_its_locks() {
    let (mut sim, [ada, bob]) = hosts();
    sim.acquire(ada, "vm", Exclusive);
    sim.kill(ada);
    sim.until_life(ada, Life::Ended);
    let again = sim.join(ada);
    assert_eq!(sim.slot(again), sim.slot(ada));

    assert!(sim.claim(ada, "vm").is_some());
    let taker = sim.request_try(bob, "vm", Exclusive);
    assert!(sim.granted(taker).abandoned);
    assert!(!sim.can_take(again, "vm", Exclusive));
}

/// With no witness to say otherwise, a silent host may be riding through a stall.
#[test]
fn without_a_network_a_takeover_waits_out_the_ride_through() {
    let (mut sim, [ada, bob]) = hosts_by(Way::Disk);
    sim.acquire(ada, "vm", Exclusive);
    sim.vanish(ada);
    let (_, wait) = sim.timed_touch(bob, "vm");
    assert!((RIDE_THROUGH + GRACE - BEAT..RIDE_THROUGH + GRACE + BEAT * 5).contains(&wait));
}

/// STOPPED is the machine's own word that the holders are gone, so it needs no verdict.
#[test]
fn a_killed_process_is_taken_over_as_soon_as_its_holders_are_gone() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        let holder = sim.acquire(ada, "vm", Exclusive);
        let waiter = sim.request(bob, "vm", Exclusive);
        sim.run_for(BEAT);
        sim.kill(ada);

        assert!(sim.granted(waiter).abandoned);
        assert!(sim.now() - sim.clients[holder].stopped_at.unwrap() < BEAT / 2);
        assert_eq!(sim.heartbeat_of(ada).state, SlotState::Stopped);
        assert_eq!(sim.verdict(sim.slot(ada)), Verdict::default());
    }
}

/// A write of the killed process could otherwise land on the slot's next host.
#[test]
fn a_slot_is_not_stopped_while_a_write_hangs() {
    let (mut sim, [ada]) = hosts();
    sim.hold_writes(ada, BEAT * 6);
    sim.request(ada, "vm", Exclusive);
    sim.kill(ada);
    sim.hold_writes(ada, BEAT * 5);
    sim.run_for(BEAT * 4);
    assert_eq!(sim.heartbeat_of(ada).state, SlotState::InUse);

    let slot = sim.slot(ada);
    sim.run_until("Ada was stopped", |sim| sim.heartbeat(slot).state == SlotState::Stopped);
    assert!(sim.claim(ada, "vm").is_some(), "her write landed first");
}

/// BREAKING voids nothing, and a dead breaker's reserved lock stops nobody.
#[test]
fn a_breaker_that_dies_is_replaced() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob, cy]) = hosts_by(way);
        let (_, slot) = (sim.acquire(ada, "vm", Exclusive), sim.slot(ada));
        sim.vanish(ada);
        sim.run_until("Ada was judged", |sim| sim.verdict(slot).generation == 1);
        let (breaker, heir) =
            if sim.nodes[bob].counts.verdicts > 0 { (bob, cy) } else { (cy, bob) };
        sim.vanish(breaker);

        let waiter = sim.request(heir, "vm", Exclusive);
        assert!(sim.still_waits_after(waiter, LEASE));
        assert_eq!(sim.verdict(slot).stage, Stage::Breaking);
        assert!(sim.granted(waiter).abandoned && is_broken(&sim, ada));
    }
}

/// A verdict covers generations up to the one that it names.
#[test]
fn a_late_verdict_does_not_touch_the_slots_next_host() {
    let (mut sim, [ada, bob]) = hosts();
    let slot = sim.slot(ada);
    sim.depart(ada);
    let heir = sim.newcomer_in("cy", slot);
    sim.acquire(heir, "vm", Exclusive);

    for stage in [Stage::Breaking, Stage::Clear] {
        let verdict = Verdict { generation: 1, stage, ..Verdict::default() };
        let write = verdict.write(&sim.layout(), slot);
        sim.plant(write);
        sim.run_for(BEAT * 3);
        assert!(!sim.can_take(bob, "vm", Exclusive));
    }
}
