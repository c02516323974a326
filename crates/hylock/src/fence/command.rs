//! Runs the fence command, or a fence agent by the conventions of ClusterLabs.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use hylock_core::Fence;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use super::Fencing;
use crate::{Error, FenceError, Result, clock};

const TIMEOUT: Duration = Duration::from_secs(60);
/// How soon a command is killed once its host's lease is over.
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
/// How much of the end of its output an error shows.
const SHOWN_MAX: usize = 400;
/// Even the smallest pipe takes this much with nobody reading.
const INPUT_MAX: usize = 4096;

/// The status comes back through a pipe, since the program around this library may reap any child.
const REPORTER: &str = r#""$@" >&2; echo $?"#;

/// A name must not pass for an option, a list of ports or a second line.
pub(super) fn check_name(name: &[u8]) -> Result<String> {
    let text = String::from_utf8_lossy(name).into_owned();
    let is_plain = name.first().is_some_and(u8::is_ascii_alphanumeric)
        && name.iter().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(it));
    if is_plain {
        return Ok(text);
    }
    let help = "a fence command needs a name of letters, digits, dots, dashes and underscores";
    Err(Error::BadSetting { name: "a host's name", value: text, help })
}

/// Values may be passwords, so errors show only this.
pub(super) fn key_of(option: &str) -> &str {
    option.split('=').next().unwrap_or_default()
}

pub(super) fn check_options(options: &[String]) -> Result<()> {
    for option in options {
        let key = key_of(option);
        let bare = key.rsplit(':').next().unwrap_or_default();
        let is_word = bare.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
        let value = option.get(key.len() + 1..).filter(|it| !it.contains(['\n', '\r', '\0']));
        let help = match value {
            _ if bare.is_empty() || !is_word => "write KEY=VALUE or HOST:KEY=VALUE, with no spaces",
            None => "write KEY=VALUE or HOST:KEY=VALUE, on one line",
            // Any other action succeeds without fencing.
            Some(value)
                if matches!(bare, "action" | "option") && !matches!(value, "off" | "reboot") =>
            {
                "the action must be off or reboot"
            }
            Some(_) => continue,
        };
        return Err(Error::BadSetting { name: "a fence option", value: key.into(), help });
    }
    Ok(())
}

/// Of lines with one key, an agent takes the last.
fn agent_input(options: &[String], host: &str) -> String {
    let general = options.iter().map(String::as_str).filter(|it| !key_of(it).contains(':'));
    let own = options.iter().filter_map(|it| it.strip_prefix(host)?.strip_prefix(':'));
    let lines =
        ["action=off", "nodename={host}", "port={host}"].into_iter().chain(general).chain(own);
    lines.map(|line| line.replace("{host}", host) + "\n").collect()
}

pub(super) fn run(
    settings: &Fencing,
    space: &Path,
    fence: &Fence,
    must_stop: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let host = check_name(&fence.name)?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", REPORTER, "hylock-fence"]);
    let input = match (&settings.agent, &settings.command) {
        (Some(agent), _) => {
            command.arg(agent);
            agent_input(&settings.options, &host)
        }
        (None, line) => {
            command.args([
                "/bin/sh",
                "-c",
                line.as_ref().expect("there is one"),
                "hylock-fence",
                &host,
            ]);
            String::new()
        }
    };
    if input.len() > INPUT_MAX {
        return Err(Error::TooLong {
            what: "a fence agent's input",
            length: input.len(),
            limit: INPUT_MAX,
        });
    }
    command.env("HYLOCK_FENCE_HOST", &host).env("HYLOCK_FENCE_ID", fence.host.to_string());
    command.env("HYLOCK_FENCE_SPACE", space);
    let failed = |error| Error::io("run the fence command", error);
    let mut running = Running::start(command, &input).map_err(failed)?;
    let timeout = settings.timeout.unwrap_or(TIMEOUT);
    let deadline = clock::now() + timeout;
    let mut outcome = loop {
        match running.listen().map_err(failed)?.as_deref() {
            Some("0") => return Ok(()),
            Some("") => break "was killed".into(),
            Some(status) => break format!("ended with status {status}"),
            None if clock::now() >= deadline => break format!("did not end within {timeout:?}"),
            None => must_stop()?,
        }
    };
    let said = String::from_utf8_lossy(running.said.trim_ascii());
    if !said.is_empty() {
        outcome += &format!(", saying {said:?}");
    }
    Err(FenceError::CommandFailed { host, outcome }.into())
}

/// Dropping it kills the command's whole group, unless it has ended.
struct Running {
    child: Child,
    has_ended: bool,
    said: Vec<u8>,
}

impl Running {
    fn start(mut command: Command, input: &str) -> io::Result<Running> {
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(input.as_bytes())?;
        drop(writer);
        hylock_sys::signal::Mask::clear_in(&mut command);
        command.stdin(reader).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        Ok(Running { child: command.spawn()?, has_ended: false, said: Vec::new() })
    }

    /// Waits a moment for output. Once that has been read, gives the status if there is one.
    fn listen(&mut self) -> io::Result<Option<String>> {
        let Child { stdout: Some(status), stderr: Some(output), .. } = &mut self.child else {
            unreachable!("both are piped");
        };
        let mut pipes = [PollFd::new(status, PollFlags::IN), PollFd::new(output, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut pipes, Some(&POLL)))?;
        let [has_status, has_output] = pipes.map(|pipe| !pipe.revents().is_empty());
        let mut bytes = [0; 1 << 16];
        if has_output {
            let count = output.read(&mut bytes)?;
            self.said.extend(&bytes[..count]);
            self.said.drain(..self.said.len().saturating_sub(SHOWN_MAX));
        }
        if !has_status {
            return Ok(None);
        }
        let count = status.read(&mut bytes)?;
        self.has_ended = true;
        Ok(Some(String::from_utf8_lossy(&bytes[..count]).trim().into()))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let _ = self.child.wait();
    }
}
