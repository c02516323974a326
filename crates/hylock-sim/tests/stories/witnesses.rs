//! Whom a host names as its witnesses, and what they say of it.

use std::collections::BTreeSet;
use std::time::Duration;

use hylock_core::format::ACCUSATIONS_MAX;
use hylock_core::{Lapse, Report};
use hylock_sim::{Life, NodeId};

use crate::props::*;
use crate::stage::*;

/// Time for a host that has just joined to be named.
const COMING_OF_AGE: Duration = Duration::from_secs(14);

#[test]
fn a_witness_must_be_a_lease_old() {
    let (mut sim, [ada]) = elders();
    let bob = sim.newcomer("bob");
    sim.run_for(LEASE - BEAT / 2);
    assert_eq!((sim.witnesses(ada), sim.witnesses(bob)), (set([]), set([ada])));
    sim.run_for(BEAT * 4);
    assert_eq!(sim.witnesses(ada), set([bob]));
    assert!(sim.has_logged(ada, &Report::Witnesses(vec![sim.nodes[bob].id()])));
}

#[test]
fn a_daemon_may_be_a_witness_at_once() {
    let (mut sim, [ada]) = elders();
    let machine = sim.machine("bob");
    let bob = sim.start_with(machine, |config| config.profile.is_daemon = true);
    sim.run_for(LEASE / 2);
    assert_eq!(sim.witnesses(ada), set([bob]));
}

#[test]
fn a_machine_gives_one_witness() {
    let (mut sim, [ada, bob, cy]) = elders();
    let twins = [sim.join(bob), sim.join(bob)];
    sim.run_for(COMING_OF_AGE);
    assert_eq!(sim.witnesses(ada), set([bob, cy]));

    sim.depart(bob);
    sim.run_for(BEAT * 3);
    assert!(twins.iter().any(|&twin| sim.witnesses(ada) == set([cy, twin])));
}

#[test]
fn its_own_machine_gives_a_witness_only_if_no_other_does() {
    let (mut sim, [ada]) = elders();
    let twin = sim.join(ada);
    sim.run_for(COMING_OF_AGE);
    assert_eq!(sim.witnesses(ada), set([twin]));

    let bob = sim.newcomer("bob");
    sim.run_for(COMING_OF_AGE);
    assert_eq!((sim.witnesses(ada), sim.witnesses(twin)), (set([bob]), set([bob])));
    sim.depart(bob);
    sim.run_for(BEAT * 3);
    assert_eq!(sim.witnesses(ada), set([twin]));
}

#[test]
fn a_host_names_four_witnesses_and_keeps_them() {
    let (mut sim, nodes) = elders::<9>();
    let chosen = nodes.map(|node| sim.witnesses(node));
    assert!(nodes.iter().all(|&it| chosen[it].len() == 4 && !chosen[it].contains(&it)));
    sim.newcomer("newcomer");
    sim.run_for(LEASE * 4);
    assert_eq!(nodes.map(|node| sim.witnesses(node)), chosen);
}

#[test]
fn witnesses_out_of_reach_are_replaced() {
    let (mut sim, nodes) = elders::<10>();
    let (ada, named) = (nodes[0], sim.witnesses(nodes[0]));
    let last = nodes.into_iter().rfind(|it| !named.contains(it)).expect("some are not named");
    nodes[1..].iter().filter(|&&it| it != last).for_each(|&it| sim.cut_one_way(it, ada, FOR_GOOD));
    sim.run_for(PATIENCE + BEAT * 4);
    assert_eq!(sim.witnesses(ada), set([last]));
}

#[test]
fn a_host_without_a_network_is_no_witness_and_has_none() {
    let (mut sim, [ada]) = elders();
    let machine = sim.machine("offline");
    sim.machines[machine].has_network = false;
    let offline = sim.join(machine);
    sim.run_for(COMING_OF_AGE * 2);
    for node in [ada, offline] {
        assert_eq!((sim.witnesses(node), sim.nodes[node].counts.beats), (set([]), 0));
    }
}

/// A stall just afterwards would otherwise find the host with a witness that never answers.
#[test]
fn a_leaver_is_dropped_before_it_goes() {
    let (mut sim, [ada, bob]) = elders();
    sim.leave(bob);
    let took = sim.time_until("Bob left", |sim| sim.nodes[bob].life == Life::Ended);
    assert!(took < BEAT / 10, "{took:?}");
    assert_eq!(sim.witnesses(ada), set([]));
    sim.stall_storage(ada, LEASE * 6);
    sim.run_for(LEASE * 7);
    sim.assert_unharmed(ada);
}

#[test]
fn a_leaver_waits_only_a_beat_to_be_dropped() {
    let (mut sim, [ada, bob]) = elders();
    sim.hold_writes(ada, BEAT * 3);
    sim.leave(bob);
    let took = sim.time_until("Bob left", |sim| sim.nodes[bob].life == Life::Ended);
    assert!(took.abs_diff(BEAT) < BEAT / 10, "{took:?}");
}

/// With the host itself, half of them are a majority.
#[test]
fn half_of_the_witnesses_carry_a_lease_and_fewer_do_not() {
    for (witnesses, answering) in (1..=4).flat_map(|all| (0..=all).map(move |it| (all, it))) {
        let (mut sim, nodes) = crowd(witnesses + 1, 0, |_| {});
        let ada = nodes[0];
        sim.hold_writes(ada, FOR_GOOD);
        nodes[1 + answering..].iter().for_each(|&witness| sim.part(ada, witness));
        sim.run_for(LEASE * 4);
        if answering * 2 >= witnesses {
            sim.assert_unharmed(ada);
        } else {
            assert_eq!(sim.nodes[ada].lapse, Some(Lapse::Unwitnessed));
            assert!(is_cleared(&sim, ada));
        }
    }
}

#[test]
fn a_witness_accuses_a_pulse_after_a_lease_and_a_grace() {
    let (mut sim, [ada, bob, cy]) = elders();
    sim.until_pulse(ada);
    sim.run_for(MOMENT);
    sim.vanish(ada);
    // One accuser of two is not enough, so the accusation stays to be seen.
    sim.hold_reads(cy, LEASE * 3);
    sim.run_for(LEASE + GRACE - MOMENT);
    assert!(!sim.accuses(bob, ada));
    sim.run_for(BEAT * 3 / 2);
    assert!(sim.has_logged(bob, &Report::Accusing(sim.nodes[ada].id())));
    let accusations = sim.heartbeat_of(bob).accusations;
    assert_eq!((accusations.len(), accusations[0].pulse), (1, sim.heartbeat_of(ada).pulse));

    sim.run_until("Ada was broken", |sim| is_cleared(sim, ada));
    sim.run_for(BEAT * 3);
    assert!(!sim.accuses(bob, ada) && !sim.accuses(cy, ada));
}

#[test]
fn only_witnesses_accuse() {
    let (mut sim, nodes) = elders::<7>();
    let (named, accusing) = (sim.witnesses(nodes[0]), Report::Accusing(sim.nodes[nodes[0]].id()));
    sim.vanish(nodes[0]);
    sim.run_for(LEASE * 3);
    let accusers: BTreeSet<_> =
        nodes.into_iter().filter(|&it| sim.has_logged(it, &accusing)).collect();
    assert!(accusers.len() >= 3 && accusers.is_subset(&named), "{accusers:?} of {named:?}");
}

#[test]
fn an_accuser_acknowledges_again_once_a_later_pulse_has_completed() {
    let (mut sim, [ada, bob, cy]) = elders();
    sim.hold_writes(ada, FOR_GOOD);
    sim.part(ada, bob);
    sim.run_for(LEASE * 2);
    assert!(sim.accuses(bob, ada));

    sim.reunite(ada, bob);
    let acks = |sim: &Story| {
        let to_ada = format!("tells {}: ACK", sim.nodes[ada].id());
        let by_bob = format!("/{} ", sim.nodes[bob].id());
        sim.trace().iter().filter(|it| it.contains(&to_ada) && it.contains(&by_bob)).count()
    };
    let before = acks(&sim);
    sim.run_for(LEASE);
    assert_eq!(acks(&sim), before);

    sim.hold_writes(ada, Duration::ZERO);
    sim.run_for(LEASE);
    assert!(acks(&sim) > before && !sim.accuses(bob, ada));
    // Bob alone can now carry her.
    sim.hold_writes(ada, FOR_GOOD);
    sim.part(ada, cy);
    sim.run_for(LEASE * 6);
    sim.assert_unharmed(ada);
}

#[test]
fn accusations_beyond_the_heartbeats_room_wait_their_turn() {
    let (mut sim, nodes) = elders::<10>();
    let (ada, others) = (nodes[0], &nodes[1..]);
    for &one in others {
        others.iter().for_each(|&other| sim.part(one, other));
    }
    sim.run_for(LEASE * 2);
    assert!(others.iter().all(|&it| sim.witnesses(it) == set([ada])));

    others.iter().for_each(|&node| sim.vanish(node));
    let own = sim.slot(ada);
    // Her reads return together, so that she accuses all nine at once.
    sim.run_for(LEASE);
    sim.hold_reads(ada, BEAT * 6);
    let mut most = 0;
    let took = sim.time_until("all were broken", |sim| {
        most = most.max(sim.heartbeat(own).accusations.len());
        others.iter().all(|&node| is_cleared(sim, node))
    });
    assert_eq!(most, ACCUSATIONS_MAX);
    assert!(took <= LEASE, "{took:?}");
}

#[test]
fn a_witness_that_is_gone_counts_as_accusing_after_a_further_wait() {
    let ways: [fn(&mut Story, NodeId); 3] = [
        Story::depart,
        |sim, node| sim.kill(node),
        |sim, node| {
            sim.depart(node);
            let slot = sim.slot(node);
            sim.newcomer_in("successor", slot);
        },
    ];
    for go in ways {
        let (mut sim, [ada, bob, cy]) = elders();
        sim.acquire(ada, "vm", Exclusive);
        sim.vanish(ada);
        sim.run_for(LEASE);
        go(&mut sim, bob);
        let took = sim.timed_touch(cy, "vm").1;
        assert!(took > LEASE + GRACE - BEAT && took < LEASE + GRACE + BEAT * 3, "{took:?}");
    }
}

#[test]
fn a_witness_that_has_been_broken_counts_as_gone() {
    let (mut sim, [ada, bob, cy, di]) = elders();
    sim.part(ada, di);
    sim.run_for(LEASE);
    sim.acquire(ada, "vm", Exclusive);
    sim.vanish(ada);
    sim.vanish(bob);
    // Cy and Di are enough to break Bob, and then Bob and Cy to break Ada.
    let took = sim.timed_touch(cy, "vm").1;
    assert!(took > (LEASE + GRACE) * 2 - BEAT && took < (LEASE + GRACE + BEAT * 3) * 2, "{took:?}");
}
