//! hylock with its defaults: encrypted links, a guard, and durable writes.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hylock::client::Operator;
use hylock::{Error, FormatOptions, Lock, Mode, Options, Space, Timings};
use rustix::process::Signal;

use super::{Access, Feature, Locker, Name, System, Token, spell};
use crate::meter::Costs;
use crate::process::{self, Process};
use crate::site::Site;

pub const LIBRARY: System = System {
    name: "library",
    features: &[Feature::SharedMode, Feature::Command, Feature::Membership, Feature::SharedDisk],
    find: |_| Ok(()),
    start: |site, _| format(site, Timings::default()),
    join: |site, index| Client::start(Machine::new(site, index, Way::Library)),
};

pub const DAEMON: System = System {
    name: "daemon",
    join: |site, index| Client::start(Machine::new(site, index, Way::Daemon)),
    ..LIBRARY
};

pub const KEEP_NOTHING: System = System {
    name: "keep-0",
    start: |site, _| format(site, Timings { keep: Duration::ZERO, ..Timings::default() }),
    ..LIBRARY
};

pub const NO_NETWORK: System = System {
    name: "no-network",
    join: |site, index| Client::start(Machine::new(site, index, Way::NoNetwork)),
    ..LIBRARY
};

fn format(site: &Site, timings: Timings) -> Result<Vec<Process>> {
    hylock::format(site.disk(), &FormatOptions { timings, ..FormatOptions::default() })?;
    Ok(Vec::new())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Library,
    /// The library, with no network.
    NoNetwork,
    Daemon,
}

/// What one host has of its own: a state folder, and perhaps a daemon, whose socket is in it.
#[derive(Clone)]
pub struct Machine {
    site: Site,
    folder: PathBuf,
    way: Way,
}

impl Machine {
    pub fn new(site: &Site, index: usize, way: Way) -> Machine {
        Machine { site: site.clone(), folder: site.local.join(index.to_string()), way }
    }

    pub fn open(&self) -> Result<Space> {
        let options = Options::new().listen((Ipv4Addr::LOCALHOST, 0).into());
        let options = options.no_network(self.way == Way::NoNetwork).state_dir(&self.folder);
        let options = match self.way {
            Way::Daemon => options.socket(self.socket()),
            _ => options.without_daemon(),
        };
        Ok(options.open(self.site.disk())?)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("hylock.sock")
    }

    /// `hylock`, on this machine.
    pub fn command(&self) -> Command {
        self.with_options(Command::new(&self.site.hylock))
    }

    fn with_options(&self, mut command: Command) -> Command {
        command.args(["--listen", "127.0.0.1", "--state-dir"]).arg(&self.folder);
        command.arg("--socket").arg(self.socket());
        command
    }

    /// Returns once it serves.
    pub fn start_daemon(&self) -> Result<Process> {
        self.start_daemon_with(&[])
    }

    /// The same, with options of `hylock daemon`.
    pub fn start_daemon_with(&self, options: &[&str]) -> Result<Process> {
        let mut command = self.with_options(Process::command(&self.site.hylock));
        // A benchmark must never reset the machine, nor join the lockspaces that it has configured.
        let config = self.folder.with_extension("toml");
        std::fs::write(&config, "watchdog = 'off'")?;
        command.args(["daemon", "--config"]).arg(config).args(options).env("HYLOCK_LOG", "error");
        let mut daemon = Process::start(&mut command)?;

        process::wait_for("the daemon", || {
            let operator = Operator::connect(&Options::new().socket(self.socket()));
            // Even a refusal shows that it has finished starting.
            let has_answered = operator.map(|mut it| (it.send("", &[]), it.receive())).is_ok();
            (has_answered || daemon.has_exited()).then_some(()).context("it does not listen")
        })?;
        ensure!(!daemon.has_exited(), "the daemon did not start");
        Ok(daemon)
    }
}

/// Returns once it has left its lockspaces.
pub fn stop_daemon(daemon: Process) -> Result<()> {
    daemon.signal(Signal::TERM)?;
    daemon.finish()
}

struct Client {
    held: Vec<Lock>,
    space: Option<Space>,
    daemon: Option<Process>,
    machine: Machine,
    /// The last name, which a real caller would not spell again.
    spelled: (Name, String),
    overhead: Duration,
}

impl Client {
    fn new(machine: Machine, space: Option<Space>) -> Client {
        let (spelled, overhead) = ((0, spell(0)), Duration::ZERO);
        Client { held: Vec::new(), space, daemon: None, machine, spelled, overhead }
    }

    fn start(machine: Machine) -> Result<Box<dyn Locker>> {
        let mut client = Client::new(machine, None);
        client.join()?;
        client.take_overhead();
        Ok(Box::new(client))
    }

    fn request(&mut self, name: Name, access: Access) -> Result<hylock::Request<'_>> {
        if name != self.spelled.0 {
            self.spelled = (name, spell(name));
        }
        let mode = if access == Access::Shared { Mode::Shared } else { Mode::Exclusive };
        Ok(self.space.as_ref().context("it has left")?.request(&self.spelled.1, mode))
    }

    fn keep(&mut self, lock: Lock) -> Token {
        Some(self.held.push_mut(lock).token())
    }
}

impl Locker for Client {
    fn try_lock(&mut self, name: Name, access: Access) -> Result<Option<Token>> {
        match self.request(name, access)?.no_wait().wait() {
            Err(Error::Busy) => Ok(None),
            outcome => Ok(Some(self.keep(outcome?))),
        }
    }

    fn lock(&mut self, name: Name, access: Access) -> Result<Token> {
        let lock = self.request(name, access)?.wait()?;
        Ok(self.keep(lock))
    }

    /// The ordinary release, which waits for no answer.
    fn unlock(&mut self) -> Result<()> {
        self.held.pop().map(drop).context("no lock is held")
    }

    /// A thread with the library; with the daemon, a connection of its own.
    fn another(&self) -> Result<Box<dyn Locker>> {
        let space = match self.machine.way {
            Way::Daemon => Some(self.machine.open()?),
            _ => self.space.clone(),
        };
        Ok(Box::new(Client::new(self.machine.clone(), space)))
    }

    fn command(&self, name: Name) -> Result<Command> {
        let mut command = self.machine.command();
        command.arg("run").arg(self.machine.site.disk()).args([&spell(name), "--"]);
        Ok(command)
    }

    fn leave(&mut self) -> Result<()> {
        self.space.take().map(Space::close).transpose()?;
        self.daemon.take().map_or(Ok(()), stop_daemon)
    }

    fn join(&mut self) -> Result<()> {
        if self.machine.way == Way::Daemon {
            let started = Instant::now();
            self.daemon = Some(self.machine.start_daemon()?);
            self.overhead += started.elapsed();
        }
        self.space = Some(self.machine.open()?);
        Ok(())
    }

    /// A released lock's claim stays on the disk for a while.
    fn puts_off_work(&self) -> bool {
        true
    }

    fn costs(&self) -> Option<Costs> {
        let stats = self.space.as_ref()?.stats();
        Some(Costs { ios: stats.lock_reads + stats.lock_writes, messages: stats.messages_sent })
    }

    fn take_overhead(&mut self) -> Duration {
        std::mem::take(&mut self.overhead)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.held.clear();
        if self.daemon.is_some() {
            let _ = self.leave();
        }
    }
}
