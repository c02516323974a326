//! How `hylock daemon` begins: afresh, as a probe, or in the place of the last program.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, RawFd};
use std::path::PathBuf;

use hylock::clock;
use hylock_core::saved;
use hylock_sys::handover::{Incoming, inherit};
use rustix::process::{WaitOptions, wait};

use super::parcel::{Live, Parcel};
use super::program::{VARIABLE, own_path};
use super::{Reloader, Sources, probe};
use crate::VERSION;
use crate::config::{Config, ConfigError, Source};
use crate::server::Server;

/// Why this program cannot be the daemon.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The configuration is of no use.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A setting is wrong, or the system refused something.
    #[error(transparent)]
    Library(#[from] hylock::Error),
    /// The running daemon's state has something that this release does not know, or lacks something.
    #[error(
        "version {VERSION} cannot read the running daemon's state: {0}\n\
         help: install a later version, or stop the daemon and start it again"
    )]
    Unreadable(io::Error),
    /// These settings differ from those in force.
    #[error(
        "a running daemon cannot change {}\n\
         help: put that back, or stop the daemon and start it again",
        .0.join(" or ")
    )]
    NeedsRestart(Vec<&'static str>),
}

/// A daemon that is about to serve.
pub struct Arrival {
    /// Its settings.
    pub config: Config,
    sources: Sources,
    parcel: Parcel<'static>,
}

enum Role {
    Probe,
    Successor(RawFd),
}

fn role() -> Option<Role> {
    let role = std::env::var(VARIABLE).ok()?;
    if role == probe::ROLE {
        return Some(Role::Probe);
    }
    // Whatever the daemon starts inherits the variable.
    let (pid, fd) = role.split_once(':')?;
    (pid.parse() == Ok(std::process::id())).then_some(Role::Successor(fd.parse().ok()?))
}

impl Arrival {
    /// Reads the settings, and any handover. `None` if this process was only a probe, and has
    /// given its answer.
    pub fn begin(sources: Sources) -> Result<Option<Arrival>, StartError> {
        let source = sources()?;
        let parcel = match role() {
            Some(Role::Probe) => return answer_probe(&source).map(|()| None),
            Some(Role::Successor(fd)) => {
                take_name();
                let parcel =
                    inherit(fd).and_then(|fd| Parcel::unpack(&fd.into(), saved::read_again));
                parcel.map_err(StartError::Unreadable)?
            }
            None => Parcel {
                release: VERSION.into(),
                program: own_path().map_err(|it| hylock::Error::io("find this program", it))?,
                former_config: Vec::new(),
                config: source.read()?,
                live: None,
            },
        };
        Ok(Some(Arrival { config: source.load_from(&parcel.config)?, sources, parcel }))
    }

    /// Whether there are clients already, whose locks a failure would cost.
    pub fn takes_over(&self) -> bool {
        self.parcel.live.is_some()
    }

    /// Starts the server, or takes it over. The reloader wakes [`Server::next`] with `tag`.
    pub fn serve(self, tag: u64) -> Result<(Server, Reloader), StartError> {
        let Parcel { release, program, config, live, .. } = self.parcel;
        let Some(Live { server, descriptors, paused_at, callers, next_callers }) = live else {
            let server = Server::start(&self.config)?;
            return Ok((
                server.clone(),
                Reloader::new(server, self.sources, program, config, tag)?,
            ));
        };
        let mut incoming = Incoming::inherit(&descriptors).map_err(StartError::Unreadable)?;
        let server = Server::resume(&self.config, server, &mut incoming)?;
        // The last program may not have lived to reap a guard that it had replaced.
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        let (held, pause) = (server.held(), clock::now() - paused_at);
        let summary = format!(
            "reloaded from version {release} to {VERSION} with {held} {} held; clients waited {} ms",
            if held == 1 { "lock" } else { "locks" },
            pause.as_millis().max(1),
        );
        let mut reloader = Reloader::new(server.clone(), self.sources, program, config, tag)?;
        reloader.succeeded(summary, callers, next_callers);
        Ok((server, reloader))
    }
}

/// Checks all that could make the takeover fail, and can be checked without the descriptors.
fn answer_probe(source: &Source) -> Result<(), StartError> {
    let input = io::stdin().as_fd().try_clone_to_owned().map(File::from);
    let parcel =
        input.and_then(|it| Parcel::unpack(&it, saved::read)).map_err(StartError::Unreadable)?;
    let (former, next) =
        (source.load_from(&parcel.former_config)?, source.load_from(&parcel.config)?);
    let fixed = former.needs_restart(&next);
    if !fixed.is_empty() {
        return Err(StartError::NeedsRestart(fixed));
    }
    next.options().check()?;
    // The daemon's own port is in use until the exec.
    let port = |config: &Config| config.metrics.map(|address| address.port());
    if let Some(address) = next.metrics.filter(|_| port(&former) != port(&next)) {
        let failed = |error| hylock::Error::io(format!("serve metrics on {address}"), error);
        std::net::TcpListener::bind(address).map_err(failed)?;
    }
    // Freeing a large state would only lengthen the pause.
    std::mem::forget(parcel);
    let said = io::stdout().write_all(probe::CONSENT.as_bytes());
    Ok(said.map_err(|error| hylock::Error::io("answer the daemon", error))?)
}

/// Older kernels name a process that was run from a descriptor after its number.
fn take_name() {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = program.file_name().unwrap_or_default().as_encoded_bytes();
    if let Ok(name) = std::ffi::CString::new(name) {
        let _ = rustix::thread::set_name(&name);
    }
}
