//! Starting `run`, and finding and signalling its processes.

use std::fs;
use std::process::Command;

use hylock::guard::{Member, Tree};
use rustix::process::{Pid, Signal, kill_process};

use crate::common::{Outcome, Rig, Running, SPACE, finish, start, wait_for, wait_until};

/// No takeover comes by waiting within a test's patience, so one that comes came at once.
pub const PATIENT: &str =
    "--hosts 8 --locks 50 --beat 50ms --lease 5m --grace 4m --ride-through 5m";
/// For tests that wait for a lease to end.
pub const BRISK: &str = "--hosts 8 --locks 50 --beat 100ms --lease 2s --grace 2s --ride-through 3s";
/// The same, with time for a warning to be heard, and for `run` to report before a fuse kills it.
pub const ORDERLY: &str =
    "--hosts 8 --locks 50 --beat 100ms --lease 2s --grace 4s --ride-through 3s";
/// No lease ends by waiting, and a holder that ignores its warning is soon killed.
pub const STERN: &str = "--hosts 8 --locks 50 --beat 50ms --lease 5m --grace 4s --ride-through 5m";

/// Shell that waits until the test makes the file `go`, or removes its folder.
pub const UNTIL_GO: &str = "while [ ! -e go ] && [ -e test.locks ]; do sleep 0.02; done";

pub trait RunRig {
    /// `hylock run FLAGS test.locks job -- sh -c SCRIPT` on the machine `host`.
    fn job(&self, host: &str, flags: &str, script: &str) -> Command;
    /// Runs such a job to its end.
    fn run_job(&self, host: &str, flags: &str, script: &str) -> Outcome;
    /// Starts a job that holds the lock until [`RunRig::go`], and waits until it does.
    fn hold(&self, host: &str, flags: &str) -> Running;
    fn go(&self);
    /// The first whole line of a file, once there is one.
    fn await_line(&self, name: &str) -> String;
    /// The process whose id a script writes to a file.
    fn await_process(&self, name: &str) -> Member;
    fn await_waiters(&self, count: usize);
    /// The value of `HYLOCK_ABANDONED` for the next holder, which then releases normally.
    fn next_abandoned(&self) -> String;
    fn host_states(&self) -> Vec<String>;
}

impl RunRig for Rig {
    fn job(&self, host: &str, flags: &str, script: &str) -> Command {
        let words = ["run"].into_iter().chain(flags.split_whitespace());
        self.hylock(host, words.chain([SPACE, "job", "--", "sh", "-c", script]))
    }

    fn run_job(&self, host: &str, flags: &str, script: &str) -> Outcome {
        finish(&mut self.job(host, flags, script))
    }

    fn hold(&self, host: &str, flags: &str) -> Running {
        let running = start(&mut self.job(host, flags, &format!("echo $$ > {host}; {UNTIL_GO}")));
        self.await_line(host);
        running
    }

    fn go(&self) {
        fs::write(self.path("go"), "").unwrap();
    }

    #[track_caller]
    fn await_line(&self, name: &str) -> String {
        wait_for(name, || {
            Some(fs::read_to_string(self.path(name)).ok()?.split_once('\n')?.0.into())
        })
    }

    #[track_caller]
    fn await_process(&self, name: &str) -> Member {
        Member::read(pid(self.await_line(name).parse().unwrap())).unwrap()
    }

    #[track_caller]
    fn await_waiters(&self, count: usize) {
        wait_until("the waiters to show", || {
            let lock = self.lock_status("job");
            // Until its hold shows, the holder is listed as a waiter.
            (count == 0 || lock["state"] == "locked")
                && lock["waiters"].as_array().map_or(0, Vec::len) == count
        });
    }

    #[track_caller]
    fn next_abandoned(&self) -> String {
        self.run_job("next", "", "printf $HYLOCK_ABANDONED").succeeds().stdout
    }

    fn host_states(&self) -> Vec<String> {
        let status = self.status();
        let hosts = status["hosts"].as_array().unwrap().iter();
        hosts.map(|host| host["state"].as_str().unwrap().to_lowercase()).collect()
    }
}

pub fn pid(id: u32) -> Pid {
    Pid::from_raw(id as i32).unwrap()
}

pub fn send(running: &Running, signal: Signal) {
    kill_process(pid(running.pid()), signal).unwrap();
}

/// The descendant of `root` with this name, if it has one just now.
pub fn find_named(root: u32, name: &str) -> Option<Member> {
    let mut tree = Tree::new(Member::read(pid(root))?);
    tree.look();
    let name_of = |member: &Member| fs::read_to_string(format!("/proc/{}/comm", member.pid));
    tree.holders().find(|member| name_of(member).is_ok_and(|it| it.trim_end() == name)).copied()
}

#[track_caller]
pub fn node_of(running: &Running) -> Member {
    wait_for("the node", || find_named(running.pid(), "hylock-node"))
}

pub fn is_alive(process: &Member) -> bool {
    let mut tree = Tree::new(*process);
    tree.look();
    tree.holders().any(|member| member.pid == process.pid)
}

pub fn is_stopped(pid: Pid) -> bool {
    Member::read(pid).is_some_and(|process| process.is_stopped)
}

/// Shell that fails if a process whose id is in one of these files still runs.
pub fn all_gone(files: &str) -> String {
    format!(
        "for pid in $(cat {files}); do
            if grep -s '^State:.[RSDTt]' /proc/$pid/status; then exit 9; fi
         done"
    )
}

/// Each tripwire that the guard has laid has two.
pub fn tripwire_ends(run: &Running) -> usize {
    const O_ASYNC: u32 = 0o20000;
    let flags = |info: String| {
        let line = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        u32::from_str_radix(line.trim(), 8).ok()
    };
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", run.pid())).unwrap().flatten();
    let all = descriptors.filter_map(|entry| flags(fs::read_to_string(entry.path()).ok()?));
    all.filter(|flags| flags & O_ASYNC != 0).count()
}
