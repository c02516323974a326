//! Writes the lockspaces that every later release must open: see `docs/format.md`.

use std::time::Duration;

use hylock_core::Mode::{Exclusive, Shared};
use hylock_core::format::{FORMAT_VERSION, Geometry};
use hylock_core::{Slot, Timings};
use hylock_sim::{Life, NodeId, Setup, Sim};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../hylock-cli/tests/specimens");

fn main() -> std::io::Result<()> {
    for sector_size in [512, 4096] {
        let path = format!("{FOLDER}/v{FORMAT_VERSION}-{sector_size}.locks");
        std::fs::write(path, history(sector_size).disk_bytes())?;
    }
    Ok(())
}

/// Every way for a host to end, and every kind of entry.
fn history(sector_size: usize) -> Sim {
    let timings = Timings { beat: Duration::from_millis(100), ..Timings::default() };
    let geometry = Geometry { rows: 2, ..Geometry::table(sector_size, 10).expect("a sound shape") };
    let mut sim = Sim::new(Setup { geometry, timings, ..Setup::default() }, 1);
    let [left, stopped, broken, silent, unreplayed, far] =
        [("left", 0), ("stopped", 1), ("broken", 2), ("silent", 3), ("unreplayed", 4), ("far", 9)]
            .map(|(name, slot)| join(&mut sim, name, slot));

    store(&mut sim, left, "config", b"first");
    store(&mut sim, far, "config", b"second");
    store(&mut sim, left, "deleted", b"gone");
    store(&mut sim, far, "deleted", b"");
    // Enough to fill several sectors of a cell.
    for number in 0..6 {
        store(&mut sim, left, &format!("{number:-<200}"), &[number; 64]);
    }
    let killed = sim.acquire(left, "marked", Exclusive);
    sim.kill_client(killed);
    sim.wait(killed);
    for (node, name) in [(stopped, "stopped"), (stopped, "cleaned"), (broken, "broken")] {
        sim.acquire(node, name, Exclusive);
    }
    sim.kill(stopped);
    sim.vanish(broken);
    store(&mut sim, far, "cleaned", b"tidy");
    sim.touch(far, "broken", Shared);

    sim.acquire(silent, "held", Exclusive);
    sim.acquire(unreplayed, "journalled", Exclusive);
    sim.request(unreplayed, "held", Shared);
    sim.run_for(timings.beat * 2);
    for node in [left, far] {
        sim.leave(node);
        sim.run_until("a host left", |sim| sim.nodes[node].life == Life::Ended);
    }
    sim.vanish(silent);
    sim.kill(unreplayed);
    sim.run_until("a guard ended", |sim| sim.nodes[unreplayed].life == Life::Ended);
    sim
}

/// With no addresses, which whoever opens the lockspace would dial.
fn join(sim: &mut Sim, name: &str, slot: Slot) -> NodeId {
    let machine = sim.add_machine(name);
    sim.machines[machine].has_network = false;
    sim.machines[machine].has_journal = name == "unreplayed";
    let node = sim.start_with(machine, |config| config.only_slot = Some(slot));
    sim.run_until("a host joined", |sim| sim.nodes[node].life == Life::Member);
    node
}

fn store(sim: &mut Sim, node: NodeId, name: &str, value: &[u8]) {
    let client = sim.acquire(node, name, Exclusive);
    sim.set_value(client, value);
    sim.wait(client);
    sim.release(client);
    sim.wait(client);
}
