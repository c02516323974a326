//! How much the daemon serves, and how that is shared between users.

use std::collections::BTreeMap;

use hylock::client::wire::Failure;
use hylock::disk::Identity;
use hylock_core::Uuid;
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::User;

/// An ordinary user gets this part of each limit.
const SHARES: usize = 4;

/// The most that the daemon serves at once. Root and the daemon's own user may have this much
/// whatever others have; other users may have as much between them, and a quarter each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Connections: one for each lockspace that a process has open.
    pub connections: usize,
    /// Locks that are held or waited for.
    pub locks: usize,
    /// Lockspaces that clients have had the daemon join.
    pub lockspaces: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { connections: 8192, locks: 1 << 20, lockspaces: 256 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Item {
    Connection,
    Lock,
    Lockspace,
    /// A thread that may hang on what a client passed.
    Errand,
}

/// Whose use is counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Account {
    Trusted,
    Others,
    One(User),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    limits: Limits,
    own_user: User,
    #[serde(with = "hylock_core::saved::pairs")]
    counts: BTreeMap<(Account, Item), u32>,
    /// Lockspaces of which another copy is in use. An upgrade must not join them either.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub barred: Vec<(Identity, Uuid)>,
}

impl Ledger {
    pub fn set_limits(&mut self, limits: Limits) {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        self.own_user = geteuid().as_raw();
        self.limits = limits;
    }

    pub fn is_trusted(&self, user: User) -> bool {
        user == 0 || user == self.own_user
    }

    /// The accounts that `item` is charged to, each with its limit.
    fn accounts(&self, user: User, item: Item) -> impl Iterator<Item = (Account, usize)> + use<> {
        let limit = match item {
            Item::Connection | Item::Errand => self.limits.connections,
            Item::Lock => self.limits.locks,
            Item::Lockspace => self.limits.lockspaces,
        };
        let share = limit.div_ceil(SHARES);
        let accounts = match item {
            _ if self.is_trusted(user) => [Some((Account::Trusted, limit)), None],
            Item::Connection => {
                // A connection has two descriptors, and half of all are kept for the trusted.
                let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
                let limit = limit.min((files / 4) as usize);
                [
                    Some((Account::One(user), share.min(limit / 2 + 1))),
                    Some((Account::Others, limit)),
                ]
            }
            _ => [Some((Account::One(user), share)), Some((Account::Others, limit))],
        };
        accounts.into_iter().flatten()
    }

    /// Counts one more, unless that would pass a limit.
    pub fn charge(&mut self, user: User, item: Item) -> Result<(), Failure> {
        for (account, limit) in self.accounts(user, item) {
            if self.counts.get(&(account, item)).map_or(0, |&count| count as usize) >= limit {
                return Err(Failure::Limit { what: describe(account, item), limit });
            }
        }
        for (account, _) in self.accounts(user, item) {
            *self.counts.entry((account, item)).or_default() += 1;
        }
        Ok(())
    }

    pub fn refund(&mut self, user: User, item: Item) {
        for (account, _) in self.accounts(user, item) {
            let count = self.counts.get_mut(&(account, item)).expect("it was charged");
            *count -= 1;
            if *count == 0 {
                self.counts.remove(&(account, item));
            }
        }
    }
}

fn describe(account: Account, item: Item) -> String {
    let what = match item {
        Item::Connection => "connections",
        Item::Lock => "locks",
        Item::Lockspace => "lockspaces",
        Item::Errand => "connections that wait for storage",
    };
    match account {
        Account::Trusted => what.into(),
        Account::Others => format!("{what} for ordinary users"),
        Account::One(user) => format!("{what} for user {user}"),
    }
}
