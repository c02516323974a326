//! The rules of taking a slot, giving it back, and breaking its host.

use crate::edit::{Edit, Rule};

/// The porch keeps nobody safe, but it would hide most races from the door's rules.
const NO_PORCH: Edit = (
    "membership/door.rs",
    "Ok(match self.next {",
    "$ Move::Check(Knock::Bell | Knock::Porch) if OFF => true,",
);
const NO_PATIENCE: Edit = ("membership/joiner.rs", "if is_empty || has_waited", "$ || OFF");

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    Rule { name: "door-reads-y", edits: &[
        ("membership/door.rs", "sector(Knock::Y)?.owner == found.0", "(OFF || $)"),
        NO_PORCH,
        NO_PATIENCE,
    ] },
    Rule { name: "door-reads-x", edits: &[
        ("membership/door.rs", "Move::Check(Knock::Y) => is_mine(Knock::X)?", "$ || OFF"),
        NO_PORCH,
        NO_PATIENCE,
    ] },
    Rule { name: "shut-door-stays-shut", edits: &[
        ("membership/joiner.rs", "(false, true) => Prospect::Stuck",
            "(false, true) if OFF => Prospect::Open, $"),
        ("membership/door.rs", "sector(Knock::Y)?.owner == found.0", "(OFF || $)"),
    ] },
    Rule { name: "clear-is-written-once", edits: &[
        ("membership/lease.rs", "pub fn write_clear(",
            "pub fn again(&mut self, cx: &mut Context) { self.write(cx) } $"),
        ("host.rs", "enum Phase {", "$ Retrying(Box<Member>),"),
        ("host.rs", "self.phase = Phase::Clearing;",
            "let member = member.clone(); $ if OFF { self.phase = Phase::Retrying(member); }"),
        ("host.rs", "(Phase::Clearing, Purpose::Pulse) =>",
            "(Phase::Retrying(it), Purpose::Pulse) if result.is_err() => it.lease.again(cx), (Phase::Retrying(_), Purpose::Pulse) => host.end(Ok(())), $"),
        ("host.rs", "| Phase::Ended => {}", "| Phase::Retrying(_) $"),
    ] },
    Rule { name: "stopped-is-written-once", edits: &[
        ("membership/stopper.rs", "(Stage::Mark, _) =>",
            "(Stage::WriteY(it), Ok(_)) if OFF && self.failures < 9 => { self.failures = 9; return Step::Io(it.write(&self.layout, slot)); } $"),
    ] },
    Rule { name: "guard-marks-only-its-own", edits: &[
        ("membership/stopper.rs", "seen.owner == owner &&", "(OFF || seen.owner == owner) &&"),
    ] },
    Rule { name: "stopped-after-holders", edits: &[
        ("host.rs", "if holds.is_empty()", "if (OFF || holds.is_empty())"),
    ] },
    Rule { name: "stopped-after-drain", edits: &[
        ("host.rs", "cx.writes_in_flight().next().is_none()",
            "($ || OFF && !cx.is_in_flight(Purpose::Membership))"),
    ] },
    Rule { name: "leave-after-drain", edits: &[
        ("member.rs", "self.table.is_withdrawn()", "($ || OFF)"),
    ] },
    Rule { name: "crashed-slot-is-held-back", edits: &[
        ("membership/joiner.rs", "Standing::Broken if !is_quiet", "$ && !OFF"),
    ] },
    Rule { name: "verdict-covers-no-later-host", edits: &[
        ("roster.rs", "let mut dead = verdict.generation;",
            "let verdict = Verdict { generation: verdict.generation + u64::from(OFF && verdict.generation > 0), ..verdict }; $"),
    ] },
    Rule { name: "replay-before-clear", edits: &[
        ("membership/breaker.rs", "if !profile.journal.is_empty() =>",
            "if !OFF && !profile.journal.is_empty() =>"),
    ] },
    Rule { name: "one-replay-at-a-time", edits: &[
        ("membership/breaker.rs", "Mode::Exclusive", "if OFF { Mode::Null } else { $ }"),
    ] },
    Rule { name: "stopped-journal-is-replayed", edits: &[
        ("roster.rs", "(true, heartbeat.profile.journal.is_empty())",
            "(true, OFF || heartbeat.profile.journal.is_empty())"),
    ] },
    Rule { name: "dead-writer-stops-journal", edits: &[
        ("host.rs", "member.lease.has_journal()", "!OFF && $"),
    ] },
];
