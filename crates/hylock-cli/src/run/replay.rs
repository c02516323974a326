//! The replay of a dead host's journal, by the line of shell that `--replay` gives.
//!
//! A *minder* stands between the node and that shell. It is a subreaper, so it knows when the
//! replay's own tree has ended, whatever the command's is doing. To the node and the guard all of
//! them are holders, like any other descendant.
//!
//! Invariant: the library hears that a replay has ended only when every process of it is gone.

use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use hylock::{Error, ReplayError};
use hylock_sys::signal::Inherited;
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, setsid, wait,
};
use serde::{Deserialize, Serialize};

use super::Plan;
use super::line::{self, Line};
use crate::exit;

type Answer = Result<(), ReplayError>;

/// What the library asks of the node. Dropping it declines.
pub struct Request {
    variables: [(&'static str, OsString); 3],
    answer: mpsc::Sender<Answer>,
}

/// Passes `replay` to the node by way of `send`, and waits for its end.
pub fn ask(replay: &hylock::Replay, send: impl FnOnce(Request)) -> Answer {
    let variables = [
        ("HYLOCK_JOURNAL", OsStr::from_bytes(replay.journal()).into()),
        ("HYLOCK_DEAD_HOST", replay.host_name().into()),
        ("HYLOCK_DEAD_HOST_ID", replay.host_id().to_string().into()),
    ];
    let (answer, answered) = mpsc::channel();
    send(Request { variables, answer });
    answered.recv().unwrap_or(Err(Error::Cancelled.into()))
}

#[derive(Serialize, Deserialize)]
enum Cue {
    Start,
}

/// The minder's word that no process of the replay is left, with the reason if it failed.
type Verdict = Result<(), String>;

/// The node's handle on a minder.
pub struct Minder {
    pub pid: Pid,
    /// Whether the replay has been let run.
    pub has_started: bool,
    line: Line<Cue, Verdict>,
    /// A node that panics must not seem to decline a replay that still runs.
    answer: ManuallyDrop<mpsc::Sender<Answer>>,
}

impl Minder {
    /// Forks one, which waits for [`Minder::start`]. If that fails, the request has been answered.
    pub fn spawn(plan: &Plan, signals: Inherited, request: Request) -> Option<Minder> {
        let Request { variables, answer } = request;
        let mut command = Command::new(super::shell());
        command.arg("-c").arg(plan.replay.as_ref()?);
        command.envs(variables).env("HYLOCK_SPACE", &plan.space);
        let forked = line::pair().and_then(|(line, far_end)| {
            let mind = || mind(command, signals, &far_end).unwrap_or(exit::OS);
            Ok((hylock_sys::fork(mind)?, line))
        });
        match forked {
            Ok((pid, line)) => {
                Some(Minder { pid, has_started: false, line, answer: ManuallyDrop::new(answer) })
            }
            Err(error) => {
                let _ = answer.send(Err(error.into()));
                None
            }
        }
    }

    pub fn start(&mut self) {
        self.has_started = true;
        self.line.send(&Cue::Start);
    }

    /// Has one that waits exit instead.
    pub fn dismiss(&self) {
        let _ = kill_process(self.pid, Signal::KILL);
    }

    /// What one that has exited said. Without that, a replay that it started may still be running.
    pub fn verdict(&self) -> Option<Verdict> {
        self.line.take().ok().flatten()
    }

    /// No process of the replay is left. With no verdict, it was never tried or was cut short.
    pub fn finish(self, verdict: Option<Verdict>) {
        let answer = verdict.map_or(Err(Error::Cancelled.into()), |it| Ok(it?));
        let _ = ManuallyDrop::into_inner(self.answer).send(answer);
    }
}

/// The whole life of a minder. The node has other threads, so nothing here prints.
fn mind(mut command: Command, signals: Inherited, line: &Line<Verdict, Cue>) -> io::Result<u8> {
    let stderr = io::stderr();
    hylock_sys::close_all_except(&[stderr.as_fd(), line.as_fd()])?;
    // The terminal and the job's signals are the command's.
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    let _ = rustix::thread::set_name(c"hylock-replay");
    if line.wait().is_err() {
        return Ok(0);
    }
    command.stdin(Stdio::null()).stdout(stderr);
    let cannot_run = |error| Err(format!("cannot run the shell for --replay: {error}"));
    let forked = hylock_sys::fork(|| {
        line.send(&cannot_run(signals.exec(&mut command)));
        exit::UNAVAILABLE
    });
    let (mut shell, mut verdict) = match forked {
        Ok(shell) => (Some(shell), Err("--replay has not ended".into())),
        Err(error) => (None, cannot_run(error)),
    };
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if shell.take_if(|shell| *shell == pid).is_some() => {
                verdict = match (status.exit_status(), status.terminating_signal()) {
                    (Some(0), _) => Ok(()),
                    (Some(code), _) => Err(format!("--replay exited with {code}")),
                    (_, signal) => Err(format!("--replay died of signal {}", signal.unwrap_or(0))),
                };
            }
            Err(Errno::CHILD) => break,
            _ => {}
        }
    }
    line.send(&verdict);
    Ok(0)
}
