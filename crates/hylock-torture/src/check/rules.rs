//! The rules of safety. Each takes the holds of one lock, in the order of their grants.

use super::{Hold, Rule, Verdict};
use crate::record::Mode::{self, Cr, Cw, Ex, Nl, Pr, Pw};

fn conflict(a: Mode, b: Mode) -> bool {
    let kept_out: &[Mode] = match a {
        Nl => &[],
        Cr => &[Ex],
        Cw => &[Pr, Pw, Ex],
        Pr => &[Cw, Pw, Ex],
        Pw => &[Cw, Pr, Pw, Ex],
        Ex => &[Cr, Cw, Pr, Pw, Ex],
    };
    kept_out.contains(&b)
}

fn clash(a: &Hold, b: &Hold) -> bool {
    conflict(a.grant.mode, b.grant.mode)
}

fn is_sole_writer(hold: &Hold) -> bool {
    matches!(hold.grant.mode, Pw | Ex)
}

/// Checks overlaps and tokens, and counts takeovers.
pub fn exclusion(holds: &[&Hold], verdict: &mut Verdict) {
    // For each mode, the hold that ends last and the one with the highest token.
    let mut latest: [Option<&Hold>; 6] = [None; 6];
    let mut highest: [Option<&Hold>; 6] = [None; 6];
    let mut fallen: Vec<&Hold> = Vec::new();
    for &hold in holds {
        let rivals = |of| <[_; 6]>::into_iter(of).flatten().filter(|it: &&Hold| clash(it, hold));
        if let Some(rival) = rivals(latest).find(|it| it.to > hold.from) {
            verdict.broken(Rule::Overlap, format!("{rival}, and {hold}"));
        }
        if let Some(rival) = rivals(highest).find(|it| it.grant.token >= hold.grant.token) {
            verdict.broken(Rule::Token, format!("{rival}, and then {hold}"));
        }
        let mode = hold.grant.mode as usize;
        latest[mode] = latest[mode].into_iter().chain([hold]).max_by_key(|it| it.to);
        highest[mode] = highest[mode].into_iter().chain([hold]).max_by_key(|it| it.grant.token);

        verdict.takeovers += fallen.extract_if(.., |it| clash(it, hold)).count();
        if hold.finished_at.is_none() && !hold.is_abandoned_on_purpose && hold.grant.mode != Nl {
            fallen.push(hold);
        }
    }
}

/// A writer that never finished must be told of to each later holder that it would have kept out,
/// until a later sole writer has finished.
pub fn abandonment(holds: &[&Hold], verdict: &mut Verdict) {
    let mut unrepaired: Vec<&Hold> = Vec::new();
    let mut repairers: Vec<&Hold> = Vec::new();
    for &hold in holds {
        for repairer in repairers.extract_if(.., |it| it.finished_at <= Some(hold.from)) {
            unrepaired.retain(|dead| dead.from > repairer.from);
        }
        if let Some(dead) = unrepaired.iter().find(|dead| clash(dead, hold)) {
            verdict.abandonments_due += 1;
            if !hold.grant.abandoned {
                verdict.broken(Rule::Abandonment, format!("{dead} died, unknown to {hold}"));
            }
        }
        match hold.finished_at {
            None if matches!(hold.grant.mode, Cw | Pw | Ex) => unrepaired.push(hold),
            Some(_) if is_sole_writer(hold) => repairers.push(hold),
            _ => {}
        }
    }
}

/// A set that never returned may show or not, until another succeeds or a sole writer's release
/// settles the matter.
pub fn values(holds: &[&Hold], verdict: &mut Verdict) {
    let mut possible = vec![""];
    for &hold in holds.iter().filter(|it| conflict(it.grant.mode, Pw)) {
        if let Some(seen) = hold.grant.value.as_deref() {
            verdict.values_due += 1;
            if !possible.contains(&seen) {
                verdict.broken(Rule::Value, format!("{hold} saw {seen:?}, not {possible:?}"));
            } else if is_sole_writer(hold) && hold.is_released {
                possible = vec![seen];
            }
        }
        for (value, has_succeeded) in &hold.sets {
            if *has_succeeded {
                possible.clear();
            }
            possible.push(value);
        }
    }
}
