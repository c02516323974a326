//! Two locks as Python programs use them: hylock's package through the daemon, and redis-py's `Lock`.
//!
//! Both are imported by the `python3` that is on PATH.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::driver::Driver;
use super::hylock::{DAEMON, Machine, Way};
use super::{Access, Feature, Locker, Name, System, Token, redis};
use crate::process::{self, Process};

pub const HYLOCK: System = System {
    name: "python",
    features: &[Feature::SharedMode],
    find: |_| import("from hylock import Space", "pip install . in hylock's folder"),
    join: |site, index| {
        let daemon = (DAEMON.join)(site, index)?;
        let socket = Machine::new(site, index, Way::Daemon).socket();
        Client::start(vec!["hylock".into(), site.disk().into(), socket.into()], Some(daemon))
    },
    ..DAEMON
};

pub const REDIS: System = System {
    name: "redis-py",
    find: |site| {
        (redis::SYSTEM.find)(site)?;
        import("import redis, hiredis", "pip install redis hiredis")
    },
    join: |site, _| {
        let address = redis::address(site)?;
        let words = ["redis".into(), address.ip().to_string(), address.port().to_string()];
        Client::start(words.map(OsString::from).into(), None)
    },
    ..redis::SYSTEM
};

fn python() -> Result<PathBuf> {
    process::find("python3", "python3-venv")
}

fn import(statement: &str, remedy: &str) -> Result<()> {
    process::run(Command::new(python()?).args(["-c", statement]))
        .ok()
        .with_context(|| format!("python3 fails at `{statement}`\nhelp: {remedy}"))
}

/// As the driver numbers them.
enum Verb {
    Lock,
    LockShared,
    Try,
    TryShared,
    Unlock,
    Greet,
}

/// A grant is answered by this, plus its token if it has one.
const GRANTED: u64 = 1;

struct Client {
    driver: Driver,
    words: Vec<OsString>,
    /// A client in Rust, which starts and stops the host's daemon.
    daemon: Option<Box<dyn Locker>>,
}

impl Client {
    fn start(words: Vec<OsString>, daemon: Option<Box<dyn Locker>>) -> Result<Box<dyn Locker>> {
        Ok(Box::new(Client { driver: start_driver(&words)?, words, daemon }))
    }

    fn ask(&mut self, verbs: [Verb; 2], name: Name, access: Access) -> Result<Option<Token>> {
        let [exclusive, shared] = verbs;
        let verb = if access == Access::Shared { shared } else { exclusive };
        let token = self.driver.call(verb as u64, name)?.checked_sub(GRANTED);
        Ok(token.map(|token| (token != 0).then_some(token)))
    }

    fn daemon(&mut self) -> Result<&mut Box<dyn Locker>> {
        self.daemon.as_mut().context("it has no membership")
    }
}

fn start_driver(words: &[OsString]) -> Result<Driver> {
    let mut command = Process::command(python()?);
    let mut driver = Driver::start(command.args(["-c", include_str!("python.py")]).args(words))?;
    driver.call(Verb::Greet as u64, 0)?;
    driver.take_overhead();
    Ok(driver)
}

impl Locker for Client {
    fn try_lock(&mut self, name: Name, access: Access) -> Result<Option<Token>> {
        self.ask([Verb::Try, Verb::TryShared], name, access)
    }

    fn lock(&mut self, name: Name, access: Access) -> Result<Token> {
        self.ask([Verb::Lock, Verb::LockShared], name, access)?.context("a wait was refused")
    }

    fn unlock(&mut self) -> Result<()> {
        self.driver.call(Verb::Unlock as u64, 0).map(drop)
    }

    fn another(&self) -> Result<Box<dyn Locker>> {
        Client::start(self.words.clone(), None)
    }

    fn leave(&mut self) -> Result<()> {
        self.daemon()?.leave()
    }

    fn join(&mut self) -> Result<()> {
        self.daemon()?.join()?;
        self.driver = start_driver(&self.words)?;
        Ok(())
    }

    fn puts_off_work(&self) -> bool {
        self.daemon.is_some()
    }

    fn take_overhead(&mut self) -> Duration {
        self.driver.take_overhead()
    }
}
