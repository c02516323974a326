//! The folder that a test shares with its guests.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::Plan;

/// A folder that a test shares with its guests, and that is removed afterwards.
pub struct Lab {
    folder: TempDir,
}

impl Default for Lab {
    fn default() -> Self {
        Self::new()
    }
}

impl Lab {
    pub fn new() -> Self {
        // Disk images need direct I/O, which /tmp may lack.
        let folder = tempfile::Builder::new().prefix("hylock-lab-").tempdir_in("/var/tmp").unwrap();
        let lab = Self { folder };
        for name in ["bin", "events"] {
            fs::create_dir(lab.path(name)).unwrap();
        }
        lab.install("hylock");
        lab
    }

    /// Puts a program from the build's output folder on every guest's path.
    pub fn install(&self, program: &str) {
        let test = std::env::current_exe().unwrap();
        let built = test.ancestors().nth(2).unwrap().join(program);
        assert!(built.exists(), "no {}: run `cargo build --workspace` first", built.display());
        let copy = self.path("bin").join(built.file_name().unwrap());
        let mut strip = Command::new("strip");
        assert!(
            strip.arg("--strip-debug").arg(built).arg("-o").arg(copy).status().unwrap().success()
        );
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// Makes a disk image full of zeros.
    pub fn image(&self, name: &str, mebibytes: u64) -> PathBuf {
        File::create(self.path(name)).unwrap().set_len(mebibytes << 20).unwrap();
        self.path(name)
    }

    /// Ends the scripts' `await EVENT`.
    pub fn announce(&self, event: &str) {
        File::create(self.event(event)).unwrap();
    }

    pub fn has_happened(&self, event: &str) -> bool {
        self.event(event).exists()
    }

    fn event(&self, event: &str) -> PathBuf {
        self.path("events").join(event)
    }

    /// Plans a guest. The name is its host name, and ends its iSCSI initiator's.
    pub fn guest(&self, name: &str) -> Plan<'_> {
        Plan::new(self, name)
    }
}
