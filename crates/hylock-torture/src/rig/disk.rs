//! One machine's path to the disk: a loop device, on a FUSE file, served by nbdkit.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::mount::{UnmountFlags, unmount};

use super::PATIENCE;
use super::tool::{self, Process};
use crate::wait;

pub struct Disk {
    pub device: PathBuf,
    folder: PathBuf,
    is_stalled: bool,
    servers: Vec<Process>,
}

impl Disk {
    pub fn attach(backing: &Path, folder: &Path) -> Result<Disk> {
        let mut disk =
            Disk { device: "".into(), folder: folder.into(), is_stalled: false, servers: vec![] };
        disk.serve(
            "nbdkit.pid",
            Command::new("nbdkit")
                .args("-f -t 4 -U nbd -P nbdkit.pid --filter=pause --filter=error file".split(' '))
                .arg(backing)
                .args(["pause-control=pause", "error=EIO", "error-rate=100%"])
                .arg(format!("error-file={}", folder.join("failing").display())),
        )?;
        fs::write(folder.join("disk"), "")?;
        let arguments = "-C 1 -P nbdfuse.pid disk --unix nbd".split(' ');
        disk.serve("nbdfuse.pid", Command::new("nbdfuse").args(arguments))?;
        let mut losetup = Command::new("losetup");
        losetup.args(["--find", "--show", "--direct-io=on"]).arg(folder.join("disk"));
        disk.device = tool::run(&mut losetup)?.into();
        Ok(disk)
    }

    fn serve(&mut self, pid_file: &str, server: &mut Command) -> Result<()> {
        self.servers.push(Process::start(server.current_dir(&self.folder).stderr(Stdio::null()))?);
        wait::until(pid_file, PATIENCE, || Ok(self.folder.join(pid_file).exists()))
    }

    /// Holds all I/O, or lets it go on. A write that was held then lands, however late.
    pub fn set_stalled(&mut self, is_stalled: bool) -> Result<()> {
        if std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled {
            let mut control = UnixStream::connect(self.folder.join("pause"))?;
            control.set_read_timeout(Some(PATIENCE))?;
            control.write_all(if is_stalled { b"p" } else { b"r" })?;
            control.read_exact(&mut [0]).context("nbdkit does not answer")?;
        }
        Ok(())
    }

    /// Fails all I/O with EIO, or stops doing so.
    pub fn set_failing(&self, is_failing: bool) -> Result<()> {
        let flag = self.folder.join("failing");
        match (is_failing, flag.exists()) {
            (true, false) => fs::write(flag, "")?,
            (false, true) => fs::remove_file(flag)?,
            _ => {}
        }
        Ok(())
    }

    /// The processes that serve it.
    pub fn servers(&self) -> impl Iterator<Item = u32> {
        self.servers.iter().map(|server| server.0.id())
    }

    pub fn writes_in_flight(&self) -> Result<usize> {
        let name = self.device.file_name().unwrap_or_default();
        let counts = fs::read_to_string(Path::new("/sys/block").join(name).join("inflight"))?;
        Ok(counts.split_whitespace().nth(1).context("no count of writes")?.parse()?)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = self.set_stalled(false);
        if self.device.is_absolute()
            && let Err(error) = tool::run(Command::new("losetup").arg("-d").arg(&self.device))
        {
            eprintln!("{error}");
        }
        let _ = unmount(self.folder.join("disk"), UnmountFlags::DETACH);
    }
}
