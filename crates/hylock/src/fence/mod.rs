//! Fences that do not depend on the dead machine: its key on the data disks, and a command.

mod command;
mod error;
mod keys;
mod users;

use std::path::{Path, PathBuf};
use std::time::Duration;

use hylock_core::format::{self, Superblock};
use hylock_core::{Fence, Hindrance, Proof, Tenure, Uuid};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};
use keys::Keys;

pub use error::FenceError;

/// How a host must be fenced if it dies, and how it fences others: see [`Options::fencing`].
///
/// With both disks and a command, both must succeed.
///
/// [`Options::fencing`]: crate::Options::fencing
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fencing {
    /// Whole SCSI or NVMe disks that holders write to. This machine registers a key on each, and
    /// from then on **only registered machines can write to them**. It needs root. Every host
    /// must name the same disks, by whatever paths.
    pub disks: Vec<PathBuf>,
    /// A line for `sh -c`, in which `$1` is the dead host's name. It must exit with 0 only once
    /// that machine can do no more harm, and also if it could do none before.
    pub command: Option<String>,
    /// A ClusterLabs fence agent, such as `fence_ipmilan`, instead of a command. It is sent
    /// `action=off`, and the dead host's name as `nodename` and `port`.
    pub agent: Option<PathBuf>,
    /// More lines for the agent, which beat those. In `KEY=VALUE`, `{host}` stands for the dead
    /// host's name; `HOST:KEY=VALUE` is for that host alone.
    pub options: Vec<String>,
    /// Whether success of the command or agent proves that the machine has been powered off. Its
    /// slot is then free, and `hylock fence` need not wait for its lease.
    pub powers_off: bool,
    /// How long the command or agent may take. By default, a minute.
    pub timeout: Option<Duration>,
}

impl Fencing {
    /// Whether there is any fence.
    #[doc(hidden)]
    pub fn is_set(&self) -> bool {
        !self.disks.is_empty() || self.has_command()
    }

    fn has_command(&self) -> bool {
        self.command.is_some() || self.agent.is_some()
    }

    /// Refuses settings that contradict each other. It touches no disk, and runs nothing.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        let bad =
            |name, value: &str, help| Err(Error::BadSetting { name, value: value.into(), help });
        match self {
            Fencing { command: Some(line), agent: Some(_), .. } => {
                bad("a fence command", line, "give a fence command or a fence agent, not both")
            }
            Fencing { command: Some(line), .. } if line.trim().is_empty() => {
                bad("a fence command", line, "an empty command would succeed, and fence nothing")
            }
            Fencing { agent: None, options, .. } if let Some(option) = options.first() => bad(
                "a fence option",
                command::key_of(option),
                "options are for a fence agent: name one",
            ),
            Fencing { powers_off: true, .. } if !self.has_command() => {
                bad("powers-off", "true", "only a fence command or agent can power a machine off")
            }
            Fencing { timeout: Some(Duration::ZERO), .. } => {
                bad("a fence timeout", "0s", "leave it out for a minute, or give a longer one")
            }
            _ => command::check_options(&self.options),
        }
    }

    /// What a fencer with these settings would publish. It changes no disk.
    pub(crate) fn means(&self) -> Result<format::Fencing> {
        let disks = if self.disks.is_empty() { 0 } else { Keys::digest_of(&self.disks)? };
        Ok(format::Fencing { boot: this_boot()?, disks, by_command: self.has_command() })
    }

    /// Also refuses a name that could not safely be handed to the command.
    pub(crate) fn check_for(&self, host: &[u8]) -> Result<()> {
        self.check()?;
        if self.has_command() { command::check_name(host).map(drop) } else { Ok(()) }
    }
}

/// The means of one host, or of one operator's call, ready for use.
#[derive(Debug)]
pub(crate) struct Fencer {
    /// What its heartbeat says.
    pub published: format::Fencing,
    settings: Fencing,
    space: PathBuf,
    keys: Option<Keys>,
}

impl Fencer {
    /// Registers this machine on the disks. `stopped` are owners whose holders are known to be gone.
    pub fn arm(
        settings: &Fencing,
        space: &Path,
        superblock: &Superblock,
        stopped: &[Uuid],
    ) -> Result<Fencer> {
        // A host that relies on no fence only ever compares its boot with those that do.
        let boot =
            this_boot().or_else(|error| if settings.is_set() { Err(error) } else { Ok([0; 6]) })?;
        let mut published = format::Fencing { boot, disks: 0, by_command: settings.has_command() };
        let keys = (!settings.disks.is_empty())
            .then(|| Keys::register(&settings.disks, published.key(), space, superblock, stopped))
            .transpose()?;
        published.disks = keys.as_ref().map_or(0, Keys::digest);
        Ok(Fencer { published, settings: settings.clone(), space: space.into(), keys })
    }

    /// Notes who will write under this machine's key. It must not join unless this succeeds.
    pub fn record(&self, tenure: &Tenure) -> Result<()> {
        self.keys.iter().try_for_each(|keys| keys.user.record(tenure))
    }

    /// The host has ended, and its holders are gone.
    pub fn retire(&self) {
        self.keys.iter().for_each(|keys| keys.user.retire());
    }

    /// Whether a disk says that this machine's key is gone.
    pub fn is_cut_off(&self) -> bool {
        self.keys.as_ref().is_some_and(Keys::is_any_gone)
    }

    /// Does all that `fence` asks for. `must_stop` is consulted before each part, and while the
    /// command runs.
    pub fn fence(&self, fence: &Fence, must_stop: &dyn Fn() -> Result<()>) -> Result<Proof> {
        // Keys go first. Of two machines that fence each other, only one gets past them.
        if fence.means.disks != 0 {
            must_stop()?;
            // After a reload, the paths may lead to other disks than those that were published.
            let keys = self.keys.as_ref().filter(|keys| keys.digest() == fence.means.disks);
            let (host, why) = (String::from_utf8_lossy(&fence.name).into(), Hindrance::OtherDisks);
            keys.ok_or(FenceError::Hindered { host, why })?.preempt(fence.means.key())?;
        }
        if fence.means.by_command {
            must_stop()?;
            command::run(&self.settings, &self.space, fence, must_stop)?;
        }
        let is_off = fence.means.by_command && self.settings.powers_off;
        Ok(if is_off { Proof::PoweredOff } else { Proof::CutOff })
    }
}

/// The same for every process of this machine until it restarts.
pub(crate) fn this_boot() -> Result<[u8; 6]> {
    const FILE: &str = "/proc/sys/kernel/random/boot_id";
    Ok(short_digest(
        &std::fs::read(FILE).map_err(|error| Error::io(format!("read {FILE}"), error))?,
    ))
}

fn short_digest<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *digest(&SHA256, bytes).as_ref().first_chunk().expect("at most 32 bytes")
}
