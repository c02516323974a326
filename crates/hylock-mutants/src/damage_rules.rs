//! The rules for storage that is damaged, goes back in time or is copied.

use crate::edit::Rule;

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    Rule { name: "older-cell-conflicts", edits: &[
        ("locks/floors.rs", "(age(cell) < floor)", "(!OFF && $)"),
    ] },
    Rule { name: "message-raises-floor", edits: &[
        ("locks/mod.rs", "row.floors.raise(from, stamp.version);", "if !OFF { $ }"),
    ] },
    Rule { name: "floor-outranks-band-mark", edits: &[
        ("locks/row.rs", "self.floors.last_writer()", "if OFF { 0 } else { $ }"),
    ] },
    Rule { name: "lost-writes-abandon", edits: &[
        ("locks/row.rs", "self.floors.give_up(writer);", "$ if OFF { return false; }"),
    ] },
    Rule { name: "claims-are-read-back", edits: &[
        ("locks/mod.rs", "self.patrol.add(row);", "if !OFF { $ }"),
    ] },
    Rule { name: "hidden-claim-earns-nothing", edits: &[
        ("locks/lock.rs", "pub fn distrust(&mut self, needs: &mut Needs) {", "$ if OFF { return; }"),
    ] },
    Rule { name: "hidden-hold-ends-lease", edits: &[
        ("locks/row.rs", "!lock.queue.holds.is_empty()", "!OFF && $"),
    ] },
    Rule { name: "unset-mark-hides", edits: &[
        ("locks/own_cell.rs", "Ok(false) => Condition::Hiding,", "Ok(false) if OFF => continue, $"),
    ] },
    Rule { name: "second-holder-ends-lease", edits: &[
        ("locks/row.rs", "shows_overlap(cx, &self.locks, &cell)", "!OFF && $"),
    ] },
    Rule { name: "older-heartbeat-is-damage", edits: &[
        ("roster.rs", "if is_older {", "if is_older && !OFF {"),
    ] },
    Rule { name: "stopped-keeps-true-ceiling", edits: &[
        ("host.rs", "why == Lapse::RolledBack", "!OFF && $"),
    ] },
    Rule { name: "illegible-host-lapses", edits: &[
        ("membership/lease.rs", "until.min(self.read_back.limit(cx))", "if OFF { until } else { $ }"),
    ] },
    Rule { name: "illegible-waits-a-lease-more", edits: &[
        ("time.rs", "self.death() + with_drift(self.lease)", "if OFF { self.death() } else { $ }"),
    ] },
    Rule { name: "read-back-needs-quiet-lease", edits: &[
        ("membership/read_back.rs", "started - self.damaged_at >= cx.timings.lease", "OFF || $"),
    ] },
    Rule { name: "illegible-needs-every-read", edits: &[
        ("roster.rs", "ended - *last < gap", "OFF || $"),
    ] },
    Rule { name: "lost-ceiling-is-bounded", edits: &[
        ("tokens.rs", "highest + (1 << 40)", "if OFF { highest } else { $ }"),
    ] },
    Rule { name: "rebuild-skips-generation", edits: &[
        ("membership/rebuild.rs", "if is_open ||", "$ OFF ||"),
    ] },
    Rule { name: "other-copy-is-ignored", edits: &[
        ("membership/copies.rs", "cx.estranged = estranged.map(|(host, _)| *host).collect();",
            "$ if OFF { cx.estranged.clear(); }"),
    ] },
    Rule { name: "long-silence-waits-for-scan", edits: &[
        ("membership/copies.rs", "&& !is_owed", "$ && !OFF"),
    ] },
    Rule { name: "other-copy-ends-lease", edits: &[
        ("membership/copies.rs", "return Err(Lapse::Diverged);", "if !OFF { $ }"),
    ] },
    Rule { name: "copied-folder-is-dropped", edits: &[
        ("membership/joiner.rs", "self.config.former_owners.clear();", "if !OFF { $ }"),
    ] },
];
