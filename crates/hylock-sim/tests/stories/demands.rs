//! Holders hear of those who wait for them, and of evictions.

use hylock_core::Demand::{Eviction, Waiting};

use crate::stage::*;

#[test]
fn a_holder_is_told_once_that_someone_waits_here_or_elsewhere() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        for asker in [ada, bob] {
            let holder = sim.acquire(ada, "vm", Exclusive);
            let waiter = sim.request(asker, "vm", Shared);
            assert!(sim.still_waits_after(waiter, LEASE));
            assert_eq!(sim.clients[holder].demands, [Waiting]);
            sim.release(holder);
            sim.granted(waiter);
            sim.finish(waiter);
        }
    }
}

#[test]
fn a_holder_hears_nothing_of_tries_of_compatible_requests_or_of_its_own_conversion() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        let holder = sim.acquire(ada, "vm", Shared);
        assert!(!sim.can_take(bob, "vm", Exclusive));
        let reader = sim.acquire(bob, "vm", Shared);
        sim.convert(holder, Exclusive, false);
        assert!(sim.still_waits_after(holder, BEAT * 4));
        assert_eq!(sim.clients[holder].demands, []);
        assert_eq!(sim.clients[reader].demands, [Waiting]);
    }
}

#[test]
fn an_eviction_waits_for_the_holder_to_be_gone_and_stops_no_waiter() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob, cy]) = hosts_by(way);
        let holder = sim.acquire(ada, "vm", Exclusive);
        let waiter = sim.request(bob, "vm", Exclusive);
        sim.run_for(BEAT * 3);
        let evictor = sim.evict(cy, "vm", Exclusive);
        assert!(sim.still_waits_after(evictor, LEASE));
        assert_eq!(sim.clients[holder].demands, [Waiting, Eviction]);

        sim.kill_client(holder);
        assert_eq!(sim.order_of_grants(&[waiter, evictor]), [evictor, waiter]);
        assert!(!sim.clients[waiter].demands.contains(&Eviction));
    }
}
