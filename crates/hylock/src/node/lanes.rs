//! The threads that do a host's I/O. Pulses, scans and lock I/O each have their own, so that none
//! ever queues behind another kind.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::Waker;

use hylock_core::{Handle, Io, IoFailed, Lapse, Purpose, Reserve, Tenure};
use serde::{Deserialize, Serialize};

use super::Node;
use super::log::Note;
use super::state::{Step, Wakeups};
use crate::disk::Buffer;
use crate::latch::Unparker;
use crate::{Result, clock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// Pulses, and the joining before them and the leaving after, strictly in order.
    Pulse,
    Scan,
    Lock,
    /// A dead host's reservation can hold every other lane up.
    Reserve,
}

impl Lane {
    pub const ALL: [Lane; 4] = [Lane::Pulse, Lane::Scan, Lane::Lock, Lane::Reserve];

    fn workers_max(self) -> usize {
        match self {
            Lane::Pulse | Lane::Scan | Lane::Reserve => 1,
            Lane::Lock => 16,
        }
    }

    fn thread_name(self) -> &'static str {
        match self {
            Lane::Pulse => "hylock-pulse",
            Lane::Scan => "hylock-scan",
            Lane::Lock => "hylock-io",
            Lane::Reserve => "hylock-reserve",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Job {
    Io(Purpose, Io),
    /// Tell the state folder and the guard of an attempt to join, before its first write.
    Record(Tenure),
    Reserve(Reserve),
}

impl Job {
    fn lane(&self) -> Lane {
        match self {
            Job::Io(Purpose::Membership | Purpose::Pulse, _) | Job::Record(_) => Lane::Pulse,
            Job::Io(Purpose::Scan, _) => Lane::Scan,
            Job::Reserve(_) => Lane::Reserve,
            Job::Io(
                Purpose::Patrol(_)
                | Purpose::RowRead(_)
                | Purpose::RowWrite(_)
                | Purpose::Verdict(_),
                _,
            ) => Lane::Lock,
        }
    }
}

#[derive(Default)]
struct Crew {
    /// Bounded, as the core has at most one I/O out for each purpose.
    jobs: VecDeque<Job>,
    /// Writes that no request waits for, by row. They take turns with the other jobs.
    chores: BTreeMap<u32, Job>,
    /// Chores go round the rows, from this one.
    next_chore: u32,
    is_chores_turn: bool,
    workers: usize,
    /// Workers that wait and have not been summoned. The last may still be awake, so it goes first.
    idle: Vec<Waker>,
    /// Workers that have been told to look at the queue, and have yet to.
    summoned: usize,
    is_failing: bool,
}

impl Crew {
    fn take_job(&mut self) -> Option<Job> {
        self.is_chores_turn ^= true;
        let mut rows = self.chores.range(self.next_chore..).chain(&self.chores);
        match rows.next().filter(|_| self.is_chores_turn || self.jobs.is_empty()) {
            Some((&row, _)) => {
                self.next_chore = row.wrapping_add(1);
                self.chores.remove(&row)
            }
            None => self.jobs.pop_front(),
        }
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    crews: [Crew; Lane::ALL.len()],
    /// Jobs stay in their queues, for a reload.
    pub is_held: bool,
}

impl Lanes {
    fn crew(&mut self, lane: Lane) -> &mut Crew {
        &mut self.crews[lane as usize]
    }

    pub fn push(&mut self, job: Job) {
        self.crew(job.lane()).jobs.push_back(job);
    }

    /// A call may now wait for a write that was a chore.
    #[inline]
    pub fn hurry(&mut self, caller: Handle) {
        let crew = self.crew(Lane::Lock);
        if let Some(job) = crew.chores.remove(&caller.row()) {
            crew.jobs.push_back(job);
        }
    }

    /// The next job of a worker, which counts as idle if there is none.
    fn next(&mut self, worker: &Worker) -> Option<Job> {
        let (is_held, crew) = (self.is_held, self.crew(worker.lane));
        let job = if is_held { None } else { crew.take_job() };
        crew.idle.extend(job.is_none().then(|| worker.bell.clone().into()));
        job
    }

    /// Has the idle workers find that the host has ended.
    pub fn dismiss(&mut self, wakeups: &mut Wakeups) {
        wakeups.idle_workers.extend(self.crews.iter().flat_map(|crew| &crew.idle).cloned());
    }

    /// Finds a worker for each job that has none coming.
    #[inline]
    pub fn summon(&mut self, wakeups: &mut Wakeups) {
        for (lane, crew) in Lane::ALL.into_iter().zip(&mut self.crews) {
            while crew.jobs.len() + crew.chores.len() > crew.summoned && !self.is_held {
                if let Some(idler) = crew.idle.pop() {
                    wakeups.idle_workers.push(idler);
                } else if crew.workers < lane.workers_max() {
                    crew.workers += 1;
                    wakeups.new_workers.push(lane);
                } else {
                    break;
                }
                crew.summoned += 1;
            }
        }
    }

    /// Whether no I/O is queued or under way.
    pub fn are_quiet(&self) -> bool {
        self.are_idle() && self.queued().next().is_none()
    }

    /// Whether none is under way.
    pub fn are_idle(&self) -> bool {
        self.crews.iter().all(|crew| crew.idle.len() == crew.workers)
    }

    pub fn queued(&self) -> impl Iterator<Item = &Job> {
        self.crews.iter().flat_map(|crew| crew.jobs.iter().chain(crew.chores.values()))
    }
}

struct Worker {
    lane: Lane,
    bell: Arc<Unparker>,
}

impl Node {
    /// Starts a worker before there is work, so that a lack of threads is an error of the open's.
    pub(super) fn hire_ahead(self: &Arc<Node>, lane: Lane) -> Result<()> {
        let mut state = self.state();
        let crew = state.lanes.crew(lane);
        crew.workers += 1;
        crew.summoned += 1;
        drop(state);
        self.hire(lane)
    }

    /// Starts a worker that is already counted as summoned.
    pub(super) fn hire(self: &Arc<Node>, lane: Lane) -> Result<()> {
        self.spawn(lane.thread_name(), move |node| node.work(lane)).inspect_err(|_| {
            let mut state = self.state();
            let crew = state.lanes.crew(lane);
            crew.workers -= 1;
            crew.summoned -= 1;
        })
    }

    fn work(self: Arc<Node>, lane: Lane) {
        let Some(disk) = self.state().disk.clone() else { return };
        if lane != Lane::Lock {
            self.hasten();
        }
        let mut buffer = Buffer::default();
        let worker = Worker { lane, bell: Unparker::for_this_thread() };
        let mut next = self.answer_summons(&worker);
        while let Some(job) = next.or_else(|| self.wait_for_job(&worker)) {
            // Taking the next job in the same step keeps a write and the read after it on one
            // thread.
            next = match job {
                Job::Io(purpose, io) => {
                    let pulse_began = (purpose == Purpose::Pulse).then(clock::now);
                    let row = purpose.row().filter(|_| self.site.lodging.is_some());
                    let result = match row.map(|row| self.state().resources.disk(row)) {
                        None => disk.perform(&io, &mut buffer),
                        Some(Some(beside)) => beside.perform(&io, &mut buffer),
                        Some(None) => Err(io::ErrorKind::NotFound.into()),
                    };
                    pulse_began.inspect(|&began| self.meters().pulses.record(clock::now() - began));
                    if let (Purpose::RowRead(_), Some(_)) = (purpose, &self.service)
                        && self.state().host.as_ref().is_some_and(|it| it.may_refuse_after(purpose))
                    {
                        self.hear_releases();
                    }
                    self.step(|step| {
                        step.io_done(lane, purpose, &io, result);
                        step.state.lanes.next(&worker)
                    })
                }
                Job::Record(tenure) => self.record(&tenure, &worker),
                Job::Reserve(command) => {
                    let result = self.reserve(command);
                    self.step(|step| {
                        step.reserve_done(command, result);
                        step.state.lanes.next(&worker)
                    })
                }
            };
        }
    }

    /// `None` once the host has ended.
    fn wait_for_job(&self, worker: &Worker) -> Option<Job> {
        while self.state().outcome.is_none() {
            if worker.bell.sleep(None)
                && let Some(job) = self.answer_summons(worker)
            {
                return Some(job);
            }
        }
        None
    }

    fn answer_summons(&self, worker: &Worker) -> Option<Job> {
        let mut state = self.state();
        if state.outcome.is_some() {
            return None;
        }
        state.lanes.crew(worker.lane).summoned -= 1;
        state.lanes.next(worker)
    }

    fn record(self: &Arc<Node>, tenure: &Tenure, worker: &Worker) -> Option<Job> {
        let folder = self.state().folder.clone();
        let record = folder.map(|folder| folder.record(tenure.owner)).transpose();
        let under_key = self.gear().and_then(|gear| gear.fencer.record(tenure));
        self.step(|step| {
            if let Err(error) = under_key {
                step.note(Note::IoFailed(error.to_string()));
                step.give_up(Lapse::Fenced);
            }
            step.state.record = record.unwrap_or_else(|error| {
                step.note(Note::Unrecorded(error));
                None
            });
            if let Some(leash) = &step.state.leash {
                leash.tenure(tenure, step.state.record.as_ref().map(AsFd::as_fd));
            }
            step.state.lanes.next(worker)
        })
    }
}

impl Step<'_> {
    pub(super) fn queue_io(&mut self, purpose: Purpose, io: Io) {
        let job = Job::Io(purpose, io);
        match purpose {
            Purpose::RowWrite(row) if !self.host().is_some_and(|host| host.is_awaited(row)) => {
                self.state.lanes.crew(Lane::Lock).chores.insert(row, job);
            }
            _ => self.state.lanes.push(job),
        }
    }

    fn io_done(&mut self, lane: Lane, purpose: Purpose, io: &Io, result: io::Result<&[u8]>) {
        // How NFS says that another machine removed a resource's file.
        let is_gone =
            result.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::StaleNetworkFileHandle);
        let was_failing =
            std::mem::replace(&mut self.state.lanes.crew(lane).is_failing, result.is_err());
        let result = result.map_err(|error| {
            self.node.site.counters.io_errors.add_one();
            let failure = format!("cannot {io}: {error}");
            if !was_failing {
                self.note(Note::IoFailed(failure.clone()));
            }
            self.state.last_failure = Some(failure);
            IoFailed
        });
        if result.is_ok() && matches!(purpose, Purpose::RowWrite(_)) {
            self.state.lock_writes_done += 1;
        }
        self.tell(|host, now| host.handle_io(now, purpose, result));
        if let Some(row) = purpose.row().filter(|_| is_gone) {
            self.tell(|host, now| _ = host.detach(now, row, true));
        }
        if purpose == Purpose::Scan {
            self.follow_accused();
        }
        if let (Purpose::Scan, Some(links)) = (purpose, &self.state.links) {
            links.retry_strangers();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chores_go_round_the_rows_and_take_turns_with_other_jobs() {
        let job = |row| Job::Io(Purpose::RowWrite(row), Io::Read { offset: 0, length: 0 });
        let (jobs, chores) = ([7, 8].map(job), [1, 2, 3].map(|row| (row, job(row))));
        let mut crew = Crew { jobs: jobs.into(), chores: chores.into(), ..Crew::default() };
        let mut rows = Vec::new();
        while let Some(Job::Io(Purpose::RowWrite(row), _)) = crew.take_job() {
            if rows.is_empty() {
                crew.chores.insert(row, job(row));
            }
            rows.push(row);
        }
        assert_eq!(rows, [1, 7, 2, 8, 3, 1]);
    }
}
