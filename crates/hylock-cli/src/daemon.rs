//! `hylock daemon`: be this machine's host for every client.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use hylock_daemon::config::{Config, Lockspace, Sanlock, Source, Watchdog};
use hylock_daemon::handover::{self, Arrival, StartError};
use hylock_daemon::notify;
use hylock_daemon::observatory::Observatory;
use hylock_daemon::server::Wake;
use hylock_sys::signal::SignalFd;
use rustix::process::Signal;
use tracing::{info, warn};

use crate::host_options::HostOptions;
use crate::text::counted;
use crate::{log, output};

const SIGNALS: u64 = 0;
const RELOAD: u64 = 1;
const MACHINES_FILE: &str = "/etc/hylock/hylock.toml";

/// Be this machine's host for every client, in the foreground
///
/// `run`, `value` and the library use the daemon when it is there. An option beats its variable,
/// which beats the configuration file.
#[derive(clap::Args, Clone)]
pub struct Arguments {
    /// The configuration, in TOML [default: /etc/hylock/hylock.toml, for the machine's daemon]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Check the configuration, the options and the variables, and start nothing
    #[arg(long)]
    check: bool,

    /// What resets the machine if a holder cannot be stopped in time [env: HYLOCK_WATCHDOG]
    /// [default: auto]
    #[arg(long, value_name = "auto|off|PATH")]
    watchdog: Option<Watchdog>,

    /// Serve Prometheus metrics here, at /metrics [default: nowhere]
    #[arg(long, value_name = "ADDRESS:PORT")]
    metrics: Option<SocketAddr>,

    /// Serve sanlock's clients too: libvirt, lvmlockd, vdsm [env: SANLOCK_RUN_DIR]
    /// [default: /run/sanlock]
    #[arg(long, value_name = "RUN_DIR", require_equals = true)]
    sanlock: Option<Option<PathBuf>>,

    /// Lockspaces to join at once, and to stay in. Others are joined when a client asks
    #[arg(value_name = "SPACE")]
    spaces: Vec<PathBuf>,
}

pub fn main(arguments: Arguments, host: &HostOptions) -> anyhow::Result<ExitCode> {
    let source = source(&arguments, host)?;
    log::asked_for()?;
    let (only_checks, host) = (arguments.check, host.clone());
    let sources = Arc::new(move || self::source(&arguments, &host));
    let Some(arrival) = Arrival::begin(sources).map_err(cause)? else {
        return Ok(ExitCode::SUCCESS);
    };
    arrival.config.options().check()?;
    if only_checks {
        return report_valid(&source, &arrival.config);
    }
    // Here it means "reload", and must under nohup(1) too.
    hylock_sys::signal::set_ignored(Signal::HUP, false);
    let (signals, _) = SignalFd::divert(&[Signal::INT, Signal::TERM, Signal::HUP])?;
    log::start_queued(arrival.config.log)?;
    let outcome = serve(&source, arrival, &signals);
    hylock_daemon::log::flush();
    outcome
}

fn source(arguments: &Arguments, host: &HostOptions) -> hylock::Result<Source> {
    let fence = host.fence.fencing();
    fence.check()?;
    if fence.is_set() && arguments.spaces.is_empty() {
        let (name, value) = ("the list of lockspaces to fence in", String::new());
        let help = "name them after the options, or use [lockspace.fence] in the file";
        return Err(hylock::Error::BadSetting { name, value, help });
    }
    let listed = |path| Lockspace { path, fence: fence.clone() };
    let spaces = arguments.spaces.iter().map(|path| std::path::absolute(path).map(listed));
    let given = Config {
        socket: host.socket.clone(),
        host: host.name.clone(),
        listen: host.listen,
        state_dir: host.state_dir.clone(),
        network: host.no_network.then_some(false),
        overload: host.overload,
        metrics: arguments.metrics,
        sanlock: arguments.sanlock.clone().map(|run_dir| Sanlock { run_dir, ..Sanlock::default() }),
        lockspaces: spaces
            .collect::<Result<_, _>>()
            .map_err(|error| hylock::Error::io("find a lockspace", error))?,
        ..Config::default()
    };
    // A daemon with a socket or a state folder of its own is not the one that the file is for.
    let is_machines = rustix::process::geteuid().is_root()
        && host.options().sockets().last().is_some_and(|it| it.starts_with("/run/hylock"));
    // A link that leads nowhere is an error, and not the lack of a file.
    let has_file = is_machines && Path::new(MACHINES_FILE).symlink_metadata().is_ok();
    let file = arguments.config.clone().or(has_file.then(|| MACHINES_FILE.into()));
    let watchdog = arguments.watchdog.clone().map_or_else(watchdog_variable, |it| Ok(Some(it)))?;
    Ok(Source { file, arguments: given, watchdog })
}

fn watchdog_variable() -> hylock::Result<Option<Watchdog>> {
    let name = "HYLOCK_WATCHDOG";
    let parse = |text: std::ffi::OsString| {
        let value = text.to_string_lossy().into_owned();
        value.parse().map_err(|help| hylock::Error::BadSetting { name, value, help })
    };
    std::env::var_os(name).filter(|text| !text.is_empty()).map(parse).transpose()
}

/// The error that decides the exit code.
fn cause(error: StartError) -> anyhow::Error {
    match error {
        StartError::Config(error) => error.into(),
        StartError::Library(error) => error.into(),
        other => other.into(),
    }
}

fn report_valid(source: &Source, config: &Config) -> anyhow::Result<ExitCode> {
    let what = source.file.as_ref().map_or("The command line".into(), |file| format!("{file:?}"));
    let mut out = output::stdout();
    writeln!(out, "{what} is valid, with {}.", counted(config.lockspaces.len(), "lockspace"))?;
    config.lockspaces.iter().try_for_each(|space| writeln!(out, "  {:?}", space.path))?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn serve(source: &Source, arrival: Arrival, signals: &SignalFd) -> anyhow::Result<ExitCode> {
    let observatory = Observatory::install();
    match arrival.config.metrics.map(|address| observatory.serve_metrics(address)) {
        Some(Err(error)) if arrival.takes_over() => warn!("{error}"),
        outcome => drop(outcome.transpose()?),
    }
    let (server, mut reloader) = arrival.serve(RELOAD).map_err(cause)?;
    server.watch(signals, SIGNALS)?;
    // Locks matter more than the view of them.
    let _operators = observatory.serve_operators(&server).inspect_err(|error| warn!("{error}"));
    let file = source.file.as_ref().map(|it| format!(", configured by {it:?}")).unwrap_or_default();
    info!("hylock {} is ready at {:?}{file}", hylock_daemon::VERSION, server.socket());
    notify::ready();
    loop {
        match server.next() {
            Wake::Call(call) if call.verb == handover::VERB => reloader.hear(&call),
            Wake::Call(call) => {
                let refusal = format!("it does not know {:?}\nhelp: upgrade it", call.verb);
                server.reply(call.caller, Err(refusal));
            }
            Wake::Ready(RELOAD) => reloader.go_on(),
            Wake::Ready(_) => match signals.take().map(|it| it.signal) {
                None => {}
                Some(Signal::HUP) => reloader.hear_signal(),
                Some(_) => {
                    info!("stopping, with {} held", counted(server.held(), "lock"));
                    notify::stopping();
                    server.stop();
                }
            },
            Wake::Stopped => {
                info!("stopped");
                return Ok(ExitCode::SUCCESS);
            }
        }
    }
}
