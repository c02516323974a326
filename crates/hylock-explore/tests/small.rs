//! The scenarios that take a moment, and worlds in which the checks must fail.

use hylock_explore::{Cheat, Landmark, Outcome, Scenario, Violation, explore, scenarios};

const MEGABYTES: usize = 500;

fn named(name: &str) -> Scenario {
    scenarios().into_iter().find(|it| it.name == name).expect("there is such a scenario")
}

fn exhaust(names: &[&str]) {
    for name in names {
        match explore(&named(name), MEGABYTES).outcome {
            Outcome::Violated(violation, trace) => {
                panic!("{}\n{name}: {violation}", trace.join("\n"))
            }
            outcome => assert_eq!(outcome, Outcome::Exhausted, "{name}"),
        }
    }
}

fn violation(scenario: &Scenario) -> (Violation, Vec<String>) {
    match explore(scenario, MEGABYTES).outcome {
        Outcome::Violated(violation, trace) => (violation, trace),
        outcome => panic!("{outcome:?}"),
    }
}

#[test]
fn two_hosts_take_turns_in_every_order() {
    exhaust(&["retake", "newcomer"]);
}

#[test]
fn one_of_two_tries_wins_in_every_order() {
    exhaust(&["tries", "tries-unlinked"]);
}

#[test]
fn conversions_values_and_abandonment_hold_in_every_order() {
    exhaust(&["upgrade", "downgrade", "values", "abandon"]);
}

#[test]
fn a_generation_has_one_winner_in_every_order() {
    exhaust(&["door", "door-failing", "succession"]);
}

#[test]
fn a_host_is_broken_only_once_its_holder_is_gone() {
    exhaust(&["vanish", "vanish-unlinked", "isolate", "pause"]);
}

#[test]
fn witnesses_carry_a_lease_through_a_stall() {
    exhaust(&["stall"]);
}

#[test]
fn writes_that_return_before_they_land_lead_to_two_holders() {
    let cheat = Some(Cheat::WritesReturnBeforeTheyLand);
    let mut scenario = Scenario { cheat, ..named("tries") };
    scenario.budget.errors = 2;
    let (violation, trace) = violation(&scenario);
    assert!(matches!(violation, Violation::TwoHolders(..)), "{violation}");
    assert!(trace.iter().any(|line| line.ends_with("returns, and has not landed")), "{trace:#?}");
    assert_eq!(trace.iter().filter(|line| line.contains("grants exclusive")).count(), 2);
}

#[test]
fn a_holder_that_outlives_its_grace_is_caught() {
    let cheat = Some(Cheat::HoldersOutliveTheGrace);
    let (violation, _) = violation(&Scenario { cheat, ..named("vanish") });
    assert!(matches!(violation, Violation::EarlyDeath(_)), "{violation}");
}

#[test]
fn a_waiter_that_is_never_answered_is_caught() {
    let mut scenario = named("retake");
    scenario.roles[0].script.truncate(1);
    assert_eq!(violation(&scenario).0, Violation::Stranded);
}

#[test]
fn a_search_that_falls_short_says_so() {
    assert_eq!(explore(&named("retake"), 1).outcome, Outcome::CutOff);
    let landmarks = vec![Landmark::Busy, Landmark::HeldTogether];
    let outcome = explore(&Scenario { landmarks, ..named("tries") }, MEGABYTES).outcome;
    assert_eq!(outcome, Outcome::Missed(vec![Landmark::HeldTogether]));
}
