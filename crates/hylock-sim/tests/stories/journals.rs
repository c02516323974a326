//! A dead host's journal is replayed before anyone uses what it had locked.
//!
//! The checker fails any story in which two replay at once, or a lock is granted too soon.

use std::time::Duration;

use hylock_core::format::{Release, Stage, Verdict};
use hylock_core::{Lapse, Report};
use hylock_sim::{Life, Machine, NodeId, Sim};

use crate::props::*;
use crate::stage::*;

const REPLAY: Duration = Duration::from_secs(5);

/// Hosts with journals and replayers. The first holds "vm".
fn journalled<const N: usize>(fit: impl Fn(&mut Machine)) -> (Story, [NodeId; N]) {
    let (mut sim, nodes) = elders_with(0, |machine| {
        (machine.has_journal, machine.replay_time) = (true, Some(REPLAY));
        fit(machine);
    });
    sim.acquire(nodes[0], "vm", Exclusive);
    (sim, nodes)
}

fn replayer(sim: &mut Story) -> NodeId {
    let machine = sim.machine("replayer");
    sim.machines[machine].replay_time = Some(REPLAY);
    sim.join(machine)
}

/// How each replay of the node's journal has ended.
fn outcomes(sim: &Sim, node: NodeId) -> Vec<Option<bool>> {
    let runs = sim.replays.runs.iter().filter(|run| run.dead == sim.nodes[node].id());
    runs.map(|run| run.succeeded).collect()
}

/// Says who runs it.
fn until_replay(sim: &mut Story) -> NodeId {
    let before = sim.replays.runs.len();
    sim.run_until("a replay began", |sim| sim.replays.runs.len() > before);
    sim.replays.runs[before].by
}

/// L37: one host replays the journal, between BREAKING and CLEAR, however many wait.
#[test]
fn a_journal_is_replayed_once_before_the_takeover() {
    let ways: [fn(&mut Sim, NodeId); 2] = [Sim::vanish, Sim::kill];
    for die in ways {
        let (mut sim, [ada, bob, cy, di]) = journalled(|_| {});
        let waiters = [bob, cy, di].map(|node| sim.request(node, "vm", Shared));
        die(&mut sim, ada);
        until_replay(&mut sim);
        let slot = sim.slot(ada);
        sim.run_until("the replay ended", |sim| {
            let verdict = sim.verdict(slot);
            assert_eq!((verdict.generation, verdict.stage), (1, Stage::Breaking));
            assert!(waiters.iter().all(|&waiter| sim.clients[waiter].is_waiting));
            outcomes(sim, ada) != [None]
        });
        assert!(waiters.iter().all(|&waiter| sim.granted(waiter).abandoned));
        sim.run_for(LEASE * 2);
        assert_eq!(outcomes(&sim, ada), [Some(true)]);
        assert!(is_cleared(&sim, ada));
    }
}

/// L37: where it is needed, which is not for a host that left or has no journal.
#[test]
fn only_a_dead_host_with_a_journal_is_replayed() {
    let (mut sim, [_, bob, cy]) = journalled(|_| {});
    let plain = sim.newcomer("plain");
    for node in [bob, plain] {
        sim.touch(node, "other", Exclusive);
    }
    sim.depart(bob);
    sim.run_for(BEAT * 3);
    sim.vanish(plain);
    sim.touch(cy, "other", Exclusive);
    sim.run_for(LEASE * 2);
    assert_eq!(sim.replays.runs, []);
}

#[test]
fn a_replay_that_fails_is_tried_again_at_a_measured_pace() {
    let (mut sim, [ada, bob]) = journalled(|machine| machine.replay_failure_odds = 1.0);
    let waiter = sim.request(bob, "vm", Exclusive);
    sim.kill(ada);
    assert!(sim.still_waits_after(waiter, SLOW_BEAT * 20));
    assert!((5..=21).contains(&outcomes(&sim, ada).len()));

    sim.machines[bob].replay_failure_odds = 0.0;
    assert!(sim.granted(waiter).abandoned);
    assert_eq!(outcomes(&sim, ada).last(), Some(&Some(true)));
}

#[test]
fn a_replayer_that_always_fails_does_not_keep_out_one_that_works() {
    let (mut sim, [ada, bob]) = journalled(|machine| machine.replay_failure_odds = 1.0);
    let waiter = sim.request(bob, "vm", Exclusive);
    sim.kill(ada);
    until_replay(&mut sim);
    let able = replayer(&mut sim);
    sim.granted(waiter);
    assert_eq!(sim.replays.runs.last().map(|run| run.by), Some(able));
}

/// Its own journal is then owed a replay too.
#[test]
fn a_replayer_that_dies_is_replaced() {
    let ways: [fn(&mut Sim, NodeId); 2] = [Sim::vanish, Sim::kill];
    for die in ways {
        let (mut sim, nodes @ [ada, _, _, _, _]) = journalled(|_| {});
        sim.vanish(ada);
        let first = until_replay(&mut sim);
        die(&mut sim, first);
        let heir = *nodes[1..].iter().find(|&&it| it != first).unwrap();
        assert!(sim.touch(heir, "vm", Exclusive).abandoned);
        sim.run_for(LEASE * 3);
        assert_eq!(outcomes(&sim, ada).len(), 2);
        assert_eq!(outcomes(&sim, first), [Some(true)]);
    }
}

#[test]
fn a_replayer_finishes_before_its_host_leaves() {
    let (mut sim, [ada, bob]) = journalled(|_| {});
    sim.kill(ada);
    until_replay(&mut sim);
    sim.depart(bob);
    assert_eq!(outcomes(&sim, ada), [Some(true)]);
    assert!(is_cleared(&sim, ada));
}

#[test]
fn with_no_replayer_the_locks_stay_taken_until_one_joins() {
    let (mut sim, [ada, bob]) = journalled(|machine| machine.replay_time = None);
    let waiter = sim.request(bob, "vm", Exclusive);
    sim.vanish(ada);
    assert!(sim.still_waits_after(waiter, RIDE_THROUGH * 2));
    assert_eq!(sim.verdict(sim.slot(ada)).stage, Stage::Breaking);
    let complaint = Report::CannotReplay(sim.nodes[ada].id());
    assert_eq!(sim.nodes[bob].reports.iter().filter(|(_, it)| *it == complaint).count(), 1);
    assert_eq!(sim.nodes[bob].counts.verdicts, 1);

    replayer(&mut sim);
    assert!(sim.granted(waiter).abandoned);
    assert_eq!(outcomes(&sim, ada), [Some(true)]);
}

#[test]
fn an_operator_can_do_without_the_replay() {
    let ways: [fn(&mut Sim, NodeId); 2] = [Sim::vanish, Sim::kill];
    for die in ways {
        let (mut sim, [ada, bob]) = journalled(|machine| machine.replay_time = None);
        let (waiter, slot) = (sim.request(bob, "vm", Exclusive), sim.slot(ada));
        die(&mut sim, ada);
        assert!(sim.still_waits_after(waiter, LEASE * 3));
        assert!(sim.may_forget(slot) && sim.forget(slot));
        assert!(sim.granted(waiter).abandoned);
        assert_eq!((sim.verdict(slot).release, outcomes(&sim, ada)), (Release::Forgotten, vec![]));
    }
}

/// The next host's heartbeat would replace the pointer to the journal.
#[test]
fn a_slot_is_not_reused_before_its_journal_is_replayed() {
    let (mut sim, [ada]) = journalled(|machine| machine.replay_time = None);
    sim.kill(ada);
    sim.until_life(ada, Life::Ended);
    let restarted = sim.join(ada);
    assert_ne!(sim.slot(restarted), sim.slot(ada));

    replayer(&mut sim);
    sim.touch(restarted, "vm", Exclusive);
    let successor = sim.join(ada);
    assert_eq!(sim.slot(successor), sim.slot(ada));
}

/// Ada has been replayed and cleared, and Bob holds her lock. Returns a BREAKING for her.
fn taken_over() -> (Story, [NodeId; 2], Verdict) {
    let (mut sim, nodes @ [ada, bob]) = journalled(|_| {});
    sim.vanish(ada);
    until_replay(&mut sim);
    let breaking = sim.verdict(sim.slot(ada));
    sim.acquire(bob, "vm", Shared);
    (sim, nodes, breaking)
}

#[test]
fn a_late_breaking_over_clear_is_mended_by_a_host_that_saw_clear() {
    let (mut sim, [ada, _], breaking) = taken_over();
    let (slot, layout) = (sim.slot(ada), sim.layout());
    sim.plant(breaking.write(&layout, slot));
    sim.run_for(BEAT * 3);
    assert!(is_cleared(&sim, ada));
    let cy = replayer(&mut sim);
    assert!(sim.can_take(cy, "vm", Shared));
    assert_eq!(outcomes(&sim, ada), [Some(true)]);
}

#[test]
fn a_late_breaking_over_clear_that_nobody_remembers_is_replayed_again() {
    let (mut sim, [ada, bob], breaking) = taken_over();
    sim.kill(bob);
    sim.until_life(bob, Life::Ended);
    let (slot, layout) = (sim.slot(ada), sim.layout());
    sim.plant(breaking.write(&layout, slot));
    let cy = replayer(&mut sim);
    sim.touch(cy, "vm", Exclusive);
    assert_eq!(outcomes(&sim, ada), [Some(true); 2]);
}

/// Its work may be half done, and only a dead host's journal is replayed.
#[test]
fn a_killed_writer_lapses_a_host_that_has_a_journal() {
    let (mut sim, [ada, bob]) = journalled(|_| {});
    let reader = sim.acquire(ada, "read", Shared);
    sim.kill_client(reader);
    sim.run_for(BEAT);
    assert_eq!(sim.nodes[ada].lapse, None);

    let writer = sim.acquire(ada, "written", Exclusive);
    sim.kill_client(writer);
    assert!(sim.touch(bob, "written", Exclusive).abandoned);
    assert_eq!(sim.nodes[ada].lapse, Some(Lapse::JournalUnfinished));
    assert_eq!(outcomes(&sim, ada), [Some(true)]);
}
