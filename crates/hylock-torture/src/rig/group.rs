//! Control groups, which say exactly which processes are the rig's.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::wait;

/// Dropping it kills its processes and removes it.
pub struct Group(PathBuf);

impl Group {
    /// Below this process's own group, whose limits still apply. With a `controller` it is in that
    /// version 1 hierarchy, and otherwise in the unified one.
    pub fn new(controller: Option<&str>, name: &str) -> Result<Group> {
        let lists = |list: &str| list.split(',').any(|it| it == controller.unwrap_or(""));
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, path, "cgroup2", ..] if controller.is_none() => Some(path),
            [_, path, "cgroup", options, ..] if lists(options) => Some(path),
            _ => None,
        });
        let groups = fs::read_to_string("/proc/self/cgroup")?;
        let own = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            lists(controllers).then_some(path)
        });
        let (mount, own) = mount.zip(own).with_context(|| match controller {
            Some(controller) => format!("no version 1 {controller} cgroup is mounted"),
            None => "no version 2 cgroup is mounted".into(),
        })?;
        Group::make(Path::new(mount).join(own).join(name))
    }

    pub fn child(&self, name: &str) -> Result<Group> {
        Group::make(self.0.join(name))
    }

    fn make(path: PathBuf) -> Result<Group> {
        fs::create_dir(&path)
            .with_context(|| format!("cannot make {path:?}\nhelp: run as root"))?;
        Ok(Group(path))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn set(&self, name: &str, value: impl ToString) -> Result<()> {
        let file = self.file(name);
        fs::write(&file, value.to_string()).with_context(|| format!("cannot write {file:?}"))
    }

    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        self.set("cgroup.freeze", u8::from(is_frozen))
    }

    /// Kills everything in it and below it, at one stroke.
    pub fn kill(&self) -> Result<()> {
        self.set("cgroup.kill", 1)
    }

    /// Its processes that have one of these names.
    pub fn find(&self, names: &[&str]) -> Result<Vec<OwnedFd>> {
        let members = || fs::read_to_string(self.file("cgroup.procs"));
        let open = |pid: &str| {
            let pidfd = pidfd_open(Pid::from_raw(pid.parse().ok()?)?, PidfdFlags::empty()).ok()?;
            let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
            // The number may have passed to a stranger before it was opened.
            let is_ours = || members().is_ok_and(|pids| pids.lines().any(|it| it == pid));
            (names.contains(&name.trim_end()) && is_ours()).then_some(pidfd)
        };
        Ok(members()?.lines().filter_map(open).collect())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Each time, since a program that has just been started may join after a kill.
        let is_removed = wait::insist(|| {
            // Version 1 cannot kill, but its members are in a unified group too.
            let _ = self.kill();
            fs::remove_dir(&self.0).is_ok()
        });
        if !is_removed {
            eprintln!("cannot remove {:?}", self.0);
        }
    }
}
