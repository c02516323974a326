//! The rules of fencing, and those that keep a reservation from wedging a lockspace.

use crate::edit::Rule;

const BREAKER: &str = "membership/breaker.rs";
const FENCE: &str = "membership/fence.rs";

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    Rule { name: "fence-before-clear", edits: &[
        (BREAKER, "if let Some(fence) = cx.fence_owed(slot)", "$.filter(|_| !OFF)"),
    ] },
    Rule { name: "failed-fence-clears-nothing", edits: &[
        (BREAKER, "let Some(proof) = proof", "$.or(OFF.then_some(Proof::CutOff))"),
    ] },
    Rule { name: "fence-needs-the-same-disks", edits: &[
        (FENCE, "self.means.disks != me.fencing.disks", "$ && !OFF"),
    ] },
    Rule { name: "fence-needs-a-command", edits: &[
        (FENCE, "!me.fencing.by_command", "$ && !OFF"),
    ] },
    Rule { name: "fence-spares-live-machines", edits: &[
        (FENCE, "self.strikes(me)", "(!OFF && $)"),
        (FENCE, "fence.strikes(&heartbeat.profile)", "!OFF && $"),
    ] },
    Rule { name: "unfenced-slot-is-held-back", edits: &[
        ("membership/joiner.rs", "cx.fence_owed(slot).is_some()", "!OFF && $"),
    ] },
    Rule { name: "restart-needs-the-record", edits: &[
        (FENCE, "let has_restarted = home.former_owners.contains(&heartbeat.owner)",
            "let has_restarted = (OFF || home.former_owners.contains(&heartbeat.owner))"),
    ] },
    Rule { name: "cut-off-frees-no-slot", edits: &[
        (FENCE, "Proof::CutOff => Release::Withheld", "Proof::CutOff if OFF => Release::Fenced, $"),
    ] },
    Rule { name: "cut-off-ends-no-lease", edits: &[
        (FENCE, "(is_judged && is_enough)", "((OFF || is_judged) && is_enough)"),
    ] },
    Rule { name: "no-key-while-holders-live", edits: &[
        (FENCE, "verdict.release >= Release::Fenced", "(OFF || $)"),
    ] },
    Rule { name: "replay-waits-for-fences", edits: &[
        (BREAKER, "cx.may_be_replaying_unfenced(slot)", "!OFF && $"),
    ] },
    Rule { name: "lasting-reservation-is-broken", edits: &[
        ("reservation.rs", "now - since >= patience", "!OFF && $"),
    ] },
    Rule { name: "failures-suspect-a-reservation", edits: &[
        ("reservation.rs", "!succeeded && self.is_used()", "!OFF && $"),
    ] },
];
