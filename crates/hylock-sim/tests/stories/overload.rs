//! The overload heartbeat: a busy host spares the disk, and its peers slow down with it.

use std::time::Duration;

use hylock_core::{Channel, Load, Pace, Report, Thresholds};
use hylock_sim::{Counts, NodeId};

use crate::props::*;
use crate::stage::*;

const USUAL: Pace = Pace { is_overloaded: false, is_slow: false, channel: Channel::Disk };
const SLOWED: Pace = Pace { is_slow: true, ..USUAL };
const RECOVERED: Pace = Pace { channel: Channel::Network, ..SLOWED };
const OVERLOADED: Pace = Pace { is_overloaded: true, ..RECOVERED };

const LIMIT: u32 = 9000;
/// Time for a change of load to be noticed, and for every peer to follow.
const SETTLING: Duration = Duration::from_secs(7);

/// Hosts that watch their processors alone.
fn watchful<const N: usize>() -> (Story, [NodeId; N]) {
    let load = Load { cpu: Some(LIMIT), ..Load::default() };
    elders_with(0, |machine| machine.overload = Thresholds { latency: None, load })
}

fn set_cpu(sim: &mut Story, node: NodeId, cpu: u32) {
    sim.machines[node].load.cpu = Some(cpu);
    sim.run_for(SETTLING);
}

fn overload(sim: &mut Story, node: NodeId) {
    set_cpu(sim, node, LIMIT + 1);
}

/// The last one that it logged.
fn pace(sim: &Story, node: NodeId) -> Pace {
    let switch =
        |(_, it): &(_, Report)| if let Report::Switched(it) = it { Some(*it) } else { None };
    sim.nodes[node].reports.iter().rev().find_map(switch).unwrap_or(USUAL)
}

/// How many of something the node does in a minute.
fn rate(sim: &mut Story, node: NodeId, count: fn(Counts) -> u64) -> u64 {
    let before = count(sim.nodes[node].counts);
    sim.run_for(BEAT * 60);
    count(sim.nodes[node].counts) - before
}

#[track_caller]
fn assert_pulses_every(sim: &mut Story, node: NodeId, period: Duration) {
    let pulses = rate(sim, node, |it| it.pulses);
    assert!(pulses.abs_diff(60 / period.as_secs()) <= 1, "{pulses} pulses in a minute");
}

fn sequence(sim: &Story, watcher: NodeId, node: NodeId) -> u64 {
    sim.roster(watcher).presence(sim.slot(node)).sequence
}

fn is_online(sim: &Story, watcher: NodeId, node: NodeId) -> bool {
    // A watcher reads its own pulse every beat, which tells what its clock shows.
    let roster = sim.roster(watcher);
    roster.is_online(sim.slot(node), roster.presence(sim.slot(watcher)).heard_at)
}

/// O1: from joining on, a host is normal and counts up in its own sector, once a beat.
#[test]
fn a_host_starts_normal_and_counts_on_the_disk() {
    let mut sim = Story::new(Default::default(), Way::Links, 0);
    let ada = sim.newcomer("ada");
    let first = sim.heartbeat_of(ada);
    assert_eq!((first.pulse, first.pace, first.switches), (1, USUAL, 0));
    sim.run_for(BEAT / 2);
    for pulse in 2..30 {
        sim.run_for(BEAT);
        assert_eq!((sim.heartbeat_of(ada).pulse, sim.heartbeat_of(ada).pace), (pulse, USUAL));
    }
}

/// O2: every beat a host reads all counts, and a peer is online if its own moved within a lease.
#[test]
fn a_peer_is_online_while_its_count_moves_on_the_disk() {
    let (mut sim, [ada, bob, cy]) = hosts_by(Way::Disk);
    assert!(rate(&mut sim, ada, |it| it.scans).abs_diff(60) <= 1);
    assert!(sim.heartbeat_of(bob).pulse - sequence(&sim, ada, bob) <= 1);

    sim.hold_writes(bob, LEASE * 2);
    sim.run_for(LEASE - BEAT * 2);
    assert!(is_online(&sim, ada, bob));
    sim.run_for(BEAT * 8);
    assert!(!is_online(&sim, ada, bob) && is_online(&sim, ada, cy));
    sim.run_for(LEASE);
    assert!(is_online(&sim, ada, bob));
}

/// O3: with one signal a host is overloaded above the threshold, and normal at or below it.
#[test]
fn one_signal_decides_at_its_threshold() {
    let (mut sim, [ada]) = watchful();
    for (cpu, expected) in [(LIMIT, USUAL), (LIMIT + 1, OVERLOADED), (LIMIT, USUAL), (0, USUAL)] {
        set_cpu(&mut sim, ada, cpu);
        assert_eq!((pace(&sim, ada), sim.heartbeat_of(ada).pace), (expected, expected));
    }
    assert_eq!(sim.heartbeat_of(ada).switches, 2);
}

/// O3: the usual signal is a pulse that takes longer than a beat.
#[test]
fn slow_pulses_are_the_usual_signal() {
    let (mut sim, [ada, _]) = elders();
    let quick = sim.machines[ada].storage.latency;
    for (latency, expected) in [(BEAT * 9 / 10, USUAL), (BEAT * 3, OVERLOADED), (quick, USUAL)] {
        sim.machines[ada].storage.latency = latency;
        sim.run_for(RIDE_THROUGH / 2);
        assert_eq!(pace(&sim, ada), expected);
    }
    assert_eq!(sim.heartbeat_of(ada).switches, 2);
}

/// O3: a host that watches nothing is always normal.
#[test]
fn with_no_signal_a_host_is_never_overloaded() {
    let (mut sim, [ada]) = elders_with(0, |machine| machine.overload = Thresholds::default());
    sim.saturate(ada, FOR_GOOD);
    sim.machines[ada].storage.latency = BEAT * 3;
    sim.run_for(RIDE_THROUGH);
    assert_eq!((pace(&sim, ada), sim.heartbeat_of(ada).switches), (USUAL, 0));
}

/// O4: overloaded once all signals are above, normal once none is, and unchanged in between.
#[test]
fn several_signals_must_agree_to_change_anything() {
    let load = |[cpu, memory, io, average]: [u32; 4]| {
        let reading = |is_high| Some(LIMIT + is_high);
        Load {
            cpu: reading(cpu),
            memory: reading(memory),
            io: reading(io),
            average: reading(average),
        }
    };
    let thresholds = Thresholds { latency: None, load: load([0; 4]) };
    let (mut sim, [ada]) = elders_with(0, |machine| machine.overload = thresholds);
    for (unanimous, before, after) in [(1, USUAL, OVERLOADED), (0, OVERLOADED, USUAL)] {
        for dissenter in 0..=4 {
            let highs = std::array::from_fn(|it| unanimous ^ u32::from(it == dissenter));
            sim.machines[ada].load = load(highs);
            sim.run_for(SETTLING);
            assert_eq!(pace(&sim, ada), if dissenter < 4 { before } else { after });
        }
    }
}

/// O5: it says that it is overloaded, and then pulses only four times in a ride-through.
#[test]
fn an_overloaded_host_spares_the_disk() {
    let (mut sim, [ada, _]) = watchful();
    overload(&mut sim, ada);
    assert_eq!(sim.heartbeat_of(ada).pace, OVERLOADED);
    assert_pulses_every(&mut sim, ada, RIDE_THROUGH / 4);
    sim.assert_unharmed(ada);
}

/// O5: network beats that nobody hears earn no lease, so it pulses before that runs out.
#[test]
fn an_overloaded_host_that_is_cut_off_pulses_in_time() {
    let (mut sim, [ada, bob]) = watchful();
    sim.acquire(ada, "vm", Exclusive);
    overload(&mut sim, ada);
    sim.until_pulse(ada);
    sim.isolate(ada, FOR_GOOD);
    let cut_at = sim.now();
    sim.until_pulse(ada);
    assert!(sim.now() - cut_at <= at_most(SLOW_BEAT + BEAT));

    let waiter = sim.request(bob, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, RIDE_THROUGH * 2));
    sim.assert_unharmed(ada);
}

/// O5: it also pulses when it has something to say, such as a want or an accusation.
#[test]
fn an_overloaded_host_still_publishes() {
    let (mut sim, [ada, bob, cy]) = watchful();
    sim.part(ada, cy);
    overload(&mut sim, ada);
    sim.touch(cy, "vm", Exclusive);
    assert!(sim.timed_touch(ada, "vm").1 < KEEP - BEAT * 2);

    sim.acquire(bob, "vm", Exclusive);
    sim.vanish(bob);
    assert!(sim.timed_touch(cy, "vm").1 <= LEASE + GRACE + SLOW_BEAT * 2 + BEAT);
}

/// O6: it counts on from its last pulse, one for each slow beat.
#[test]
fn an_overloaded_host_counts_on_in_memory() {
    let (mut sim, [ada, bob]) = watchful();
    overload(&mut sim, ada);
    sim.until_pulse(ada);
    sim.run_for(MOMENT);
    let on_disk = sim.heartbeat_of(ada).pulse;
    let (slot, first) = (sim.slot(ada), sequence(&sim, bob, ada));
    assert!(first.abs_diff(on_disk) <= 1);
    for step in 1..=8 {
        let before = sequence(&sim, bob, ada);
        let gap = sim.time_until("a beat came", |sim| {
            sim.nodes[bob].host().unwrap().roster().presence(slot).sequence > before
        });
        assert!(step == 1 || gap.abs_diff(SLOW_BEAT) < BEAT / 10, "{gap:?}");
        assert_eq!(
            (sequence(&sim, bob, ada), sim.heartbeat_of(ada).pulse),
            (first.max(on_disk) + step, on_disk)
        );
    }
}

/// O7: only in overload do beats go to every host. Otherwise they go to its witnesses.
#[test]
fn an_overloaded_hosts_count_goes_to_everyone() {
    let (mut sim, nodes @ [ada, _, _, _, _, _, _, _]) = watchful();
    assert!(rate(&mut sim, ada, |it| it.beats).abs_diff(60 * 4) <= 4);
    overload(&mut sim, ada);
    assert!(rate(&mut sim, ada, |it| it.beats).abs_diff(20 * 7) <= 7);
    assert!(rate(&mut sim, nodes[1], |it| it.beats).abs_diff(20 * 4) <= 4);

    sim.until_pulse(ada);
    sim.run_for(SLOW_BEAT * 4);
    for &peer in &nodes[1..] {
        assert!(sequence(&sim, peer, ada) >= sim.heartbeat_of(ada).pulse + 3);
    }
}

/// O8: a normal host takes the slow beat and stays on the disk, however it hears the news.
#[test]
fn peers_slow_down_but_stay_on_the_disk() {
    let (mut sim, [ada, bob, cy]) = watchful();
    sim.isolate(cy, FOR_GOOD);
    overload(&mut sim, ada);
    for peer in [bob, cy] {
        assert!(sim.has_logged(peer, &Report::PeerSwitched(sim.nodes[ada].id(), OVERLOADED)));
        assert_eq!((pace(&sim, peer), sim.heartbeat_of(peer).pace), (SLOWED, SLOWED));
        assert_pulses_every(&mut sim, peer, SLOW_BEAT);
    }
}

/// O9: a sender is online while its counts keep coming, and offline, then dead, when they stop.
#[test]
fn network_counts_keep_a_host_online() {
    let (mut sim, [ada, bob, cy]) = watchful();
    sim.acquire(ada, "vm", Exclusive);
    overload(&mut sim, ada);
    sim.until_pulse(ada);
    sim.run_for(LEASE * 2 + GRACE);
    for peer in [bob, cy] {
        assert!(sim.roster(peer).silence(sim.slot(ada)) > LEASE + GRACE);
        assert!(is_online(&sim, peer, ada));
    }

    sim.vanish(ada);
    sim.run_for(LEASE + GRACE);
    assert!(!is_online(&sim, bob, ada) && !is_online(&sim, cy, ada));
    assert!(sim.timed_touch(bob, "vm").1 <= SLOW_BEAT * 2);
}

/// O10: a host that recovers says so, but keeps to the network while another is overloaded.
#[test]
fn a_recovered_host_waits_for_the_others() {
    let (mut sim, [ada, bob, cy]) = watchful();
    overload(&mut sim, ada);
    overload(&mut sim, bob);
    set_cpu(&mut sim, ada, 0);
    assert_eq!([ada, bob, cy].map(|it| pace(&sim, it)), [RECOVERED, OVERLOADED, SLOWED]);
    assert_eq!(sim.heartbeat_of(ada).pace, RECOVERED);
    assert!(sim.has_logged(cy, &Report::PeerSwitched(sim.nodes[ada].id(), RECOVERED)));
    assert_pulses_every(&mut sim, ada, RIDE_THROUGH / 4);
}

/// O10: only live hosts count.
#[test]
fn an_overloaded_host_that_is_gone_holds_nobody_back() {
    let ways: [fn(&mut Story, NodeId); 3] =
        [Story::depart, |sim, node| sim.kill(node), |sim, node| sim.vanish(node)];
    for go in ways {
        let (mut sim, [ada, bob, cy]) = watchful();
        overload(&mut sim, ada);
        overload(&mut sim, bob);
        set_cpu(&mut sim, ada, 0);
        go(&mut sim, bob);
        sim.run_for(LEASE + GRACE + SETTLING);
        assert_eq!([ada, cy].map(|it| pace(&sim, it)), [USUAL, USUAL]);
    }
}

/// O11: once all are normal it returns to the disk and the usual beat, and its count goes on.
#[test]
fn the_count_returns_to_the_disk_where_the_network_left_it() {
    let (mut sim, [ada, bob]) = watchful();
    overload(&mut sim, ada);
    sim.until_pulse(ada);
    sim.run_for(SLOW_BEAT * 5);
    sim.until_scan(ada);
    sim.run_for(BEAT / 10);
    let (slot, on_disk, sent) =
        (sim.slot(ada), sim.heartbeat_of(ada).pulse, sequence(&sim, bob, ada));
    assert!(sent > on_disk + 3);

    sim.machines[ada].load.cpu = Some(0);
    sim.run_until("Ada pulsed", |sim| sim.heartbeat(slot).pulse > on_disk);
    assert_eq!((sim.heartbeat(slot).pulse, sim.heartbeat(slot).pace), (sent + 1, USUAL));
    assert_pulses_every(&mut sim, ada, BEAT);
}

/// O12: those that had only slowed down return to the usual beat, when the last host recovers.
#[test]
fn everyone_returns_to_the_usual_beat_together() {
    let (mut sim, nodes @ [ada, bob, cy]) = watchful();
    overload(&mut sim, ada);
    overload(&mut sim, bob);
    set_cpu(&mut sim, bob, 0);
    assert_pulses_every(&mut sim, cy, SLOW_BEAT);

    set_cpu(&mut sim, ada, 0);
    for node in nodes {
        assert_eq!((pace(&sim, node), sim.heartbeat_of(node).pace), (USUAL, USUAL));
        assert_pulses_every(&mut sim, node, BEAT);
    }
}
