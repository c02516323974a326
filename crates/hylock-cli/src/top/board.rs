//! What `top` knows, and what its user has chosen to see.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use hylock::admin::{HostState, HostStatus, LockStatus, Slot, Status};
use hylock::observe::{Membership, Vitals};
use hylock_core::Route;
use hylock_daemon::observatory::Snapshot;

use super::readers::Reading;
use crate::text::{escaped, printable};

/// Who a line of the table of locks is about, as an index into that lock's list.
#[derive(Clone, Copy)]
pub enum Role {
    Holder(usize),
    Waiter(usize),
    /// Into the daemon's list instead.
    LocalWaiter(usize),
    Owner(usize),
    Nobody,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub grants: f64,
    pub hand_offs: f64,
}

pub enum Daemon {
    Absent,
    Failing(String),
    /// It has not opened this lockspace.
    Elsewhere,
    Here(Box<Local>),
}

/// What the daemon knows of this lockspace.
pub struct Local {
    pub vitals: Vitals,
    uptime: Duration,
    /// Grants a second for each route, from the second reading on.
    pub rates: Option<[f64; Route::ALL.len()]>,
    /// The mean of the latest writes of its heartbeat.
    pub pulse: Option<Duration>,
}

pub struct Board {
    pub path: String,
    /// Which of how many lockspaces.
    pub place: (usize, usize),
    pub interval: Duration,
    pub hosts: Option<(Status, SystemTime)>,
    pub hosts_read_at: Instant,
    pub rates: HashMap<Slot, Rates>,
    pub locks: Vec<LockStatus>,
    pub locks_read_at: Option<Instant>,
    /// How many locks each slot holds, and waits for.
    pub counts: HashMap<Slot, [usize; 2]>,
    /// Those that pass the filter. Only the visible ones are ever turned into text.
    pub lines: Vec<(usize, Role)>,
    pub daemon: Daemon,
    pub daemon_read_at: Instant,
    /// Why the last reading of the hosts, and of the locks, failed.
    pub failures: [Option<String>; 2],
    pub filter: String,
    pub is_typing: bool,
    pub shows_only_hosts: bool,
    pub scroll: usize,
    /// How many lines the screen has room for.
    pub page: usize,
}

impl Board {
    pub fn new(path: &Path, place: (usize, usize), interval: Duration) -> Board {
        Board {
            path: escaped(path.as_os_str().as_bytes()),
            place,
            interval,
            hosts: None,
            hosts_read_at: Instant::now(),
            rates: HashMap::new(),
            locks: Vec::new(),
            locks_read_at: None,
            counts: HashMap::new(),
            lines: Vec::new(),
            daemon: Daemon::Absent,
            daemon_read_at: Instant::now(),
            failures: [None, None],
            filter: String::new(),
            is_typing: false,
            shows_only_hosts: false,
            scroll: 0,
            page: 1,
        }
    }

    pub fn take(&mut self, reading: Reading) {
        let cause =
            |error: &dyn ToString| printable(error.to_string().lines().next().unwrap_or(""));
        match reading {
            Reading::Hosts(Ok(status), at) => self.take_hosts(status, at),
            Reading::Hosts(Err(error), _) => self.failures[0] = Some(cause(&error)),
            Reading::Locks(Ok(locks)) => self.take_locks(locks),
            Reading::Locks(Err(error)) => self.failures[1] = Some(cause(&error)),
            Reading::Daemon(answer) => {
                let listed = |board: &Board| board.membership().is_some_and(|it| it.waiting > 0);
                let had_waiters = listed(self);
                self.daemon = match answer {
                    None => Daemon::Absent,
                    Some(Err(error)) => Daemon::Failing(cause(&error)),
                    Some(Ok(snapshot)) => self.local(snapshot),
                };
                self.daemon_read_at = Instant::now();
                if had_waiters || listed(self) {
                    self.list_lines();
                }
            }
        }
    }

    fn take_hosts(&mut self, status: Status, at: SystemTime) {
        let earlier = self.hosts.as_ref().map_or(&[][..], |(it, _)| &it.hosts);
        let rate = |host: &HostStatus| {
            let was = &earlier[earlier.binary_search_by_key(&host.slot, |it| it.slot).ok()?];
            if host.state != HostState::Live || was.generation != host.generation {
                return None;
            }
            // By the host's own clock, so it matters not when this one looked.
            let seconds = host.heartbeat?.duration_since(was.heartbeat?).ok()?.as_secs_f64();
            if seconds == 0.0 {
                return self.rates.get(&host.slot).copied();
            }
            let since = |now: u32, then| f64::from(now.wrapping_sub(then)) / seconds;
            Some(Rates {
                grants: since(host.traffic.grants, was.traffic.grants),
                hand_offs: since(host.traffic.hand_offs, was.traffic.hand_offs),
            })
        };
        self.rates = status.hosts.iter().filter_map(|it| Some((it.slot, rate(it)?))).collect();
        (self.hosts, self.hosts_read_at, self.failures[0]) =
            (Some((status, at)), Instant::now(), None);
    }

    fn take_locks(&mut self, locks: Vec<LockStatus>) {
        self.counts.clear();
        for lock in &locks {
            for (role, claimants) in [&lock.holders, &lock.waiters].into_iter().enumerate() {
                claimants.iter().for_each(|it| self.counts.entry(it.slot).or_default()[role] += 1);
            }
        }
        (self.locks, self.locks_read_at, self.failures[1]) = (locks, Some(Instant::now()), None);
        self.list_lines();
    }

    fn local(&self, Snapshot { spaces, uptime, .. }: Snapshot) -> Daemon {
        let Some(vitals) = spaces.into_iter().max_by_key(|it| it.membership.is_some()) else {
            return Daemon::Elsewhere;
        };
        // A reload starts the counts, and the uptime, again.
        let last = match &self.daemon {
            Daemon::Here(last) if last.uptime < uptime => Some(last),
            _ => None,
        };
        let rates = last.map(|last| {
            std::array::from_fn(|route| {
                let count =
                    vitals.grants[route].count().saturating_sub(last.vitals.grants[route].count());
                count as f64 / (uptime - last.uptime).as_secs_f64()
            })
        });
        let (now, then) = (vitals.pulses, last.map(|it| it.vitals.pulses).unwrap_or_default());
        let count = now.count().saturating_sub(then.count()) as u32;
        let pulse = now.sum.saturating_sub(then.sum).checked_div(count).or_else(|| last?.pulse);
        Daemon::Here(Box::new(Local { vitals, uptime, rates, pulse }))
    }

    /// The daemon's host in this lockspace.
    pub fn membership(&self) -> Option<&Membership> {
        match &self.daemon {
            Daemon::Here(local) => local.vitals.membership.as_ref(),
            _ => None,
        }
    }

    fn list_lines(&mut self) {
        let mut local: HashMap<&str, Vec<Role>> = HashMap::new();
        for (at, it) in self.membership().iter().flat_map(|it| &it.waiters).enumerate() {
            local.entry(&it.lock).or_default().push(Role::LocalWaiter(at));
        }
        let matches = |text: &str| text.contains(&self.filter);
        let mut lines = Vec::with_capacity(self.locks.len());
        for (index, lock) in self.locks.iter().enumerate() {
            let mut claimants = lock.holders.iter().chain(&lock.waiters).chain(&lock.owners);
            if !matches(&lock.name) && !claimants.any(|it| matches(&it.host) || matches(&it.label))
            {
                continue;
            }
            let first = lines.len();
            let mut add = |role| lines.push((index, role));
            (0..lock.holders.len()).map(Role::Holder).for_each(&mut add);
            match local.remove(lock.name.as_str()) {
                Some(mine) => self.waiters_with(lock, mine).into_iter().for_each(&mut add),
                None => (0..lock.waiters.len()).map(Role::Waiter).for_each(&mut add),
            }
            (0..lock.owners.len()).map(Role::Owner).for_each(&mut add);
            if lines.len() == first {
                lines.push((index, Role::Nobody));
            }
        }
        self.lines = lines;
    }

    /// The disk shows only the first waiter of each host. The daemon knows all of its own.
    fn waiters_with(&self, lock: &LockStatus, mut all: Vec<Role>) -> Vec<Role> {
        let Some(me) = self.membership() else { return all };
        let others = (0..lock.waiters.len()).filter(|&at| lock.waiters[at].slot != me.id.slot);
        all.extend(others.map(Role::Waiter));
        all.sort_by_cached_key(|role| match *role {
            Role::LocalWaiter(at) => {
                Reverse(Some(me.waiters[at].waited + self.daemon_read_at.elapsed()))
            }
            Role::Waiter(at) => Reverse(lock.waiters[at].since.and_then(|it| it.elapsed().ok())),
            _ => Reverse(None),
        });
        all
    }

    /// How many locks the host in `slot` holds, and waits for.
    pub fn counts_of(&self, slot: Slot) -> [usize; 2] {
        match self.membership().filter(|me| me.id.slot == slot) {
            Some(me) => [me.holds, me.waiting],
            None => self.counts.get(&slot).copied().unwrap_or_default(),
        }
    }

    pub fn edit_filter(&mut self, edit: impl FnOnce(&mut String)) {
        edit(&mut self.filter);
        self.scroll = 0;
        self.list_lines();
    }

    /// The next drawing brings it back within the list.
    pub fn scroll_by(&mut self, lines: isize) {
        self.scroll = self.scroll.saturating_add_signed(lines);
    }
}
