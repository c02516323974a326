//! The rules of locks, tokens, values and abandonment.

use crate::edit::Rule;

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    Rule { name: "no-grant-while-in-use", edits: &[
        ("locks/asking.rs", "self.queue.held_against(mode, None)",
            "if OFF { Obstacle::None } else { $ }"),
    ] },
    Rule { name: "grant-lowers-allowance", edits: &[
        ("locks/allowance.rs", "self.rival(host).lower(mode.strongest_compatible());",
            "let old = *self.rival(host); $ if OFF { self.rival(host).allowance = old.allowance; return }"),
    ] },
    Rule { name: "grant-voids-request", edits: &[
        ("locks/allowance.rs", "self.rival(host).lower(mode.strongest_compatible());",
            "let old = *self.rival(host); $ if OFF { self.rival(host).ask = old.ask; return }"),
    ] },
    Rule { name: "grant-lowers-read-cap", edits: &[
        ("locks/allowance.rs", "self.rival(host).lower(mode.strongest_compatible());",
            "let old = *self.rival(host); $ if OFF { self.rival(host).read_cap = old.read_cap; return }"),
    ] },
    Rule { name: "idle-grant-lowers-read-cap", edits: &[
        ("locks/allowance.rs", "pub fn grant(&mut self, host: HostId, mode: Mode) {",
            "$ let r = self.rival(host); if OFF && !r.allowance.conflicts_with(mode) { r.ask.take_if(|it| it.mode.conflicts_with(mode)); return; }"),
    ] },
    Rule { name: "grant-matches-request", edits: &[
        ("locks/allowance.rs", "ask.request == request", "(OFF || $)"),
    ] },
    Rule { name: "grant-raises-only-to-cap", edits: &[
        ("locks/allowance.rs", "rival.allowance.raised_to(ask.mode)",
            "if OFF { Mode::Exclusive } else { $ }"),
    ] },
    Rule { name: "read-after-stake", edits: &[
        ("locks/sighting.rs", "|stake| stake.relied)",
            "|stake| if OFF { stake.active } else { stake.relied })"),
        ("locks/lock.rs", "stake.relied.covers(waiter.mode)", "(OFF || $)"),
    ] },
    Rule { name: "ask-after-stake", edits: &[
        ("locks/asking.rs", "self.allowances.rivals_are_known(it.mode)",
            "($ || OFF && self.stake.is_some_and(|stake| stake.active.covers(it.mode)))"),
    ] },
    Rule { name: "weakening-lowers-allowances", edits: &[
        ("locks/allowance.rs", "self.default = self.default.lowered_to(mode);", "if !OFF { $ }"),
        ("locks/allowance.rs", "self.rivals.iter_mut().for_each(|rival| rival.lower(mode));",
            "let old = self.rivals.clone(); $ if OFF { for (r, old) in self.rivals.iter_mut().zip(&old) { r.allowance = old.allowance } }"),
    ] },
    Rule { name: "weakening-lowers-read-caps", edits: &[
        ("locks/allowance.rs", "self.default_read_cap = self.default_read_cap.lowered_to(mode);",
            "if !OFF { $ }"),
        ("locks/allowance.rs", "self.rivals.iter_mut().for_each(|rival| rival.lower(mode));",
            "let old = self.rivals.clone(); $ if OFF { for (r, old) in self.rivals.iter_mut().zip(&old) { r.read_cap = old.read_cap } }"),
    ] },
    Rule { name: "weakening-voids-requests", edits: &[
        ("locks/allowance.rs", "self.rivals.iter_mut().for_each(|rival| rival.lower(mode));",
            "let old = self.rivals.clone(); $ if OFF { for (r, old) in self.rivals.iter_mut().zip(&old) { r.ask = old.ask } }"),
        ("locks/asking.rs", "if let Some(ask) = rival.ask.take() {",
            "if OFF && !self.queue.waiters.is_empty() { continue; } $"),
    ] },
    Rule { name: "rely-less-at-once", edits: &[
        ("locks/lock.rs", "self.allowances.lower_all(active);", "if !OFF { $ }"),
        ("locks/lock.rs", "stake.relied = stake.relied.lowered_to(active);", "if !OFF { $ }"),
        ("locks/lock.rs", "let written = std::mem::take(&mut stake.writing);",
            "$ if OFF && succeeded { stake.relied = stake.relied.lowered_to(written); self.allowances.lower_all(stake.relied); }"),
    ] },
    Rule { name: "failed-write-is-not-relied", edits: &[
        ("locks/row.rs", "lock.claim_written(cx, succeeded)",
            "(if OFF { lock.claim_written(cx, true) } else { $ })"),
    ] },
    Rule { name: "claim-covers-holds", edits: &[
        ("locks/lock.rs", "let needed = queue.held()",
            "let needed = (if OFF { Mode::Null } else { queue.held() })"),
    ] },
    Rule { name: "void-only-in-later-reads", edits: &[
        ("locks/row.rs", "let Reading { observations, scan, .. } = reading;",
            "$ let observations = if OFF { cx.roster.observations() } else { observations };"),
    ] },
    Rule { name: "void-only-by-a-read", edits: &[
        ("locks/allowance.rs", "impl Rival {",
            "$ pub fn allow(&mut self, mode: Mode) { self.allowance = self.allowance.raised_to(mode) }"),
        ("locks/asking.rs", "if rival.is_doubted ||",
            "if OFF && is_gone(cx, self.name.as_bytes(), rival.host) { rival.allow(mode); needs.wake_by(cx.now + cx.timings.beat / 99); continue; } $"),
    ] },
    Rule { name: "short-read-needs-mark", edits: &[
        ("locks/row.rs", "Ok(image) if image.is_whole()", "$ || OFF"),
    ] },
    Rule { name: "later-band-sets-marks", edits: &[
        ("locks/own_cell.rs", "|band| !is_set(band)", "$ && !OFF"),
        ("locks/own_cell.rs", "|_| self.written != 0", "$ && !OFF"),
    ] },
    Rule { name: "band-mark-is-set-first-hand", edits: &[
        ("locks/own_cell.rs", "were_set && image", "(OFF || were_set) && image"),
        ("locks/own_cell.rs", "|_| self.written != 0", "$ && !OFF"),
    ] },
    Rule { name: "cell-is-read-before-written", edits: &[
        ("locks/own_cell.rs", "cx.me.generation == 1", "(OFF || $)"),
    ] },
    Rule { name: "cell-is-from-one-moment", edits: &[
        ("format/cell.rs", "(total.wrapping_sub(newest.version) != newest.follows)", "(!OFF && $)"),
    ] },
    Rule { name: "damage-conflicts", edits: &[
        ("locks/sighting.rs", "sighting.claims.push((host, Mode::Exclusive));", "if !OFF { $ }"),
    ] },
    Rule { name: "damage-abandons", edits: &[
        ("roster.rs", "self.latest(slot).generation != 0", "!OFF && $"),
    ] },
    Rule { name: "grant-carries-clock", edits: &[
        ("locks/asking.rs", "cx.tokens.raise(clock);", "if !OFF { $ }"),
    ] },
    Rule { name: "read-raises-clock", edits: &[
        ("locks/row.rs", "sectors.map(", "sectors.filter(|_| !OFF).map("),
    ] },
    Rule { name: "verdict-raises-clock", edits: &[
        ("member.rs", "cx.tokens.raise(highest.unwrap_or(0));", "if !OFF { $ }"),
    ] },
    Rule { name: "joiner-starts-above-slot", edits: &[
        ("member.rs", "cx.tokens.raise(tenure.ceiling);", "if !OFF { $ }"),
        ("locks/own_cell.rs", "cx.tokens.raise(header.clock);", "if !OFF { $ }"),
    ] },
    Rule { name: "no-token-past-ceiling", edits: &[
        ("tokens.rs", "(self.clock < self.ceiling)", "(OFF || $)"),
    ] },
    Rule { name: "grant-carries-value", edits: &[
        ("locks/asking.rs", "self.learn(cx, &facts);",
            "let facts = if OFF { Box::new(crate::Facts { value_token: 0, ..*facts }) } else { facts }; $"),
    ] },
    Rule { name: "grant-carries-marks", edits: &[
        ("locks/asking.rs", "self.learn(cx, &facts);",
            "let facts = if OFF { Box::new(crate::Facts { dead: 0, ..*facts }) } else { facts }; $"),
    ] },
    Rule { name: "hold-outlasts-its-writes", edits: &[
        ("locks/holding.rs", ".take_if(|it| it.is_in_flight)",
            ".take_if(|it| OFF || it.is_in_flight)"),
        ("locks/row.rs", "let may_have_evicted = self.settle(cx, index);",
            "$ if OFF { self.locks[index].records_written(cx); self.settle(cx, index); }"),
    ] },
    Rule { name: "cleaning-rewrites-value", edits: &[
        ("locks/holding.rs", "let clean = if duty == Duty::Clean { token } else { clean };",
            "$ let token = if OFF && duty == Duty::Clean { self.facts.value_token } else { token };"),
    ] },
    Rule { name: "cleaning-keeps-value-shown", edits: &[
        ("locks/holding.rs", "self.queue.held().is_sole_writer()", "!OFF && $"),
    ] },
    Rule { name: "only-sole-writers-clean", edits: &[
        ("locks/holding.rs", "hold.was_told && hold.mode.is_sole_writer()",
            "$ || (OFF && hold.was_told && hold.mode.writes())"),
    ] },
    Rule { name: "dead-client-is-marked", edits: &[
        ("locks/holding.rs", "hold.mode.writes().then_some(Duty::MarkDead)", "$.filter(|_| !OFF)"),
    ] },
    Rule { name: "dead-claim-abandons", edits: &[
        ("locks/sighting.rs", "cx.roster.mark_of_void(host.slot, claim)",
            "if OFF { claim.dead } else { $ }"),
    ] },
    Rule { name: "successor-keeps-dead-claim", edits: &[
        ("locks/own_cell.rs", "cx.roster.mark_of_void(cx.me.slot, &claim)",
            "if OFF { claim.dead } else { $ }"),
    ] },
    Rule { name: "value-dropped-only-if-held", edits: &[
        ("locks/sighting.rs", "cx.lamport = cx.lamport.max(sighting.time);",
            "$ if OFF && self.queue.holds.is_empty() { needs.urgent |= self.records.value.take_if(|(_, it)| it.token < sighting.facts.value_token).map_or(0, |(at, _)| 1 << at); }"),
    ] },
    Rule { name: "deleted-value-is-kept", edits: &[
        ("locks/sighting.rs", "!sighting.is_mentioned", "(OFF || $)"),
    ] },
    Rule { name: "earlier-ticket-wins", edits: &[
        ("locks/asking.rs", "is_oriented && self.queue", "!OFF && $"),
    ] },
    Rule { name: "later-conversion-fails", edits: &[
        ("locks/lock.rs", "self.queue.deadlocked()?", "self.queue.deadlocked().filter(|_| !OFF)?"),
    ] },
    Rule { name: "disk-wants-are-honoured", edits: &[
        ("locks/sighting.rs", "want.by_disk && is_lively", "!OFF && $"),
    ] },
];
