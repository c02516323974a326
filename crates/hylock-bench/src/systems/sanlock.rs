//! sanlock at its best settings: one daemon a host, used through its C client library.
//!
//! A small C program, built at run time, makes the calls, so the workspace builds without sanlock.
//! It times each call, and the rest of the trip to it and back is taken off sanlock's clock.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use super::driver::Driver;
use super::{Access, Feature, Locker, Name, Pool, System, Token};
use crate::process::{self, Process};
use crate::site::{MIB, Site};

pub const SYSTEM: System = System {
    name: "sanlock",
    features: &[Feature::SharedMode, Feature::Command, Feature::Membership, Feature::SharedDisk],
    find: |site| program().and_then(|_| build_driver(site)),
    start,
    join,
};

const PACKAGES: &str = "sanlock libsanlock-dev gcc";

fn program() -> Result<PathBuf> {
    process::find("sanlock", PACKAGES)
}

fn driver(site: &Site) -> PathBuf {
    site.local.join("sanlock-driver")
}

fn build_driver(site: &Site) -> Result<()> {
    let source = driver(site).with_extension("c");
    std::fs::write(&source, include_str!("sanlock-driver.c"))?;
    let mut compiler = Command::new(process::find("cc", PACKAGES)?);
    compiler.args(["-O2", "-o"]).arg(driver(site)).arg(source).arg("-lsanlock_client");
    process::run(&mut compiler)
        .with_context(|| format!("cannot build its client, which on Debian needs {PACKAGES}"))
}

pub fn run_dir(site: &Site, host: usize) -> (&'static str, PathBuf) {
    ("SANLOCK_RUN_DIR", site.local.join(host.to_string()))
}

fn start(site: &Site, hosts: usize) -> Result<Vec<Process>> {
    let start_daemon = |host: usize| {
        std::fs::create_dir(run_dir(site, host).1)?;
        let mut command = Process::command(program()?);
        // No watchdog, memory locking, raised priority or logs, and a thread for each client.
        command.args("daemon -D -w 0 -l 0 -h 0 -L -1 -S -1 -t 16 -e".split(' '));
        command.arg(host.to_string()).stderr(Stdio::null());
        command.envs([run_dir(site, host)]).env("SANLOCK_PRIVILEGED", "0");
        // Or the daemon maps and unmaps its I/O buffer in every call.
        command
            .env("MALLOC_MMAP_THRESHOLD_", "16777216")
            .env("MALLOC_TRIM_THRESHOLD_", "268435456");
        Process::start(&mut command)
    };
    let daemons = (0..hosts).map(start_daemon).collect::<Result<_>>()?;
    format(site).map(|()| daemons)
}

/// Has the first host's daemon make the lockspace and its resources.
pub fn format(site: &Site) -> Result<()> {
    // Formatting writes each mebibyte in full.
    let resources = Pool::of(site).size();
    std::fs::File::create(site.disk())?.set_len((1 + resources) * MIB as u64)?;
    let mut client = Client::start(site, 0)?;
    client.call(Verb::FormatSpace, 0)?;
    (0..resources).try_for_each(|name| client.call(Verb::FormatResource, name).map(drop))
}

fn join(site: &Site, host: usize) -> Result<Box<dyn Locker>> {
    let mut client = Client::start(site, host)?;
    client.join()?;
    Ok(Box::new(client))
}

struct Client {
    site: Site,
    host: usize,
    driver: Driver,
    held: Vec<Name>,
}

/// As the driver numbers them.
enum Verb {
    Acquire,
    AcquireShared,
    Release,
    FormatSpace,
    FormatResource,
    Join,
    Leave,
}

impl Client {
    fn start(site: &Site, host: usize) -> Result<Client> {
        let mut command = Process::command(driver(site));
        command.arg(site.disk()).args([host + 1, site.sector_size].map(|it| it.to_string()));
        let driver = Driver::start(command.envs([run_dir(site, host)]))?;
        Ok(Client { site: site.clone(), host, driver, held: Vec::new() })
    }

    /// Returns false if another host has the lock.
    fn call(&mut self, verb: Verb, name: Name) -> Result<bool> {
        Ok(self.driver.call(verb as u64, Pool::of(&self.site).place(name))? != 0)
    }
}

impl Locker for Client {
    fn try_lock(&mut self, name: Name, access: Access) -> Result<Option<Token>> {
        let verb = if access == Access::Shared { Verb::AcquireShared } else { Verb::Acquire };
        let is_granted = self.call(verb, name)?;
        self.held.extend(is_granted.then_some(name));
        Ok(is_granted.then_some(None))
    }

    fn unlock(&mut self) -> Result<()> {
        let name = self.held.pop().context("no lock is held")?;
        self.call(Verb::Release, name).map(drop)
    }

    fn another(&self) -> Result<Box<dyn Locker>> {
        Ok(Box::new(Client::start(&self.site, self.host)?))
    }

    fn command(&self, name: Name) -> Result<Command> {
        let (disk, offset) = (self.site.disk(), (1 + name) * MIB as u64);
        let resource = format!("bench:lock-{name:020}:{}:{offset}", disk.display());
        let mut command = Command::new(program()?);
        command.args(["client", "command", "-r", &resource, "-c"]);
        command.envs([run_dir(&self.site, self.host)]);
        Ok(command)
    }

    fn leave(&mut self) -> Result<()> {
        self.call(Verb::Leave, 0).map(drop)
    }

    fn join(&mut self) -> Result<()> {
        self.call(Verb::Join, 0).map(drop)
    }

    fn take_overhead(&mut self) -> Duration {
        self.driver.take_overhead()
    }
}
