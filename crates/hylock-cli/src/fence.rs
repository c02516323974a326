//! `hylock fence`, and the options that say how to fence.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use hylock::Fencing;
use hylock::admin::{self, Fenced, HostState};

use crate::host_options::HostOptions;
use crate::text::escaped;
use crate::{duration, output};

/// Fence a host's machine now, alive or not
///
/// Say how with the fence options. That strikes every host of the machine. With --fence-powers-off
/// its locks pass on at once; otherwise, when it has stopped its holders or is found dead.
#[derive(clap::Args)]
pub struct Arguments {
    /// The lockspace
    space: PathBuf,

    /// A name or a slot, as `status` shows them; write name:7 or slot:7 to say which
    host: String,
}

#[derive(clap::Args, Clone, Debug)]
#[command(
    next_help_heading = "Fence options (what must be done to a dead host before its locks pass on)"
)]
#[command(about = None, long_about = None)]
pub struct FenceOptions {
    /// Preempt its key on this data disk, which from now on only registered machines can write to;
    /// repeat it for each disk
    #[arg(long, global = true, value_name = "DEVICE")]
    fence_disk: Vec<PathBuf>,

    /// Run this with `sh -c`, and its name as $1
    #[arg(long, global = true, value_name = "COMMAND")]
    fence_command: Option<String>,

    /// Run this ClusterLabs fence agent, such as fence_ipmilan
    #[arg(long, global = true, value_name = "PROGRAM")]
    fence_agent: Option<PathBuf>,

    /// A line for the agent, in which {host} is its name; repeat it for each
    #[arg(long, global = true, value_name = "[HOST:]KEY=VALUE")]
    fence_option: Vec<String>,

    /// Success of the command or agent proves that its machine was powered off
    #[arg(long, global = true)]
    fence_powers_off: bool,

    /// How long the command or agent may take [default: 1m]
    #[arg(long, global = true, value_name = "D", value_parser = duration::parse)]
    fence_timeout: Option<Duration>,
}

impl FenceOptions {
    pub fn fencing(&self) -> Fencing {
        let given = self.clone();
        Fencing {
            disks: given.fence_disk,
            command: given.fence_command,
            agent: given.fence_agent,
            options: given.fence_option,
            powers_off: given.fence_powers_off,
            timeout: given.fence_timeout,
        }
    }
}

pub fn main(Arguments { space, host }: Arguments, me: &HostOptions) -> anyhow::Result<ExitCode> {
    let all = admin::fence(&space, &host, &me.options())?;
    let mut out = output::stdout();
    if all.is_empty() {
        writeln!(out, "Nothing to fence: \"{}\" has no holders", escaped(&host))?;
    }
    for Fenced { host, is_off, status, .. } in all {
        let locks = match status.state {
            _ if status.awaits_replay() => "pass on once its journal has been replayed",
            HostState::Live | HostState::Silent => {
                "pass on once it has stopped its holders, or is found dead"
            }
            HostState::Breaking => "wait for the rest of the fence that it relies on",
            HostState::Damaged => {
                "stay taken, as its heartbeat is damaged; `hylock forget` frees them"
            }
            _ => "are free",
        };
        let verb = if is_off { "Powered off" } else { "Cut off" };
        writeln!(out, "{verb} {host}: its locks {locks}")?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
