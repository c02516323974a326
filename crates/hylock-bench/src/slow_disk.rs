//! A file on which every read and write takes longer: nbdkit's delay filter, mounted by nbdfuse.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::process::{self, Process};

pub const DELAY: Duration = Duration::from_millis(5);

const PACKAGES: &str = "nbdkit libnbd-bin fuse3";

pub fn install() -> Result<()> {
    for program in ["nbdkit", "nbdfuse", "fusermount3"] {
        process::find(program, PACKAGES)?;
    }
    OpenOptions::new().write(true).open("/dev/fuse").context("cannot open /dev/fuse")?;
    Ok(())
}

pub struct SlowDisk {
    path: PathBuf,
    _servers: [Process; 2],
}

impl SlowDisk {
    /// Slows the file at `path`, for as long as this lasts. `local` is for the servers' own files.
    pub fn cover(path: &Path, local: &Path) -> Result<SlowDisk> {
        let backing = path.with_extension("backing");
        fs::rename(path, &backing)?;
        fs::write(path, "")?;
        let serve = |program: &str, arguments: &[&str], file: &Path| {
            let mut command = Process::command(process::find(program, PACKAGES)?);
            command.current_dir(local).stderr(Stdio::null()).args(["-P", program]);
            let place = |it: &&str| if *it == "FILE" { file.into() } else { PathBuf::from(it) };
            let server = Process::start(command.args(arguments.iter().map(place)))?;
            process::wait_for(program, || Ok(fs::metadata(local.join(program))?))?;
            anyhow::Ok(server)
        };
        let [read, write] = ["rdelay", "wdelay"].map(|it| format!("{it}={}ms", DELAY.as_millis()));
        let delayed = ["-f", "-U", "nbd", "--filter=delay", "file", "FILE", &read, &write];
        let nbdkit = serve("nbdkit", &delayed, &backing)?;
        let nbdfuse = serve("nbdfuse", &["FILE", "--unix", "nbd"], path)?;
        Ok(SlowDisk { path: path.into(), _servers: [nbdfuse, nbdkit] })
    }
}

impl Drop for SlowDisk {
    fn drop(&mut self) {
        if let Err(error) = process::run(Command::new("fusermount3").arg("-uz").arg(&self.path)) {
            eprintln!("{error:#}");
        }
    }
}
