//! First come, first served.

use crate::stage::*;

/// The order of asking counts, and not that of slots.
#[test]
fn waiters_are_granted_in_the_order_that_they_asked() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob, cy, di, ed]) = hosts_by(way);
        let holder = sim.acquire(ada, "vm", Exclusive);
        let waiters = [di, bob, ed, ada, cy].map(|node| {
            let waiter = sim.request(node, "vm", Exclusive);
            sim.run_for(BEAT * 2);
            waiter
        });
        sim.release(holder);
        assert_eq!(sim.order_of_grants(&waiters), waiters, "by {way:?}");
    }
}

/// A newcomer's Lamport time starts at nothing, which must not put it first.
#[test]
fn a_newcomer_joins_the_back_of_the_queue() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        for node in [ada, bob].repeat(10) {
            sim.touch(node, "vm", Exclusive);
        }
        let holder = sim.acquire(ada, "vm", Exclusive);
        let mut waiters = vec![sim.request(bob, "vm", Exclusive)];
        for name in ["cy", "di", "ed"] {
            sim.run_for(BEAT);
            let node = sim.newcomer(name);
            waiters.push(sim.request(node, "vm", Exclusive));
        }
        sim.run_for(BEAT);
        sim.release(holder);
        assert_eq!(sim.order_of_grants(&waiters), waiters, "by {way:?}");
    }
}

/// A host's own clients queue behind a request that it has deferred.
#[test]
fn an_owner_does_not_keep_a_lock_among_its_own_clients() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        let holder = sim.acquire(ada, "vm", Exclusive);
        let remote = sim.request(bob, "vm", Exclusive);
        sim.run_for(BEAT * 2);
        let local = sim.request(ada, "vm", Exclusive);
        sim.release(holder);
        assert_eq!(sim.order_of_grants(&[local, remote]), [remote, local], "by {way:?}");
    }
}

/// Readers that come after a writer wait for it, though the lock is still shared.
#[test]
fn readers_do_not_starve_a_writer() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob, cy, di]) = hosts_by(way);
        let readers = [ada, bob].map(|node| sim.acquire(node, "vm", Shared));
        let writer = sim.request(cy, "vm", Exclusive);
        sim.run_for(BEAT * 2);
        let later = [ada, bob, di].map(|node| sim.request(node, "vm", Shared));
        assert!(later.iter().all(|&reader| sim.still_waits_after(reader, BEAT)), "by {way:?}");

        readers.into_iter().for_each(|reader| sim.release(reader));
        sim.granted(writer);
        sim.release(writer);
        assert!(later.iter().all(|&reader| sim.granted(reader).mode == Shared));
    }
}

/// Hosts that ask again as soon as they release each get their share.
#[test]
fn greedy_hosts_take_turns() {
    for way in BOTH_WAYS {
        let (mut sim, nodes) = hosts_by::<3>(way);
        let mut clients = nodes.map(|node| sim.request(node, "vm", Exclusive));
        let mut turns = [0; 3];
        sim.run_for(BEAT * 2);
        for _ in 0..60 {
            let holds = |sim: &hylock_sim::Sim, node: usize| sim.clients[clients[node]].holds;
            sim.run_until("one held", |sim| nodes.iter().any(|&it| holds(sim, it).is_some()));
            let node = nodes.into_iter().find(|&it| holds(&sim, it).is_some()).unwrap();
            turns[node] += 1;
            sim.run_for(BEAT / 2);
            sim.release(clients[node]);
            clients[node] = sim.request(node, "vm", Exclusive);
        }
        assert!(turns.iter().all(|count| (19..=21).contains(count)), "{turns:?} by {way:?}");
    }
}
