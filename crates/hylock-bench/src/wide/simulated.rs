//! What the real core asks for, counted in the simulator, with more hosts than one machine can run.

use hylock::Mode::{Exclusive, Shared};
use hylock_sim::{Counts, Setup, Sim};

use super::Figures;

const IDLE_BEATS: u32 = 2;

pub fn count(hosts: u16) -> Figures {
    let mut setup = Setup::default();
    (setup.geometry.slots, setup.geometry.rows, setup.drift) = (hosts, 1, 0);
    let (beat, mut sim) = (setup.timings.beat, Sim::new(setup, 0));
    let join = |index| {
        let machine = sim.add_machine(&format!("host-{index}"));
        sim.join(machine)
    };
    let nodes: Vec<_> = (0..hosts).map(join).collect();
    let (first, last) = (nodes[0], nodes[nodes.len() - 1]);
    let joining = sim.nodes[last].counts.membership + 1;
    // Until each has its witnesses.
    sim.run_for(setup.timings.lease + beat * 3);
    let idle = spend(&mut sim, |sim| sim.run_for(beat * IDLE_BEATS));
    let each_beat = |count: u64| count as f64 / f64::from(u32::from(hosts) * IDLE_BEATS);

    let mut take = |node, name: &str, mode| {
        spend(&mut sim, |sim| {
            sim.touch(node, name, mode);
        })
    };
    take(last, "earlier", Exclusive);
    take(first, "earlier", Exclusive);
    let fresh = take(last, "vm", Exclusive);
    take(first, "vm", Exclusive);
    let hand_off = take(last, "vm", Exclusive);
    let again = take(last, "vm", Exclusive);
    for &node in &nodes[..10] {
        take(node, "index", Shared);
    }
    let writer = take(last, "index", Exclusive);

    let scan = match sim.layout().scan() {
        hylock_core::Io::Read { length, .. } => length,
        hylock_core::Io::Write { .. } => unreachable!("a scan is a read"),
    };
    let ios = |counts: Counts| (counts.row_reads + counts.row_writes) as f64;
    vec![
        ("join: I/Os", joining as f64),
        ("idle: a host's I/Os a beat", each_beat(idle.pulses + idle.scans)),
        ("idle: KiB that it reads a beat", each_beat(idle.scans) * scan as f64 / 1024.0),
        ("idle: its messages a beat", each_beat(idle.beats + idle.acks)),
        ("a fresh lock: I/Os", ios(fresh)),
        ("a fresh lock: KiB read", fresh.row_bytes_read as f64 / 1024.0),
        ("the same lock again: I/Os and messages", ios(again) + again.lock_messages as f64),
        ("a hand-off: I/Os", ios(hand_off)),
        ("a hand-off: messages", hand_off.lock_messages as f64),
        ("a writer after ten readers: messages", writer.lock_messages as f64),
    ]
}

/// What all the hosts ask for during `work`.
fn spend(sim: &mut Sim, work: impl FnOnce(&mut Sim)) -> Counts {
    let before: Vec<_> = sim.nodes.iter().map(|node| node.counts).collect();
    work(sim);
    let spent = |count: fn(&Counts) -> u64| {
        sim.nodes
            .iter()
            .zip(&before)
            .map(|(node, before)| count(&node.counts) - count(before))
            .sum()
    };
    Counts {
        row_reads: spent(|it| it.row_reads),
        row_writes: spent(|it| it.row_writes),
        row_bytes_read: spent(|it| it.row_bytes_read),
        pulses: spent(|it| it.pulses),
        scans: spent(|it| it.scans),
        lock_messages: spent(|it| it.lock_messages),
        beats: spent(|it| it.beats),
        acks: spent(|it| it.acks),
        ..Counts::default()
    }
}
