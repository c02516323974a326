//! Small lockspaces on real files, and hosts in this process or in children.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use hylock::disk::{Access, Buffer, Disk};
use hylock::{FormatOptions, Lock, Options, Space, Timings};
use hylock_core::Slot;
use hylock_core::format::{Heartbeat, Stage, Superblock, Verdict};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use crate::machines::Machines;

/// Far longer than anything that works takes.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// For waits that are meant to time out.
pub const MOMENT: Duration = Duration::from_millis(30);

const RIG_VARIABLE: &str = "HYLOCK_TEST_RIG";
const SAID: &str = "child says: ";

/// Quick beats, and a lease that outlasts [`PATIENCE`]: no test passes by waiting it out.
pub fn brisk() -> Timings {
    let long = PATIENCE * 5;
    let (beat, grace) = (Duration::from_millis(50), Duration::from_millis(500));
    Timings { beat, lease: long, grace, ride_through: long, keep: long, quarantine: None }
}

/// No beat falls within a test, so all I/O is the test's doing.
pub fn still() -> Timings {
    let long = PATIENCE * 60;
    Timings { beat: PATIENCE * 10, lease: long, ride_through: long, keep: long, ..brisk() }
}

/// A lease short enough to wait out.
pub fn mortal() -> Timings {
    let [lease, grace, ride_through] = [2, 2, 3].map(Duration::from_secs);
    Timings { lease, grace, ride_through, ..brisk() }
}

pub fn small(timings: Timings) -> FormatOptions {
    FormatOptions { hosts: 4, locks: Some(64), timings, ..FormatOptions::default() }
}

pub struct Rig {
    pub machines: Machines,
    pub folder: PathBuf,
    pub path: PathBuf,
    _cleanup: Option<tempfile::TempDir>,
}

impl Rig {
    pub fn new() -> Rig {
        Rig::with(&small(brisk()))
    }

    pub fn with_one_slot() -> Rig {
        Rig::with(&FormatOptions { hosts: 1, ..small(brisk()) })
    }

    pub fn with(options: &FormatOptions) -> Rig {
        let rig = Rig::unformatted();
        hylock::format(&rig.path, options).unwrap();
        rig
    }

    pub fn unformatted() -> Rig {
        // The system's temporary folder may have no direct I/O.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Rig::at(folder.path().into(), Some(folder))
    }

    fn at(folder: PathBuf, cleanup: Option<tempfile::TempDir>) -> Rig {
        Rig {
            machines: Machines::default(),
            path: folder.join("test.locks"),
            folder,
            _cleanup: cleanup,
        }
    }

    /// The parent's rig, if this process is a [`Rig::child`].
    pub fn of_parent() -> Option<Rig> {
        Some(Rig::at(std::env::var_os(RIG_VARIABLE)?.into(), None))
    }

    /// Each name is a machine of its own.
    pub fn options(&self, name: &str) -> Options {
        self.options_with(name, true)
    }

    pub fn options_with(&self, name: &str, has_network: bool) -> Options {
        self.machines.options(self.own_options(name), name, has_network)
    }

    /// For a host of its own, even where machines have daemons.
    pub fn own_options(&self, name: &str) -> Options {
        let loopback = "127.0.0.1:0".parse().unwrap();
        Options::new().host(name).listen(loopback).no_network(false).state_dir(self.state_dir(name))
    }

    pub fn state_dir(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.state"))
    }

    pub fn host(&self, name: &str) -> Space {
        self.options(name).open_timeout(&self.path, PATIENCE).unwrap()
    }

    /// For a slot whose last host may still be leaving, as a daemon does after its client has gone.
    pub fn successor(&self, name: &str) -> Space {
        self.options(name).wait_for_slot(true).open_timeout(&self.path, PATIENCE).unwrap()
    }

    pub fn hosts<const N: usize>(&self, names: [&str; N]) -> [Space; N] {
        names.map(|name| self.host(name))
    }

    /// Two parties for each way that a lock can pass: within a host, by network and by disk.
    pub fn for_each_route(test: impl Fn(&Space, &Space)) {
        for route in ["one host", "network", "disk"] {
            println!("route: {route}");
            let rig = Rig::new();
            let open = |name| rig.options_with(name, route != "disk").open(&rig.path).unwrap();
            let ada = open("ada");
            test(&ada, &if route == "one host" { ada.clone() } else { open("bob") });
        }
    }

    pub fn superblock(&self) -> Superblock {
        Disk::open(&self.path, Access::Read).unwrap().superblock().unwrap()
    }

    pub fn heartbeat(&self, slot: Slot) -> Heartbeat {
        let (disk, layout) =
            (Disk::open(&self.path, Access::Read).unwrap(), self.superblock().layout());
        eventually("a whole heartbeat", || {
            let mut buffer = Buffer::default();
            let scan = disk.perform(&layout.scan(), &mut buffer).unwrap();
            Heartbeat::decode(&layout, slot, (0, scan)).ok()
        })
    }

    /// Ends a host's lease at its next scan, as a breaker that found it dead would.
    pub fn condemn(&self, space: &Space) {
        let host = space.host_id().unwrap();
        let verdict =
            Verdict { generation: host.generation, stage: Stage::Breaking, ..Verdict::default() };
        let write = verdict.write(&self.superblock().layout(), host.slot);
        Disk::open(&self.path, Access::Write)
            .unwrap()
            .perform(&write, &mut Buffer::default())
            .unwrap();
    }

    /// Ends a holder's lease in a way that gives other hosts no right to its locks.
    pub fn roll_back(&self, lock: &Lock) {
        let slot = lock.space().host_id().unwrap().slot;
        let old = self.heartbeat(slot).write(&self.superblock().layout(), slot);
        let disk = Disk::open(&self.path, Access::Write).unwrap();
        while !lock.is_lost() {
            disk.perform(&old, &mut Buffer::default()).unwrap();
        }
    }

    /// Runs the calling test again in a new process, where [`Rig::of_parent`] gives this rig.
    pub fn child(&self) -> Child {
        self.child_with(&[])
    }

    pub fn child_with(&self, variables: &[(&str, &str)]) -> Child {
        let mut command = Command::new(std::env::current_exe().unwrap());
        self.machines.prepare_child(&mut command);
        let mut process = command
            .args([
                thread::current().name().unwrap(),
                "--exact",
                "--nocapture",
                "--include-ignored",
            ])
            .env(RIG_VARIABLE, &self.folder)
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, said) = mpsc::channel();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        thread::spawn(move || {
            let mut words = lines
                .map_while(Result::ok)
                .filter_map(|line| Some(line.split_once(SAID)?.1.to_owned()));
            words.try_for_each(|words| sender.send(words))
        });
        Child { process, said }
    }
}

/// A host in another process, which is killed when this is dropped.
pub struct Child {
    process: std::process::Child,
    said: Receiver<String>,
}

impl Child {
    /// The next thing that it passed to [`say`].
    pub fn hear(&self) -> String {
        self.said.recv_timeout(PATIENCE).expect("the child says something")
    }

    /// Ends its [`wait_for_parent`].
    pub fn go_on(&mut self) {
        writeln!(self.process.stdin.as_ref().unwrap()).unwrap();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    pub fn pause(&self) {
        rustix::process::kill_process(self.pid(), Signal::STOP).unwrap();
        rustix::process::waitid(WaitId::Pid(self.pid()), WaitIdOptions::STOPPED).unwrap();
    }

    pub fn resume(&self) {
        rustix::process::kill_process(self.pid(), Signal::CONT).unwrap();
    }

    pub fn has_exited(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().unwrap()
    }

    pub fn succeeds(mut self) {
        assert!(eventually("the child exits", || self.has_exited()).success());
    }

    pub fn kill(self) {}
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn say(words: impl std::fmt::Display) {
    println!("{SAID}{words}");
}

pub fn wait_for_parent() {
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "never: {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    eventually(what, || is_so().then_some(()));
}

/// The files under `folder`, at any depth.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// A future that has been polled once and had to wait, so its request is in the host's queue.
pub struct Waiting<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + Send + 'a>>,
    waker: Waker,
    wakes: Receiver<()>,
}

struct Bell(mpsc::Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

impl<'a, T> Waiting<'a, T> {
    #[track_caller]
    pub fn on(future: impl Future<Output = T> + Send + 'a) -> Waiting<'a, T> {
        let mut waiting = Waiting::unpolled(future);
        assert!(waiting.poll().is_pending(), "it did not have to wait");
        waiting
    }

    fn unpolled(future: impl Future<Output = T> + Send + 'a) -> Waiting<'a, T> {
        let (sender, wakes) = mpsc::channel();
        Waiting { future: Box::pin(future), waker: Arc::new(Bell(sender)).into(), wakes }
    }

    pub fn poll(&mut self) -> Poll<T> {
        self.future.as_mut().poll(&mut Context::from_waker(&self.waker))
    }

    /// Waits for its waker, without polling.
    #[track_caller]
    pub fn woken(&self) {
        self.wakes.recv_timeout(PATIENCE).expect("a wake-up");
    }

    /// Polls only when woken, as a runtime does.
    #[track_caller]
    pub fn finish(mut self) -> T {
        loop {
            if let Poll::Ready(output) = self.poll() {
                return output;
            }
            self.woken();
        }
    }
}

#[track_caller]
pub fn block_on<T>(future: impl Future<Output = T> + Send) -> T {
    Waiting::unpolled(future).finish()
}

/// Begins a call and drops it, almost always before the I/O that it needs has ended.
pub fn give_up<T>(future: impl Future<Output = T> + Send) {
    let _ = Waiting::unpolled(future).poll();
}

/// Asserts that a result is an error of the given shape.
macro_rules! assert_fails {
    ($result:expr, $error:pat $(if $guard:expr)?) => {
        match $result {
            Err($error) $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($error)),
        }
    };
}
pub(crate) use assert_fails;
