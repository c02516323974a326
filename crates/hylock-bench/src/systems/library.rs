//! hylock's library, with its defaults: encrypted links, a guard, and durable writes.

use std::fmt::Write;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hylock::{Error, Lock, Mode, Options, Space};

use super::{Locker, Name, System};
use crate::site::Site;

pub const SYSTEM: System = System { name: "library", install: |_| Ok(()), join };

fn join(site: &Site, index: usize) -> Result<Box<dyn Locker>> {
    let host = format!("library-{index}");
    let options = Options::new()
        .listen((Ipv4Addr::LOCALHOST, 0).into())
        .no_network(false)
        .state_dir(site.local.join(&host))
        .host(host);
    let path = site.lockspace();
    let space = options.open(&path)?;
    Ok(Box::new(Client { held: None, space, options, path, name: String::new() }))
}

struct Client {
    held: Option<Lock>,
    space: Space,
    options: Options,
    path: PathBuf,
    name: String,
}

/// Writes a name as long as a UUID, a common name for a lock.
fn spell(name: Name, buffer: &mut String) -> &str {
    buffer.clear();
    write!(buffer, "00000000-0000-0000-0000-{name:012x}").expect("a string takes anything");
    buffer
}

impl Locker for Client {
    fn lock(&mut self, name: Name) -> Result<Option<u64>> {
        let lock = self.space.lock(spell(name, &mut self.name), Mode::Exclusive)?;
        Ok(Some(self.held.insert(lock).token()))
    }

    fn try_lock(&mut self, name: Name) -> Result<bool> {
        match self.space.try_lock(spell(name, &mut self.name), Mode::Exclusive) {
            Ok(_) => Ok(true),
            Err(Error::Busy) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn unlock(&mut self) -> Result<()> {
        Ok(self.held.take().context("no lock is held")?.release()?)
    }

    /// A released lock's claim stays on the disk for a while. Leaving withdraws them all.
    fn settle(&mut self) -> Result<()> {
        self.space.clone().close()?;
        self.space = self.options.open(&self.path)?;
        Ok(())
    }
}
