//! `hylock daemon`: be this machine's host for every client.

use std::path::PathBuf;
use std::process::ExitCode;

use hylock_daemon::config::{Config, Lockspace, Source};
use hylock_daemon::server::{Server, Wake};
use hylock_sys::signal::SignalFd;
use rustix::process::Signal;

use crate::host_options::HostOptions;

const SIGNALS: u64 = 0;

/// Be this machine's host for every client, in the foreground
#[derive(clap::Args)]
pub struct Arguments {
    /// A configuration file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Lockspaces to join at once, and to stay in
    #[arg(value_name = "SPACE")]
    spaces: Vec<PathBuf>,
}

pub fn main(arguments: Arguments, host: &HostOptions) -> anyhow::Result<ExitCode> {
    let spaces = arguments.spaces.iter().map(|path| std::path::absolute(path).map(Lockspace::at));
    let given = Config {
        socket: host.socket.clone(),
        host: host.name.clone(),
        listen: host.listen,
        state_dir: host.state_dir.clone(),
        network: host.no_network.then_some(false),
        overload: host.overload,
        lockspaces: spaces.collect::<Result<_, _>>()?,
        ..Config::default()
    };
    let config = Source { file: arguments.config, arguments: given, watchdog: None }.load()?;
    let (signals, _) = SignalFd::divert(&[Signal::INT, Signal::TERM])?;
    let server = Server::start(&config)?;
    server.watch(&signals, SIGNALS)?;
    loop {
        match server.next() {
            Wake::Call(call) => {
                let refusal = format!("it does not know {:?}\nhelp: upgrade it", call.verb);
                server.reply(call.caller, Err(refusal));
            }
            Wake::Ready(_) => signals.take().into_iter().for_each(|_| server.stop()),
            Wake::Stopped => return Ok(ExitCode::SUCCESS),
        }
    }
}
