//! A record of who is inside lock 0, in memory that all hosts share and no lock service knows of.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use anyhow::{Result, ensure};
use hylock_sys::SharedWords;

use crate::systems::{Access, Token};

const NAME: &str = "ledger";

/// Readers count in the low half of [`INSIDE`], and writers in the high half.
const WRITER: u64 = 1 << 32;

const INSIDE: usize = 0;
const LAST_WRITER: usize = 1;
const LAST_WRITERS_TOKEN: usize = 2;
const WORDS: usize = 3;

pub struct Ledger(SharedWords<WORDS>);

impl Ledger {
    /// Makes one, which other processes can open in `folder` while the descriptor lasts.
    pub fn create(folder: &Path) -> Result<OwnedFd> {
        let file = SharedWords::<WORDS>::file(NAME)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        std::os::unix::fs::symlink(path, folder.join(NAME))?;
        Ok(file)
    }

    pub fn open(folder: &Path) -> Result<Ledger> {
        let file = File::options().read(true).write(true).open(folder.join(NAME))?;
        Ok(Ledger(SharedWords::map(file.as_fd())?))
    }

    /// What a holder does. Returns whether it is a writer that follows another host.
    pub fn visit(&self, host: usize, access: Access, token: Token) -> Result<bool> {
        let (weight, allowed) = if access == Access::Shared { (1, WRITER) } else { (WRITER, 1) };
        let others = self.0[INSIDE].fetch_add(weight, AcqRel);
        let (last_host, last_token) =
            (self.0[LAST_WRITER].load(Relaxed), self.0[LAST_WRITERS_TOKEN].load(Relaxed));
        if access == Access::Exclusive {
            self.0[LAST_WRITER].store(host as u64, Relaxed);
            self.0[LAST_WRITERS_TOKEN].store(token.unwrap_or(0), Relaxed);
        }
        self.0[INSIDE].fetch_sub(weight, AcqRel);
        ensure!(others < allowed, "EXCLUSION BROKEN: two hosts were inside lock 0");
        if let Some(token) = token {
            ensure!(token > last_token, "EXCLUSION BROKEN: token {token} followed {last_token}");
        }
        Ok(access == Access::Exclusive && last_host != host as u64)
    }

    /// Stays inside for good.
    #[cfg(test)]
    pub fn squat(&self, access: Access) {
        self.0[INSIDE].fetch_add(if access == Access::Shared { 1 } else { WRITER }, AcqRel);
    }
}
