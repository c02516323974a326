//! Runs the real `hylock` against lockspaces in a folder of the test's own.

#![allow(dead_code, reason = "each test program uses a part")]

pub mod daemon;
pub mod freezable;
pub mod plant;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use daemon::Daemon;

pub const HYLOCK: &str = env!("CARGO_BIN_EXE_hylock");

/// The lockspace that [`Rig::new`] makes, relative to the rig's folder.
pub const SPACE: &str = "test.locks";

/// How long anything may take before a test fails. No test should come near it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A small lockspace with a quick beat, whose lease a loaded machine does not miss.
pub const SMALL: &str = "--hosts 8 --locks 50 --beat 100ms --lease 10s --grace 1s";

/// Whether every machine but `admin` has a daemon.
pub fn is_served() -> bool {
    env!("CARGO_CRATE_NAME") == "run_served"
}

/// A folder, removed on drop, in which commands run.
pub struct Rig {
    daemons: Mutex<HashMap<String, Daemon>>,
    folder: TempDir,
}

impl Rig {
    /// With no lockspace. It lies in the build folder, since /tmp may lack direct I/O.
    pub fn empty() -> Rig {
        // A socket's path has room for 107 bytes, and daemons put theirs two folders down.
        let build = env!("CARGO_TARGET_TMPDIR");
        Rig::within(if build.len() <= 55 { build } else { "/var/tmp" })
    }

    pub fn within(parent: &str) -> Rig {
        let folder = TempDir::new_in(parent).unwrap();
        Rig { daemons: Mutex::default(), folder }
    }

    /// With a [`SMALL`] lockspace at [`SPACE`].
    pub fn new() -> Rig {
        Rig::formatted(SMALL)
    }

    /// With a lockspace at [`SPACE`], made with these flags of `format`.
    pub fn formatted(flags: &str) -> Rig {
        let rig = Rig::empty();
        rig.run(["format", SPACE].into_iter().chain(flags.split_whitespace())).succeeds();
        rig
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs `program` as a process of the machine `host` would: in the rig's folder, with that
    /// machine's name and state folder, listening on loopback.
    pub fn command(&self, host: &str, program: impl AsRef<OsStr>) -> Command {
        if is_served() && host != "admin" {
            self.daemon(host, |_| ());
        }
        self.command_alone(host, program)
    }

    /// Looks at the daemon of the machine `host`, which is started the first time.
    pub fn daemon<T>(&self, host: &str, look: impl FnOnce(&mut Daemon) -> T) -> T {
        let start = || Daemon::start(&mut self.command_alone(host, HYLOCK));
        look(self.daemons.lock().unwrap().entry(host.into()).or_insert_with(start))
    }

    fn command_alone(&self, host: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env("HYLOCK_HOST", host)
            .env("HYLOCK_STATE_DIR", self.path(format!("state-{host}")))
            .env("HYLOCK_LISTEN", "127.0.0.1:0")
            .env("HYLOCK_WATCHDOG", "off")
            .env_remove("HYLOCK_NO_NETWORK")
            .stdin(Stdio::null());
        command
    }

    /// `hylock` with these arguments, on the machine `host`.
    pub fn hylock<S: AsRef<OsStr>>(
        &self,
        host: &str,
        arguments: impl IntoIterator<Item = S>,
    ) -> Command {
        let mut command = self.command(host, HYLOCK);
        command.args(arguments);
        command
    }

    /// Runs `hylock` to its end, on the machine `admin`.
    pub fn run<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Outcome {
        finish(&mut self.hylock("admin", arguments))
    }

    /// What `hylock status --json` says of [`SPACE`].
    pub fn status(&self) -> Value {
        self.run(["status", SPACE, "--json"]).json()
    }

    /// What it says of one lock.
    pub fn lock_status(&self, lock: &str) -> Value {
        self.run(["status", "--json", "--", SPACE, lock]).json()["locks"][0].take()
    }

    /// The names and contents of the folder's files, to show that nothing has changed.
    pub fn fingerprint(&self) -> Vec<(PathBuf, u64)> {
        let entries = std::fs::read_dir(self.folder.path()).unwrap().flatten();
        let mut files: Vec<_> = entries
            .filter(|entry| !entry.file_name().to_string_lossy().starts_with("state-"))
            .map(|entry| (entry.file_name().into(), digest(&entry.path())))
            .collect();
        files.sort();
        files
    }
}

/// A hash of a regular file's contents, or 0 for anything else.
pub fn digest(path: &Path) -> u64 {
    if !path.is_file() {
        return 0;
    }
    let mut hasher = DefaultHasher::new();
    std::fs::read(path).unwrap().hash(&mut hasher);
    hasher.finish()
}

/// Runs `command` to its end.
pub fn finish(command: &mut Command) -> Outcome {
    start(command).finish()
}

/// Runs `command` to its end, with `input` on stdin.
pub fn finish_with_input(command: &mut Command, input: &[u8]) -> Outcome {
    let mut running = start(command.stdin(Stdio::piped()));
    // It may end without reading it all.
    let _ = running.child.stdin.take().unwrap().write_all(input);
    running.finish()
}

/// Starts `command`. Its output goes to files, which never block it and can be read meanwhile.
pub fn start(command: &mut Command) -> Running {
    let [stdout, stderr] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    let append = |path: &Path| std::fs::File::options().append(true).open(path).unwrap();
    let child = command.stdout(append(stdout.path())).stderr(append(stderr.path())).spawn();
    Running { child: child.unwrap(), stdout: stdout.into_file(), stderr: stderr.into_file() }
}

/// A process, killed on drop.
pub struct Running {
    pub child: Child,
    stdout: std::fs::File,
    stderr: std::fs::File,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stdout)).into()
    }

    /// What it has complained of so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stderr)).into()
    }

    /// Closes its stdin, and waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        Outcome {
            code: status.code(),
            signal: status.signal(),
            bytes: contents(&self.stdout),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn contents(mut file: &std::fs::File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

/// How a process ended.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// Its stdout, exactly.
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Outcome {
        assert_eq!(self.code, Some(code), "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Ended with `code`, naming `cause` and then, after `help:`, `remedy`.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str, remedy: &str) -> Outcome {
        let (what, help) = self.stderr.split_once("\nhelp: ").unwrap_or((&self.stderr, ""));
        assert!(what.contains(cause), "no {cause:?} in: {}", self.stderr);
        assert!(help.contains(remedy), "no {remedy:?} in the help of: {}", self.stderr);
        self.exits(code)
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeds().stdout).unwrap()
    }
}

/// Polls until `check` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((started.elapsed() / 10).min(Duration::from_millis(50)));
    }
}

/// Polls until `check` holds.
#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}
