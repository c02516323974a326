//! A process and its descendants, as `/proc` shows them.
//!
//! A process that has been seen in the tree stays in it when its parent dies. One that is born and
//! orphaned between two looks is found only if the root is a subreaper.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::os::unix::fs::DirEntryExt;
use std::time::Duration;
use std::{fs, io};

use hylock_core::Instant;
use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open, pidfd_send_signal};

/// A process, as last seen.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// Its id.
    pub pid: Pid,
    /// Its process group, unless that is outside this namespace.
    pub group: Option<Pid>,
    /// Its session, likewise.
    pub session: Option<Pid>,
    /// Whether a signal has stopped it.
    pub is_stopped: bool,
    /// When it started. With its id, this names one process for good.
    pub start: u64,
    parent: Option<Pid>,
    /// Whether every thread has exited, so that it only waits to be reaped.
    is_dead: bool,
}

impl Member {
    /// The process with this id, if there is one.
    pub fn read(pid: Pid) -> Option<Member> {
        // One read gives the fields that matter, where `fs::read` would make six.
        let mut stat = [0; 1024];
        let length = fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut stat).ok()?;
        let stat = &stat[..length];
        // The name may hold any bytes, brackets included.
        let name_end = stat.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<_> = str::from_utf8(&stat[name_end + 1..]).ok()?.split(' ').collect();
        // Numbered as in proc(5).
        let field = |number: usize| fields.get(number - 2).copied();
        let id = |number| field(number)?.parse().ok().filter(|&id| id > 0).and_then(Pid::from_raw);
        Some(Member {
            pid,
            parent: id(4),
            group: id(5),
            session: id(6),
            start: field(22)?.parse().ok()?,
            is_stopped: field(3)? == "T",
            is_dead: matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1"),
        })
    }

    /// The calling process.
    pub fn this_process() -> io::Result<Member> {
        // Another namespace's `/proc` would give other processes our ids.
        let is_ours = fs::read_link("/proc/self")?.to_str() == Some(&getpid().to_string());
        let unfit = || io::Error::other("/proc does not show this process");
        is_ours.then(|| Member::read(getpid())).flatten().ok_or_else(unfit)
    }

    /// Signals this very process, and never a later one with its id.
    pub fn signal(&self, signal: Signal) {
        if let Ok(pidfd) = pidfd_open(self.pid, PidfdFlags::empty())
            && Member::read(self.pid).is_some_and(|now| now.start == self.start)
        {
            let _ = pidfd_send_signal(pidfd, signal);
        }
    }
}

/// The processes that must be gone before a lock is.
#[derive(Debug)]
pub struct Tree {
    members: HashMap<Pid, Member>,
    /// Members that are not holders: this process, and those that work with it.
    exempt: Vec<Pid>,
    /// Processes known to be outside, which can never come in, so that a look need not read them
    /// again. A later process with the same id has another inode in `/proc`.
    outsiders: HashMap<Pid, u64>,
    /// Children that the root had before it was one of ours, with their start times.
    strangers: HashSet<(Pid, u64)>,
    /// Whether the last look failed, so that nobody can be taken for gone.
    is_blind: bool,
}

impl Tree {
    /// The tree under `root`, which is part of it unless it is the calling process.
    pub fn new(root: Member) -> Tree {
        Tree {
            members: HashMap::from([(root.pid, root)]),
            exempt: vec![getpid()],
            outsiders: HashMap::new(),
            strangers: HashSet::new(),
            is_blind: false,
        }
    }

    /// Leaves one process alone, but not its descendants.
    pub fn exempt(&mut self, pid: Pid) {
        self.exempt.push(pid);
    }

    /// Takes back [`Tree::exempt`], for an id that may be used again.
    pub fn unexempt(&mut self, pid: Pid) {
        self.exempt.retain(|&exempt| exempt != pid);
    }

    /// Puts every present holder, and whatever it starts, outside the tree.
    pub fn disown_present(&mut self) {
        self.look();
        self.strangers = self.holders().map(|member| (member.pid, member.start)).collect();
        self.members.retain(|pid, member| !self.strangers.contains(&(*pid, member.start)));
    }

    /// The living members at the last look, apart from the exempt.
    pub fn holders(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| !member.is_dead && !self.exempt.contains(&member.pid))
    }

    /// Brings the tree up to date: one listing of `/proc`, and one read for each member or newcomer.
    pub fn look(&mut self) {
        let listing = fs::read_dir("/proc").and_then(Iterator::collect::<Result<Vec<_>, _>>);
        self.is_blind = listing.is_err();
        let Ok(listing) = listing else { return };
        let (mut members, mut outsiders) = (HashMap::new(), HashMap::new());
        let mut unplaced = Vec::new();
        for entry in listing {
            let id = entry.file_name().to_str().and_then(|name| name.parse().ok());
            let Some(pid) = id.and_then(Pid::from_raw) else { continue };
            if self.outsiders.get(&pid) == Some(&entry.ino()) {
                outsiders.insert(pid, entry.ino());
            } else if let Some(process) = Member::read(pid) {
                if self.members.get(&pid).is_some_and(|known| known.start == process.start) {
                    members.insert(pid, process);
                } else {
                    unplaced.push((process, entry.ino()));
                }
            } else if let Some(&known) = self.members.get(&pid) {
                // Listed but unreadable is not gone.
                members.insert(pid, known);
            }
        }
        // Ids wrap around, so a child may be listed before its parent.
        let mut count = usize::MAX;
        while unplaced.len() < count {
            count = unplaced.len();
            unplaced.retain(|&(process, inode)| {
                let is_stranger = self.strangers.contains(&(process.pid, process.start));
                match process.parent.filter(|_| !is_stranger) {
                    Some(parent) if members.contains_key(&parent) => {
                        members.insert(process.pid, process);
                    }
                    Some(parent) if !outsiders.contains_key(&parent) => return true,
                    _ => drop(outsiders.insert(process.pid, inode)),
                }
                false
            });
        }
        (self.members, self.outsiders) = (members, outsiders);
    }

    /// Asks every holder to end, and lets stopped ones hear it.
    pub fn warn(&mut self) {
        self.look();
        for holder in self.holders() {
            holder.signal(Signal::TERM);
            if holder.is_stopped {
                holder.signal(Signal::CONT);
            }
        }
    }

    /// Kills every holder. All are stopped first, or a child born just before its parent's death
    /// could slip out of the tree.
    pub fn kill(&mut self) {
        // Only a process that we may not signal can go on forking.
        const ROUNDS_MAX: usize = 16;
        let mut stopped = HashSet::new();
        for _ in 0..ROUNDS_MAX {
            let count = stopped.len();
            self.look();
            for holder in self.holders().filter(|holder| stopped.insert(holder.pid)) {
                holder.signal(Signal::STOP);
            }
            if stopped.len() == count {
                break;
            }
        }
        self.holders().for_each(|holder| holder.signal(Signal::KILL));
    }

    /// Looks, and says whether no holder is left.
    pub fn is_gone(&mut self) -> bool {
        // A holder may fork and exit between the listing and the read. Its child is in the next.
        (0..2).all(|_| {
            self.look();
            !self.is_blind && self.holders().next().is_none()
        })
    }

    /// One step in ending the tree, which kills from `kill_at` on. Returns when to take the next.
    pub fn press(&mut self, now: Instant, kill_at: Instant) -> Instant {
        const SHORTEST: Duration = Duration::from_millis(5);
        const LONGEST: Duration = Duration::from_secs(1);
        if now < kill_at {
            return kill_at.min(now + SHORTEST * 2);
        }
        self.kill();
        now + (now - kill_at).clamp(SHORTEST, LONGEST)
    }
}
