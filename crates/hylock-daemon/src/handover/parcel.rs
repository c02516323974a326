//! What one program hands to the next: a file in memory, in the bytes of [`saved`].

use std::fs::File;
use std::io::{self, BufWriter};
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use hylock_core::{Instant, saved};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use crate::server::{Key, SavedServer};

/// Everything that the next program is told.
#[derive(Serialize, Deserialize)]
pub struct Parcel<'a> {
    /// The version of the program that wrote it.
    pub release: String,
    /// Where the next reload finds its binary.
    #[serde(with = "saved::path")]
    pub program: PathBuf,
    /// The configuration file that has been in force.
    pub former_config: Vec<u8>,
    /// The one to go on with. It is not read again, as it may have changed since the probe.
    pub config: Vec<u8>,
    /// `None` in a rehearsal.
    pub live: Option<Live<'a>>,
}

/// A daemon at work.
#[derive(Serialize, Deserialize)]
pub struct Live<'a> {
    /// Its clients and its hosts.
    pub server: SavedServer<'a>,
    /// All that are left open for the next program.
    pub descriptors: Vec<RawFd>,
    /// When it stopped serving.
    pub paused_at: Instant,
    /// Who waits to hear of this reload.
    pub callers: Vec<Key>,
    /// Who waits for another after it, if one is wanted.
    pub next_callers: Option<Vec<Key>>,
}

impl Parcel<'_> {
    pub(super) fn pack(&self) -> io::Result<File> {
        let file = File::from(memfd_create(c"hylock-handover", MemfdFlags::CLOEXEC)?);
        let mut writer = BufWriter::with_capacity(64 << 10, file);
        saved::write(self, &mut writer).map_err(io::Error::other)?;
        let mut file = writer.into_inner()?;
        io::Seek::rewind(&mut file)?;
        Ok(file)
    }

    pub(super) fn unpack(
        file: &File,
        read: fn(&[u8]) -> Result<Self, saved::Unreadable>,
    ) -> io::Result<Self> {
        let mut bytes = vec![0; file.metadata()?.len() as usize];
        file.read_exact_at(&mut bytes, 0)?;
        read(&bytes).map_err(io::Error::other)
    }
}
