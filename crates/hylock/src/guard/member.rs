//! One process, as `/proc` shows it.

use std::io::Read;
use std::{fs, io};

use hylock_core::Instant;
use rustix::param::clock_ticks_per_second;
use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open, pidfd_send_signal};

/// The user for whom only the kernel limits what is signalled.
pub(super) const ROOT: u32 = 0;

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
    /// Its parent, unless that is outside this namespace.
    pub parent: Option<Pid>,
    /// Whether every thread has exited, so that it only waits to be reaped.
    pub is_dead: bool,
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

    /// The process that had this id at `time`, if it is still there.
    pub fn read_as_of(pid: Pid, time: Instant) -> Option<Member> {
        let tick = 1_000_000_000 / clock_ticks_per_second();
        Member::read(pid).filter(|process| process.start <= time.0 / tick)
    }

    /// This very process as it is now, and never a later one with its id.
    pub fn again(&self) -> Option<Member> {
        Member::read(self.pid).filter(|now| now.start == self.start)
    }

    /// Signals this very process.
    pub fn signal(&self, signal: Signal) {
        self.signal_for(ROOT, signal);
    }

    /// The same, but only if `user` could.
    pub fn signal_for(&self, user: u32, signal: Signal) {
        if let Ok(pidfd) = pidfd_open(self.pid, PidfdFlags::empty())
            && (user == ROOT || self.owners().is_some_and(|owners| owners.contains(&user)))
            && self.again().is_some()
        {
            let _ = pidfd_send_signal(pidfd, signal);
        }
    }

    /// Its real and saved users, who by kill(2) may signal it.
    fn owners(&self) -> Option<[u32; 2]> {
        let status = fs::read(format!("/proc/{}/status", self.pid)).ok()?;
        let mut lines = status.split(|&byte| byte == b'\n');
        let ids = str::from_utf8(lines.find_map(|line| line.strip_prefix(b"Uid:"))?).ok()?;
        let id = |index| ids.split_whitespace().nth(index)?.parse().ok();
        Some([id(0)?, id(2)?])
    }
}
