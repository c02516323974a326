//! The conversation with rivals, over a link or, for lack of one, through the disk.

use super::allowance::Ask;
use super::lock::{Lock, Needs};
use super::queue::{Deferred, Obstacle, Waiter};
use crate::context::Context;
use crate::format::Want;
use crate::{Change, HostId, Instant, LockName, Message, Mode, Route, Says, Slot, Stamp, Ticket};

/// A deferred request lapses when its asker has not repeated it for this many beats.
const DEFERRAL_BEATS: u32 = 3;

/// IN USE is put off for a beat divided by this. On a busy lock the grant comes sooner, and makes
/// it needless.
const ANSWER_DELAYS_A_BEAT: u32 = 200;

/// The lock that a message is about, and the version of the cell that last took its claim.
type About<'a> = (&'a LockName, u64);

fn say(cx: &mut Context, to: HostId, (name, version): About<'_>, request: u64, says: Says) {
    let (time, stamp) = (cx.lamport, Stamp { pulse: cx.completed_pulse, version });
    cx.send(to, Message::Lock { name: name.clone(), request, time, stamp, says });
}

impl Lock {
    pub fn hear(&mut self, cx: &mut Context, from: HostId, request: u64, says: Says) {
        match says {
            Says::Ask { mode, ticket, is_try } => {
                let expires_at = cx.now + cx.timings.beat * DEFERRAL_BEATS;
                let (host, answer_at) = (from, Instant::NEVER);
                self.answer(
                    cx,
                    Deferred { host, request, mode, ticket, is_try, expires_at, answer_at },
                );
            }
            Says::Cancel => {
                self.queue.deferred.retain(|it| it.host != from || it.request > request)
            }
            Says::Granted { clock, facts } => {
                if self.allowances.accept(from, request) {
                    if let Some(first) = self.queue.waiters.front_mut() {
                        first.route = Route::Network;
                    }
                    cx.tokens.raise(clock);
                    self.learn(cx, &facts);
                }
            }
            Says::InUse => {
                if let Some(ask) =
                    self.allowances.asked(from, request).and_then(|it| it.ask.as_mut())
                {
                    (ask.is_answered, ask.is_in_use) = (true, true);
                }
            }
            Says::NotOwner => {
                if let Some(rival) = self.allowances.asked(from, request) {
                    (rival.ask, rival.is_doubted) = (None, true);
                }
            }
        }
    }

    fn answer(&mut self, cx: &mut Context, mut asked: Deferred) {
        let deferred = &mut self.queue.deferred;
        if deferred.iter().any(|it| it.host == asked.host && it.request > asked.request) {
            return;
        }
        let is_repeat =
            deferred.iter().any(|it| (it.host, it.request) == (asked.host, asked.request));
        deferred.retain(|it| it.host != asked.host);
        let is_firm = self.obstacle_for_rival(asked.mode, asked.ticket) == Obstacle::Firm;
        if is_firm && (asked.is_try || is_repeat) {
            say(cx, asked.host, (&self.name, self.version), asked.request, Says::InUse);
        } else if is_firm {
            asked.answer_at = cx.now + cx.timings.beat / ANSWER_DELAYS_A_BEAT;
        }
        if !(is_firm && asked.is_try) {
            self.queue.deferred.push(asked);
        }
    }

    fn obstacle_for_rival(&self, mode: Mode, ticket: Ticket) -> Obstacle {
        // A ticket that may yet be redrawn must turn nobody away, or two tries could both fail.
        let is_oriented = self.stake.is_some_and(|stake| stake.is_oriented);
        if is_oriented && self.queue.has_earlier_waiter(mode, ticket) {
            return Obstacle::Firm;
        }
        self.queue.held_against(mode, None)
    }

    pub fn grant_deferred(&mut self, cx: &mut Context, needs: &mut Needs) {
        let mut index = 0;
        while let Some(&asked) = self.queue.deferred.get(index) {
            if asked.expires_at <= cx.now {
                self.queue.deferred.remove(index);
            } else if self.obstacle_for_rival(asked.mode, asked.ticket) == Obstacle::None {
                self.queue.deferred.remove(index);
                self.allowances.grant(asked.host, asked.mode);
                self.shown.is_stale = true;
                self.announce(cx, asked.mode, self.shown.holder, Change::HandedTo(asked.host));
                let says = Says::Granted { clock: cx.tokens.clock(), facts: self.facts.into() };
                say(cx, asked.host, (&self.name, self.version), asked.request, says);
            } else if asked.answer_at <= cx.now {
                self.queue.deferred[index].answer_at = Instant::NEVER;
                if self.obstacle_for_rival(asked.mode, asked.ticket) == Obstacle::Firm {
                    say(cx, asked.host, (&self.name, self.version), asked.request, Says::InUse);
                }
            } else {
                needs.wake_by(asked.expires_at.min(asked.answer_at));
                index += 1;
            }
        }
    }

    /// Keeps one request open with each rival that stands in the first waiter's way, and no other.
    pub fn ask_rivals(&mut self, cx: &mut Context, needs: &mut Needs) {
        // The default allowance never exceeds the mode relied on, so neither does a request.
        let waiter =
            self.queue.waiters.front().filter(|it| self.allowances.rivals_are_known(it.mode));
        for rival in self.allowances.rivals_mut() {
            let Some(&Waiter { mode, ticket, is_try, .. }) =
                waiter.filter(|it| !rival.allows(it.mode))
            else {
                if let Some(ask) = rival.ask.take() {
                    say(cx, rival.host, (&self.name, self.version), ask.request, Says::Cancel);
                }
                continue;
            };
            rival.ask.take_if(|ask| ask.ticket != ticket);
            if rival.is_doubted || is_gone(cx, self.name.as_bytes(), rival.host) {
                self.wants_reread = true;
                continue;
            }
            // A stranger is asked once a scan has shown where it is.
            if !cx.can_dial(rival.host) {
                continue;
            }
            let (request, is_in_use) = match rival.ask {
                None => (cx.next_serial(), false),
                Some(ask) if cx.now < ask.sent_at + cx.timings.beat => {
                    needs.wake_by(ask.sent_at + cx.timings.beat);
                    continue;
                }
                Some(ask) => {
                    if !ask.is_answered {
                        cx.unlinked.insert(rival.host);
                    }
                    self.wants_reread = true;
                    (ask.request, ask.is_in_use && ask.is_answered)
                }
            };
            let sent_at = cx.now;
            rival.ask = Some(Ask { request, mode, ticket, sent_at, is_answered: false, is_in_use });
            needs.wake_by(sent_at + cx.timings.beat);
            say(
                cx,
                rival.host,
                (&self.name, self.version),
                request,
                Says::Ask { mode, ticket, is_try },
            );
        }
    }

    pub fn is_refused_elsewhere(&self, cx: &Context, first: &Waiter) -> bool {
        let mut in_the_way = self.allowances.rivals().iter().filter(|it| !it.allows(first.mode));
        let is_stuck = |host| {
            cx.awaits_replay_elsewhere(host)
                || cx.roster.awaits_forget(host)
                || cx.awaits_fence_elsewhere(host).is_some()
        };
        if in_the_way.any(|rival| is_stuck(rival.host)) {
            return true;
        }
        let is_in_use = |ask: Ask| ask.is_in_use && ask.ticket == first.ticket;
        self.refused_ticket == Some(first.ticket)
            || self.allowances.rivals().iter().any(|rival| rival.ask.is_some_and(is_in_use))
    }

    /// The first waiter's request, if the disk has to carry it. Every host that reads it then
    /// honours it, with a link or without, so the two ends need not agree on whether they have one.
    pub fn want_by_disk(&self, cx: &Context) -> Option<Want> {
        let first = self.queue.waiters.front()?;
        let is_try = self.queue.waiters.iter().any(|waiter| waiter.is_try);
        let in_the_way = self.allowances.rivals().iter().filter(|rival| !rival.allows(first.mode));
        // A host that stands back for another's want asks nobody, so only the disk can refuse it.
        let by_disk = in_the_way.map(|rival| rival.host).any(|host| cx.lacks_link(host))
            || self.queue.outranking(first).any(|host| is_try || cx.lacks_link(host));
        by_disk.then_some(Want { mode: first.mode, ticket: first.ticket, by_disk, is_try })
    }

    /// The earliest try made through the disk that this host stands in the way of.
    pub fn refusal_by_disk(&self) -> Option<(u64, Slot)> {
        let wants = self.queue.disk_wants.iter().map(|(_, want)| want);
        let refused = wants.filter(|want| {
            want.is_try && self.obstacle_for_rival(want.mode, want.ticket) == Obstacle::Firm
        });
        refused.map(|want| (want.ticket.time, want.ticket.slot)).min()
    }
}

/// Whether a read that starts now would find the claims of `host` on this lock void.
fn is_gone(cx: &Context, name: &[u8], host: HostId) -> bool {
    super::sighting::is_void(cx, name, host, cx.roster.observations())
}
