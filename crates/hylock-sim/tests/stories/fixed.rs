//! Slots that the caller names, and rows beside resources.

use std::time::Duration;

use hylock_core::Mode::{Exclusive, Shared};
use hylock_core::format::{Arrangement, Geometry, SlotState};
use hylock_core::{JoinError, Refusal, Slot, Timings};
use hylock_sim::{Life, NodeId, Setup, Sim};

use crate::stage::seed;

const SECOND: Duration = Duration::from_secs(1);

fn lockspace() -> Sim {
    let (arrangement, usual) = (Arrangement::Fixed, Timings::default());
    let geometry = Geometry { arrangement, sector_size: 512, slots: 40, rows: 0, cell_sectors: 1 };
    let timings = Timings { ride_through: usual.lease, keep: SECOND, ..usual };
    Sim::new(Setup { geometry, timings, ..Setup::default() }, seed())
}

fn start(sim: &mut Sim, slot: Slot, lease: Option<Duration>) -> NodeId {
    let machine = sim.add_machine(&format!("m{}", sim.machines.len()));
    sim.start_with(machine, |config| (config.only_slot, config.lease) = (Some(slot), lease))
}

fn joined(sim: &mut Sim, node: NodeId) -> NodeId {
    sim.run_until("it joined", |sim| sim.nodes[node].life == Life::Member);
    node
}

fn join(sim: &mut Sim, slot: Slot) -> NodeId {
    let node = start(sim, slot, None);
    joined(sim, node)
}

/// L9: a lock can lie beside its resource, and is still reused and handed on with no I/O.
#[test]
fn a_lock_beside_its_resource_changes_hands_by_network() {
    let mut sim = lockspace();
    let [ada, bob] = [0, 33].map(|slot| join(&mut sim, slot));
    let take_turns = |sim: &mut Sim| [ada, ada, bob].map(|it| sim.touch(it, "vm", Exclusive));
    take_turns(&mut sim);
    take_turns(&mut sim);
    let reads = |sim: &Sim| [ada, bob].map(|node| sim.nodes[node].counts.row_reads);
    let before = reads(&sim);
    take_turns(&mut sim);
    assert_eq!(reads(&sim), before);

    sim.acquire(ada, "vm", Shared);
    let attempt = sim.request_try(bob, "vm", Exclusive);
    sim.wait(attempt);
    assert_eq!(sim.clients[attempt].refusal, Some(Refusal::Busy));
}

#[test]
fn a_slot_that_was_left_or_stopped_is_joined_in_five_ios() {
    let mut sim = lockspace();
    for generation in 1..=4 {
        let node = join(&mut sim, 7);
        assert_eq!(
            (sim.nodes[node].id().generation, sim.nodes[node].counts.membership),
            (generation, 5)
        );
        sim.touch(node, "vm", Exclusive);
        if generation % 2 == 0 {
            sim.kill(node)
        } else {
            sim.leave(node)
        }
        sim.run_until("it ended", |sim| sim.nodes[node].life == Life::Ended);
    }
}

#[test]
fn a_slot_whose_host_pulses_is_refused() {
    let mut sim = lockspace();
    let ada = join(&mut sim, 7);
    let twin = start(&mut sim, 7, None);
    sim.run_until("it gave up", |sim| sim.nodes[twin].life == Life::Ended);
    assert!(matches!(sim.nodes[twin].join_error, Some(JoinError::NoSlot { live: 1, .. })));
    assert_eq!(sim.nodes[ada].life, Life::Member);
}

#[test]
fn a_dead_host_is_waited_out_by_its_own_lease_and_not_the_lockspaces() {
    let mut sim = lockspace();
    let ada = start(&mut sim, 0, Some(SECOND * 30));
    let [ada, bob] = [joined(&mut sim, ada), join(&mut sim, 1)];
    let [vm, _] = ["vm", "db"].map(|name| sim.acquire(ada, name, Exclusive));
    sim.vanish(ada);
    let heir = start(&mut sim, 0, None);
    assert!(sim.touch(bob, "vm", Exclusive).abandoned && sim.clients[vm].was_lost);
    joined(&mut sim, heir);
    assert!(sim.touch(heir, "db", Exclusive).abandoned);
}

#[test]
fn of_machines_that_race_for_one_slot_one_at_most_is_ever_a_member() {
    for gap in 0..40 {
        let mut sim = lockspace();
        sim.weather.latency = Duration::from_micros(10);
        let first = start(&mut sim, 3, None);
        sim.run_for(Duration::from_micros(gap * 20));
        let second = start(&mut sim, 3, None);
        let members = |sim: &Sim| [first, second].map(|it| sim.nodes[it].life == Life::Member);
        sim.run_until("one joined", |sim| members(sim).contains(&true));
        sim.run_for(SECOND * 40);
        assert_ne!(members(&sim), [true; 2]);
    }
}

#[test]
fn hosts_that_collide_in_a_shared_door_both_join_in_the_end() {
    let mut sim = lockspace();
    let nodes = [1, 33].map(|slot| start(&mut sim, slot, None));
    let mut generations =
        nodes.map(|node| joined(&mut sim, node)).map(|it| sim.nodes[it].id().generation);
    generations.sort_unstable();
    assert!(generations[0] == 1 && generations[1] > 1000, "{generations:?}");
}

#[test]
fn a_slot_is_not_marked_stopped_once_another_machine_may_be_taking_it() {
    let mut sim = lockspace();
    let ada = join(&mut sim, 0);
    sim.fail_storage(0, SECOND * 5);
    sim.stall_storage(0, SECOND * 60);
    sim.run_for(SECOND * 59);
    let io_before = sim.nodes[ada].counts.membership;
    sim.run_until("it ended", |sim| sim.nodes[ada].life == Life::Ended);
    assert!(
        sim.nodes[ada].counts.membership <= io_before + 2,
        "it or its guard did more than read"
    );
    assert_eq!(sim.heartbeat(0).state, SlotState::InUse);

    // Its own machine knows that its holders are gone.
    let heir = sim.start_with(0, |config| config.only_slot = Some(0));
    joined(&mut sim, heir);
    assert_eq!(sim.nodes[heir].counts.membership, 5);
}

#[test]
fn a_row_is_let_go_once_it_is_idle_and_keeps_its_value() {
    let mut sim = lockspace();
    let ada = join(&mut sim, 0);
    let client = sim.acquire(ada, "vm", Exclusive);
    sim.set_value(client, b"5");
    sim.run_for(SECOND * 5);
    assert_eq!(sim.nodes[ada].counts.detachments, 0);
    sim.release(client);
    sim.run_for(SECOND * 2);
    assert_eq!((sim.nodes[ada].counts.detachments, sim.claims("vm").len()), (1, 0));
    assert_eq!(*sim.touch(ada, "vm", Shared).value, *b"5");
}

/// The loser's claim is on its way, and will land on the winner's heartbeat.
fn loser_and_winner(sim: &mut Sim) -> (NodeId, NodeId) {
    let loser = start(sim, 0, None);
    sim.run_until("it began its claim", |sim| sim.nodes[loser].counts.membership == 4);
    sim.stall_storage(0, SECOND / 2);
    (loser, join(sim, 0))
}

#[test]
fn the_guard_of_a_loser_does_not_free_the_winners_slot() {
    let mut sim = lockspace();
    let (loser, winner) = loser_and_winner(&mut sim);
    sim.acquire(winner, "vm", Exclusive);
    sim.kill(loser);
    sim.run_until("its guard ended", |sim| sim.nodes[loser].life == Life::Ended);
    assert_eq!((sim.heartbeat(0).state, sim.heartbeat(0).pulse), (SlotState::InUse, 0));
}

#[test]
fn a_losers_claim_hides_none_of_the_winners_tokens() {
    let mut sim = lockspace();
    let (_, winner) = loser_and_winner(&mut sim);
    sim.touch(winner, "vm", Exclusive);
    let held = sim.acquire(winner, "vm", Exclusive);
    sim.run_until("the winner lapsed", |sim| sim.nodes[winner].life == Life::Ended);
    assert_eq!(sim.heartbeat(0).pulse, 0);

    let bob = join(&mut sim, 1);
    let next = sim.touch(bob, "vm", Exclusive);
    assert!(next.abandoned && next.token > sim.clients[held].grant.unwrap().0.token);
}
