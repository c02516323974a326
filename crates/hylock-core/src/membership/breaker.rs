//! Breaks dead hosts: under the slot's reserved lock, BREAKING, the fence, the journal's replay,
//! and CLEAR.
//!
//! Only CLEAR voids a host's claims. A breaker may die at any step, and the next one starts over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::format::{Release, Stage, Verdict};
use crate::locks::Table;
use crate::{
    Action, Ending, Handle, Holder, HostId, Instant, LockName, Mode, Proof, Purpose, Rank, Replay,
    Report, Slot, Standing,
};

/// How many hosts take turns before all the rest try at once.
const TURNS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Case {
    /// This host's turn comes then, or as soon as something here waits.
    Queued(Instant),
    /// The last try failed.
    Resting(Instant),
    Asking(Handle),
    /// The lock is held. A scan numbered above this will show what the last holder left.
    Scanning(Handle, u64),
    Writing(Handle, Verdict),
    Fencing(Handle, Verdict),
    Replaying(Handle, Verdict),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Breaker {
    cases: BTreeMap<Slot, Case>,
    /// Hosts whose journals have been reported as waiting.
    unreplayed: BTreeSet<HostId>,
    /// Hosts that have been reported as waiting for a fence.
    unfenced: BTreeSet<HostId>,
}

impl Breaker {
    pub fn is_idle(&self) -> bool {
        self.cases.is_empty()
    }

    /// The dead hosts that this host is fencing, or whose journals it is replaying.
    pub fn replays(&self) -> impl Iterator<Item = HostId> {
        self.cases.iter().filter_map(|(&slot, case)| match case {
            Case::Fencing(_, verdict) | Case::Replaying(_, verdict) => {
                Some(HostId { slot, generation: verdict.generation })
            }
            _ => None,
        })
    }

    pub fn next_timer(&self) -> Instant {
        let due = |case: &Case| match *case {
            Case::Queued(at) | Case::Resting(at) => at,
            _ => Instant::NEVER,
        };
        self.cases.values().map(due).min().unwrap_or(Instant::NEVER)
    }

    pub fn after_scan(&mut self, cx: &mut Context, table: &mut Table) {
        self.unreplayed.retain(|&host| !cx.roster.has_ended(host));
        self.unfenced.retain(|&host| !cx.roster.has_ended(host));
        for slot in cx.roster.slots() {
            match (self.cases.get(&slot).copied(), self.next_verdict(cx, slot)) {
                (None | Some(Case::Queued(_)), Some(_))
                    if table.has_waiters() && !cx.is_leaving =>
                {
                    self.cases.insert(slot, Case::Queued(cx.now));
                }
                (None, Some(_)) if !cx.is_leaving => {
                    self.cases.insert(slot, Case::Queued(cx.now + turn(cx)));
                }
                (Some(Case::Scanning(handle, scan)), Some(verdict))
                    if cx.scans.completed() > scan =>
                {
                    self.write(cx, slot, handle, verdict);
                }
                (Some(Case::Writing(..) | Case::Fencing(..) | Case::Replaying(..)), _) => {}
                (Some(_), None) => self.close(cx, table, slot),
                _ => {}
            }
        }
    }

    pub fn advance(&mut self, cx: &mut Context, table: &mut Table) {
        if self.cases.is_empty() {
            return cx.breaker_answers.clear();
        }
        for (slot, case) in self.cases.clone() {
            match case {
                Case::Writing(..) | Case::Fencing(..) | Case::Replaying(..) => {}
                _ if cx.is_leaving => self.close(cx, table, slot),
                Case::Queued(at) | Case::Resting(at) if at <= cx.now => {
                    let (name, holder) = (LockName::for_breaking(slot), Holder::default());
                    let handle = table
                        .lock(cx, name.as_bytes(), Mode::Exclusive, false, Rank::New, holder)
                        .expect("a table has a row for every name");
                    self.cases.insert(slot, Case::Asking(handle));
                }
                _ => {}
            }
        }
        while let Some(answer) = cx.breaker_answers.pop_front() {
            let (Action::Granted(handle, _) | Action::Refused(handle, _)) = answer else {
                continue;
            };
            let Some(case) = self.cases.values_mut().find(|it| **it == Case::Asking(handle)) else {
                continue;
            };
            *case = if matches!(answer, Action::Granted(..)) {
                cx.scans.request(Duration::ZERO);
                Case::Scanning(handle, cx.scans.started())
            } else {
                // Too many hosts have died at once for one cell.
                Case::Resting(cx.retry_at())
            };
        }
    }

    pub fn write_ended(&mut self, cx: &mut Context, table: &mut Table, slot: Slot, ok: bool) {
        let Some(&Case::Writing(handle, verdict)) = self.cases.get(&slot) else {
            unreachable!("a verdict was in flight");
        };
        let host = HostId { slot, generation: verdict.generation };
        let profile =
            cx.roster.heartbeat(slot).filter(|_| !cx.roster.has_ended(host)).map(|it| &it.profile);
        match (verdict.stage, profile) {
            _ if !ok => {}
            (Stage::Clear, _) => cx.actions.push_back(Action::Report(Report::Cleared(host))),
            (Stage::Breaking, Some(_)) if let Some(fence) = cx.fence_owed(slot) => {
                if cx.hindrance(&fence).is_none() && !cx.is_leaving {
                    cx.actions.push_back(Action::Fence(Box::new(fence)));
                    self.cases.insert(slot, Case::Fencing(handle, verdict));
                    return;
                }
            }
            (_, Some(profile)) if !profile.journal.is_empty() => {
                if cx.may_be_replaying_unfenced(slot) {
                    return self.rest(cx, table, slot);
                } else if cx.can_replay && !cx.is_leaving {
                    let replay = Replay { host, name: profile.name, journal: profile.journal };
                    cx.actions.push_back(Action::Replay(Box::new(replay)));
                    self.cases.insert(slot, Case::Replaying(handle, verdict));
                    return;
                }
            }
            _ => {
                return self.write(cx, slot, handle, Verdict { stage: Stage::Clear, ..verdict });
            }
        }
        // The next scan shows the verdict, or opens the case again.
        self.close(cx, table, slot);
        cx.scans.request(if ok { Duration::ZERO } else { cx.poll_period });
    }

    pub fn replay_ended(&mut self, cx: &mut Context, table: &mut Table, dead: HostId, ok: bool) {
        let Some(&Case::Replaying(handle, verdict)) = self.cases.get(&dead.slot) else { return };
        if ok {
            return self.write(cx, dead.slot, handle, Verdict { stage: Stage::Clear, ..verdict });
        }
        self.rest(cx, table, dead.slot);
    }

    pub fn fence_ended(
        &mut self,
        cx: &mut Context,
        table: &mut Table,
        dead: HostId,
        proof: Option<Proof>,
    ) {
        let Some(&Case::Fencing(handle, verdict)) = self.cases.get(&dead.slot) else { return };
        let Some(proof) = proof else { return self.rest(cx, table, dead.slot) };
        // On record, so that a replayer needs no means of fencing.
        let fenced = Verdict { stage: Stage::Fenced, release: proof.release(), ..verdict };
        self.write(cx, dead.slot, handle, fenced);
    }

    /// Lets another host try first.
    fn rest(&mut self, cx: &mut Context, table: &mut Table, slot: Slot) {
        self.close(cx, table, slot);
        self.cases.insert(slot, Case::Resting(cx.now + cx.timings.slow_beat()));
    }

    fn write(&mut self, cx: &mut Context, slot: Slot, handle: Handle, verdict: Verdict) {
        if verdict.stage == Stage::Breaking {
            let host = HostId { slot, generation: verdict.generation };
            cx.actions.push_back(Action::Report(Report::Breaking(host)));
        }
        self.cases.insert(slot, Case::Writing(handle, verdict));
        cx.start_io(Purpose::Verdict(slot), verdict.write(&cx.layout, slot));
    }

    fn close(&mut self, cx: &mut Context, table: &mut Table, slot: Slot) {
        match self.cases.remove(&slot) {
            None | Some(Case::Queued(_) | Case::Resting(_)) => {}
            Some(
                Case::Asking(it)
                | Case::Scanning(it, _)
                | Case::Writing(it, _)
                | Case::Fencing(it, _)
                | Case::Replaying(it, _),
            ) => {
                table.release(cx, it, Ending::Normal);
            }
        }
    }

    /// What this host should write in the slot's verdict next, if anything.
    fn next_verdict(&mut self, cx: &mut Context, slot: Slot) -> Option<Verdict> {
        let (host, standing) = (cx.roster.latest(slot), cx.roster.standing(slot));
        let (on_record, ceiling) = (cx.roster.verdict(slot), cx.roster.ceiling(slot));
        let verdict =
            |stage, release| Verdict { generation: host.generation, stage, release, ceiling };
        if let Some(lost) = cx.roster.lost_verdict(slot) {
            return Some(lost);
        }
        if standing == Standing::Broken {
            let may_release =
                on_record.release == Release::Withheld && cx.roster.is_past_quarantine(slot);
            return may_release.then(|| verdict(Stage::Clear, Release::Quarantined));
        }
        if !cx.roster.has_died(host) || cx.roster.has_ended(host) {
            return None;
        }
        if let Some(hindrance) = cx.awaits_fence_elsewhere(host) {
            if self.unfenced.insert(host) {
                cx.actions.push_back(Action::Report(Report::CannotFence(host, hindrance)));
            }
            return None;
        }
        if cx.fence_owed(slot).is_none() && cx.awaits_replay_elsewhere(host) {
            if self.unreplayed.insert(host) {
                cx.actions.push_back(Action::Report(Report::CannotReplay(host)));
            }
            return None;
        }
        if (on_record.generation, on_record.stage) == (host.generation, Stage::Fenced) {
            return Some(verdict(Stage::Fenced, on_record.release));
        }
        Some(verdict(Stage::Breaking, Release::Withheld))
    }
}

/// Every host finds a death at about the same time. They take turns, in the order of their slots,
/// so that a large lockspace does not stampede.
fn turn(cx: &Context) -> Duration {
    let ahead = cx.roster.members().take_while(|(host, _)| host.slot < cx.me.slot);
    cx.timings.beat * ahead.take(TURNS).count() as u32
}
