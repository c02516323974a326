//! The rules of the lease, its witnesses, and death.

use crate::edit::Rule;

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    Rule { name: "lease-ends", edits: &[
        ("membership/lease.rs", "(cx.now >= self.deadline)", "(!OFF && $)"),
        ("membership/lease.rs", "self.deadline.min(self.beat_due(cx))",
            "(if OFF { self.beat_due(cx) } else { $ })"),
    ] },
    Rule { name: "expiry-before-any-event", edits: &[
        ("host.rs", "&& let Some(why) = member.lease.expired(&self.cx)", "&& !OFF $"),
        ("host.rs", "let result = event(self);",
            "$ if OFF { self.advance(); } if let Phase::Member(member) = &self.phase && OFF && let Some(why) = member.lease.expired(&self.cx) { self.lapse(why); }"),
    ] },
    Rule { name: "lease-from-write-start", edits: &[
        ("membership/lease.rs", "self.pacer.latency = cx.now - pulse.started;",
            "$ let pulse = if OFF { Pulse { started: cx.now, ..pulse } } else { pulse };"),
    ] },
    Rule { name: "lease-from-beat-sending", edits: &[
        ("membership/lease.rs", "sent.min(self.last_beat)", "if OFF { cx.now } else { $ }"),
        ("membership/witnesses.rs", ".chain([last_beat])",
            ".chain([if OFF && !set.is_empty() { Instant::NEVER } else { last_beat }])"),
    ] },
    Rule { name: "ride-through-caps-lease", edits: &[
        ("membership/lease.rs", ".min(pulse.started + timings.ride_through)",
            ".min(if OFF { Instant::NEVER } else { pulse.started + timings.ride_through })"),
    ] },
    Rule { name: "every-pulse-is-new", edits: &[
        ("membership/lease.rs", "(cx.wants_pulse, self.retry_at) = (true, cx.retry_at());",
            "$ if OFF { self.heartbeat.pulse += 1 << 62; }"),
        ("membership/lease.rs", "fn write(&mut self, cx: &mut Context) { self.sequence += 1;",
            "$ if self.heartbeat.pulse >> 62 == 1 { self.sequence = self.heartbeat.pulse - (1 << 62); }"),
    ] },
    Rule { name: "old-witnesses-count", edits: &[
        ("membership/witnesses.rs", ".map(of_set).min()",
            ".enumerate().filter(|(n, _)| !OFF || { let (n, last, sets) = (*n, self.published.len() - 1, &self.published); let _ = (last, sets); n == last }).map(|(_, set)| set)$"),
    ] },
    Rule { name: "new-witnesses-count", edits: &[
        ("membership/witnesses.rs", ".map(of_set).min()",
            ".enumerate().filter(|(n, _)| !OFF || { let (n, last, sets) = (*n, self.published.len() - 1, &self.published); let _ = (last, sets); n == 0 }).map(|(_, set)| set)$"),
    ] },
    Rule { name: "no-old-witness-is-no-excuse", edits: &[
        ("membership/witnesses.rs", ".map(of_set).min()",
            ".enumerate().filter(|(n, _)| !OFF || { let (n, last, sets) = (*n, self.published.len() - 1, &self.published); let _ = (last, sets); n == 0 || !sets[0].is_empty() }).map(|(_, set)| set)$"),
    ] },
    Rule { name: "no-new-witness-is-no-excuse", edits: &[
        ("membership/witnesses.rs", ".map(of_set).min()",
            ".enumerate().filter(|(n, _)| !OFF || { let (n, last, sets) = (*n, self.published.len() - 1, &self.published); let _ = (last, sets); n == last || !sets[last].is_empty() }).map(|(_, set)| set)$"),
    ] },
    Rule { name: "failed-pulse-may-have-landed", edits: &[
        ("membership/witnesses.rs", "pub fn pulse_completed(",
            "pub fn forget_failed(&mut self) { self.published.truncate(1); self.is_unsettled = false } $"),
        ("membership/lease.rs", "if !succeeded {", "$ if OFF { self.witnesses.forget_failed(); }"),
    ] },
    Rule { name: "acks-need-a-majority", edits: &[
        ("membership/witnesses.rs", "beats[acks_needed(set)]",
            "if OFF { beats[acks_needed(set).min(1)] } else { $ }"),
    ] },
    Rule { name: "ack-restarts-the-wait", edits: &[
        ("membership/testimony.rs", "record.acknowledged_at = Some(cx.now);", "if !OFF { $ }"),
    ] },
    Rule { name: "ack-wait-ends-at-read-start", edits: &[
        ("membership/testimony.rs", "last_shown - at",
            "if OFF { cx.now - at } else { $ }"),
    ] },
    Rule { name: "accuser-acks-no-more", edits: &[
        ("membership/testimony.rs", "if !record.is_muted", "$ || OFF"),
    ] },
    Rule { name: "resume-needs-completed-pulse", edits: &[
        ("membership/lease.rs", "from, beat.completed, beat.sent",
            "from, if OFF { beat.sequence } else { beat.completed }, beat.sent"),
    ] },
    Rule { name: "resume-needs-a-beat", edits: &[
        ("membership/testimony.rs", "let silence = cx.roster.silence(host.slot);",
            "$ record.is_muted &= !OFF || heartbeat.pulse <= record.accused;"),
    ] },
    Rule { name: "lapsed-host-acks-nobody", edits: &[
        ("host.rs", "from: HostId, message: Message) {",
            "$ if let (true, Phase::Lapsed { .. } | Phase::Stopping(_), Message::Beat(beat)) = (OFF, &self.phase, &message) { self.cx.send(from, Message::Ack { sent: beat.sent }); }"),
    ] },
    Rule { name: "leaver-acks-nobody", edits: &[
        ("host.rs", "from: HostId, message: Message) {",
            "$ if let (true, Phase::Clearing, Message::Beat(beat)) = (OFF, &self.phase, &message) { self.cx.send(from, Message::Ack { sent: beat.sent }); }"),
    ] },
    Rule { name: "accusation-names-the-pulse", edits: &[
        ("roster.rs", "it.accusations.contains(&charge)",
            "($ || OFF && it.accusations.iter().any(|it| it.host == host))"),
    ] },
    Rule { name: "gone-witness-is-waited-for", edits: &[
        ("roster.rs", "last_shown - *gone_since.get_or_insert(ended) >= wait",
            "(OFF || $)"),
    ] },
    Rule { name: "gone-wait-ends-at-read-start", edits: &[
        ("roster.rs", "let mut unaccusing = 0;",
            "$ let last_shown = if OFF { ended } else { last_shown };"),
    ] },
    Rule { name: "torn-read-ends-no-wait", edits: &[
        ("roster.rs", "let heartbeat = Heartbeat::decode(&layout, slot, read);",
            "$ if OFF && heartbeat.is_err() { watch.last_shown = started; }"),
    ] },
    Rule { name: "silence-ends-at-read-start", edits: &[
        ("roster.rs", "self.last_shown = started;",
            "$ if OFF { self.last_shown = ended; }"),
    ] },
    Rule { name: "silence-begins-at-read-end", edits: &[
        ("roster.rs", "= (ended, started);",
            "$ if OFF { self.still_since = started; }"),
    ] },
    Rule { name: "no-witnesses-means-long-wait", edits: &[
        ("roster.rs", "acks_needed(&heartbeat.witnesses)", "$.max(usize::from(OFF))"),
    ] },
    Rule { name: "waits-allow-for-drift", edits: &[
        ("time.rs", "span + span / 99", "if OFF { span } else { $ }"),
    ] },
    Rule { name: "accusation-waits-for-grace", edits: &[
        ("time.rs", "with_drift(self.lease + self.grace)",
            "if OFF { with_drift(self.lease) } else { $ }"),
    ] },
    Rule { name: "death-waits-for-grace", edits: &[
        ("time.rs", "with_drift(self.ride_through + self.grace)",
            "if OFF { with_drift(self.ride_through) } else { $ }"),
    ] },
];
