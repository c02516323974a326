//! Asking without waiting.

use hylock_core::Refusal;
use hylock_sim::Setup;

use crate::stage::*;

/// L13: the stake alone decides a race for a FREE lock, and the losers hear that it is busy.
#[test]
fn of_simultaneous_tries_on_a_free_lock_exactly_one_wins() {
    for (take, way) in (0..).zip(BOTH_WAYS.repeat(25)) {
        let mut sim = Story::new(Setup::default(), way, take);
        let nodes = ["ada", "bob", "cy", "di"].map(|name| sim.newcomer(name));
        let tries = nodes.map(|node| sim.request_try(node, "vm", Exclusive));
        let refusals: Vec<_> = tries.into_iter().filter_map(|it| sim.refusal(it)).collect();
        assert_eq!(refusals, [Refusal::Busy; 3], "by {way:?}");
    }
}

/// A lock that is only kept is not in use.
#[test]
fn an_idle_lock_never_fails_a_try() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob, cy]) = hosts_by(way);
        for node in [ada, bob, cy, bob, ada, cy].repeat(3) {
            assert!(sim.can_take(node, "vm", Exclusive), "by {way:?}");
        }
    }
}

/// A try does not jump the queue, even if the holders would let it in.
#[test]
fn a_try_fails_behind_an_earlier_waiter() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob, cy]) = hosts_by(way);
        sim.acquire(ada, "vm", Shared);
        sim.request(bob, "vm", Exclusive);
        sim.run_for(BEAT * 2);
        assert!(!sim.can_take(cy, "vm", Shared), "by {way:?}");
        assert!(!sim.can_take(ada, "vm", Shared), "by {way:?}");
    }
}

/// Otherwise a job that only ever tries would never get a crashed host's lock.
#[test]
fn a_try_outlasts_a_crashed_holder() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        sim.acquire(ada, "vm", Exclusive);
        sim.vanish(ada);

        let attempt = sim.request_try(bob, "vm", Exclusive);
        assert!(sim.still_waits_after(attempt, LEASE));
        assert!(sim.granted(attempt).abandoned);
    }
}

/// A silent holder is watched, and the try fails when it turns out to be alive.
#[test]
fn a_try_fails_once_a_silent_holder_wakes() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        sim.acquire(ada, "vm", Exclusive);
        sim.pause(ada, LEASE / 2);

        let attempt = sim.request_try(bob, "vm", Exclusive);
        assert!(sim.still_waits_after(attempt, LEASE / 2 - BEAT));
        assert_eq!(sim.refusal(attempt), Some(Refusal::Busy));
    }
}
