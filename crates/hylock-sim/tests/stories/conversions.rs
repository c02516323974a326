//! Changing the mode of a hold.

use hylock_core::Mode::{ConcurrentWrite, ProtectedWrite};
use hylock_core::Refusal;

use crate::stage::*;

/// Past the active mode a conversion stakes again; within it, it is free.
#[test]
fn converting_costs_a_stake_only_when_the_claim_must_grow() {
    let (mut sim, [ada]) = hosts();
    let holder = sim.acquire(ada, "vm", Shared);
    let mut cost_of_converting = |mode| {
        sim.cost_of(|sim| {
            sim.convert(holder, mode, false);
            assert_eq!(sim.granted(holder).mode, mode);
        })
    };
    assert_eq!(cost_of_converting(Exclusive), Cost { writes: 1, reads: 1, messages: 0 });
    assert_eq!(cost_of_converting(Shared), NOTHING);
    assert_eq!(cost_of_converting(Exclusive), NOTHING);
}

/// The hold stands all the while, and the conversion outranks an earlier new request.
#[test]
fn a_conversion_waits_for_other_holders_but_not_for_waiters() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob, cy]) = hosts_by(way);
        let [converter, reader] = [ada, bob].map(|node| sim.acquire(node, "vm", Shared));
        let writer = sim.request(cy, "vm", Exclusive);
        sim.run_for(BEAT * 2);

        sim.convert(converter, Exclusive, false);
        assert!(sim.still_waits_after(converter, BEAT * 3));
        assert!(sim.claim(ada, "vm").unwrap().active.covers(Shared));
        sim.release(reader);
        assert_eq!(sim.granted(converter).mode, Exclusive);
        assert!(sim.still_waits_after(writer, BEAT));
        sim.release(converter);
        sim.granted(writer);
    }
}

/// Lowering a hold lets in those whom the new mode allows, and nobody else.
#[test]
fn converting_down_admits_waiting_readers() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob, cy]) = hosts_by(way);
        let holder = sim.acquire(ada, "vm", Exclusive);
        let reader = sim.request(bob, "vm", Shared);
        assert!(sim.still_waits_after(reader, BEAT * 2));

        sim.convert(holder, Shared, false);
        sim.granted(reader);
        sim.finish(reader);
        assert!(!sim.can_take(cy, "vm", Exclusive));
    }
}

/// Of two conversions that wait on each other the later fails, and its client must release.
#[test]
fn the_later_of_two_deadlocked_conversions_is_told() {
    for (way, other) in [(Way::Links, 1), (Way::Disk, 1), (Way::Links, 0)] {
        let (mut sim, nodes) = hosts_by::<2>(way);
        let [earlier, later] = [0, other].map(|it| sim.acquire(nodes[it], "vm", Shared));
        sim.convert(earlier, Exclusive, false);
        sim.run_for(BEAT * 2);
        sim.convert(later, Exclusive, false);

        assert_eq!(sim.refusal(later), Some(Refusal::Deadlock), "by {way:?}");
        assert_eq!(sim.clients[later].holds, Some(Shared));
        assert!(sim.still_waits_after(earlier, BEAT * 2));
        sim.release(later);
        assert_eq!(sim.granted(earlier).mode, Exclusive);
    }
}

/// However many convert at the same moment, one is left to win.
#[test]
fn simultaneous_conversions_leave_one_winner() {
    for way in BOTH_WAYS {
        let (mut sim, nodes) = hosts_by::<4>(way);
        let holders = nodes.map(|node| sim.acquire(node, "vm", Shared));
        holders.into_iter().for_each(|holder| sim.convert(holder, Exclusive, false));
        sim.run_for(BEAT * 5);

        let is_told = |&holder: &usize| sim.clients[holder].refusal == Some(Refusal::Deadlock);
        let (losers, winners): (Vec<_>, Vec<_>) = holders.into_iter().partition(is_told);
        assert_eq!(winners.len(), 1, "by {way:?}");
        losers.into_iter().for_each(|loser| sim.release(loser));
        assert_eq!(sim.granted(winners[0]).mode, Exclusive);
    }
}

/// A conversion that is refused or cancelled changes nothing.
#[test]
fn a_failed_conversion_keeps_its_hold() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        let [holder, other] = [ada, bob].map(|node| sim.acquire(node, "vm", Shared));
        sim.convert(holder, Exclusive, true);
        assert_eq!(sim.refusal(holder), Some(Refusal::Busy));
        sim.convert(holder, Exclusive, false);
        sim.run_for(BEAT);
        sim.cancel(holder);
        assert_eq!(sim.refusal(holder), Some(Refusal::Cancelled));

        sim.finish(other);
        sim.run_for(BEAT);
        assert!(sim.can_take(bob, "vm", Shared), "by {way:?}");
        assert!(!sim.can_take(bob, "vm", Exclusive), "by {way:?}");
    }
}

/// Neither of these modes covers the other, so the claim takes the weakest that covers both.
#[test]
fn converting_sideways_claims_both_modes() {
    let (mut sim, [ada, bob]) = hosts();
    let holder = sim.acquire(ada, "vm", Shared);
    sim.convert(holder, ConcurrentWrite, false);
    assert_eq!(sim.granted(holder).mode, ConcurrentWrite);
    assert_eq!(sim.claim(ada, "vm").unwrap().active, ProtectedWrite);
    assert!(sim.can_take(bob, "vm", ConcurrentWrite));
    assert!(!sim.can_take(bob, "vm", Shared));
}
