//! Machines that share a disk and a network, each by a path of its own that can fail.
//!
//! Dropping a part removes what it made, so fields are listed in the order in which they must go.

mod disk;
mod group;
mod network;
mod tool;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use hylock::Timings;
use tempfile::TempDir;

pub use self::group::Group;
use self::{disk::Disk, network::Port, network::Switch, tool::Process};
use crate::check::History;
use crate::record::{Event, Reader, Writer};

/// For steps that take a moment on an idle machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The lockspace fits in the first half of the disk.
pub const DISK_BYTES: u64 = 16 << 20;

pub struct Plan<'a> {
    pub machines: usize,
    pub slots: usize,
    pub timings: Timings,
    /// The program under test.
    pub hylock: &'a Path,
    /// A new folder for the records and logs.
    pub records: &'a Path,
    /// Gives each machine a disk of its own, so that nothing excludes anything.
    pub is_split: bool,
}

pub struct Rig {
    pub machines: Vec<Machine>,
    pub timings: Timings,
    pub name: String,
    pub hylock: PathBuf,
    pub records: PathBuf,
    /// As of the last [`Rig::read`].
    pub history: History,
    reader: Reader,
    writer: Writer,
    _switch: Switch,
    _group: Group,
    _folder: TempDir,
}

pub struct Machine {
    pub programs: Vec<Program>,
    pub group: Group,
    pub disk: Disk,
    /// Version 1 groups that its programs join too.
    pub limits: Vec<Group>,
    pub name: String,
    pub folder: PathBuf,
    /// Words that go before each of its programs, such as `env A=b`.
    pub wrapper: Vec<OsString>,
    port: Port,
}

/// A process that the rig started, and all that came of it.
pub struct Program {
    pub who: String,
    pub group: Group,
    process: Process,
    command: Command,
}

impl Rig {
    pub fn new(plan: &Plan<'_>) -> Result<Rig> {
        fs::create_dir(plan.records).with_context(|| {
            format!("cannot make {:?}\nhelp: name a folder that does not exist yet", plan.records)
        })?;
        // In memory, so that the only faults of the disk are those that were asked for.
        let folder =
            TempDir::with_prefix_in(format!("hylock-torture-{}-", std::process::id()), "/dev/shm")?;
        let name = folder.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let group = Group::new(None, &name)?;
        let switch = Switch::new()?;
        let mut machines = Vec::new();
        for (index, name) in ('a'..='z').map(String::from).take(plan.machines).enumerate() {
            let backing = folder.path().join(format!("disk{}", index * usize::from(plan.is_split)));
            let is_blank = !backing.exists();
            if is_blank {
                File::create(&backing)?.set_len(DISK_BYTES)?;
            }
            let folder = folder.path().join(&name);
            fs::create_dir(&folder)?;
            let disk = Disk::attach(&backing, &folder)?;
            if is_blank {
                format(plan, &disk.device)?;
            }
            machines.push(Machine {
                programs: Vec::new(),
                group: group.child(&name)?,
                limits: Vec::new(),
                disk,
                name,
                folder,
                wrapper: Vec::new(),
                port: switch.plug(index)?,
            });
        }
        Ok(Rig {
            machines,
            timings: plan.timings,
            name,
            hylock: plan.hylock.into(),
            records: plan.records.into(),
            history: History::default(),
            reader: Reader::new(plan.records),
            writer: Writer::open(plan.records, "rig")?,
            _switch: switch,
            _group: group,
            _folder: folder,
        })
    }

    /// Starts this very program on a machine, as the [holder](crate::holders) that `words` name.
    pub fn start(&mut self, machine: usize, role: &str, words: &[&str]) -> Result<&mut Program> {
        let machine = &mut self.machines[machine];
        let who = format!("{}-{role}", machine.name);
        let group = machine.group.child(role)?;
        let mut command = Command::new("sh");
        let join = r#"until [ "$1" = -- ]; do echo $$ >"$1"; shift; done; shift; exec "$@""#;
        command
            .args(["-ec", join, "sh"])
            .args(machine.limits.iter().chain([&group]).map(|it| it.file("cgroup.procs")))
            .arg("--")
            .args(machine.port.entry())
            .args(&machine.wrapper)
            .arg(std::env::current_exe()?)
            .arg("holder")
            .args(words);
        for (inherited, _) in std::env::vars_os() {
            if inherited.as_encoded_bytes().starts_with(b"HYLOCK_") {
                command.env_remove(inherited);
            }
        }
        command
            .env("HYLOCK_HOST", &who)
            .env("HYLOCK_STATE_DIR", machine.folder.join("state"))
            .env("TORTURE_SPACE", &machine.disk.device)
            .env("TORTURE_RECORDS", &self.records)
            .env("TORTURE_HYLOCK", &self.hylock);
        let log = self.records.join(format!("{who}.log"));
        command.stderr(File::options().create(true).append(true).open(log)?);
        let process = Process::start(&mut command)?;
        Ok(machine.programs.push_mut(Program { who, group, process, command }))
    }

    /// Drops every packet for which `is_cut(from, to)`, and no other.
    pub fn cut(&mut self, is_cut: impl Fn(usize, usize) -> bool) -> Result<()> {
        let count = self.machines.len();
        self.machines.iter_mut().enumerate().try_for_each(|(to, machine)| {
            machine.port.set_deaf_to((0..count).filter(|&it| it != to && is_cut(it, to)).collect())
        })
    }

    pub fn note(&self, event: Event) {
        self.writer.write(event);
    }

    pub fn read(&mut self) -> Result<&History> {
        self.history.extend(self.reader.read()?)?;
        Ok(&self.history)
    }

    /// What `hylock status` says, as seen from a machine.
    pub fn status(&self, machine: usize) -> Result<serde_json::Value> {
        let device = &self.machines[machine].disk.device;
        let json = tool::run(Command::new(&self.hylock).args(["status", "--json"]).arg(device))?;
        Ok(serde_json::from_str(&json)?)
    }

    /// What `hylock dump` says.
    pub fn dump(&self) -> Result<String> {
        tool::run(Command::new(&self.hylock).arg("dump").arg(&self.machines[0].disk.device))
    }
}

fn format(plan: &Plan<'_>, device: &Path) -> Result<()> {
    let Timings { beat, lease, grace, ride_through, .. } = plan.timings;
    let mut command = Command::new(plan.hylock);
    command.arg("format").arg(device).args(["--locks=32", &format!("--hosts={}", plan.slots)]);
    for (name, period) in
        [("beat", beat), ("lease", lease), ("grace", grace), ("ride-through", ride_through)]
    {
        command.arg(format!("--{name}={}ms", period.as_millis()));
    }
    tool::run(&mut command).map(drop)
}

impl Drop for Machine {
    fn drop(&mut self) {
        // A process cannot end while its I/O is held.
        let _ = self.group.kill();
        let _ = self.disk.set_stalled(false);
    }
}

impl Program {
    /// Gives a library host an order.
    pub fn tell(&mut self, order: &str) -> Result<()> {
        let stdin = self.process.0.stdin.as_mut().expect("it was started with a pipe");
        writeln!(stdin, "{order}").with_context(|| format!("{} has exited", self.who))
    }

    /// Starts it again if it has exited, and says whether it had.
    pub fn revive(&mut self) -> Result<bool> {
        let has_exited = self.process.has_exited();
        if has_exited {
            self.process = Process::start(&mut self.command)?;
        }
        Ok(has_exited)
    }
}
