//! A system's servers and hosts. Each host is a process of its own that lasts for the whole run.
//!
//! A host's standard input is a socket on which it takes orders and answers them, a line of JSON
//! each. Its standard output is a socket to the host that it is paired with.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::ledger::Ledger;
use crate::meter::Sample;
use crate::process::{PATIENCE, Process};
use crate::site::Site;
use crate::slow_disk::SlowDisk;
use crate::systems::{self, System};
use crate::workloads::{self, Workload};

const HOSTS: usize = 4;
const PAIR: usize = 2;

#[derive(Serialize, Deserialize)]
struct Join {
    system: String,
    site: Site,
    index: usize,
}

#[derive(Serialize, Deserialize)]
struct Order {
    workload: String,
    /// `None` to prepare.
    length: Option<Duration>,
}

pub struct Crew {
    pub system: &'static System,
    hosts: Vec<(Process, Channel)>,
    _servers: Vec<Process>,
    slow_disk: Option<SlowDisk>,
    _ledger: OwnedFd,
}

impl Crew {
    /// Returns when every host has joined.
    pub fn start(system: &'static System, site: &Site, is_slow: bool) -> Result<Crew> {
        let count = if is_slow { PAIR } else { HOSTS };
        let _servers = (system.start)(site, count)?;
        let slow_disk = is_slow.then(|| SlowDisk::cover(&site.disk(), &site.local)).transpose()?;
        let _ledger = Ledger::create(&site.local)?;
        let mut crew = Crew { system, hosts: Vec::new(), _servers, slow_disk, _ledger };
        let lines = [UnixStream::pair()?, UnixStream::pair()?].map(<[_; 2]>::from);
        for (index, line) in lines.into_iter().flatten().take(count).enumerate() {
            let (near, far) = UnixStream::pair()?;
            let mut command = Process::command("/proc/self/exe");
            command.args(["--role", "host"]).stdin(OwnedFd::from(far)).stdout(OwnedFd::from(line));
            // The caller's own daemon and settings have no part in this.
            let names = std::env::vars_os().map(|(name, _)| name);
            for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"HYLOCK_")) {
                command.env_remove(name);
            }
            let mut channel = Channel(BufReader::new(near));
            channel.send(&Join { system: system.name.into(), site: site.clone(), index })?;
            crew.hosts.push((Process::start(&mut command)?, channel));
        }
        crew.answers::<()>(count, Duration::ZERO)?;
        Ok(crew)
    }

    pub fn can_run(&self, workload: &Workload) -> bool {
        workload.suits(self.system) && workload.is_slow() == self.slow_disk.is_some()
    }

    pub fn run(&mut self, workload: &Workload, length: Duration) -> Result<Sample> {
        self.order::<()>(PAIR, workload, None)?;
        Ok(match workload.is_race {
            true => Sample::at_once(self.order(HOSTS, workload, Some(length))?),
            false => Sample::in_turn(self.order(PAIR, workload, Some(length))?),
        })
    }

    fn order<T: DeserializeOwned>(
        &mut self,
        count: usize,
        workload: &Workload,
        length: Option<Duration>,
    ) -> Result<Vec<T>> {
        for (_, channel) in &mut self.hosts[..count] {
            channel.send(&Order { workload: workload.name.into(), length })?;
        }
        self.answers(count, length.unwrap_or_default())
    }

    fn answers<T: DeserializeOwned>(&mut self, count: usize, due: Duration) -> Result<Vec<T>> {
        let answer = |(_, channel): &mut (Process, Channel)| {
            channel.0.get_ref().set_read_timeout(Some(due + 2 * PATIENCE))?;
            channel.receive().context("a host does not answer")?.context("a host gave up")
        };
        self.hosts[..count].iter_mut().map(answer).collect()
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        // A host leaves when its channel closes.
        let hosts: Vec<_> = self.hosts.drain(..).map(|(host, _)| host).collect();
        for host in hosts {
            let _ = host.finish();
        }
    }
}

/// The life of a host's process.
pub fn serve() -> Result<()> {
    let mut channel = Channel(BufReader::new(io::stdin().as_fd().try_clone_to_owned()?.into()));
    let line = io::stdout().as_fd().try_clone_to_owned()?.into();
    let Join { system, site, index } = channel.receive()?.context("no order came")?;
    let system = systems::all().find(|it| it.name == system).context("no such system")?;
    let mut host = Host::new(index, (system.join)(&site, index)?, line, site.local)?;
    channel.send(&())?;
    while let Some(Order { workload, length }) = channel.receive()? {
        let workload =
            workloads::all().find(|it| it.name == workload).context("no such workload")?;
        match length {
            None => channel.send(&host.prepare(workload)?)?,
            Some(length) => channel.send(&host.run(workload, length)?)?,
        }
    }
    Ok(())
}

struct Channel(BufReader<UnixStream>);

impl Channel {
    fn send(&mut self, value: &impl Serialize) -> Result<()> {
        Ok(self.0.get_mut().write_all((serde_json::to_string(value)? + "\n").as_bytes())?)
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let mut line = String::new();
        Ok(if self.0.read_line(&mut line)? == 0 {
            None
        } else {
            Some(serde_json::from_str(&line)?)
        })
    }
}
