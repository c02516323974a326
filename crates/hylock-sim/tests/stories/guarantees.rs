//! What hylock promises at its default timings, each with its figure.

use std::time::Duration;

use hylock_core::format::Verdict;
use hylock_core::{Load, Report, Thresholds};
use hylock_sim::{ClientId, Life, NodeId};

use crate::props::*;
use crate::stage::*;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn own_lock(node: NodeId) -> String {
    format!("vm-{node}")
}

fn hold_one_each(sim: &mut Story, nodes: &[NodeId]) -> Vec<ClientId> {
    nodes.iter().map(|&node| sim.acquire(node, &own_lock(node), Exclusive)).collect()
}

#[track_caller]
fn assert_still_hold(sim: &Story, holders: &[ClientId]) {
    for &holder in holders {
        assert!(sim.clients[holder].holds.is_some());
        sim.assert_unharmed(sim.clients[holder].node);
    }
}

/// Whatever the phase of the beats, and whether or not the heir is a witness.
#[test]
fn a_vanished_machine_is_taken_over_within_17_seconds() {
    for size in 2..=6 {
        for take in 0..10 {
            let (mut sim, nodes) = crowd(size, take, |_| {});
            let ada = nodes[0];
            let witnesses = sim.witnesses(ada);
            assert_eq!(witnesses.len(), (size - 1).min(4));
            let heir = nodes[1..].iter().find(|it| !witnesses.contains(it)).unwrap_or(&nodes[1]);
            sim.acquire(ada, "vm", Exclusive);
            sim.until_pulse(ada);
            sim.run_for(BEAT / 10 * take as u32 + MOMENT);

            sim.vanish(ada);
            let (grant, took) = sim.timed_touch(*heir, "vm");
            assert!(grant.abandoned && took <= seconds(17), "{size} hosts took {took:?}");
        }
    }
}

#[test]
fn a_stall_of_110_seconds_stops_no_holder_and_no_hand_off() {
    for (size, fails) in (1..=6).flat_map(|size| [(size, false), (size, true)]) {
        let (mut sim, nodes) = crowd(size, 0, |_| {});
        let holders = hold_one_each(&mut sim, &nodes);
        nodes.iter().for_each(|&node| _ = sim.touch(node, "hot", Exclusive));
        let back_at = sim.now() + seconds(110);
        for &node in &nodes {
            match fails {
                true => sim.fail_storage(node, seconds(110)),
                false => sim.stall_storage(node, seconds(110)),
            }
        }
        for &node in nodes.iter().cycle() {
            assert!(sim.timed_touch(node, "hot").1 < MOMENT);
            sim.run_for(BEAT / 2);
            if sim.now() > back_at {
                break;
            }
        }

        sim.run_for(RIDE_THROUGH + LEASE);
        assert_still_hold(&sim, &holders);
        for node in nodes {
            assert_eq!(sim.verdict(sim.slot(node)), Verdict::default());
            let logged =
                |is: fn(&Report) -> bool| sim.nodes[node].reports.iter().any(|it| is(&it.1));
            assert!(logged(|it| *it == Report::RidingThrough));
            assert!(logged(|it| matches!(it, Report::RodeThrough(gap) if *gap > seconds(109))));
            assert!(!logged(|it| matches!(it, Report::Accusing(_))));
        }
    }
}

#[test]
fn two_of_three_survive_a_stall_of_80_seconds_in_which_the_third_dies() {
    for (dies_after, fails) in [0, 1, 40, 79].into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (mut sim, nodes @ [ada, _, cy]) = elders();
        let holders = hold_one_each(&mut sim, &nodes);
        for node in nodes {
            match fails {
                true => sim.fail_storage(node, seconds(80)),
                false => sim.stall_storage(node, seconds(80)),
            }
        }
        sim.run_for(seconds(dies_after));
        sim.vanish(cy);
        sim.run_for(seconds(80 - dies_after));

        let (grant, took) = sim.timed_touch(ada, &own_lock(cy));
        assert!(grant.abandoned && took <= seconds(21), "{took:?}");
        sim.run_for(RIDE_THROUGH);
        assert_still_hold(&sim, &holders[..2]);
    }
}

#[test]
fn ten_minutes_of_overload_cost_no_lock_and_a_tenth_of_the_pulses() {
    let high = Some(9000);
    let by_kernel = Load { cpu: high, memory: high, io: high, average: None };
    for thresholds in [None, Some(Thresholds { latency: None, load: by_kernel })] {
        let (mut sim, nodes @ [ada, _, _]) =
            elders_with(0, |machine| machine.overload = thresholds.unwrap_or(machine.overload));
        let holders = hold_one_each(&mut sim, &nodes);
        let (before, healthy) = (sim.nodes[ada].counts.pulses, sim.machines[ada].storage);
        sim.saturate(ada, seconds(600));
        sim.machines[ada].storage.latency = BEAT * 3;
        for _ in 0..120 {
            sim.pause(ada, BEAT / 2);
            sim.run_for(seconds(5));
        }
        let pulses = sim.nodes[ada].counts.pulses - before;
        assert!(pulses <= 600 / 10, "{pulses} pulses");

        sim.machines[ada].storage = healthy;
        sim.run_for(RIDE_THROUGH / 2);
        assert!(nodes.iter().all(|&node| !sim.heartbeat_of(node).pace.is_slow));
        assert_still_hold(&sim, &holders);
    }
}

/// Three hosts have six one-way paths. This cuts each of the 63 sets of them: total, one-way and
/// non-transitive cuts are all there.
#[test]
fn no_cut_of_the_network_costs_a_lease_or_stops_a_lock() {
    let paths = [(0, 1), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1)];
    for pattern in 1..1 << paths.len() {
        let (mut sim, nodes) = elders::<3>();
        let holders = hold_one_each(&mut sim, &nodes);
        let mut holder = sim.acquire(nodes[0], "hot", Exclusive);
        for (_, &(from, to)) in paths.iter().enumerate().filter(|(bit, _)| pattern >> bit & 1 == 1)
        {
            sim.cut_one_way(from, to, RIDE_THROUGH + LEASE * 2);
        }
        for next in [1, 2, 0, 2, 1, 0] {
            let waiter = sim.request(nodes[next], "hot", Exclusive);
            sim.release(holder);
            let took = sim.time_until("the lock moved", |sim| sim.clients[waiter].holds.is_some());
            assert!(took <= BEAT * 3, "pattern {pattern:06b} took {took:?}");
            holder = waiter;
        }
        sim.run_for(RIDE_THROUGH + LEASE * 3);
        assert_still_hold(&sim, &holders);
    }
}

/// Asks for the lock of each of `dead`, which must all be granted 130 seconds after their deaths.
#[track_caller]
fn assert_all_free_in_time(sim: &mut Story, heir: NodeId, dead: &[NodeId], since: Duration) {
    let waiters: Vec<_> =
        dead.iter().map(|&it| sim.request(heir, &own_lock(it), Exclusive)).collect();
    sim.run_for(seconds(130) - since);
    for waiter in waiters {
        assert!(!sim.clients[waiter].is_waiting && sim.granted(waiter).abandoned);
    }
}

#[test]
fn the_last_survivor_has_every_lock_within_130_seconds() {
    for size in 2..=8 {
        let (mut sim, nodes) = crowd(size, size as u64, |_| {});
        let holders = hold_one_each(&mut sim, &nodes);
        nodes[1..].iter().for_each(|&node| sim.vanish(node));
        assert_all_free_in_time(&mut sim, nodes[0], &nodes[1..], Duration::ZERO);
        assert_still_hold(&sim, &holders[..1]);
    }
}

#[test]
fn after_a_power_cut_every_lock_is_free_within_130_seconds() {
    for size in 1..=6 {
        let (mut sim, nodes) = crowd(size, size as u64, |_| {});
        hold_one_each(&mut sim, &nodes);
        let cut_at = sim.now();
        nodes.iter().for_each(|&node| sim.vanish(node));
        nodes.iter().for_each(|&machine| sim.reboot(machine));
        let restarted: Vec<_> = nodes.iter().map(|&machine| sim.start(machine)).collect();
        restarted.iter().for_each(|&node| sim.until_life(node, Life::Member));
        let since = sim.now() - cut_at;
        assert_all_free_in_time(&mut sim, restarted[0], &nodes, since);
    }
}

#[test]
fn a_host_that_loses_storage_and_network_has_no_holders_by_the_takeover() {
    for (size, take) in (2..=5).flat_map(|size| (0..4).map(move |take| (size, take))) {
        let (mut sim, nodes) = crowd(size, take, |_| {});
        let holder = sim.acquire(nodes[0], "vm", Exclusive);
        let lost_at = sim.now();
        sim.isolate(nodes[0], FOR_GOOD);
        match take % 2 {
            0 => sim.stall_storage(nodes[0], FOR_GOOD),
            _ => sim.fail_storage(nodes[0], FOR_GOOD),
        }
        let (grant, took) = sim.timed_touch(nodes[1], "vm");
        let stopped_after = sim.clients[holder].stopped_at.expect("it was stopped") - lost_at;
        assert!(grant.abandoned && stopped_after < took, "{stopped_after:?} and {took:?}");
        assert!(stopped_after <= at_most(LEASE + GRACE));
    }
}

/// Two runs with the same luck do the very same things, though one has its clocks jump.
#[test]
fn a_jump_of_the_wall_clock_changes_nothing() {
    const DAY: i64 = 24 * 3600 * 1000;
    let run = |jump: i64| {
        let (mut sim, nodes @ [ada, bob, cy]) = elders();
        let holders = hold_one_each(&mut sim, &nodes);
        for (node, sign) in [(ada, 1), (bob, -1), (ada, -2), (bob, 2)] {
            sim.jump_wall_clock(node, jump * sign);
            sim.run_for(LEASE * 2);
            sim.touch(node, "hot", Exclusive);
        }
        assert_still_hold(&sim, &holders);
        sim.vanish(cy);
        sim.jump_wall_clock(ada, jump);
        let takeover = sim.timed_touch(ada, &own_lock(cy));
        (takeover, sim.now(), nodes.map(|node| sim.nodes[node].counts))
    };
    assert_eq!([run(DAY), run(-DAY)], [run(0); 2]);
}
