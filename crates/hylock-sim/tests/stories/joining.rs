//! Getting a slot, giving it back, and getting back those of crashed hosts.

use hylock_core::format::{Admission, Knock, Release, SlotState};
use hylock_core::{JoinError, Refusal, Slot, Uuid};
use hylock_sim::{Life, MachineId, NodeId, Setup, Sim};

use crate::stage::*;

/// Why a node on a new machine cannot join.
fn join_error(sim: &mut Story) -> JoinError {
    let machine = sim.machine("stranger");
    let node = sim.start(machine);
    sim.until_life(node, Life::Ended);
    sim.nodes[node].join_error.clone().expect("it failed")
}

fn only_stuck(slots: &[Slot]) -> JoinError {
    JoinError::NoSlot { live: 0, stuck: slots.into(), damaged: Vec::new() }
}

/// Starts a node on every machine at once. Each leaves as soon as it has joined.
fn rush(sim: &mut Story, machines: &[MachineId]) {
    let mut joiners: Vec<_> = machines.iter().map(|&machine| sim.start(machine)).collect();
    let all = joiners.clone();
    while !joiners.is_empty() {
        let is_through = |sim: &Sim, node: NodeId| sim.nodes[node].life != Life::Joining;
        sim.run_until("one joined", |sim| joiners.iter().any(|&node| is_through(sim, node)));
        for node in joiners.extract_if(.., |node| is_through(sim, *node)).collect::<Vec<_>>() {
            assert_eq!(sim.nodes[node].life, Life::Member, "{:?}", sim.nodes[node].join_error);
            sim.leave(node);
        }
    }
    all.into_iter().for_each(|node| sim.until_life(node, Life::Ended));
}

/// H3: a slot needs no setup and can be given back, but a crashed host's is held back.
#[test]
fn a_newcomer_finds_a_slot_that_was_given_back() {
    let mut sim = Story::new(with_slots(1), Way::Links, 0);
    let ada = sim.newcomer("ada");
    sim.depart(ada);
    let bob = sim.newcomer("bob");
    assert!(sim.now().0 < MOMENT.as_nanos() as u64, "nobody waited");

    sim.vanish(bob);
    assert_eq!(join_error(&mut sim), only_stuck(&[0]));
}

/// This keeps a machine's values in one slot, and row reads short.
#[test]
fn a_machine_prefers_the_slot_that_it_left() {
    let (mut sim, [mut node]) = hosts();
    let slot = sim.slot(node);
    for _ in 0..10 {
        sim.depart(node);
        node = sim.join(0);
        assert_eq!(sim.slot(node), slot);
    }
}

/// A joiner waits for live hosts to leave, or says how many there are.
#[test]
fn a_full_lockspace_is_waited_for_or_reported() {
    let (mut sim, [ada, _bob]) = hosts_in(with_slots(2), Way::Links);
    let machine = sim.machine("cy");
    let hasty = sim.start_with(machine, |config| config.wait_for_slot = false);
    let patient = sim.start(machine);
    sim.run_for(RIDE_THROUGH * 2);
    let full = JoinError::NoSlot { live: 2, stuck: Vec::new(), damaged: Vec::new() };
    assert_eq!(sim.nodes[hasty].join_error, Some(full));
    assert_eq!(sim.nodes[patient].life, Life::Joining);

    sim.leave(ada);
    sim.until_life(patient, Life::Member);
    assert_eq!(sim.slot(patient), sim.slot(ada));
}

/// A leaver refuses its waiters at once, and keeps its slot until its holders are done.
#[test]
fn leaving_waits_for_holders() {
    let (mut sim, [ada, bob]) = hosts();
    let holder = sim.acquire(ada, "vm", Exclusive);
    let waiter = sim.request(ada, "vm", Exclusive);
    sim.leave(ada);
    assert_eq!(sim.refusal(waiter), Some(Refusal::NoLease));
    sim.run_for(RIDE_THROUGH * 2);
    assert!(!sim.can_take(bob, "vm", Exclusive));

    sim.release(holder);
    sim.until_life(ada, Life::Ended);
    assert_eq!((sim.heartbeat_of(ada).state, sim.claim(ada, "vm")), (SlotState::Clear, None));
    assert!(!sim.has_shut_door(sim.slot(ada)));
}

/// Its guard finishes the door or marks the slot STOPPED, so the next host needs no operator.
#[test]
fn a_node_killed_at_any_step_of_joining_or_leaving_leaks_no_slot() {
    for has_been_used in [false, true] {
        for steps in 0.. {
            let mut sim = Story::new(with_slots(1), Way::Links, 0);
            let machine = sim.machine("ada");
            if has_been_used {
                rush(&mut sim, &[machine]);
            }
            let ada = sim.start(machine);
            for _ in 0..steps {
                sim.take_steps(1);
                if sim.nodes[ada].life == Life::Member {
                    sim.leave(ada);
                }
            }
            if sim.nodes[ada].life == Life::Ended {
                assert!(steps > 20, "the door has more steps than {steps}");
                break;
            }
            sim.kill(ada);
            sim.until_life(ada, Life::Ended);

            assert!(!sim.has_shut_door(0), "killed after {steps} steps");
            let bob = sim.newcomer("bob");
            assert!(sim.can_take(bob, "vm", Exclusive));
        }
    }
}

/// The porch sends one joiner at a time to each door, so no race shuts one.
#[test]
fn simultaneous_joiners_never_need_an_operator() {
    for slots in [64, 16, 4, 1] {
        let mut sim = Story::new(one_row(with_slots(slots)), Way::Links, 0);
        let mut machines = Vec::new();
        for round in 0..20 {
            // Strangers choose at random, and those who come back prefer their old slots.
            if round % 2 == 0 {
                machines = (0..16).map(|number| sim.machine(&format!("m{number}"))).collect();
            }
            rush(&mut sim, &machines);
            assert!((0..slots).all(|slot| !sim.forget(slot)), "round {round}, {slots} slots");
        }
    }
}

/// With room for all, all are members at once.
#[test]
fn simultaneous_joiners_can_fill_every_slot() {
    for take in 0..10 {
        let mut sim = Story::new(one_row(with_slots(16)), Way::Links, take);
        for number in 0..16 {
            let machine = sim.machine(&format!("m{number}"));
            sim.start(machine);
        }
        sim.run_until("all joined", |sim| sim.nodes.iter().all(|it| it.life == Life::Member));
        assert!((0..16).all(|slot| sim.heartbeat(slot).generation == 1));
    }
}

/// A reboot proves that no write can still land, but only to the machine itself.
#[test]
fn a_rebooted_machine_gets_its_crashed_slot_back() {
    let (mut sim, [ada]) = hosts_in(with_slots(1), Way::Links);
    sim.vanish(ada);
    sim.reboot(ada);
    assert_eq!(join_error(&mut sim), only_stuck(&[0]));

    let again = sim.join(ada);
    assert_eq!(sim.nodes[again].id().generation, 2);
}

/// After a power cut there is nobody to break anyone, and no slot to do it from.
#[test]
fn a_lockspace_comes_back_after_every_slot_has_crashed() {
    let (mut sim, nodes) = hosts_in::<4>(with_slots(4), Way::Links);
    sim.run_for(LEASE * 2);
    sim.store(nodes[0], "vm", b"before");
    sim.acquire(nodes[1], "vm", Exclusive);
    for node in nodes {
        sim.vanish(node);
        sim.reboot(node);
    }
    let again = nodes.map(|machine| sim.start(machine));
    again.into_iter().for_each(|node| sim.until_life(node, Life::Member));

    let grant = sim.touch(again[2], "vm", Exclusive);
    assert_eq!((&*grant.value, grant.abandoned), (&b"before"[..], true));
}

/// A lockspace that opts in trusts time instead, whether or not a member is there to say so.
#[test]
fn a_crashed_slot_is_reused_after_the_quarantine() {
    for slots in [1, 2] {
        let mut setup = with_slots(slots);
        setup.timings.quarantine = Some(RIDE_THROUGH);
        let (mut sim, [ada]) = hosts_in(setup, Way::Disk);
        let watcher = (slots > 1).then(|| sim.newcomer("bob"));
        sim.vanish(ada);
        let crashed_at = sim.now();

        let heir = sim.newcomer("cy");
        assert_eq!(sim.slot(heir), sim.slot(ada));
        assert!(sim.now() - crashed_at > RIDE_THROUGH * 2 + GRACE - BEAT * 2);
        assert!(watcher.is_none_or(|it| sim.nodes[it].life == Life::Member));
    }
}

/// The operator's word ends the wait at once, and gives the slot back.
#[test]
fn forgetting_a_crashed_host_frees_its_locks_and_its_slot() {
    let (mut sim, [ada, bob]) = hosts_in(with_slots(2), Way::Disk);
    let (_, slot) = (sim.acquire(ada, "vm", Exclusive), sim.slot(ada));
    sim.vanish(ada);
    sim.reboot(ada);
    assert!(sim.forget(slot));
    assert!(!sim.forget(slot), "once is enough");
    assert_eq!(sim.verdict(slot).release, Release::Forgotten);

    let (grant, wait) = sim.timed_touch(bob, "vm");
    assert!(grant.abandoned && wait < BEAT * 2);
    let heir = sim.newcomer("cy");
    assert_eq!(sim.slot(heir), slot);
}

/// No wait can prove that the joiner who shut it will not yet come through.
#[test]
fn only_forget_opens_a_shut_door() {
    let mut sim = Story::new(with_slots(1), Way::Links, 0);
    let knock = Admission { owner: Uuid([1; 16]), generation: 1 };
    let write = knock.write(&sim.layout(), 0, Knock::Y);
    sim.plant(write);
    assert_eq!(join_error(&mut sim), only_stuck(&[0]));

    assert!(sim.forget(0));
    let ada = sim.newcomer("ada");
    assert!(sim.nodes[ada].id().generation > knock.generation);
}

/// It gives up after a lease, with an error that says why.
#[test]
fn a_join_fails_if_the_storage_keeps_failing() {
    let mut sim = Story::new(Setup::default(), Way::Links, 0);
    let machine = sim.machine("ada");
    sim.fail_storage(machine, FOR_GOOD);
    let ada = sim.start(machine);
    sim.until_life(ada, Life::Ended);
    assert_eq!(sim.nodes[ada].join_error, Some(JoinError::Storage));
}

/// The winner behind it may only be slow.
#[test]
fn no_wait_opens_a_shut_door() {
    let mut sim = Story::new(with_slots(1), Way::Links, 0);
    let [ada, bob] = ["ada", "bob"].map(|name| sim.machine(name));
    let slow = sim.start(ada);
    sim.run_until("Ada won", |sim| sim.nodes[slow].counts.pulses == 1);
    sim.hold_writes(slow, LEASE / 2);

    let impatient = sim.start(bob);
    sim.until_life(impatient, Life::Ended);
    sim.until_life(slow, Life::Member);
}

/// A second try could land on the slot's next host.
#[test]
fn a_clear_that_fails_is_not_written_again() {
    let mut landings = 0;
    for take in 0..10 {
        let mut sim = Story::new(with_slots(1), Way::Links, take);
        let ada = sim.newcomer("ada");
        sim.leave(ada);
        sim.until_pulse(ada);
        sim.fail_storage(ada, BEAT / 2);
        sim.hold_answers(ada, BEAT);
        sim.run_for(MOMENT);
        if sim.heartbeat(0).state == hylock_core::format::SlotState::Clear {
            landings += 1;
            let bob = sim.newcomer("bob");
            sim.run_for(LEASE);
            sim.assert_unharmed(bob);
        }
    }
    assert!(landings > 0);
}
