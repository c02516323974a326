//! Judges a run by its records alone. Nothing here comes from hylock, not even the modes' table.

mod history;
mod rules;
#[cfg(test)]
mod tests;

use std::fmt;

pub use history::{Calm, History, Hold};

/// A promise that hylock makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Holds in conflicting modes never overlap.
    Overlap,
    /// A token is above that of every earlier conflicting grant.
    Token,
    /// A holder that keeps writers out sees the latest value.
    Value,
    /// A writer's death is told of until it is repaired.
    Abandonment,
    /// Once faults end, every program is granted a lock and every lock is granted exclusively.
    Progress,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub rule: Rule,
    pub evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.evidence)
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    /// Holders that died or lost their lock, and were followed by a conflicting one.
    pub takeovers: usize,
    /// Grants that had to say "abandoned".
    pub abandonments_due: usize,
    /// Grants whose value had to be the latest.
    pub values_due: usize,
}

impl Verdict {
    fn broken(&mut self, rule: Rule, evidence: String) {
        self.violations.push(Violation { rule, evidence });
    }
}

pub fn check(history: &History) -> Verdict {
    let mut verdict = Verdict::default();
    for lock in history.locks() {
        let holds = history.holds_of(lock);
        rules::exclusion(&holds, &mut verdict);
        rules::abandonment(&holds, &mut verdict);
        rules::values(&holds, &mut verdict);
    }
    for calm in &history.calms {
        if let Err(idle) = history.recovery(calm) {
            let evidence = format!("no grant for {idle:?} after the healing at {:?}", calm.from);
            verdict.broken(Rule::Progress, evidence);
        }
    }
    verdict
}
