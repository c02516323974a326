//! A real daemon for each machine that a test names.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use hylock::Options;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use crate::rig::{PATIENCE, Rig, eventually};

/// The machine of every [`Rig::child`].
pub const CHILDREN: &str = "children";

#[derive(Default)]
pub struct Machines(Mutex<BTreeMap<String, Arc<Daemon>>>);

impl Machines {
    pub fn options(&self, own: Options, name: &str, has_network: bool) -> Options {
        // No host of its own can start with this, so no test passes without its daemon.
        let options = own.state_dir("/dev/null/state");
        if Rig::of_parent().is_some() {
            return options;
        }
        options.socket(self.start(name, &format!("network = {has_network}")).socket())
    }

    pub fn have_daemons(&self) -> bool {
        true
    }

    pub fn prepare_child(&self, child: &mut Command) {
        child.env("HYLOCK_SOCKET", self.start(CHILDREN, "").socket());
    }

    /// The daemon of this machine, which gets `config` unless it is already running.
    pub fn start(&self, name: &str, config: &str) -> Arc<Daemon> {
        let mut daemons = self.0.lock().unwrap();
        daemons.entry(name.into()).or_insert_with(|| Arc::new(Daemon::new(name, config))).clone()
    }
}

pub struct Daemon {
    process: Mutex<std::process::Child>,
    /// Apart from the rig's, whose path may be too long for a socket.
    folder: TempDir,
}

impl Daemon {
    fn new(name: &str, config: &str) -> Daemon {
        let folder = tempfile::tempdir().unwrap();
        // As a host of its own does, it leaves when its last user has gone.
        let linger = if config.contains("linger") { "" } else { "linger = '0s'" };
        let config = format!("host = {name:?}\nlisten = '127.0.0.1'\n{linger}\n{config}");
        std::fs::write(folder.path().join("hylock.toml"), config).unwrap();
        let daemon = Daemon { process: Mutex::new(Daemon::spawn(&folder)), folder };
        daemon.wait_until_ready();
        daemon
    }

    fn spawn(folder: &TempDir) -> std::process::Child {
        Command::new(env!("CARGO_BIN_EXE_hylock"))
            .args(["daemon", "--config"])
            .arg(folder.path().join("hylock.toml"))
            .env_clear()
            .env("HYLOCK_STATE_DIR", folder.path())
            .env("HYLOCK_WATCHDOG", "off")
            .env("HYLOCK_LOG", "error")
            .stdin(Stdio::null())
            .spawn()
            .unwrap()
    }

    /// Once it has hung up, its socket has its permissions and this counts against no limit.
    fn wait_until_ready(&self) {
        let mut socket =
            eventually("the daemon listens", || UnixStream::connect(self.socket()).ok());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }

    pub fn folder(&self) -> PathBuf {
        self.folder.path().into()
    }

    pub fn socket(&self) -> PathBuf {
        self.folder().join("hylock.sock")
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.lock().unwrap())
    }

    /// Freezes it until the result is dropped.
    pub fn pause(&self) -> Paused {
        kill_process(self.pid(), Signal::STOP).unwrap();
        waitid(WaitId::Pid(self.pid()), WaitIdOptions::STOPPED).unwrap();
        Paused(self.pid())
    }

    pub fn kill(&self) {
        let mut process = self.process.lock().unwrap();
        process.kill().unwrap();
        process.wait().unwrap();
    }

    pub fn restart(&self) {
        // A guard that the last one was starting has its descriptors until the exec.
        let claim = File::open(self.socket().with_added_extension("lock")).unwrap();
        eventually("the socket is free", || claim.try_lock().ok());
        claim.unlock().unwrap();
        *self.process.lock().unwrap() = Daemon::spawn(&self.folder);
        self.wait_until_ready();
    }

    /// The memory that it has allocated and touched, in KiB.
    pub fn heap(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let rest = status.split_once("RssAnon:").unwrap().1;
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }
}

pub struct Paused(Pid);

impl Drop for Paused {
    fn drop(&mut self) {
        kill_process(self.0, Signal::CONT).unwrap();
    }
}

impl Drop for Daemon {
    /// Every test thus also shows that the daemon has kept nothing of its clients, and can stop.
    fn drop(&mut self) {
        let process = self.process.get_mut().unwrap();
        if std::thread::panicking() {
            let _ = process.kill().and_then(|()| process.wait());
        } else if process.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(process), Signal::TERM).unwrap();
            let stopping = KillOnDrop(process);
            assert!(eventually("the daemon stops", || stopping.0.try_wait().unwrap()).success());
        }
    }
}

struct KillOnDrop<'a>(&'a mut std::process::Child);

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
