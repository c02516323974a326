//! Running the system's tools.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::wait;

const HELP: &str = "help: run as root, with nbdkit, libnbd-bin, fuse3, iproute2 and nftables";

/// Runs a tool to its end, and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let mut bounded = Command::new("timeout");
    bounded.args(["--signal=KILL", "60"]).arg(command.get_program()).args(command.get_args());
    // In a group of its own, Ctrl-C cannot stop it halfway.
    let output = bounded.process_group(0).stdin(Stdio::null()).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {}\n{HELP}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// A process that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    /// Its stdin is a pipe, so it can tell if the rig has died.
    pub fn start(command: &mut Command) -> Result<Process> {
        let child = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
        Ok(Process(child.with_context(|| format!("cannot start {command:?}\n{HELP}"))?))
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        wait::insist(|| self.has_exited());
    }
}
