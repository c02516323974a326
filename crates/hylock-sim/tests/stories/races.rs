//! Races in the lock protocol that need too many coincidences for random seeds to be relied on.

use std::time::Duration;

use hylock_core::Mode::ConcurrentWrite;
use hylock_core::Slot;
use hylock_sim::{NodeId, Setup};

use crate::props::is_cleared;
use crate::stage::*;

impl Story {
    /// Has the node's reads take these sectors of a cell only when told to, and the rest at once.
    fn hold_back(&mut self, node: NodeId, name: &str, slot: Slot, sectors: usize) {
        let row = self.layout().row(self.layout().row_of(name.as_bytes()));
        let machine = self.nodes[node].machine;
        self.machines[machine].storage.held_back =
            Some((row.sector(slot, 0), row.sector(slot, sectors)));
    }

    fn let_through(&mut self, node: NodeId) {
        let machine = self.nodes[node].machine;
        self.machines[machine].storage.held_back = None;
    }

    /// Ada's value is "old". Bob dies setting "late", and that write hangs.
    fn with_a_late_value<const N: usize>(setup: Setup) -> (Story, [NodeId; N]) {
        let (mut sim, nodes) = hosts_in::<N>(setup, Way::Links);
        sim.store(nodes[0], "vm", b"old");
        let writer = sim.acquire(nodes[1], "vm", Exclusive);
        sim.run_for(BEAT);
        sim.hold_writes(nodes[1], FOR_GOOD);
        sim.set_value(writer, b"late");
        sim.vanish(nodes[1]);
        sim.run_until("Bob was broken", |sim| is_cleared(sim, nodes[1]));
        sim.run_for(BEAT * 2);
        (sim, nodes)
    }
}

/// One read takes the value's sector before a set, and the claim's after it has been withdrawn.
#[test]
fn a_read_that_spans_a_set_and_a_withdrawal_is_not_believed() {
    let (mut sim, [ada, bob]) = hosts_by(Way::Disk);
    let name = "too long for its claim and its value to share a sector ".repeat(4);
    let writer = sim.acquire(ada, &name, Exclusive);
    sim.set_value(writer, b"old");
    sim.wait(writer);

    let slot = sim.slot(ada);
    sim.hold_back(bob, &name, slot, 1);
    let reader = sim.request(bob, &name, Shared);
    sim.run_for(MOMENT);
    sim.set_value(writer, b"new");
    sim.wait(writer);
    sim.finish(writer);
    sim.depart(ada);
    sim.let_through(bob);

    assert_eq!(*sim.granted(reader).value, *b"new");
}

/// Otherwise the value would change under a lock that says all is well.
#[test]
fn tidying_up_outranks_a_dead_hosts_late_value() {
    let (mut sim, [ada, bob, cy]) = Story::with_a_late_value(Setup::default());
    assert!(sim.touch(ada, "vm", Exclusive).abandoned);
    sim.hold_writes(bob, Duration::ZERO);
    sim.run_until("the write landed", |sim| sim.values("vm").len() == 2);

    let grant = sim.touch(cy, "vm", Shared);
    assert_eq!((&*grant.value, grant.abandoned), (&b"old"[..], false));
}

/// Ada repairs from the value that she was shown, though her host has since read a later one.
#[test]
fn tidying_up_keeps_the_value_that_the_writer_was_shown() {
    let (mut sim, [ada, bob, cy]) = Story::with_a_late_value(Setup::default());
    let repairer = sim.acquire(ada, "vm", Exclusive);
    sim.hold_writes(bob, Duration::ZERO);
    sim.run_until("the write landed", |sim| sim.values("vm").len() == 2);
    // With no link to Cy, Ada polls the row.
    sim.part(ada, cy);
    let reader = sim.request(cy, "vm", Shared);
    sim.run_for(BEAT * 5);

    sim.release(repairer);
    assert_eq!(*sim.granted(reader).value, *b"old");
}

/// Cy reads Bob's cell before the late value lands, and Ada's after she has seen it.
#[test]
fn a_value_is_not_dropped_for_a_newer_one_that_was_only_seen() {
    let mut setup = Setup::default();
    setup.timings.keep = Duration::ZERO;
    let (mut sim, [ada, bob, cy]) = Story::with_a_late_value(setup);
    let (slot, sectors) = (sim.slot(ada), setup.geometry.cell_sectors);
    sim.hold_back(cy, "vm", slot, sectors);
    sim.part(ada, cy);
    let reader = sim.request(cy, "vm", Exclusive);
    sim.run_for(MOMENT);

    sim.hold_writes(bob, Duration::ZERO);
    sim.run_until("the write landed", |sim| sim.values("vm").len() == 2);
    let looker = sim.request(ada, "vm", Exclusive);
    sim.run_for(MOMENT);
    sim.cancel(looker);
    sim.run_for(MOMENT);
    sim.let_through(cy);

    let grant = sim.granted(reader);
    assert!(grant.abandoned && [&b"old"[..], b"late"].contains(&&*grant.value), "{grant:?}");
}

/// Bob enters on the strength of a write that Ada does not yet know to have landed.
#[test]
fn a_claim_is_relied_on_less_before_its_weakening_returns() {
    let (mut sim, [ada, bob]) = hosts_by(Way::Disk);
    let first = sim.acquire(ada, "vm", Exclusive);
    sim.convert(first, Shared, false);
    sim.run_for(BEAT);
    let (second, writes) = (sim.request(bob, "vm", Shared), sim.nodes[ada].counts.row_writes);
    sim.run_until("Ada weakened", |sim| sim.nodes[ada].counts.row_writes > writes);
    sim.hold_answers(ada, BEAT * 3);
    sim.granted(second);

    sim.convert(first, ConcurrentWrite, false);
    assert!(sim.still_waits_after(first, LEASE));
    sim.release(second);
    sim.granted(first);
}

/// A mirrored disk can show one reader a write that others never see.
#[test]
fn a_band_mark_that_was_only_seen_is_set_again() {
    let (mut sim, [ada]) = hosts_in(one_row(with_slots(16)), Way::Links);
    let mark = sim.layout().row(0).mark(0);
    let unset = sim.disk_bytes()[mark as usize..][..512].to_vec();
    let [bob, cy] = [8, 9].map(|slot| sim.newcomer_in("later", slot));
    sim.touch(bob, "other", Exclusive);
    sim.depart(bob);

    let holder = sim.request(cy, "vm", Exclusive);
    sim.run_until("Cy wrote", |sim| sim.nodes[cy].counts.row_writes > 0);
    sim.overwrite(mark, &unset);
    sim.granted(holder);

    sim.touch(ada, "another", Shared);
    assert!(!sim.can_take(ada, "vm", Exclusive));
}

/// With a small window, Ada would draw tokens above all that the disk knows of her.
#[test]
fn a_dead_hosts_tokens_are_all_below_the_next_holders() {
    let (mut sim, [ada, bob]) = hosts_in(Setup { token_window: 4, ..Setup::default() }, Way::Disk);
    let last = sim.touch(ada, "vm", Exclusive);
    sim.hold_writes(ada, FOR_GOOD);
    for _ in 0..20 {
        let client = sim.request_try(ada, "vm", Exclusive);
        sim.release(client);
    }
    sim.vanish(ada);
    assert!(sim.touch(bob, "vm", Exclusive).token > last.token);
}

/// Bob's read takes Ada's cell before her last set, and ends after he knows that she has stopped.
#[test]
fn a_read_from_before_a_verdict_voids_nothing() {
    let (mut sim, [ada, bob]) = hosts_by(Way::Disk);
    let writer = sim.acquire(ada, "vm", Exclusive);
    sim.set_value(writer, b"old");
    sim.wait(writer);
    let (slot, sectors) = (sim.slot(bob), sim.setup.geometry.cell_sectors);
    sim.hold_back(bob, "vm", slot, sectors);
    let reader = sim.request(bob, "vm", Shared);
    sim.run_for(MOMENT);

    sim.set_value(writer, b"new");
    sim.wait(writer);
    sim.kill(ada);
    sim.run_for(LEASE);
    sim.let_through(bob);
    assert_eq!(*sim.granted(reader).value, *b"new");
}

/// Had Bob granted early, his next read would have shown a weak claim, and undone the grant.
#[test]
fn a_host_asks_only_for_what_its_landed_claim_covers() {
    let (mut sim, [ada, bob]) = hosts();
    sim.touch(bob, "vm", Exclusive);
    let first = sim.acquire(ada, "vm", Mode::ConcurrentRead);
    sim.hold_writes(ada, BEAT / 2);
    sim.convert(first, Shared, false);
    sim.run_for(MOMENT);

    // Only a host that must ask someone reads again, so Bob asks for more than he could have.
    sim.cut_one_way(bob, ada, BEAT * 5);
    sim.hold_writes(ada, BEAT * 2);
    let greedy = sim.request(bob, "vm", Exclusive);
    sim.run_for(BEAT * 3 / 2);
    sim.cancel(greedy);
    let second = sim.acquire(bob, "vm", ConcurrentWrite);
    assert!(sim.still_waits_after(first, LEASE));
    sim.release(second);
    sim.granted(first);
}

/// In some takes Ada's clock is as slow, and Bob's as fast, as they may be.
#[test]
fn waits_outlast_the_slowest_clock() {
    let mut setup = Setup::default();
    setup.timings.ride_through = RIDE_THROUGH * 5;
    for take in 0..12 {
        let mut sim = Story::new(setup, Way::Disk, take);
        let [ada, bob] = ["ada", "bob"].map(|name| sim.newcomer(name));
        let holder = sim.acquire(ada, "vm", Exclusive);
        sim.stall_storage(ada, FOR_GOOD);
        sim.run_for(setup.timings.ride_through);
        sim.touch(bob, "vm", Exclusive);
        assert!(sim.clients[holder].was_lost);
    }
}

/// A dead host's last write can make a sector unreadable for a moment.
#[test]
fn a_moment_of_torn_reads_loses_no_value() {
    let (mut sim, [ada, bob]) = hosts();
    sim.store(ada, "vm", b"kept");
    let sector = sim.layout().row(sim.layout().row_of(b"vm")).sector(sim.slot(ada), 0);
    sim.kill(ada);
    sim.run_for(BEAT * 2);
    let sound = sim.disk_bytes()[sector as usize..][..512].to_vec();
    sim.overwrite(sector, &[0xff; 8]);

    let reader = sim.request(bob, "vm", Shared);
    sim.run_for(BEAT / 2);
    sim.overwrite(sector, &sound);
    assert_eq!(*sim.granted(reader).value, *b"kept");
}
