//! A machine's daemon, for tests that need one.

use std::os::unix::net::UnixStream;
use std::process::Command;

use hylock::guard::{Member, Tree};
use rustix::process::{Pid, Signal};

use super::{Running, start, wait_for, wait_until};

/// Killed on drop, along with its guard.
pub struct Daemon {
    pub running: Running,
    pub process: Member,
}

impl Daemon {
    /// Starts what `command` has been set up for, and waits until it serves.
    pub fn start(command: &mut Command) -> Daemon {
        Daemon::start_with(command, &[])
    }

    /// The same, with options of `hylock daemon`.
    pub fn start_with(command: &mut Command, options: &[&str]) -> Daemon {
        let mut variables = command.get_envs();
        let folder = variables.find(|(name, _)| *name == "HYLOCK_STATE_DIR").and_then(|it| it.1);
        let socket = std::path::Path::new(folder.unwrap()).join("hylock.sock");
        let running = start(command.arg("daemon").args(options));
        let process = Member::read(Pid::from_child(&running.child)).unwrap();
        wait_until("the daemon to listen", || UnixStream::connect(&socket).is_ok());
        Daemon { running, process }
    }

    /// Its guard, once it has exactly one.
    pub fn guard(&self) -> Member {
        wait_for("the daemon's guard", || <[_; 1]>::try_from(self.children()).ok())[0]
    }

    /// Waits until its guard's notebook shows that it has seen a holder's process.
    pub fn await_noted(&self, pid: Pid) {
        let open = std::fs::read_dir(format!("/proc/{}/fd", self.process.pid)).unwrap();
        let is_notebook = |path: &std::path::PathBuf| {
            path.read_link().is_ok_and(|name| name.to_string_lossy().contains("hylock-notebook"))
        };
        let notebook = open.flatten().map(|entry| entry.path()).find(is_notebook).unwrap();
        let word = (pid.as_raw_pid() as u64).to_ne_bytes();
        wait_until("the guard to see the process", || {
            std::fs::read(&notebook).unwrap().chunks(32).any(|record| record[8..16] == word)
        });
    }

    fn children(&self) -> Vec<Member> {
        let mut tree = Tree::new(self.process);
        tree.exempt(self.process.pid);
        tree.look();
        tree.holders().copied().collect()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.process.signal(Signal::STOP);
        self.children().iter().for_each(|guard| guard.signal(Signal::KILL));
    }
}
