//! The options that say who this host is.

use std::net::SocketAddr;
use std::path::PathBuf;

/// Accepted before or after any command. The library reads the variables, and only for commands
/// that join, so a bad one never gets in the way of `status`.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Host options (for commands that join the lockspace)")]
#[command(about = None, long_about = None)]
pub struct HostOptions {
    /// The name that others see [env: HYLOCK_HOST] [default: the machine's name]
    #[arg(long = "host", id = "host_name", global = true, value_name = "NAME")]
    pub name: Option<String>,

    /// Where other hosts reach this one; port 0 picks a free port [env: HYLOCK_LISTEN]
    #[arg(long, global = true, value_name = "ADDRESS[:PORT]", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,

    /// Where this machine remembers its slots; one folder is one machine [env: HYLOCK_STATE_DIR]
    #[arg(long, global = true, value_name = "FOLDER")]
    pub state_dir: Option<PathBuf>,

    /// The daemon's socket [env: HYLOCK_SOCKET] [default: hylock.sock in the --state-dir, or else
    /// in /run/hylock]
    #[arg(long, global = true, value_name = "PATH")]
    pub socket: Option<PathBuf>,

    /// Be a host of its own, even if the daemon is running
    #[arg(long, global = true)]
    pub no_daemon: bool,

    /// Talk to other hosts through the disk alone, which is slower [env: HYLOCK_NO_NETWORK]
    #[arg(long, global = true)]
    pub no_network: bool,

    /// Beat over the network while every one of these signals is above its threshold, such as
    /// 'cpu>90,io>50', or `off` [env: HYLOCK_OVERLOAD] [default: latency above one beat]
    ///
    /// The signals are latency>DURATION (of a heartbeat's write), cpu, memory and io (the kernel's
    /// pressure over 10 s, in percent), and load (the average over a minute).
    #[arg(long, global = true, value_name = "SIGNALS")]
    pub overload: Option<hylock::Overload>,

    #[command(flatten)]
    pub fence: crate::fence::FenceOptions,
}

impl HostOptions {
    /// Where to look for the daemon, in order.
    pub fn daemon_sockets(&self) -> Vec<PathBuf> {
        if self.no_daemon { Vec::new() } else { self.options().sockets() }
    }

    /// What to join with. Whatever was not given here comes from the variables.
    pub fn options(&self) -> hylock::Options {
        let mut options = hylock::Options::new().fencing(self.fence.fencing());
        if let Some(name) = &self.name {
            options = options.host(name);
        }
        if let Some(address) = self.listen {
            options = options.listen(address);
        }
        if let Some(folder) = &self.state_dir {
            options = options.state_dir(folder);
        }
        if let Some(socket) = &self.socket {
            options = options.socket(socket);
        }
        if self.no_daemon {
            options = options.without_daemon();
        }
        if let Some(overload) = self.overload {
            options = options.overload(overload);
        }
        if self.no_network { options.no_network(true) } else { options }
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    hylock::parse_listen(text).ok_or("expected an address such as 10.0.0.5:0 or [::]:7400")
}
