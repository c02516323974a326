//! Lockspaces with a primitive: a SCSI reservation around joining and around taking a free lock.

use hylock_core::Report;
use hylock_core::format::Primitive;
use hylock_sim::{Life, NodeId, Setup, Sim};

use crate::stage::*;

const BOTH: [Primitive; 2] = [Primitive::Scsi2, Primitive::Scsi3];

fn hosts_with<const N: usize>(primitive: Primitive) -> (Story, [NodeId; N]) {
    hosts_in(Setup { primitive, ..Setup::default() }, Way::Links)
}

fn taken(sim: &Sim) -> u64 {
    sim.nodes.iter().map(|node| node.counts.reservations).sum()
}

fn breaks(sim: &Sim) -> usize {
    let reports = sim.nodes.iter().flat_map(|node| &node.reports);
    reports.filter(|(_, it)| *it == Report::BreakingReservation).count()
}

/// Leaves the node with the reservation, and a stake that it has not begun.
fn until_reserved(sim: &mut Story, node: NodeId) {
    sim.request(node, "fresh", Exclusive);
    sim.run_until("it reserved", |sim| sim.reserved_by == Some(node));
}

/// L13, L19: read, reserve, stake, read, release.
#[test]
fn a_free_lock_is_read_first_and_then_staked_under_the_reservation() {
    for primitive in BOTH {
        let (mut sim, [ada, _]) = hosts_with(primitive);
        let before = sim.nodes[ada].counts;
        let client = sim.request(ada, "vm", Exclusive);
        sim.run_until("it reserved", |sim| sim.reserved_by == Some(ada));
        let counts = sim.nodes[ada].counts;
        assert_eq!(
            (counts.row_reads, counts.row_writes),
            (before.row_reads + 1, before.row_writes)
        );
        sim.run_until("it was granted", |sim| {
            assert_eq!(sim.reserved_by, Some(ada));
            sim.clients[client].holds.is_some()
        });
        sim.run_for(MOMENT);
        assert_eq!(
            (sim.reserved_by, sim.nodes[ada].counts.reservations),
            (None, before.reservations + 1)
        );
    }
}

/// Whether Bob can write to the disk while Ada has it reserved. Afterwards, he always can.
fn lets_others_write(primitive: Primitive) -> bool {
    let (mut sim, [ada, bob]) = hosts_with(primitive);
    let holder = sim.acquire(bob, "vm", Exclusive);
    until_reserved(&mut sim, ada);
    sim.hold_reads(ada, BEAT * 3 / 4);
    sim.set_value(holder, b"new");
    sim.run_for(BEAT / 2);
    assert_eq!(sim.reserved_by, Some(ada));
    let has_written = !sim.values("vm").is_empty();
    sim.run_until("Bob's value landed", |sim| !sim.values("vm").is_empty());
    sim.assert_unharmed(bob);
    has_written
}

/// L14: a SCSI-2 reservation shuts other hosts out of the whole disk, but only briefly.
#[test]
fn other_hosts_wait_out_a_scsi2_reservation() {
    assert!(!lets_others_write(Primitive::Scsi2));
}

/// L15: under a SCSI-3 reservation, other hosts' I/O goes on.
#[test]
fn other_hosts_work_through_a_scsi3_reservation() {
    assert!(lets_others_write(Primitive::Scsi3));
}

#[test]
fn joining_takes_the_reservation_and_the_default_takes_none() {
    for primitive in BOTH {
        let mut sim = Story::new(Setup { primitive, ..Setup::default() }, Way::Links, 0);
        let machine = sim.machine("ada");
        let ada = sim.start_with(machine, |config| config.only_slot = Some(0));
        sim.run_until("it shut the door", |sim| sim.has_shut_door(0));
        assert_eq!(sim.reserved_by, Some(machine));
        sim.until_life(ada, Life::Member);
        sim.depart(ada);
        assert_eq!((sim.reserved_by, taken(&sim)), (None, 1));
    }
    let (mut sim, [ada]) = hosts();
    sim.touch(ada, "vm", Exclusive);
    assert_eq!(taken(&sim), 0);
}

/// L17, L21: not even the first hand-off, in which the asker stakes a claim.
#[test]
fn reuse_and_hand_off_take_no_reservation() {
    for primitive in BOTH {
        let (mut sim, [ada, bob]) = hosts_with(primitive);
        sim.touch(ada, "vm", Exclusive);
        let before = taken(&sim);
        for turn in 0..1000 {
            sim.touch([ada, ada, bob][turn % 3], "vm", Exclusive);
        }
        assert_eq!(taken(&sim), before);
        sim.run_for(KEEP + BEAT);
        sim.touch(bob, "vm", Exclusive);
        assert_eq!(taken(&sim), before + 1);
    }
}

/// L13: whoever loses the race hears that the lock is not free.
#[test]
fn of_two_that_race_for_a_free_lock_one_wins() {
    for primitive in BOTH {
        let (mut sim, nodes) = hosts_with::<2>(primitive);
        let tries = nodes.map(|node| sim.request_try(node, "vm", Exclusive));
        let refusals = tries.map(|client| sim.refusal(client));
        assert_eq!(refusals.iter().flatten().count(), 1);
    }
}

/// L36: once for the right to break the host, and once for each lock that it left.
#[test]
fn a_dead_host_is_broken_and_its_lock_taken_under_the_reservation() {
    for primitive in BOTH {
        let (mut sim, [ada, bob]) = hosts_with(primitive);
        sim.acquire(ada, "vm", Exclusive);
        let before = taken(&sim);
        sim.vanish(ada);
        sim.run_until("it was broken", |sim| crate::props::is_cleared(sim, ada));
        sim.run_for(BEAT);
        assert_eq!(taken(&sim), before + 1);
        assert!(sim.touch(bob, "vm", Exclusive).abandoned);
        assert_eq!(taken(&sim), before + 2);
    }
}

/// Under SCSI-2 the survivor's pulses fail too, and its only witness is the dead host.
#[test]
fn a_host_that_dies_with_the_reservation_costs_nobody_a_lease() {
    for (primitive, wants_a_lock) in
        [(Primitive::Scsi2, false), (Primitive::Scsi2, true), (Primitive::Scsi3, true)]
    {
        let (mut sim, [ada, bob]) = hosts_with(primitive);
        sim.run_for(LEASE + BEAT * 3);
        assert_eq!(sim.witnesses(bob), [ada].into());
        until_reserved(&mut sim, ada);
        sim.vanish(ada);
        if wants_a_lock {
            assert!(sim.timed_touch(bob, "other").1 < LEASE / 2);
        }
        sim.run_for(LEASE * 3);
        sim.assert_unharmed(bob);
        assert_eq!((sim.reserved_by, breaks(&sim)), (None, 1));
    }
}

#[test]
fn a_newcomer_breaks_a_reservation_that_no_member_is_left_to_break() {
    for primitive in BOTH {
        let (mut sim, [ada]) = hosts_with(primitive);
        until_reserved(&mut sim, ada);
        sim.vanish(ada);
        let bob = sim.newcomer("bob");
        sim.touch(bob, "other", Exclusive);
    }
}

#[test]
fn a_holder_that_was_only_paused_goes_on_after_its_reservation_is_broken() {
    for primitive in BOTH {
        let (mut sim, [ada, bob]) = hosts_with(primitive);
        until_reserved(&mut sim, ada);
        sim.pause(ada, LEASE / 2);
        let winner = sim.acquire(bob, "fresh", Exclusive);
        sim.run_for(LEASE);
        sim.finish(winner);
        sim.granted(winner - 1);
        sim.assert_unharmed(ada);
    }
}

#[test]
fn a_stake_that_stalls_gives_the_reservation_up_unasked() {
    let (mut sim, [ada, _]) = hosts_with(Primitive::Scsi2);
    until_reserved(&mut sim, ada);
    sim.hold_reads(ada, LEASE / 2);
    sim.run_for(BEAT * 3 / 2);
    assert_eq!(sim.reserved_by, None);
    sim.run_for(LEASE);
    assert_eq!(breaks(&sim), 0);
}

#[test]
fn a_bystander_keeps_pulsing_while_others_reserve_without_pause() {
    let (mut sim, [ada, bob, cy]) = hosts_with(Primitive::Scsi2);
    for machine in &mut sim.machines {
        machine.storage.latency = BEAT / 100;
    }
    let (start, before) = (sim.now(), sim.heartbeat_of(cy).pulse);
    for number in 0..400 {
        let clients = [ada, bob].map(|node| sim.request(node, &format!("{node}-{number}"), Shared));
        for client in clients {
            sim.granted(client);
            sim.finish(client);
        }
    }
    let beats = (sim.now() - start).as_secs();
    assert!(beats > LEASE.as_secs() && sim.heartbeat_of(cy).pulse - before >= beats - 2);
    [ada, bob, cy].into_iter().for_each(|node| sim.assert_unharmed(node));
    assert_eq!(breaks(&sim), 0);
}
