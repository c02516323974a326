//! A system's hosts, each a process of its own that lasts for the whole run.
//!
//! A host's standard input is a socket on which it takes orders and answers them, a line of JSON
//! each. Its standard output is a socket to the other host.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::meter::Sample;
use crate::site::Site;
use crate::systems::{self, System};
use crate::workloads::{self, Workload};

#[derive(Serialize, Deserialize)]
struct Join {
    system: String,
    site: Site,
    index: usize,
}

#[derive(Serialize, Deserialize)]
struct Run {
    workload: String,
    length: Duration,
}

pub struct Crew {
    pub name: &'static str,
    hosts: Vec<(Child, Channel)>,
}

impl Crew {
    /// Returns when every host has joined.
    pub fn start(system: &System, site: &Site) -> Result<Crew> {
        let mut crew = Crew { name: system.name, hosts: Vec::new() };
        for (index, line) in <[_; 2]>::from(UnixStream::pair()?).into_iter().enumerate() {
            let (near, far) = UnixStream::pair()?;
            let mut command = Command::new(std::env::current_exe()?);
            command.arg("host").stdin(OwnedFd::from(far)).stdout(OwnedFd::from(line));
            let mut channel = Channel(BufReader::new(near));
            channel.send(&Join { system: system.name.into(), site: site.clone(), index })?;
            crew.hosts.push((command.spawn()?, channel));
            // Or its copy of the host's socket would hide the host's exit.
            drop(command);
            let joined = crew.hosts[index].1.receive::<()>()?;
            joined.with_context(|| format!("{} did not start", system.name))?;
        }
        Ok(crew)
    }

    pub fn run(&mut self, workload: &Workload, length: Duration) -> Result<Sample> {
        for (_, channel) in &mut self.hosts {
            channel.send(&Run { workload: workload.name.into(), length })?;
        }
        self.hosts.iter_mut().try_fold(Sample::default(), |sum, (_, channel)| {
            Ok(sum.merge(channel.receive()?.context("a host gave up")?))
        })
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        for (_, channel) in &self.hosts {
            let _ = channel.0.get_ref().shutdown(Shutdown::Both);
        }
        for (child, _) in &mut self.hosts {
            let _ = child.wait();
        }
    }
}

/// The life of a host's process.
pub fn serve() -> Result<()> {
    let mut channel = Channel(BufReader::new(io::stdin().as_fd().try_clone_to_owned()?.into()));
    let line = io::stdout().as_fd().try_clone_to_owned()?.into();
    let Join { system, site, index } = channel.receive()?.context("no order came")?;
    let system = systems::ALL.iter().find(|it| it.name == system).context("no such system")?;
    let mut host = Host::new(index, (system.join)(&site, index)?, line);
    channel.send(&())?;
    while let Some(Run { workload, length }) = channel.receive()? {
        let workload = workloads::ALL.iter().find(|it| it.name == workload);
        channel.send(&host.run(workload.context("no such workload")?, length)?)?;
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
