//! Other programs: finding them, and running them for no longer than the benchmark runs.

use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal};

/// For steps that take a moment on an idle machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Turns Ctrl-C into an error of the next [`check_interrupt`], so that files and mounts are removed.
pub fn catch_interrupts() -> Result<()> {
    for signal in [Signal::INT, Signal::TERM] {
        signal_hook::flag::register(signal.as_raw(), IS_INTERRUPTED.clone())?;
    }
    Ok(())
}

pub fn check_interrupt() -> Result<()> {
    ensure!(!IS_INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Where `program` is. `packages` are the Debian packages to suggest.
pub fn find(program: &str, packages: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Debian puts some in sbin, beside a bin that is on everyone's PATH.
    let mut places = (std::env::split_paths(&path))
        .flat_map(|folder| [folder.join(program), folder.with_file_name("sbin").join(program)]);
    places.find(|it| it.is_file()).with_context(|| {
        format!("`{program}` is not on PATH\nhelp: on Debian, `apt-get install {packages}`")
    })
}

/// Runs a command to its end, which must be a success.
pub fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?}: {}\n{}", output.status, complaint.trim());
    Ok(())
}

/// Repeats `attempt` until it succeeds.
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        check_interrupt()?;
        match attempt() {
            Err(_) if began.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_micros(200).max(began.elapsed() / 10));
            }
            outcome => return outcome.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}

/// Addresses on loopback that were free a moment ago.
pub fn free_addresses(count: usize) -> Result<Vec<SocketAddr>> {
    let listeners: Vec<_> =
        (0..count).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).collect();
    listeners.into_iter().map(|listener| Ok(listener?.local_addr()?)).collect()
}

/// A child that is killed when this is dropped, or when the thread that started it dies.
pub struct Process(Child);

impl Process {
    /// A command to give to [`Process::start`].
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.args(["--role", "tethered", "--"]).arg(program);
        // Ctrl-C is for the benchmark, which then ends the rest in order.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null());
        command
    }

    pub fn start(command: &mut Command) -> Result<Process> {
        Ok(Process(command.spawn().with_context(|| format!("cannot start {command:?}"))?))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(rustix::process::kill_process(Pid::from_child(&self.0), signal)?)
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Waits for an exit that is on its way.
    pub fn finish(mut self) -> Result<()> {
        let status = wait_for("an exit", || self.0.try_wait()?.context("it still runs"))?;
        ensure!(status.success(), "a process ended with {status}");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Becomes the program of a [`Process::command`].
pub fn become_tethered(words: &[OsString]) -> Result<()> {
    let (program, arguments) = words.split_first().context("no program")?;
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    Err(Command::new(program).args(arguments).exec()).context(format!("cannot run {program:?}"))
}
