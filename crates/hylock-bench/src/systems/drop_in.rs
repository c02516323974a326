//! hylock in sanlock's place: the same client library and calls, with `hylock daemon --sanlock`.

use anyhow::Result;

use super::hylock::{Machine, Way};
use super::{Access, FIRST_FRESH_NAME, Feature, Locker, Name, Pool, System, Token, sanlock};
use crate::process::Process;
use crate::site::Site;

pub const SYSTEM: System = System {
    name: "drop-in",
    features: &[Feature::Membership],
    find: sanlock::SYSTEM.find,
    start,
    join: |site, host| {
        let client = (sanlock::SYSTEM.join)(site, host)?;
        Ok(Box::new(Client { client, pool: Pool::of(site), is_owing: false }))
    },
};

/// How many leases `fresh` goes round.
pub const LEASES: u64 = 500;

fn start(site: &Site, hosts: usize) -> Result<Vec<Process>> {
    let start_daemon = |host| {
        let option = format!("--sanlock={}", sanlock::run_dir(site, host).1.display());
        Machine::new(site, host, Way::Daemon).start_daemon_with(&[&option])
    };
    let daemons = (0..hosts).map(start_daemon).collect::<Result<_>>()?;
    sanlock::format(site).map(|()| daemons)
}

/// hylock keeps a released lease for a while, so one that came round again would not be fresh.
/// Leaving gives them all up, and is on the clock.
struct Client {
    client: Box<dyn Locker>,
    pool: Pool,
    /// Whether it has taken a fresh lease since it joined.
    is_owing: bool,
}

/// Or each daemon's guard would complain when the daemon is killed.
impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.leave();
    }
}

impl Locker for Client {
    fn try_lock(&mut self, name: Name, access: Access) -> Result<Option<Token>> {
        if self.is_owing && self.pool.place(name) == FIRST_FRESH_NAME {
            self.leave().and_then(|()| self.join())?;
        }
        let token = self.client.try_lock(name, access)?;
        self.is_owing |= token.is_some() && name >= FIRST_FRESH_NAME;
        Ok(token)
    }

    fn unlock(&mut self) -> Result<()> {
        self.client.unlock()
    }

    fn another(&self) -> Result<Box<dyn Locker>> {
        self.client.another()
    }

    fn leave(&mut self) -> Result<()> {
        self.is_owing = false;
        self.client.leave()
    }

    fn join(&mut self) -> Result<()> {
        self.client.join()
    }

    fn puts_off_work(&self) -> bool {
        true
    }

    fn take_overhead(&mut self) -> std::time::Duration {
        self.client.take_overhead()
    }
}
