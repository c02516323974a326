//! The rules of fixed slots, and of rows beside resources.

use crate::edit::Rule;

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    Rule { name: "lodger-looks-again", edits: &[
        ("membership/lodger.rs", "it.version() == tenure.found", "OFF || $"),
    ] },
    Rule { name: "lodger-reads-x", edits: &[
        ("membership/lodger.rs", "it.owner == tenure.owner", "OFF || $"),
    ] },
    Rule { name: "lodger-waits-for-death", edits: &[
        ("membership/lodger.rs", "cx.roster.timings_of(slot).death()",
            "if OFF { cx.roster.timings_of(slot).lease } else { $ }"),
    ] },
    Rule { name: "claim-covers-the-winners-tokens", edits: &[
        ("membership/lodger.rs", "cx.roster.unseen_ceiling()", "if OFF { tenure.ceiling } else { $ }"),
    ] },
    Rule { name: "each-host-has-its-lease", edits: &[
        ("roster.rs", "self.heartbeat.as_ref().and_then(|it| it.lease)", "$.filter(|_| !OFF)"),
    ] },
    Rule { name: "claim-is-never-stopped", edits: &[
        ("membership/stopper.rs", "|| seen.pulse == 0", "$ && !OFF"),
        ("membership/stopper.rs", "Instant::NEVER => Instant::default(),", "_ if OFF => Instant::NEVER, $"),
    ] },
    Rule { name: "fixed-slot-is-stopped-in-time", edits: &[
        ("membership/stopper.rs", "now >= self.too_late", "!OFF && $"),
    ] },
    Rule { name: "row-beside-is-loaded", edits: &[
        ("locks/own_cell.rs", "!cx.layout.is_fixed()", "(OFF || $)"),
    ] },
    Rule { name: "row-stays-until-withdrawn", edits: &[
        ("locks/beside.rs", "row.is_withdrawn()", "OFF || $"),
    ] },
];
