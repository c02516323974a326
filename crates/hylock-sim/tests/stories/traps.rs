//! One story for each rule of the lease that random faults seldom put to the test.
//!
//! Each begins with the name of the mistake that would make it fail.

use std::time::Duration;

use hylock_core::format::{SlotState, Superblock};
use hylock_core::{Instant, Lapse, Report, Roster, Standing, Thresholds};
use hylock_sim::NodeId;

use crate::props::*;
use crate::stage::*;

/// Long enough for a witness to accuse.
const SILENCE: Duration = Duration::from_secs(20);

/// Hosts that never turn overloaded, so beats stay a second apart. The first holds "vm".
fn steady<const N: usize>(take: u64) -> (Story, [NodeId; N]) {
    let (mut sim, nodes) = elders_with(take, |machine| machine.overload = Thresholds::default());
    sim.acquire(nodes[0], "vm", Exclusive);
    (sim, nodes)
}

/// The same, where the first can reach only the second.
fn with_one_witness<const N: usize>(take: u64) -> (Story, [NodeId; N]) {
    let (mut sim, nodes) = steady(take);
    nodes[2..].iter().for_each(|&other| sim.part(nodes[0], other));
    sim.run_for(LEASE);
    assert_eq!(sim.witnesses(nodes[0]), set([nodes[1]]));
    (sim, nodes)
}

/// Ada's last completed pulse names Bob. The next has just started, and names `new` instead.
fn replace_witness(sim: &mut Story, [ada, bob]: [NodeId; 2], new: Option<NodeId>) {
    sim.until_pulse(ada);
    sim.hold_writes(ada, PATIENCE);
    sim.part(ada, bob);
    new.inspect(|&new| sim.reunite(ada, new));
    sim.until_pulse(ada);
    assert_eq!(sim.witnesses(ada), set([bob]));
}

/// Nothing that happens from now on may extend the lease of `holder`. The checker sees to it that
/// `heir` gets the lock only once its holder is gone.
#[track_caller]
fn ends_within_a_lease(sim: &mut Story, holder: NodeId, heir: NodeId) {
    assert_eq!(sim.nodes[holder].lapse, None);
    let waiter = sim.request(heir, "vm", Exclusive);
    let lasted = sim.until_lapse(holder);
    assert!(lasted <= at_most(LEASE), "it lasted {lasted:?}");
    assert!(sim.granted(waiter).abandoned);
}

/// LeaseFromWriteEnd: peers count from when they saw the pulse, however late it returns.
#[test]
fn a_lease_runs_from_the_start_of_a_pulse() {
    let (mut sim, [ada, bob]) = steady(0);
    sim.until_pulse(ada);
    sim.part(ada, bob);
    sim.hold_answers(ada, BEAT * 8);
    sim.run_for(MOMENT);
    sim.hold_writes(ada, FOR_GOOD);
    ends_within_a_lease(&mut sim, ada, bob);
}

/// LeaseFromAckArrival: a witness counts from when it answered, however late that arrives.
#[test]
fn a_lease_runs_from_the_sending_of_a_beat() {
    let (mut sim, [ada, bob]) = steady(0);
    sim.hold_writes(ada, FOR_GOOD);
    sim.run_for(BEAT * 2);
    sim.weather.latency = BEAT * 3;
    sim.run_for(SILENCE);
    sim.cut_one_way(ada, bob, FOR_GOOD);
    ends_within_a_lease(&mut sim, ada, bob);
}

/// NoRideCap: peers that wait out the ride-through ask no witness.
#[test]
fn acknowledgements_carry_a_lease_no_further_than_the_ride_through() {
    let (mut sim, [ada, bob, _]) = steady(0);
    sim.hold_writes(ada, FOR_GOOD);
    sim.run_for(at_most(RIDE_THROUGH) - LEASE);
    ends_within_a_lease(&mut sim, ada, bob);
    assert_eq!(sim.nodes[ada].lapse, Some(Lapse::StorageLost));
}

/// NewSetOnly: the pulse that names the new witness may never land.
#[test]
fn the_last_completed_pulses_witnesses_must_answer() {
    let (mut sim, [ada, bob, cy]) = with_one_witness(0);
    replace_witness(&mut sim, [ada, bob], Some(cy));
    sim.hold_writes(ada, FOR_GOOD);
    ends_within_a_lease(&mut sim, ada, cy);
}

/// OldSetOnly: the pulse that names the new witness may have landed already.
#[test]
fn a_started_pulses_witnesses_must_answer() {
    let (mut sim, [ada, bob, cy]) = with_one_witness(0);
    replace_witness(&mut sim, [ada, bob], Some(cy));
    sim.hold_answers(ada, FOR_GOOD);
    sim.reunite(ada, bob);
    sim.run_for(SILENCE);
    assert_eq!(sim.witnesses(ada), set([cy]));
    sim.part(ada, cy);
    ends_within_a_lease(&mut sim, ada, bob);
}

/// EmptyNewSetSuffices: a host is not its own majority while the disk may still name a witness.
#[test]
fn starting_to_name_nobody_does_not_excuse_the_old_witness() {
    let (mut sim, [ada, bob]) = steady(0);
    replace_witness(&mut sim, [ada, bob], None);
    sim.hold_writes(ada, FOR_GOOD);
    ends_within_a_lease(&mut sim, ada, bob);
}

/// EmptyOldSetSuffices: nor is it once the disk may name one.
#[test]
fn having_named_nobody_does_not_excuse_the_new_witness() {
    let (mut sim, [ada, bob]) = steady(0);
    sim.part(ada, bob);
    sim.run_for(LEASE);
    assert_eq!(sim.witnesses(ada), set([]));

    sim.reunite(ada, bob);
    let slot = sim.slot(ada);
    sim.run_until("Bob was named", |sim| !sim.heartbeat(slot).witnesses.is_empty());
    sim.hold_answers(ada, FOR_GOOD);
    sim.part(ada, bob);
    ends_within_a_lease(&mut sim, ada, bob);
}

/// Ada's completed pulse names Bob, and a failed one Cy. So does its retry, which hangs.
fn with_a_failed_change(take: u64) -> (Story, [NodeId; 4]) {
    let (mut sim, nodes @ [ada, bob, cy, di]) = with_one_witness(take);
    replace_witness(&mut sim, [ada, bob], Some(cy));
    sim.hold_writes(ada, BEAT * 3);
    sim.fail_storage(ada, FOR_GOOD);
    sim.reunite(ada, bob);
    sim.reunite(ada, di);
    sim.until_pulse(ada);
    sim.fail_storage(ada, Duration::ZERO);
    sim.hold_writes(ada, FOR_GOOD);
    sim.run_for(SILENCE);
    (sim, nodes)
}

/// Whichever set is left out may be the one on the disk.
#[test]
fn the_old_and_the_failed_set_must_both_answer() {
    for silent in [1, 2] {
        let (mut sim, nodes @ [ada, _, _, di]) = with_a_failed_change(0);
        sim.part(ada, nodes[silent]);
        ends_within_a_lease(&mut sim, ada, di);
    }
}

/// FailedPulseForgotten: a write that fails may have landed.
#[test]
fn a_failed_pulses_witnesses_must_answer() {
    let has_landed = |(sim, [ada, _, cy, _]): &(Story, [_; 4])| sim.witnesses(*ada) == set([*cy]);
    let (mut sim, [ada, bob, cy, _]) = (0..40).map(with_a_failed_change).find(has_landed).unwrap();
    sim.part(ada, cy);
    ends_within_a_lease(&mut sim, ada, bob);
}

/// AccuseDespiteAcks: each acknowledgement is a promise not to accuse.
#[test]
fn a_witness_that_acknowledges_does_not_accuse() {
    let (mut sim, [ada, bob]) = steady(0);
    sim.hold_writes(ada, FOR_GOOD);
    let waiter = sim.request(bob, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, SILENCE * 3));
    assert!(!sim.has_logged(bob, &Report::Accusing(sim.nodes[ada].id())));
    sim.assert_unharmed(ada);
}

/// Ada's pulse hangs. Bob has accused her, and only Cy's acknowledgements carry her.
fn accused_by_one_of_two() -> (Story, [NodeId; 3]) {
    let (mut sim, nodes @ [ada, bob, cy]) = steady(0);
    assert_eq!(sim.witnesses(ada), set([bob, cy]));
    sim.hold_writes(ada, FOR_GOOD);
    sim.part(ada, bob);
    sim.run_for(SILENCE);
    assert!(sim.accuses(bob, ada));
    sim.reunite(ada, bob);
    (sim, nodes)
}

/// AccusationOfAnyPulse: an old accusation can stay on the disk while its author acknowledges.
#[test]
fn an_accusation_counts_only_against_the_pulse_that_it_names() {
    let (mut sim, [ada, bob, cy]) = accused_by_one_of_two();
    sim.hold_writes(bob, FOR_GOOD);
    sim.hold_writes(ada, Duration::ZERO);
    sim.run_for(BEAT * 5);
    assert_eq!(sim.witnesses(ada), set([bob, cy]));

    sim.hold_writes(ada, FOR_GOOD);
    sim.part(ada, cy);
    sim.run_for(SILENCE * 2);
    assert!(sim.accuses(bob, ada) && sim.accuses(cy, ada));
    sim.assert_unharmed(ada);
}

/// ResumeOnNewerBeat: the accusation still stands against the pulse on the disk.
#[test]
fn an_accuser_stays_mute_to_later_beats() {
    let (mut sim, [ada, bob, cy]) = accused_by_one_of_two();
    sim.run_for(BEAT * 3);
    sim.part(ada, cy);
    ends_within_a_lease(&mut sim, ada, bob);
}

/// ResumeOnRead: until a pulse has completed, other readers may still see the one before.
#[test]
fn an_accuser_stays_mute_when_it_merely_reads_a_later_pulse() {
    let (mut sim, [ada, bob, cy]) = accused_by_one_of_two();
    let accused = sim.heartbeat_of(ada).pulse;
    sim.hold_answers(ada, FOR_GOOD);
    sim.hold_writes(ada, Duration::ZERO);
    sim.run_for(BEAT * 4);
    assert!(sim.roster(bob).heartbeat(sim.slot(ada)).unwrap().pulse > accused);
    sim.part(ada, cy);
    ends_within_a_lease(&mut sim, ada, bob);
}

/// Ada has long been silent on the disk, and only Bob's acknowledgements carry her.
fn carried_by_one() -> (Story, [NodeId; 3]) {
    let (mut sim, nodes @ [ada, _, _]) = with_one_witness(0);
    sim.hold_writes(ada, FOR_GOOD);
    sim.run_for(SILENCE);
    (sim, nodes)
}

/// GoneAtOnce, StoppedWitnessAtOnce: a witness may acknowledge a beat as its last act.
#[test]
fn a_witness_that_has_just_gone_does_not_yet_count_as_accusing() {
    for go in [Story::depart, |sim: &mut Story, node| sim.kill(node)] {
        let (mut sim, [ada, bob, cy]) = carried_by_one();
        go(&mut sim, bob);
        sim.run_for(LEASE / 2);
        sim.assert_unharmed(ada);
        ends_within_a_lease(&mut sim, ada, cy);
    }
}

/// GoneByClock: a read that returns late shows nothing of the time that it took.
#[test]
fn the_wait_for_a_gone_witness_ends_at_the_start_of_a_read() {
    let (mut sim, [ada, bob, cy]) = carried_by_one();
    sim.depart(bob);
    sim.run_for(BEAT * 2);
    sim.until_scan(cy);
    sim.hold_answers(cy, SILENCE);
    sim.run_for(MOMENT);
    sim.hold_writes(ada, Duration::ZERO);
    sim.run_for(SILENCE * 2);
    sim.assert_unharmed(ada);
    sim.assert_unharmed(cy);
}

/// GoneByClock: the witness may have gone at the very end of a slow read.
#[test]
fn the_wait_for_a_gone_witness_starts_at_the_end_of_a_read() {
    let (mut sim, [ada, bob, cy]) = carried_by_one();
    sim.hold_reads(cy, FOR_GOOD);
    sim.run_for(SILENCE);
    sim.depart(bob);
    sim.hold_reads(cy, Duration::ZERO);
    sim.run_for(LEASE / 2);
    sim.assert_unharmed(ada);
    ends_within_a_lease(&mut sim, ada, cy);
}

/// AckGapByClock: the suspect may have pulsed while the witness's read was on its way back.
#[test]
fn the_wait_after_an_acknowledgement_ends_at_the_start_of_a_read() {
    let (mut sim, [ada, bob, _]) = carried_by_one();
    sim.until_scan(bob);
    sim.hold_answers(bob, SILENCE);
    sim.run_for(MOMENT);
    sim.part(ada, bob);
    sim.hold_writes(ada, Duration::ZERO);
    sim.run_for(SILENCE * 2);
    assert!(!sim.has_logged(bob, &Report::Accusing(sim.nodes[ada].id())));
    sim.assert_unharmed(ada);
    sim.assert_unharmed(bob);
}

/// SilenceByClock: two slow reads may both have been made in the instant between them.
#[test]
fn silence_runs_only_between_reads() {
    let (sim, [ada]) = steady(0);
    let (bytes, slot) = (sim.disk_bytes(), sim.slot(ada));
    let mut roster = Roster::new(Superblock::decode(bytes).unwrap());
    let at = |seconds| Instant(0) + Duration::from_secs(seconds);
    roster.observe(at(0), at(200), bytes).unwrap();
    roster.observe(at(201), at(400), bytes).unwrap();
    assert_eq!((roster.silence(slot), roster.standing(slot)), (BEAT, Standing::Unproven));
    roster.observe(at(400), at(401), bytes).unwrap();
    assert_eq!(roster.standing(slot), Standing::Dead);
}

/// RetrySameBytes: a retry earns a new lease, so peers must see it as a new pulse.
#[test]
fn a_retry_of_a_failed_pulse_that_landed_ends_the_silence() {
    let (mut sim, [ada, bob]) = steady(0);
    sim.until_pulse(ada);
    let (slot, before) = (sim.slot(ada), sim.heartbeat_of(ada).pulse);
    sim.fail_storage(ada, FOR_GOOD);
    sim.run_until("a failed pulse landed", |sim| sim.heartbeat(slot).pulse > before);
    sim.until_pulse(ada);
    sim.fail_storage(ada, Duration::ZERO);
    sim.hold_writes(ada, SILENCE);

    sim.until_pulse(ada);
    sim.hold_writes(ada, FOR_GOOD);
    sim.run_for(BEAT * 2);
    assert!(sim.roster(bob).silence(slot) <= BEAT * 2);
}

/// EmptySetDiesEarly: with no witnesses none is left unaccusing, but none is needed either.
#[test]
fn a_host_that_names_nobody_is_given_the_whole_ride_through() {
    let (mut sim, [ada, bob]) = steady(0);
    sim.part(ada, bob);
    sim.run_for(LEASE);
    assert_eq!(sim.witnesses(ada), set([]));
    sim.hold_writes(ada, FOR_GOOD);
    sim.run_for(at_most(RIDE_THROUGH) - LEASE);
    sim.assert_unharmed(ada);
    ends_within_a_lease(&mut sim, ada, bob);
}

/// ExtendBeforeExpiryCheck: a host that wakes too late finds a success that would have saved it.
#[test]
fn a_pulse_that_is_seen_to_complete_after_the_deadline_revives_nothing() {
    // Only in some takes does the success come before the timer.
    for take in 0..24 {
        let (mut sim, [ada, bob]) = steady(take);
        sim.until_pulse(ada);
        sim.part(ada, bob);
        sim.hold_answers(ada, BEAT * 8);
        sim.until_pulse(ada);
        sim.pause(ada, BEAT * 4);
        sim.run_for(BEAT * 4 + MOMENT);
        assert_eq!(sim.nodes[ada].lapse, Some(Lapse::Paused));
    }
}

/// LapsedStillAcks: peers take a host that has lapsed to be gone, and so to acknowledge nobody.
#[test]
fn a_witness_that_has_lapsed_acknowledges_nobody() {
    let (mut sim, [ada, bob, cy]) = with_one_witness(0);
    sim.hold_writes(bob, FOR_GOOD);
    sim.run_for(RIDE_THROUGH / 2);
    sim.hold_writes(ada, FOR_GOOD);
    sim.until_lapse(bob);
    ends_within_a_lease(&mut sim, ada, cy);
}

/// AckWhileLeaving: a leaver's CLEAR may have landed long before it returns.
#[test]
fn a_leaver_stops_acknowledging_before_it_writes_clear() {
    let (mut sim, [ada, bob, cy]) = carried_by_one();
    // If Ada read the CLEAR, she would send Bob no more beats.
    sim.hold_reads(ada, FOR_GOOD);
    let slot = sim.slot(bob);
    sim.leave(bob);
    sim.run_until("CLEAR landed", |sim| sim.heartbeat(slot).state == SlotState::Clear);
    sim.hold_answers(bob, FOR_GOOD);
    ends_within_a_lease(&mut sim, ada, cy);
}

/// A read that cannot make a heartbeat out does not show that it still stands.
#[test]
fn a_torn_heartbeat_does_not_end_the_wait_for_a_gone_witness() {
    let (mut sim, [ada, bob, cy]) = carried_by_one();
    sim.depart(bob);
    sim.run_for(BEAT * 2);
    sim.fail_storage(cy, FOR_GOOD);
    sim.hold_writes(ada, Duration::ZERO);
    sim.run_for(SILENCE);

    sim.until_scan(cy);
    sim.fail_storage(cy, Duration::ZERO);
    let heartbeat = sim.layout().heartbeat(sim.slot(ada));
    sim.damage(heartbeat);
    sim.run_for(SILENCE);
    sim.assert_unharmed(ada);
}

/// Nor may a witness accuse on the strength of such a read.
#[test]
fn a_torn_heartbeat_does_not_end_the_wait_after_an_acknowledgement() {
    let (mut sim, [ada, bob, _]) = carried_by_one();
    sim.fail_storage(bob, FOR_GOOD);
    sim.part(ada, bob);
    sim.hold_writes(ada, Duration::ZERO);
    sim.run_for(SILENCE);

    sim.until_scan(bob);
    sim.fail_storage(bob, Duration::ZERO);
    let heartbeat = sim.layout().heartbeat(sim.slot(ada));
    sim.damage(heartbeat);
    sim.run_for(SILENCE);
    assert!(!sim.has_logged(bob, &Report::Accusing(sim.nodes[ada].id())));
}

/// Every set that a failing pulse names must keep its majority, so one blip must not narrow it.
#[test]
fn while_writes_fail_half_of_the_witnesses_are_still_enough() {
    let (mut sim, [ada, bob, cy]) = steady(0);
    sim.fail_storage(ada, RIDE_THROUGH / 2);
    sim.part(ada, cy);
    sim.run_for(BEAT * 7);
    sim.reunite(ada, cy);
    sim.run_for(LEASE);
    sim.vanish(bob);
    sim.run_for(RIDE_THROUGH);
    sim.assert_unharmed(ada);
}
