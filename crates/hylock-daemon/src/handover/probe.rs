//! Has a binary prove, as another process, that it could take over.
//!
//! It gets the handover as its input and none of the descriptors, and says one line.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use hylock::hosting::spawn;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::program::Program;
use super::refusal::Refusal;

/// The value of [`VARIABLE`](super::program::VARIABLE) for a probe.
pub(super) const ROLE: &str = "probe";

/// What a probe says, in every release.
pub(super) const CONSENT: &str = "hylock is ready to take over\n";

const SAID_MAX: usize = 4096;

/// It never takes longer than `patience`, even if starting hangs.
pub(super) fn probe(
    program: &Arc<Program>,
    handover: &File,
    patience: Duration,
) -> Result<(), Refusal> {
    let (path, deadline) = (program.path.clone(), Instant::now() + patience);
    let (program, input) = (program.clone(), handover.try_clone()?);
    let (tell, told) = mpsc::channel();
    spawn("hylock-probe", move || drop(tell.send(run(&program, input, deadline))))?;
    match told.recv_timeout(patience).unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
        Ok(outcome) if outcome.is_consent() => Ok(()),
        Ok(outcome) => Err(outcome.refusal(path)),
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            Err(Refusal::Silent { path, patience })
        }
        Err(cause) => Err(Refusal::Unusable { path, cause }),
    }
}

struct Outcome {
    status: ExitStatus,
    said: Vec<u8>,
    complaint: Vec<u8>,
}

impl Outcome {
    fn is_consent(&self) -> bool {
        self.status.success() && self.said == CONSENT.as_bytes()
    }

    fn refusal(&self, path: std::path::PathBuf) -> Refusal {
        let complaint = String::from_utf8_lossy(&self.complaint);
        match complaint.strip_prefix("hylock: ").filter(|_| self.status.code().is_some()) {
            Some(reason) => Refusal::Declined(reason.trim_end().into()),
            None => {
                let output = [&self.complaint[..], &self.said].concat();
                let said = String::from_utf8_lossy(&output).trim().chars().take(200).collect();
                Refusal::Garbled { path, status: self.status, said }
            }
        }
    }
}

fn run(program: &Program, input: File, deadline: Instant) -> io::Result<Outcome> {
    let mut command = program.command(ROLE);
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn()?;
    let heard = listen(&mut child, deadline);
    // It has not been reaped, so the group is still its own.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    let status = child.wait()?;
    heard.map(|[said, complaint]| Outcome { status, said, complaint })
}

/// Its output and its errors, once it has exited or said too much.
fn listen(child: &mut Child, deadline: Instant) -> io::Result<[Vec<u8>; 2]> {
    let exit = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let (out, errors) = (child.stdout.take(), child.stderr.take());
    let pipes = [out.map(std::os::fd::OwnedFd::from), errors.map(Into::into)];
    let mut streams = pipes.map(|pipe| (pipe.map(File::from), Vec::new()));
    loop {
        let open = streams.iter().filter_map(|(pipe, _)| Some(pipe.as_ref()?.as_fd()));
        let watched = [exit.as_fd()].into_iter().chain(open);
        let mut fds: Vec<_> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        rustix::io::retry_on_intr(|| poll(&mut fds, left.try_into().ok().as_ref()))?;
        let has_exited = !fds[0].revents().is_empty();
        for (pipe, bytes) in &mut streams {
            let Some(file) = pipe else { continue };
            rustix::io::ioctl_fionbio(&file, true)?;
            if file.take((SAID_MAX - bytes.len()) as u64).read_to_end(bytes).is_ok() {
                *pipe = None;
            }
        }
        if has_exited || streams.iter().any(|(_, bytes)| bytes.len() == SAID_MAX) {
            return Ok(streams.map(|(_, bytes)| bytes));
        }
    }
}
