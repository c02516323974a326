//! Exactly how much I/O and how many messages each way of getting a lock takes.

use hylock_core::Grant;
use hylock_core::format::ClaimState::{Locked, Managed};
use hylock_sim::NodeId;

use crate::stage::*;

const STAKE: Cost = Cost { writes: 1, reads: 1, messages: 0 };

fn cost_of_touch(sim: &mut Story, node: NodeId, name: &str) -> Cost {
    sim.cost_of(|sim| {
        let _: Grant = sim.touch(node, name, Exclusive);
    })
}

/// L17: a MANAGED lock is retaken with no I/O, and the disk catches up later.
#[test]
fn reuse_costs_nothing() {
    let (mut sim, [ada, _bob]) = hosts();
    sim.touch(ada, "vm", Exclusive);
    sim.run_for(BEAT);
    for _ in 0..100 {
        assert_eq!(cost_of_touch(&mut sim, ada, "vm"), NOTHING);
    }

    let holder = sim.request(ada, "vm", Exclusive);
    assert_eq!(sim.clients[holder].holds, Some(Exclusive));
    assert_eq!(sim.shown(ada, "vm"), Managed);
    sim.run_for(BEAT);
    assert_eq!(sim.shown(ada, "vm"), Locked);
}

/// L18: once `keep` has run out, the host goes to the disk again.
#[test]
fn a_lock_left_idle_too_long_is_staked_afresh() {
    let (mut sim, [ada]) = hosts();
    sim.touch(ada, "vm", Exclusive);
    sim.run_for(KEEP - BEAT);
    assert_eq!(cost_of_touch(&mut sim, ada, "vm"), NOTHING);
    sim.run_for(KEEP + BEAT);
    assert_eq!(cost_of_touch(&mut sim, ada, "vm"), STAKE);
}

/// L19: with no claim, a host writes one and only then reads, to learn whether to take or ask.
#[test]
fn the_read_that_decides_follows_the_write() {
    let (mut sim, [ada, bob]) = hosts();
    sim.hold_writes(ada, BEAT);
    let cost = sim.cost_of(|sim| {
        let client = sim.request(ada, "vm", Exclusive);
        assert!(sim.still_waits_after(client, BEAT / 2));
    });
    assert_eq!(cost, Cost { reads: 0, ..STAKE });

    // Bob's whole stake overtakes Ada's write, so it is her read that must see him.
    let holder = sim.acquire(bob, "vm", Exclusive);
    sim.run_for(BEAT * 2);
    assert!(!sim.heard(ada, "IN USE").is_empty());
    assert_eq!(sim.clients[holder].holds, Some(Exclusive));
}

/// L21: a lock changes hands in one message round, however slow the disk is.
#[test]
fn a_hand_off_needs_no_disk() {
    let (mut sim, [ada, bob]) = hosts();
    sim.touch(ada, "vm", Exclusive);
    sim.touch(bob, "vm", Exclusive);
    sim.run_for(BEAT);
    [ada, bob].into_iter().for_each(|machine| sim.stall_storage(machine, LEASE));

    for node in [ada, bob].repeat(20) {
        assert_eq!(cost_of_touch(&mut sim, node, "vm"), Cost { messages: 2, ..NOTHING });
    }
}

/// IN USE is for a wait that lasts.
#[test]
fn a_short_wait_costs_no_more_messages_than_none() {
    let (mut sim, [ada, bob]) = hosts();
    sim.touch(bob, "vm", Exclusive);
    let holder = sim.acquire(ada, "vm", Exclusive);
    let cost = sim.cost_of(|sim| {
        let waiter = sim.request(bob, "vm", Exclusive);
        assert!(sim.still_waits_after(waiter, MOMENT / 5));
        sim.release(holder);
        sim.granted(waiter);
    });
    assert_eq!(cost.messages, 2);
}

/// A free lock takes a stake and nothing more, with a network or without.
#[test]
fn a_free_lock_costs_one_write_and_one_read() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, _bob, _cy]) = hosts_by(way);
        for name in ["a", "b", "c", "d", "e"] {
            assert_eq!(cost_of_touch(&mut sim, ada, name), STAKE);
        }
    }
}

/// An asker with no claim stakes one, and then asks once.
#[test]
fn a_first_hand_off_costs_a_stake_and_one_round() {
    let (mut sim, [ada, bob]) = hosts();
    sim.touch(ada, "vm", Exclusive);
    sim.run_for(BEAT);
    let cost = cost_of_touch(&mut sim, bob, "vm");
    assert_eq!((cost.reads, cost.messages), (1, 2));
    // A second write may publish the ticket that the read made it draw again.
    assert!((1..=2).contains(&cost.writes), "{cost:?}");
}

/// Readers do not stand in each other's way, so they have nothing to say.
#[test]
fn a_second_reader_asks_nobody() {
    let (mut sim, [ada, bob]) = hosts();
    sim.acquire(ada, "vm", Shared);
    sim.run_for(BEAT);
    assert_eq!(sim.cost_of(|sim| assert!(sim.can_take(bob, "vm", Shared))), STAKE);
}

/// A slot's later hosts read their cell before they first write it.
#[test]
fn a_reused_slot_costs_one_more_read_for_each_row() {
    let (mut sim, [ada]) = hosts_in(one_row(with_slots(1)), Way::Links);
    sim.depart(ada);
    let bob = sim.newcomer("bob");
    assert_eq!(cost_of_touch(&mut sim, bob, "first"), Cost { reads: 2, ..STAKE });
    assert_eq!(cost_of_touch(&mut sim, bob, "second"), STAKE);
}

/// A lock that is taken all the time writes its displayed state about once a beat.
#[test]
fn a_busy_lock_seldom_touches_the_disk() {
    let (mut sim, [ada]) = hosts();
    sim.touch(ada, "vm", Exclusive);
    let cost = sim.cost_of(|sim| {
        for _ in 0..1000 {
            sim.touch(ada, "vm", Exclusive);
            sim.run_for(BEAT / 100);
        }
    });
    assert!(cost.reads == 0 && (10..=15).contains(&cost.writes), "{cost:?} in ten beats");
}

/// A read stops at the first band mark that no host has set.
#[test]
fn a_row_read_is_short_however_many_slots_there_are() {
    for slots in [16, 64, 1000] {
        let (mut sim, [ada, _bob]) = hosts_in(one_row(with_slots(slots)), Way::Links);
        assert_eq!(cost_of_touch(&mut sim, ada, "vm"), STAKE);
        assert_eq!(sim.nodes[ada].counts.row_bytes_read, 8 * 4096 + 512, "{slots} slots");
    }
}

/// A host in a later band sets the marks first, so a short read never misses it.
#[test]
fn a_host_in_a_later_band_is_seen() {
    for slot in [8, 16, 63, 199] {
        let (mut sim, [ada]) = hosts_in(one_row(with_slots(200)), Way::Links);
        sim.touch(ada, "other", Exclusive);
        let far = sim.newcomer_in("far", slot);
        let holder = sim.acquire(far, "vm", Exclusive);
        assert!(!sim.can_take(ada, "vm", Exclusive), "slot {slot}");

        // Its value outlives it, so reads stay long.
        sim.finish(holder);
        sim.store(far, "left", b"behind");
        sim.depart(far);
        let bob = sim.newcomer("bob");
        assert_eq!(&*sim.touch(bob, "left", Shared).value, b"behind");
    }
}
