//! What a host tells its operators of its grants.

use hylock_core::{Route, Traffic};

use crate::stage::*;

#[test]
fn a_grant_says_what_it_took_and_the_heartbeat_counts_it() {
    for (way, hand_off) in BOTH_WAYS.map(|way| match way {
        Way::Disk => (way, Route::Disk),
        _ => (way, Route::Network),
    }) {
        let (mut sim, [ada, bob]) = hosts_by(way);
        assert_eq!(sim.touch(ada, "vm", Exclusive).route, Route::Free);
        let holder = sim.request(ada, "vm", Exclusive);
        let reused = sim.granted(holder);
        assert!(reused.route == Route::Reuse && reused.waited.is_zero());

        let waiter = sim.request(bob, "vm", Exclusive);
        assert!(sim.still_waits_after(waiter, LEASE));
        sim.release(holder);
        let handed = sim.granted(waiter);
        assert!(handed.route == hand_off && handed.waited >= LEASE, "{handed:?}");

        sim.run_for(BEAT * 2);
        assert_eq!(sim.heartbeat_of(ada).traffic, Traffic { grants: 2, hand_offs: 0 });
        assert_eq!(sim.heartbeat_of(bob).traffic, Traffic { grants: 1, hand_offs: 1 });
    }
}
