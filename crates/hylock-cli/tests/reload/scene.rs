//! A daemon whose binary and configuration a test can replace.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use hylock::client::Operator;
use hylock::{Error, Lock, Mode, Options, Space};
use rustix::process::{Pid, Signal, kill_process};

use crate::common::*;

/// What the daemon's refusals exit with.
pub const REFUSED: i32 = 69;

/// A lease so long that a test can act in the middle of a handover.
pub const ROOMY: &str = "--hosts 4 --locks 1500 --beat 200ms --lease 60s --grace 1s";

pub struct Scene {
    pub daemon: Running,
    pub rig: Rig,
}

impl Scene {
    pub fn new() -> Scene {
        Scene::formatted(ROOMY)
    }

    pub fn formatted(flags: &str) -> Scene {
        Scene::in_rig(Rig::empty(), flags)
    }

    pub fn in_rig(rig: Rig, flags: &str) -> Scene {
        rig.run(["format", SPACE].into_iter().chain(flags.split_whitespace())).succeeds();
        std::fs::write(rig.path("hylock.toml"), "").unwrap();
        std::os::unix::fs::symlink(HYLOCK, rig.path("hylock")).unwrap();
        let mut command = rig.command("ada", rig.path("hylock"));
        command.args(["daemon", "--config", "hylock.toml"]).env("HYLOCK_WATCHDOG", "off");
        let scene = Scene { daemon: start(command.env_remove("HYLOCK_HOST")), rig };
        wait_until("the daemon to listen", || Operator::connect(&scene.options("ada")).is_ok());
        // Its socket gets its permissions after that.
        Operator::ping(&scene.options("ada"), PATIENCE).unwrap();
        scene
    }

    pub fn options(&self, machine: &str) -> Options {
        let state = self.rig.path(format!("state-{machine}"));
        Options::new().host(machine).state_dir(state).listen("127.0.0.1:0".parse().unwrap())
    }

    /// A new client of the daemon.
    pub fn client(&self) -> Space {
        self.options("ada").open_timeout(self.rig.path(SPACE), PATIENCE).unwrap()
    }

    /// A host on another machine.
    pub fn bob(&self) -> Space {
        let options = self.options("bob").without_guard();
        options.open_timeout(self.rig.path(SPACE), PATIENCE).unwrap()
    }

    pub fn begin_reload(&self) -> Running {
        start(&mut self.rig.hylock("ada", ["reload"]))
    }

    pub fn reload(&self) -> Outcome {
        self.finish_reload(self.begin_reload())
    }

    /// Asks again for as long as it is put off.
    pub fn finish_reload(&self, reload: Running) -> Outcome {
        let mut first = Some(reload);
        wait_for("a reload", || {
            let outcome = first.take().unwrap_or_else(|| self.begin_reload()).finish();
            (!is_put_off(&outcome.stderr)).then_some(outcome)
        })
    }

    /// How often the log says that a new program has taken over.
    pub fn reloads(&self) -> usize {
        self.daemon.stderr().matches("reloaded from version").count()
    }

    /// The log is written after the answer is sent.
    #[track_caller]
    pub fn assert_reloads(&self, count: usize) {
        wait_until("the log", || self.reloads() >= count);
        assert_eq!(self.reloads(), count);
    }

    /// The same after a SIGHUP, which is sent again whenever the log says that it was put off.
    #[track_caller]
    pub fn assert_reloads_by_signal(&self, count: usize) {
        let mut sent_again = 0;
        wait_until("a reload", || {
            let log = self.daemon.stderr();
            let after = log.split("reloaded from version").nth(count - 1).unwrap_or_default();
            if after.lines().filter(|line| is_put_off(line)).count() > sent_again {
                sent_again += 1;
                self.signal(Signal::HUP);
            }
            self.reloads() >= count
        });
        assert_eq!(self.reloads(), count);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.daemon.child), signal).unwrap();
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.rig.path(name), text).unwrap();
    }

    pub fn wait_for_file(&self, name: &str) {
        wait_until(name, || self.rig.path(name).exists());
    }

    /// Points the daemon's path at `binary`, as an upgrade would.
    pub fn install(&self, binary: impl AsRef<Path>) {
        std::os::unix::fs::symlink(binary, self.rig.path("hylock.new")).unwrap();
        std::fs::rename(self.rig.path("hylock.new"), self.rig.path("hylock")).unwrap();
    }

    /// Installs a binary that runs `script`, and then becomes hylock. It is the shell, which takes
    /// the first argument, `daemon`, for its script.
    ///
    /// `has_state` is true in the probe that is made while the daemon is paused.
    pub fn install_script(&self, script: &str) {
        finish(self.rig.command("ada", "cp").args(["--remove-destination", "/bin/sh", "shell"]))
            .succeeds();
        let has_state = r#"[ "$HYLOCK_HANDOVER" = probe ] && grep -qa paused_at /dev/stdin"#;
        let text =
            format!("has_state() {{ {has_state}; }}\n{script}\nexec '{HYLOCK}' daemon \"$@\"");
        self.write("daemon", &text);
        self.install("shell");
    }

    /// Runs `act` while a reload has the daemon paused, and then lets it succeed or fail.
    pub fn during_pause<T>(&self, succeeds: bool, act: impl FnOnce() -> T) -> T {
        let end = if succeeds { "" } else { "exit 1" };
        self.install_script(&format!(
            "if has_state; then\n touch paused; until [ -e go ]; do sleep 0.01; done; {end}\nfi"
        ));
        let reload = wait_for("the pause", || {
            let mut reload = self.begin_reload();
            wait_until("paused", || self.rig.path("paused").exists() || !reload.is_running());
            (!is_put_off(&reload.stderr())).then_some(reload)
        });
        assert!(self.rig.path("paused").exists(), "{}", reload.stderr());
        let acted = act();
        self.write("go", "");
        reload.finish().exits(if succeeds { 0 } else { REFUSED });
        acted
    }

    pub fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.daemon.pid()).into()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("the daemon's log:\n{}", self.daemon.stderr());
        }
    }
}

/// Whether a refusal is for slow I/O or a busy machine, which no test can rule out.
pub fn is_put_off(refusal: &str) -> bool {
    refusal.contains("help: reload again when") || refusal.contains("help: reload when")
}

pub fn take(space: &Space, name: &str) -> Lock {
    space.lock_timeout(name, Mode::Exclusive, PATIENCE).unwrap()
}

/// Asks for them all at once, so that they share their writes.
pub fn take_many(space: &Space, names: &[String]) -> Vec<Lock> {
    let take_all = |names: &[String]| {
        let asked: Vec<_> = names.iter().map(|name| Asked::new(space, name)).collect();
        asked.into_iter().map(Asked::granted).collect::<Vec<_>>()
    };
    names.chunks(2000).flat_map(take_all).collect()
}

pub fn is_busy(space: &Space, name: &str) -> bool {
    match space.try_lock(name, Mode::Exclusive) {
        Err(Error::Busy) => true,
        other => other.map(|_| false).unwrap(),
    }
}

/// A request that has been sent.
pub struct Asked<'a> {
    request: Pin<Box<dyn Future<Output = hylock::Result<Lock>> + 'a>>,
    lock: Option<Lock>,
}

impl<'a> Asked<'a> {
    pub fn new(space: &'a Space, name: &'a str) -> Asked<'a> {
        let request = Box::pin(space.lock_async(name, Mode::Exclusive));
        let mut asked = Asked { request, lock: None };
        asked.is_granted();
        asked
    }

    /// One that the daemon has put in its queue.
    pub fn queued(space: &'a Space, name: &'a str) -> Asked<'a> {
        let asked = Asked::new(space, name);
        // The daemon answers this after it has read the request.
        wait_until("the daemon to answer", || space.stats().joins > 0);
        asked
    }

    pub fn is_granted(&mut self) -> bool {
        if self.lock.is_none()
            && let Poll::Ready(lock) =
                self.request.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            self.lock = Some(lock.unwrap());
        }
        self.lock.is_some()
    }

    pub fn granted(mut self) -> Lock {
        wait_until("a grant", || self.is_granted());
        self.lock.unwrap()
    }
}
