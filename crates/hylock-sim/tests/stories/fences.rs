//! A host that relies on a fence keeps its locks until one has succeeded.
//!
//! The checker fails any story in which a frozen machine's lock moves before it is fenced, or its
//! key comes back while its holders live.

use std::time::Duration;

use hylock_core::format::{Release, Stage};
use hylock_core::{Hindrance, JoinError, Lapse, Proof, Report};
use hylock_sim::{ClientId, Life, Means, NodeId, Sim};

use crate::props::*;
use crate::stage::*;

const NONE: Means = Means { disks: 0, command: None, time: MOMENT, failure_odds: 0.0 };
const KEYS: Means = Means { disks: 1, ..NONE };
const FABRIC: Means = Means { command: Some(Proof::CutOff), ..NONE };
const POWER: Means = Means { command: Some(Proof::PoweredOff), ..NONE };
const LONG: Duration = Duration::from_secs(300);

/// The first host holds "vm".
fn fenced<const N: usize>(means: Means) -> (Story, [NodeId; N], ClientId) {
    let (mut sim, nodes) = elders_with(0, |machine| machine.means = means);
    let holder = sim.acquire(nodes[0], "vm", Exclusive);
    (sim, nodes, holder)
}

fn newcomer_with(sim: &mut Story, name: &str, means: Means) -> NodeId {
    let machine = sim.machine(name);
    sim.machines[machine].means = means;
    sim.join(machine)
}

fn outcomes(sim: &Sim) -> Vec<Option<bool>> {
    sim.fences.runs.iter().map(|run| run.succeeded).collect()
}

#[test]
fn a_paused_machine_that_resumes_after_the_takeover_cannot_write() {
    let (mut sim, [ada, bob, _], holder) = fenced(KEYS);
    let resumes_at = sim.now() + LONG;
    sim.freeze(ada, LONG);
    let heir = sim.acquire(bob, "vm", Exclusive);
    sim.run_until("it resumed", |sim| sim.now() >= resumes_at);
    assert!(sim.clients[holder].holds.is_some(), "nothing but the fence has stopped it");
    assert!(!sim.can_write(holder) && sim.can_write(heir));

    let early = sim.start(ada);
    sim.until_life(early, Life::Ended);
    sim.until_life(ada, Life::Ended);
    assert!(sim.clients[holder].was_lost && !sim.can_write(holder));
    let again = sim.join(ada);
    let client = sim.acquire(again, "other", Exclusive);
    assert!(sim.can_write(client));
    assert_eq!(outcomes(&sim), [Some(true)]);
}

#[test]
#[should_panic(expected = "early death")]
fn with_no_fence_a_paused_machine_is_given_up_with_its_holders_alive() {
    let (mut sim, [ada, bob, _], _) = fenced(NONE);
    sim.freeze(ada, LONG);
    sim.acquire(bob, "vm", Exclusive);
}

#[test]
fn a_fence_that_fails_frees_nothing_until_one_succeeds() {
    for means in [KEYS, FABRIC, POWER] {
        let (mut sim, [ada, bob, cy], _) = fenced(Means { failure_odds: 1.0, ..means });
        sim.freeze_for_good(ada);
        let waiter = sim.request(bob, "vm", Exclusive);
        assert!(sim.still_waits_after(waiter, LONG));
        assert_eq!(sim.verdict(sim.slot(ada)).stage, Stage::Breaking);
        assert!(outcomes(&sim).len() > 10 && !outcomes(&sim).contains(&Some(true)));
        sim.machines[cy].means.failure_odds = 0.0;
        assert!(sim.granted(waiter).abandoned);
    }
}

#[test]
fn a_slow_fence_holds_up_no_lease_and_a_breaker_that_dies_in_it_is_replaced() {
    let (mut sim, [ada, bob, cy], _) = fenced(Means { time: FOR_GOOD, ..POWER });
    sim.freeze_for_good(ada);
    sim.run_until("a fence began", |sim| !sim.fences.runs.is_empty());
    let breaker = sim.fences.runs[0].by;
    let other = if breaker == bob { cy } else { bob };
    let waiter = sim.request(other, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, LEASE * 5));
    assert_eq!(outcomes(&sim), [None]);
    sim.touch(breaker, "other", Exclusive);
    sim.machines[other].means.time = MOMENT;
    sim.kill(breaker);
    sim.granted(waiter);
    assert_eq!(outcomes(&sim), [Some(false), Some(true)]);
}

#[test]
fn a_breaker_without_the_means_waits_for_one_that_has_them() {
    for (needed, owned, why) in [
        (KEYS, NONE, Hindrance::OtherDisks),
        (KEYS, Means { disks: 2, ..POWER }, Hindrance::OtherDisks),
        (POWER, KEYS, Hindrance::NoCommand),
    ] {
        let (mut sim, [ada], _) = fenced(needed);
        let bob = newcomer_with(&mut sim, "bob", owned);
        sim.freeze_for_good(ada);
        assert!(!sim.can_take(bob, "vm", Exclusive));
        let waiter = sim.request(bob, "vm", Exclusive);
        assert!(sim.still_waits_after(waiter, LONG));
        assert!(sim.has_logged(bob, &Report::CannotFence(sim.nodes[ada].id(), why)));
        newcomer_with(&mut sim, "cy", needed);
        sim.granted(waiter);
    }
}

#[test]
fn a_host_that_stopped_or_relies_on_nothing_is_not_fenced() {
    let (mut sim, [ada, bob], _) = fenced(POWER);
    let cy = newcomer_with(&mut sim, "cy", NONE);
    sim.acquire(cy, "other", Exclusive);
    sim.kill(ada);
    sim.vanish(cy);
    sim.acquire(bob, "vm", Exclusive);
    sim.acquire(bob, "other", Exclusive);
    assert_eq!(outcomes(&sim), []);
}

#[test]
fn a_machine_that_still_has_a_live_host_is_not_fenced() {
    for means in [KEYS, POWER] {
        let (mut sim, [ada, bob, _], _) = fenced(means);
        let neighbour = sim.join(ada);
        sim.vanish(ada);
        let waiter = sim.request(bob, "vm", Exclusive);
        assert!(sim.still_waits_after(waiter, LONG));
        let why = Hindrance::SharedWith(sim.nodes[neighbour].id());
        assert!(sim.has_logged(bob, &Report::CannotFence(sim.nodes[ada].id(), why)));
        assert_eq!(outcomes(&sim), []);
        sim.depart(neighbour);
        sim.granted(waiter);
    }
}

#[test]
fn a_machine_that_restarts_at_once_is_not_powered_off_again() {
    let (mut sim, [ada, bob, _], _) = fenced(POWER);
    sim.vanish(ada);
    sim.reboot(ada);
    let again = sim.join(ada);
    sim.acquire(bob, "vm", Exclusive);
    sim.run_for(LONG);
    sim.assert_unharmed(again);
    assert_eq!(outcomes(&sim), []);
}

#[test]
fn a_namesake_is_no_proof_of_a_restart() {
    let (mut sim, [ada, bob, _], _) = fenced(POWER);
    sim.freeze_for_good(ada);
    newcomer_with(&mut sim, "host-0", POWER);
    let waiter = sim.request(bob, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, LONG));
}

#[test]
fn a_clone_with_the_state_folder_does_not_take_an_unfenced_slot() {
    let (mut sim, [ada], _) = fenced(KEYS);
    let (owner, slot) = (sim.heartbeat_of(ada).owner, sim.slot(ada));
    sim.freeze_for_good(ada);
    let machine = sim.machine("clone");
    let clone = sim.start_with(machine, |config| {
        (config.former_owners, config.only_slot) = (vec![owner], Some(slot));
    });
    sim.until_life(clone, Life::Ended);
    assert!(matches!(sim.nodes[clone].join_error, Some(JoinError::NoSlot { .. })));
}

#[test]
fn a_machine_whose_node_and_guard_were_killed_leaves_itself_open_to_the_fence() {
    let (mut sim, [ada, bob, _], _) = fenced(POWER);
    let (owner, slot) = (sim.heartbeat_of(ada).owner, sim.slot(ada));
    sim.vanish(ada);
    let again = sim.start_with(ada, |config| config.former_owners = vec![owner]);
    sim.until_life(again, Life::Ended);
    assert_eq!(sim.nodes[again].join_error, Some(JoinError::Orphans(slot)));
    sim.acquire(bob, "vm", Exclusive);
    assert_eq!(outcomes(&sim), [Some(true)]);
}

#[test]
fn a_machine_that_was_cut_off_gets_no_key_while_its_holders_may_live() {
    let (mut sim, [ada, bob, _], holder) = fenced(KEYS);
    sim.freeze_for_good(ada);
    sim.acquire(bob, "vm", Exclusive);
    let again = sim.start(ada);
    sim.until_life(again, Life::Ended);
    sim.reboot(ada);
    sim.join(ada);
    assert!(!sim.can_write(holder));
}

/// No STOPPED can be written, so only each machine's own record says that its holders are gone.
#[test]
fn after_an_outage_of_all_storage_hosts_recover_with_no_fence() {
    let (mut sim, [ada, bob], _) = fenced(Means { disks: 1, ..POWER });
    for node in [ada, bob] {
        sim.fail_storage(node, RIDE_THROUGH * 3 / 2);
    }
    sim.run_for(RIDE_THROUGH * 2);
    let [_, bob] = [ada, bob].map(|machine| sim.join(machine));
    assert!(sim.touch(bob, "vm", Exclusive).abandoned);
    assert_eq!(outcomes(&sim), []);
}

/// Whoever has lost the storage has lost its lease first, and fences nobody.
#[test]
fn two_hosts_that_lose_each_other_never_both_fence() {
    let (mut sim, [ada, bob], _) = fenced(POWER);
    sim.part(ada, bob);
    sim.run_for(LONG);
    assert_eq!(outcomes(&sim), []);
    sim.hold_writes(ada, FOR_GOOD);
    sim.acquire(bob, "vm", Exclusive);
    sim.run_for(LONG);
    sim.assert_unharmed(bob);
    assert!(matches!(&sim.fences.runs[..], [run] if run.by == bob));
}

#[test]
fn only_a_fence_that_powers_off_frees_the_slot() {
    for (means, release) in
        [(KEYS, Release::Withheld), (FABRIC, Release::Withheld), (POWER, Release::Fenced)]
    {
        let (mut sim, [ada, bob, _], _) = fenced(means);
        sim.freeze_for_good(ada);
        sim.acquire(bob, "vm", Exclusive);
        let (machine, slot) = (sim.machine("stranger"), sim.slot(ada));
        let stranger = sim.start_with(machine, |config| config.only_slot = Some(slot));
        sim.run_until("it tried", |sim| sim.nodes[stranger].life != Life::Joining);
        assert_eq!(sim.verdict(slot).release, release);
        assert_eq!(sim.nodes[stranger].life == Life::Member, release == Release::Fenced);
    }
}

#[test]
fn an_operator_who_powers_a_host_off_need_not_wait_for_its_lease() {
    let (mut sim, [ada, bob], _) = fenced(NONE);
    let waiter = sim.request(bob, "vm", Exclusive);
    sim.fence_now(ada, POWER, BEAT * 3);
    let took = sim.time_until("it was granted", |sim| sim.clients[waiter].holds.is_some());
    assert!(took < BEAT * 2 && sim.granted(waiter).abandoned);
}

#[test]
fn a_host_that_an_operator_only_cuts_off_stops_its_holders_first() {
    let (mut sim, [ada, bob], holder) = fenced(KEYS);
    let waiter = sim.request(bob, "vm", Exclusive);
    sim.fence_now(ada, KEYS, MOMENT);
    assert!(!sim.can_write(holder) && sim.clients[waiter].is_waiting);
    sim.granted(waiter);
    assert_eq!(sim.nodes[ada].lapse, Some(Lapse::Fenced));
}

#[test]
fn one_host_may_fence_and_another_replay() {
    let (mut sim, [ada, bob]) =
        elders_with(0, |machine| (machine.means, machine.has_journal) = (KEYS, true));
    sim.acquire(ada, "vm", Exclusive);
    sim.freeze_for_good(ada);
    let waiter = sim.request(bob, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, LONG));
    assert_eq!(sim.verdict(sim.slot(ada)).stage, Stage::Fenced);
    let machine = sim.machine("replayer");
    sim.machines[machine].replay_time = Some(BEAT);
    sim.join(machine);
    sim.granted(waiter);
    assert_eq!(outcomes(&sim), [Some(true)]);
}

#[test]
fn a_replayer_that_is_paused_is_fenced_before_its_replay_is_begun_again() {
    let (mut sim, [ada, bob, cy]) = elders_with(0, |machine| {
        (machine.means, machine.has_journal) = (Means { time: LEASE * 3, ..KEYS }, true);
        machine.replay_time = Some(FOR_GOOD);
    });
    sim.acquire(ada, "vm", Exclusive);
    sim.kill(ada);
    sim.run_until("a replay began", |sim| !sim.replays.runs.is_empty());
    let first = sim.replays.runs[0].by;
    let other = if first == bob { cy } else { bob };
    sim.machines[other].replay_time = Some(BEAT);
    sim.freeze_for_good(first);
    sim.acquire(other, "vm", Exclusive);
}
