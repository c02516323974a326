//! flock(2) and flock(1): the kernel's own lock, which reaches no other machine.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::{Access, Feature, Locker, Name, Pool, System, Token};
use crate::process::{self, Process};
use crate::site::Site;

pub const SYSTEM: System = System {
    name: "flock",
    features: &[Feature::SharedMode, Feature::Command],
    find: |_| program().map(drop),
    start,
    join: |site, _| Client::open(site),
};

fn program() -> Result<PathBuf> {
    process::find("flock", "util-linux")
}

fn path(site: &Site, name: Name) -> PathBuf {
    site.storage.join(Pool::of(site).place(name).to_string())
}

fn start(site: &Site, _: usize) -> Result<Vec<Process>> {
    (0..Pool::of(site).size()).try_for_each(|name| std::fs::write(path(site, name), ""))?;
    Ok(Vec::new())
}

struct Client {
    site: Site,
    /// Lock 0, which stays open. Any other is opened to be locked, and closed to be released.
    usual: File,
    held: Vec<Option<File>>,
}

impl Client {
    fn open(site: &Site) -> Result<Box<dyn Locker>> {
        let usual = File::open(path(site, 0))?;
        Ok(Box::new(Client { site: site.clone(), usual, held: Vec::new() }))
    }

    fn take(&mut self, name: Name, operation: FlockOperation) -> Result<Option<Token>> {
        let file = (name != 0).then(|| File::open(path(&self.site, name))).transpose()?;
        match flock(file.as_ref().unwrap_or(&self.usual), operation) {
            Err(Errno::WOULDBLOCK) => return Ok(None),
            outcome => outcome?,
        }
        self.held.push(file);
        Ok(Some(None))
    }
}

impl Locker for Client {
    fn try_lock(&mut self, name: Name, access: Access) -> Result<Option<Token>> {
        match access {
            Access::Exclusive => self.take(name, FlockOperation::NonBlockingLockExclusive),
            Access::Shared => self.take(name, FlockOperation::NonBlockingLockShared),
        }
    }

    fn lock(&mut self, name: Name, access: Access) -> Result<Token> {
        let token = match access {
            Access::Exclusive => self.take(name, FlockOperation::LockExclusive),
            Access::Shared => self.take(name, FlockOperation::LockShared),
        };
        token?.context("it did not wait")
    }

    fn unlock(&mut self) -> Result<()> {
        if self.held.pop().context("no lock is held")?.is_none() {
            flock(&self.usual, FlockOperation::Unlock)?;
        }
        Ok(())
    }

    fn another(&self) -> Result<Box<dyn Locker>> {
        Client::open(&self.site)
    }

    fn command(&self, name: Name) -> Result<Command> {
        let mut command = Command::new(program()?);
        command.arg(path(&self.site, name));
        Ok(command)
    }
}
