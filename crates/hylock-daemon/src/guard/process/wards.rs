//! The process trees of deadly holders: following them, and ending them.

use std::collections::HashMap;
use std::time::Duration;

use hylock::clock;
use hylock::guard::{Census, Family, Member, Schedule, next_press};
use hylock_core::{Instant, Timings};
use hylock_sanlock::Signals;
use rustix::process::Pid;

use super::Log;
use super::notebook::Notebook;
use crate::guard::seats::{Holding, Occupant, Phase, Seat, Seats, Stopping};

/// The bounds on the pause between glances at trees, which is otherwise a beat.
const GLANCE_SHORTEST: Duration = Duration::from_millis(50);
const GLANCE_LONGEST: Duration = Duration::from_secs(1);
/// The guard outranks holders, and must leave them the time to end. So after each step in ending
/// them it rests this many times as long as the step took, but never past a SIGKILL.
const REST: u32 = 3;
const REST_LONGEST: Duration = Duration::from_millis(250);
/// sanlock's clients may take tens of seconds to end, so they are looked at no more often.
const PRESS_ASKED: Duration = Duration::from_millis(100);

struct Ward {
    family: Family,
    stopping: Stopping,
    timings: Timings,
    /// The subreapers of a minded client, under one of which every descendant stays.
    minders: Vec<Pid>,
    ending: Option<Ending>,
    /// How often a sanlock client has had leases and no tree. An unknown process has its socket.
    empty_glances: u8,
}

struct Ending {
    /// When to warn a sanlock client next.
    warn_at: Instant,
    schedule: Schedule,
    /// Until when to wait for processes that may have slipped away unseen.
    doubt_until: Option<Instant>,
}

pub struct Wards {
    wards: HashMap<Seat, Ward>,
    census: Census,
    notebook: Notebook,
    /// What the last guard had seen.
    inherited: HashMap<u64, Vec<Member>>,
    daemon: Option<Pid>,
    log: Log,
    glance_at: Instant,
    press_at: Instant,
}

impl Wards {
    pub fn new(notebook: Notebook, daemon: Option<Pid>, log: Log) -> Wards {
        let (wards, inherited, mut census) = (HashMap::new(), notebook.read(), Census::default());
        // This code is now in locked memory, before the disk that it comes from can fail.
        census.kill(&mut []);
        Wards {
            wards,
            census,
            notebook,
            inherited,
            daemon,
            log,
            glance_at: Instant(0),
            press_at: Instant::NEVER,
        }
    }

    /// Does what is due. Returns the seats whose trees are gone, and when to come again.
    pub fn tend(
        &mut self,
        seats: &Seats,
        timings_of: impl Fn(u64) -> Timings,
        now: Instant,
    ) -> (Vec<Seat>, Instant) {
        let mut gone = Vec::new();
        self.wards.retain(|&seat, ward| {
            let is_holding = seats.get(seat).is_some_and(|it| it.holding == Holding::Deadly);
            // A minded client releases only once its tree is gone. Any other is ended regardless.
            is_holding || ward.ending.is_some() && ward.stopping == Stopping::Signals
        });
        let mut has_news = false;
        for occupant in
            seats.all().filter(|it| it.phase != Phase::Gone && it.stopping != Stopping::Never)
        {
            let Occupant { seat, stopping, holding, phase, .. } = occupant;
            let is_wanted =
                holding == Holding::Deadly || phase != Phase::Live && stopping == Stopping::Signals;
            if !is_wanted {
                gone.extend((phase != Phase::Live).then_some(seat));
                continue;
            }
            let ward = self.wards.entry(seat).or_insert_with(|| {
                has_news = true;
                let seen = self.inherited.remove(&seat.serial).unwrap_or_default();
                Ward::new(&occupant, seen, timings_of(occupant.host), self.daemon)
            });
            if let (Phase::Ending { since }, None) = (phase, &ward.ending) {
                let mut schedule = Schedule::after(since, ward.timings.grace);
                if let Stopping::Asked(signals) = stopping {
                    // As sanlock does: 40 s of its 60, unless there is no gentler way.
                    let can_be_asked = signals.may_term || seats.killpath(seat).is_some();
                    schedule.kill =
                        if can_be_asked { since + ward.timings.grace * 2 / 3 } else { since };
                }
                ward.ending = Some(Ending { warn_at: since, schedule, doubt_until: None });
                self.press_at = now;
            }
        }
        self.inherited.clear();

        if has_news || now >= self.glance_at {
            self.glance(now);
        }
        if now >= self.press_at {
            let next = self.press(seats, now, &mut gone);
            let after = clock::now();
            let rested = after + ((after - now) * REST).min(REST_LONGEST);
            let kills =
                self.wards.values().filter_map(|it| Some(it.ending.as_ref()?.schedule.kill));
            self.press_at = kills.filter(|&kill| kill > now).fold(next.max(rested), Instant::min);
        }
        let members = self
            .wards
            .iter()
            .flat_map(|(seat, ward)| ward.family.members().map(|member| (seat.serial, member)));
        self.notebook.write(members);
        (gone, self.press_at.min(self.glance_at))
    }

    fn glance(&mut self, now: Instant) {
        let beat = self.wards.values().map(|ward| ward.timings.beat).min();
        self.glance_at =
            beat.map_or(Instant::NEVER, |beat| now + beat.clamp(GLANCE_SHORTEST, GLANCE_LONGEST));
        if beat.is_some() {
            self.census.glance(&mut families(self.wards.values_mut()));
        }
        // A daemon that has died during this round could not hear a socket close.
        let daemon_lives =
            || self.daemon.is_none_or(|pid| Member::read(pid).is_some_and(|it| !it.is_dead));
        for ward in self.wards.values_mut().filter(|it| it.ending.is_none()) {
            let is_alive = |holder: &Member| holder.again().is_some_and(|it| !it.is_dead);
            if matches!(ward.stopping, Stopping::Asked(_))
                && !ward.family.holders().any(is_alive)
                && daemon_lives()
            {
                ward.empty_glances = ward.empty_glances.saturating_add(1);
                // At first, the daemon may merely have yet to hear of the exit.
                if ward.empty_glances == 10 {
                    self.log.say("a sanlock client's socket has outlived it; only a reset could stop its holder");
                }
            }
        }
    }

    /// One step in each ending, with the same few looks for all.
    fn press(&mut self, seats: &Seats, now: Instant, gone: &mut Vec<Seat>) -> Instant {
        let is_due = |ward: &Ward| ward.ending.as_ref().is_some_and(|it| now >= it.schedule.kill);
        let mut due =
            families(self.wards.values_mut().filter(|it| is_due(it) && it.may_be_killed()));
        if !due.is_empty() {
            self.census.kill(&mut due);
        }
        let mut ending: Vec<_> = self.wards.iter_mut().filter(|it| it.1.ending.is_some()).collect();
        let are_gone = self.census.are_gone(&mut families(ending.iter_mut().map(|it| &mut *it.1)));
        let mut next = Instant::NEVER;
        for ((&seat, ward), is_gone) in ending.into_iter().zip(are_gone) {
            let is_gone = is_gone && ward.empty_glances == 0;
            if ward.stopping == Stopping::Signals && !is_due(ward) && seats.claim_warning(seat) {
                ward.family.warn();
            }
            if let Stopping::Asked(signals) = ward.stopping
                && !is_gone
            {
                ward.ask(signals, (seats, seat), now, &self.log);
            }
            ward.forget_dead_minders();
            let doubt = ward.doubt();
            let Some(ending) = &mut ward.ending else { continue };
            if !is_gone {
                let soonest = match ward.stopping {
                    Stopping::Asked(_) => now + PRESS_ASKED,
                    _ => now,
                };
                next = next.min(next_press(now, ending.schedule.kill).max(soonest));
                continue;
            }
            // Doubt must end before the watchdog would act on it.
            let until =
                *ending.doubt_until.get_or_insert((now + doubt).min(ending.schedule.node_fuse));
            if now >= until {
                gone.push(seat);
            } else {
                next = next.min(until);
            }
        }
        for seat in gone {
            self.wards.remove(seat);
        }
        next
    }
}

impl Ward {
    fn new(client: &Occupant, seen: Vec<Member>, timings: Timings, daemon: Option<Pid>) -> Ward {
        let find = |pid: Option<Pid>| Member::read_as_of(pid?, client.admitted_at);
        let process = find(client.pid);
        let (parent, minders) = match client.stopping {
            Stopping::Signals | Stopping::Asked(_) | Stopping::Never => (None, Vec::new()),
            Stopping::Minded { parent } => {
                let parent = find(parent.filter(|_| process.is_none_or(|it| it.parent == parent)));
                (parent, process.iter().chain(&parent).map(|minder| minder.pid).collect())
            }
        };
        let roots = seen.into_iter().chain(process).chain(parent);
        let mut family = Family::new(roots).on_behalf_of(client.uid);
        minders.iter().chain(&daemon).for_each(|&pid| family.exempt(pid));
        Ward { family, stopping: client.stopping, timings, minders, ending: None, empty_glances: 0 }
    }

    fn may_be_killed(&self) -> bool {
        !matches!(self.stopping, Stopping::Asked(Signals { may_kill: false, .. }))
    }

    /// Warns a sanlock client by its killpath or SIGTERM, and with SIGTERM in place of a SIGKILL
    /// that it has ruled out.
    fn ask(&mut self, signals: Signals, (seats, seat): (&Seats, Seat), now: Instant, log: &Log) {
        let Some(ending) = self.ending.as_mut().filter(|it| now >= it.warn_at) else { return };
        let is_late = now >= ending.schedule.kill;
        ending.warn_at = if is_late { Instant::NEVER } else { ending.schedule.kill };
        let (killpath, is_first) = (seats.killpath(seat), seats.claim_warning(seat));
        if let Some(killpath) = killpath.as_ref().filter(|_| is_first) {
            let log = log.clone();
            killpath.run(move |complaint| log.say(complaint));
        }
        if signals.may_term && (is_late || is_first && killpath.is_none()) {
            self.family.warn();
        }
    }

    /// Their ids may come round again, for processes that are holders.
    fn forget_dead_minders(&mut self) {
        let family = &mut self.family;
        self.minders.retain(|&pid| {
            let is_alive = family.members().any(|member| member.pid == pid);
            if !is_alive {
                family.unexempt(pid);
            }
            is_alive
        });
    }

    /// How long a tree that looks empty may still have processes that the guard has never seen.
    fn doubt(&self) -> Duration {
        match self.stopping {
            Stopping::Signals | Stopping::Asked(_) | Stopping::Never => Duration::ZERO,
            Stopping::Minded { .. } if !self.minders.is_empty() => Duration::ZERO,
            // Both have exited. If they were killed, the kernel has sent their command SIGKILL.
            Stopping::Minded { parent: Some(_) } => self.timings.beat,
            // A parent that the guard cannot see may still be ending them.
            Stopping::Minded { parent: None } => self.timings.grace,
        }
    }
}

fn families<'a>(wards: impl Iterator<Item = &'a mut Ward>) -> Vec<&'a mut Family> {
    wards.map(|ward| &mut ward.family).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rustix::process::{WaitId, WaitIdOptions, getpid, waitid};

    use super::*;

    #[test]
    fn a_holders_exit_is_doubted_only_while_the_daemon_could_hear_of_it() {
        let mut child = Command::new("true").spawn().unwrap();
        let dead = Pid::from_child(&child);
        waitid(WaitId::Pid(dead), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        let seat = Seat::from(hylock_sanlock::Seat(0));
        let doubts = [getpid(), dead].map(|daemon| {
            let notebook = Notebook::new(tempfile::tempfile().unwrap());
            let mut wards = Wards::new(notebook, Some(daemon), Log::start().unwrap());
            let ward = Ward {
                family: Family::new([]),
                stopping: Stopping::Asked(Signals { may_term: true, may_kill: true }),
                timings: Timings::default(),
                minders: Vec::new(),
                ending: None,
                empty_glances: 0,
            };
            wards.wards.insert(seat, ward);
            wards.glance(clock::now());
            wards.wards[&seat].empty_glances
        });
        child.wait().unwrap();
        assert_eq!(doubts, [1, 0]);
    }
}
