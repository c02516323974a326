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
    /// The sector size that hylock chose, which the others use too.
    pub sector_size: usize,
    /// How much hylock reads of a row while few hosts have joined.
    pub row_length: usize,
}

impl Site {
    /// The site lasts as long as the folders do.
    pub fn create(parent: &Path) -> Result<(Site, [TempDir; 2])> {
        const PREFIX: &str = "hylock-bench-";
        let storage = TempDir::with_prefix_in(PREFIX, parent)
            .with_context(|| format!("cannot use {parent:?}; give --dir a writable folder"))?;
        let local = TempDir::with_prefix(PREFIX)?;
        let mut site = Site {
            storage: storage.path().into(),
            local: local.path().into(),
            sector_size: 0,
            row_length: 0,
        };
        let superblock = admin::format(site.lockspace(), &FormatOptions::default())?;
        site.sector_size = superblock.geometry.sector_size;
        let row = superblock.layout().row(0);
        site.row_length = (row.mark(0) - row.sector(0, 0)) as usize + site.sector_size;
        Ok((site, [storage, local]))
    }

    /// A hylock lockspace with the default shape and timings.
    pub fn lockspace(&self) -> PathBuf {
        self.storage.join("hylock.locks")
    }

    /// A file on the storage, written in full so that no later write has to allocate.
    pub fn written_file(&self, name: &str, mebibytes: usize) -> Result<PathBuf> {
        let path = self.storage.join(name);
        if !path.exists() {
            let (mut file, zeros) = (File::create(&path)?, vec![0; MIB]);
            (0..mebibytes).try_for_each(|_| file.write_all(&zeros))?;
            file.sync_all()?;
        }
        Ok(path)
    }

    /// The conditions, in a line.
    pub fn describe(&self) -> String {
        let cores = std::thread::available_parallelism().map_or(0, usize::from);
        let load = rustix::system::sysinfo().loads[0] as f64 / f64::from(1 << 16);
        format!(
            "Linux {}, {cores} cores shared by all, load {load:.1}, {}-byte sectors, {} KiB a row read",
            rustix::system::uname().release().to_string_lossy(),
            self.sector_size,
            self.row_length / 1024,
        )
    }
}
