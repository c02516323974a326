//! Asking for a lock over a link, and each answer.

use hylock_core::Refusal;
use hylock_core::format::ClaimState::{Free, HandedOn, Managed};
use hylock_sim::{NodeId, Weather};

use crate::stage::*;

/// Ada has given up her idle claim, but for three more beats the disk still shows it.
fn withdrawal_in_flight() -> (Story, [NodeId; 2]) {
    let (mut sim, [ada, bob]) = hosts();
    sim.touch(ada, "vm", Exclusive);
    sim.run_for(KEEP - BEAT / 2);
    sim.hold_writes(ada, BEAT * 4);
    sim.run_for(BEAT);
    assert_eq!(sim.shown(ada, "vm"), Managed);
    (sim, [ada, bob])
}

/// L20: a lock in use refuses a try, and keeps a waiter until it is released.
#[test]
fn a_lock_in_use_is_refused_or_waited_for() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        let holder = sim.acquire(ada, "vm", Exclusive);
        assert!(!sim.can_take(bob, "vm", Exclusive));

        let waiter = sim.request(bob, "vm", Exclusive);
        assert!(sim.still_waits_after(waiter, RIDE_THROUGH * 2));
        sim.release(holder);
        assert!(!sim.still_waits_after(waiter, BEAT));
        sim.granted(waiter);
    }
}

/// L22: a holder says IN USE, and later grants unasked, though not to a try.
#[test]
fn a_busy_host_grants_as_soon_as_it_is_done() {
    let (mut sim, [ada, bob, cy]) = hosts();
    let holder = sim.acquire(ada, "vm", Exclusive);
    assert!(!sim.can_take(cy, "vm", Exclusive));
    let waiter = sim.request(bob, "vm", Exclusive);
    sim.run_for(MOMENT);
    assert_eq!(sim.sent(ada, "IN USE").len(), 2);

    let asks = sim.sent(bob, "ASK").len();
    sim.release(holder);
    sim.granted(waiter);
    assert_eq!(sim.sent(bob, "ASK").len(), asks);
    assert_eq!(sim.sent(ada, "GRANTED").len(), 1);
}

/// L23: a host that grants must ask to have the lock back, and writes only its own claim.
#[test]
fn an_idle_owner_hands_the_lock_on() {
    let (mut sim, [ada, bob]) = hosts();
    sim.touch(bob, "vm", Exclusive);
    sim.touch(ada, "vm", Exclusive);
    sim.run_for(BEAT);
    let bobs_claim = sim.claim(bob, "vm");

    sim.hold_writes(bob, BEAT * 5);
    sim.acquire(bob, "vm", Exclusive);
    sim.run_for(BEAT);
    assert_eq!(sim.shown(ada, "vm"), HandedOn);
    assert_eq!(sim.claim(bob, "vm"), bobs_claim);
    assert!(!sim.can_take(ada, "vm", Exclusive));
}

/// L24: a host with no claim says NOT OWNER.
#[test]
fn a_host_that_has_let_go_says_that_it_is_not_the_owner() {
    let (mut sim, [ada, bob]) = withdrawal_in_flight();
    sim.request(bob, "vm", Exclusive);
    sim.run_for(MOMENT);
    assert!(!sim.sent(ada, "NOT OWNER").is_empty());
    assert!(sim.sent(ada, "GRANTED").is_empty());
}

/// L25: a host that is itself asking answers by ticket, with no read.
#[test]
fn of_two_askers_the_earlier_ticket_wins() {
    let (mut sim, [ada, bob, cy]) = hosts();
    for node in [ada, bob, cy, ada, bob] {
        sim.touch(node, "vm", Exclusive);
    }
    let holder = sim.acquire(cy, "vm", Exclusive);
    let cost = sim.cost_of(|sim| {
        let earlier = sim.request(ada, "vm", Exclusive);
        sim.run_for(MOMENT);
        let later = sim.request(bob, "vm", Exclusive);
        sim.run_for(MOMENT);
        assert_eq!((sim.sent(ada, "IN USE").len(), sim.sent(bob, "IN USE").len()), (1, 0));

        sim.release(holder);
        assert_eq!(sim.order_of_grants(&[later, earlier]), [earlier, later]);
    });
    assert_eq!(cost.reads, 0);
}

/// L26: the owner may grant to both askers, but they are each other's rivals too.
#[test]
fn of_two_hosts_asking_for_an_idle_lock_one_gets_it() {
    let (mut sim, [ada, bob, cy]) = hosts();
    for round in 0..20 {
        let name = format!("vm-{round}");
        sim.touch(ada, &name, Exclusive);
        let tries = [bob, cy].map(|node| sim.request_try(node, &name, Exclusive));
        let refusals = tries.map(|client| sim.refusal(client));
        assert!(refusals.contains(&None) && refusals.contains(&Some(Refusal::Busy)));
    }
}

/// L27: after NOT OWNER the asker reads again, and respects a live host's claim until it is gone.
#[test]
fn an_asker_turned_away_waits_for_the_disk_to_agree() {
    let (mut sim, [ada, bob]) = withdrawal_in_flight();
    let waiter = sim.request(bob, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, BEAT * 2));
    assert!(sim.nodes[bob].counts.row_reads > 2);

    sim.granted(waiter);
    assert_eq!(sim.shown(ada, "vm"), Free);
    assert!(sim.heard(bob, "GRANTED").is_empty());
}

/// L28: a try that hears IN USE is over, though its claim lingers for `keep`.
#[test]
fn a_refused_try_wants_nothing_more() {
    let (mut sim, [ada, bob]) = hosts();
    sim.acquire(ada, "vm", Exclusive);
    assert!(!sim.can_take(bob, "vm", Exclusive));
    sim.run_for(BEAT);
    assert_eq!(sim.claim(bob, "vm").unwrap().want, None);

    assert_eq!(sim.cost_of(|sim| sim.run_for(KEEP)).messages, 0);
    assert_eq!(sim.claim(bob, "vm"), None);
}

/// L29: GRANTED ends the wait, but only if it answers the request that is open.
#[test]
fn a_stale_grant_does_nothing() {
    let (mut sim, [ada, bob]) = hosts();
    sim.touch(bob, "vm", Exclusive);
    sim.touch(ada, "vm", Exclusive);

    // Ada's answer is slow on its way, and meanwhile Bob gives up and she takes the lock back.
    sim.weather.latency = BEAT / 5;
    let first = sim.request(bob, "vm", Exclusive);
    sim.run_for(BEAT / 4);
    sim.weather = Weather::default();
    sim.cancel(first);
    let holder = sim.acquire(ada, "vm", Exclusive);

    let second = sim.request(bob, "vm", Exclusive);
    assert!(sim.heard(bob, "GRANTED").is_empty());
    assert!(sim.still_waits_after(second, BEAT / 2));
    assert_eq!(sim.heard(bob, "GRANTED").len(), 1);
    sim.release(holder);
    sim.granted(second);
}

/// L30: a request is repeated under the same number, and after a silent beat the disk carries it.
#[test]
fn an_owner_that_pulses_but_does_not_reply_is_asked_again() {
    let (mut sim, [ada, bob]) = hosts();
    sim.touch(ada, "vm", Exclusive);
    sim.cut_one_way(bob, ada, FOR_GOOD);

    let waiter = sim.request(bob, "vm", Exclusive);
    sim.run_until("Bob asked through the disk", |sim| {
        sim.claims("vm").iter().any(|(_, claim)| claim.want.is_some_and(|want| want.by_disk))
    });
    let asks = sim.sent(bob, "ASK");
    assert!(asks.len() == 2 && asks[0] == asks[1], "{asks:?}");
    assert!(!sim.still_waits_after(waiter, BEAT * 2));
    sim.granted(waiter);
}

/// A cancelled request is granted nothing, so the lock stays where it was.
#[test]
fn a_cancelled_waiter_leaves_the_queue() {
    let (mut sim, [ada, bob]) = hosts();
    let holder = sim.acquire(ada, "vm", Exclusive);
    let waiter = sim.request(bob, "vm", Exclusive);
    sim.run_for(MOMENT);
    sim.cancel(waiter);
    assert_eq!(sim.refusal(waiter), Some(Refusal::Cancelled));

    sim.run_for(MOMENT);
    let cost = sim.cost_of(|sim| {
        sim.finish(holder);
        sim.touch(ada, "vm", Exclusive);
    });
    assert_eq!(cost, NOTHING);
}

/// A deferral that is not repeated lapses, so a crashed waiter does not hold up the owner.
#[test]
fn a_waiter_that_falls_silent_loses_its_place() {
    let (mut sim, [ada, bob]) = hosts();
    let holder = sim.acquire(ada, "vm", Exclusive);
    sim.request(bob, "vm", Exclusive);
    sim.run_for(MOMENT);
    sim.vanish(bob);

    sim.run_for(BEAT * 4);
    sim.finish(holder);
    assert_eq!(sim.cost_of(|sim| assert!(sim.can_take(ada, "vm", Exclusive))), NOTHING);
}
