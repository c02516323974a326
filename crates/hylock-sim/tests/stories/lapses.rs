//! Each way in which a lease ends, and what follows.

use hylock_core::format::{Heartbeat, SlotState, Stage, Superblock, Verdict};
use hylock_core::{Bytes, Lapse, Refusal, Uuid};
use hylock_sim::{Life, NodeId, Setup};

use crate::stage::*;

/// Why Ada's lease ends after `fault`. Her holder must be stopped, and her waiter refused.
fn lapse_after(fault: impl FnOnce(&mut Story, NodeId)) -> (Story, Lapse) {
    let (mut sim, [ada]) = hosts();
    let holder = sim.acquire(ada, "vm", Exclusive);
    let waiter = sim.request(ada, "vm", Exclusive);
    sim.run_for(BEAT);
    fault(&mut sim, ada);

    assert_eq!(sim.refusal(waiter), Some(Refusal::NoLease));
    sim.until_life(ada, Life::Ended);
    assert!(sim.clients[holder].was_lost);
    let lapse = sim.nodes[ada].lapse.expect("it lapsed");
    (sim, lapse)
}

/// L11: a host that loses the disk loses its heartbeat and its locks together.
#[test]
fn a_host_that_loses_the_disk_lets_go_before_anyone_takes_over() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        let holder = sim.acquire(ada, "vm", Exclusive);
        let waiter = sim.request(bob, "vm", Exclusive);
        sim.stall_storage(ada, FOR_GOOD);

        assert!(sim.granted(waiter).abandoned);
        assert!(sim.clients[holder].stopped_at.is_some_and(|at| at < sim.now()));
        assert_eq!(sim.nodes[ada].lapse, Some(Lapse::StorageLost));
    }
}

/// A host that wakes after its deadline stays lapsed, and frees its slot.
#[test]
fn a_long_pause_ends_the_lease() {
    let (sim, lapse) = lapse_after(|sim, ada| sim.pause(ada, LEASE + BEAT));
    assert_eq!((lapse, sim.heartbeat_of(0).state), (Lapse::Paused, SlotState::Stopped));
}

/// Its slot is freed only once its hung writes have returned.
#[test]
fn a_stall_past_the_ride_through_ends_the_lease() {
    let (sim, lapse) = lapse_after(|sim, ada| {
        sim.stall_storage(ada, RIDE_THROUGH * 2);
        sim.run_for(RIDE_THROUGH * 2 - BEAT);
        assert_eq!(sim.nodes[ada].life, Life::Lapsed);
    });
    assert_eq!((lapse, sim.heartbeat_of(0).state), (Lapse::StorageLost, SlotState::Stopped));
}

/// Its witnesses may be accusing it by then, so it cannot wait for the ride-through.
#[test]
fn losing_both_the_disk_and_the_witnesses_ends_the_lease() {
    let (mut sim, [ada, _bob, _cy]) = hosts();
    sim.run_for(LEASE * 2);
    let holder = sim.acquire(ada, "vm", Exclusive);
    sim.stall_storage(ada, FOR_GOOD);
    sim.isolate(ada, FOR_GOOD);

    sim.run_for(LEASE + GRACE + BEAT);
    assert_eq!(sim.nodes[ada].lapse, Some(Lapse::Unwitnessed));
    assert!(sim.clients[holder].was_lost);
}

/// The lock must not move on before the journal has been replayed.
#[test]
fn a_writers_death_ends_the_lease_of_a_host_with_a_journal() {
    let mut sim = Story::new(Setup::default(), Way::Links, 0);
    let machine = sim.machine("ada");
    let ada = sim.start_with(machine, |config| config.profile.journal = Bytes::truncating("j"));
    sim.until_life(ada, Life::Member);
    let [reader, writer] =
        [("a", Shared), ("b", Exclusive)].map(|(name, mode)| sim.acquire(ada, name, mode));

    sim.kill_client(reader);
    assert_eq!(sim.nodes[ada].lapse, None);
    sim.kill_client(writer);
    assert_eq!(sim.nodes[ada].lapse, Some(Lapse::JournalUnfinished));
}

/// A stall or a spell of errors that ends in time costs nothing.
#[test]
fn a_shorter_stall_is_ridden_through() {
    for way in BOTH_WAYS {
        let (mut sim, nodes @ [ada, bob, cy]) = hosts_by(way);
        sim.run_for(LEASE * 2);
        let holders = nodes.map(|node| sim.acquire(node, &format!("vm-{node}"), Exclusive));
        sim.stall_storage(ada, RIDE_THROUGH - BEAT * 7);
        sim.fail_storage(bob, RIDE_THROUGH - BEAT * 7);
        let waiter = sim.request(cy, "vm-0", Exclusive);

        assert!(sim.still_waits_after(waiter, RIDE_THROUGH * 2));
        assert!(holders.iter().all(|&holder| sim.clients[holder].holds.is_some()));
    }
}

/// Two hosts must never share a slot, so the one that notices goes.
#[test]
fn another_owner_in_the_slot_ends_the_lease() {
    let (_, lapse) = lapse_after(|sim, ada| {
        let other = Heartbeat { owner: Uuid([1; 16]), generation: 2, ..sim.heartbeat_of(ada) };
        let write = other.write(&sim.layout(), sim.slot(ada));
        // Otherwise her next pulse might cover it before she had looked.
        sim.hold_writes(ada, BEAT * 3);
        sim.plant(write);
    });
    assert_eq!(lapse, Lapse::SlotTaken);
}

/// A restored snapshot may have lost any claim.
#[test]
fn storage_that_goes_back_in_time_ends_the_lease() {
    let (_, lapse) = lapse_after(|sim, ada| {
        let snapshot = sim.disk_bytes().to_vec();
        sim.run_for(BEAT * 3);
        sim.hold_writes(ada, BEAT * 3);
        sim.overwrite(0, &snapshot);
    });
    assert_eq!(lapse, Lapse::RolledBack);
}

/// However it came there, and at either stage.
#[test]
fn a_verdict_on_the_host_ends_the_lease() {
    for stage in [Stage::Breaking, Stage::Clear] {
        let (_, lapse) = lapse_after(|sim, ada| {
            let verdict = Verdict { generation: 1, stage, ..Verdict::default() };
            let write = verdict.write(&sim.layout(), sim.slot(ada));
            sim.plant(write);
        });
        assert_eq!(lapse, Lapse::Broken);
    }
}

/// Formatting again gives the lockspace another UUID.
#[test]
fn another_lockspace_on_the_device_ends_the_lease() {
    let (_, lapse) = lapse_after(|sim, _| {
        let old = Superblock::decode(sim.disk_bytes()).unwrap();
        sim.overwrite(0, &Superblock { uuid: Uuid([1; 16]), ..old }.encode());
    });
    assert_eq!(lapse, Lapse::SpaceReplaced);
}

/// Not even a lock that it keeps, and could otherwise grant with no I/O.
#[test]
fn a_host_that_wakes_too_late_grants_nothing() {
    let (mut sim, [ada]) = hosts();
    sim.acquire(ada, "vm", Shared);
    sim.pause(ada, LEASE + BEAT);
    let reader = sim.request(ada, "vm", Shared);
    assert_eq!(sim.refusal(reader), Some(Refusal::NoLease));
}

/// The host's own next pulse must not cover the evidence before it has looked.
#[test]
fn a_rollback_between_beats_is_always_noticed() {
    for take in 0..20 {
        let mut sim = Story::new(hylock_sim::Setup::default(), Way::Links, take);
        let ada = sim.newcomer("ada");
        sim.run_for(BEAT * 5 / 2);
        let snapshot = sim.disk_bytes().to_vec();
        sim.acquire(ada, "vm", Exclusive);
        sim.run_for(BEAT * 3);
        sim.overwrite(0, &snapshot);
        sim.run_for(LEASE * 3);
        assert_eq!(sim.nodes[ada].lapse, Some(Lapse::RolledBack));
    }
}

#[test]
fn a_client_that_dies_while_its_host_is_paused_leaves_no_hold_behind() {
    let (mut sim, [ada, bob]) = hosts();
    sim.touch(ada, "vm", Exclusive);
    sim.pause(ada, BEAT);
    let client = sim.request(ada, "vm", Exclusive);
    sim.pause(ada, BEAT * 2);
    sim.kill_client(client);
    sim.run_for(BEAT * 3);
    assert!(sim.can_take(bob, "vm", Exclusive));
}
