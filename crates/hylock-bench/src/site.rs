//! The storage and the folders that every system gets.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hylock::admin::{self, FormatOptions};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Site {
    /// On the storage that is measured.
    pub storage: PathBuf,
    /// For sockets, state and programs.
    pub local: PathBuf,
    /// The `hylock` program.
    pub hylock: PathBuf,
    /// The sector size that hylock chose, which the others use too.
    pub sector_size: usize,
    /// How much hylock reads of a row while few hosts have joined.
    pub row_length: usize,
    /// The most new names that are held at once.
    pub names_held: u64,
}

impl Site {
    /// The site lasts as long as the folders do.
    pub fn create(parent: &Path, hylock: PathBuf) -> Result<(Site, [TempDir; 2])> {
        const PREFIX: &str = "hylock-bench-";
        let storage = TempDir::with_prefix_in(PREFIX, parent).with_context(|| {
            format!("cannot use {parent:?}\nhelp: give --dir a writable folder")
        })?;
        let local = TempDir::with_prefix(PREFIX)?;
        let smallest = FormatOptions { locks: Some(1), ..FormatOptions::default() };
        let superblock = admin::format(storage.path().join("probe"), &smallest)?;
        let (sector_size, row) = (superblock.geometry.sector_size, superblock.layout().row(0));
        let site = Site {
            storage: std::path::absolute(storage.path())?,
            local: local.path().into(),
            hylock,
            sector_size,
            row_length: (row.mark(0) - row.sector(0, 0)) as usize + sector_size,
            names_held: 1,
        };
        Ok((site, [storage, local]))
    }

    /// The same, with new folders inside these.
    pub fn part(&self, name: &str) -> Result<Site> {
        let (storage, local) = (self.storage.join(name), self.local.join(name));
        [&storage, &local].into_iter().try_for_each(std::fs::create_dir)?;
        Ok(Site { storage, local, ..self.clone() })
    }

    /// The one file of a system that keeps its locks on shared storage.
    pub fn disk(&self) -> PathBuf {
        self.storage.join("disk")
    }

    /// Makes [`Site::disk`], written in full so that no later write has to allocate.
    pub fn write_disk(&self, mebibytes: usize) -> Result<()> {
        let (mut file, zeros) = (File::create(self.disk())?, vec![0; MIB]);
        (0..mebibytes).try_for_each(|_| file.write_all(&zeros))?;
        Ok(file.sync_all()?)
    }

    /// The conditions, in a sentence.
    pub fn describe(&self) -> String {
        let cores = std::thread::available_parallelism().map_or(0, usize::from);
        let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        format!(
            "Linux {}, {cores} cores ({}) shared by all, {}-byte sectors, {} KiB a row read.",
            rustix::system::uname().release().to_string_lossy(),
            model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()),
            self.sector_size,
            self.row_length / 1024,
        )
    }
}
