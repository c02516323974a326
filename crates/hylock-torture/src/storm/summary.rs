//! What a run's records come to.

use anyhow::{Result, ensure};

use crate::check::{History, Hold, Rule, check};

/// Prints the counts and the verdict, and fails if a rule was broken.
pub fn judge(history: &History) -> Result<()> {
    let verdict = check(history);
    let count = |is_it: fn(&Hold) -> bool| history.holds.iter().filter(|it| is_it(it)).count();
    let sets = history.holds.iter().flat_map(|hold| &hold.sets);
    for (name, count) in [
        ("grants", history.holds.len()),
        ("grants to commands", count(|it| it.grant.value.is_none())),
        ("grants by conversion", count(|it| it.grant.is_conversion)),
        ("takeovers", verdict.takeovers),
        ("abandonments that had to be told", verdict.abandonments_due),
        ("values set", sets.clone().filter(|set| set.1).count()),
        ("sets cut short", sets.filter(|set| !set.1).count()),
        ("values checked", verdict.values_due),
        ("healings", history.calms.len()),
        ("faults", history.faults.values().sum()),
    ] {
        println!("{count:>7} {name}");
    }
    history.faults.iter().for_each(|(name, count)| println!("{count:>7} fault: {name}"));
    history.failures.iter().for_each(|(name, count)| println!("{count:>7} seen by {name}"));
    if let Some(longest) = history.calms.iter().filter_map(|it| history.recovery(it).ok()).max() {
        println!("At most {longest:.1?} from a healing until all programs and locks had moved.");
    }
    for rule in [Rule::Overlap, Rule::Token, Rule::Value, Rule::Abandonment, Rule::Progress] {
        let of_rule = verdict.violations.iter().filter(|violation| violation.rule == rule);
        of_rule.take(5).for_each(|violation| println!("BROKEN {violation}"));
    }
    ensure!(!history.holds.is_empty(), "no lock was ever granted");
    ensure!(verdict.violations.is_empty(), "{} violations", verdict.violations.len());
    println!("No violation.");
    Ok(())
}
