//! Signal masks and dispositions. Nothing here installs a handler.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, mem, ptr};

use rustix::process::Signal;

use crate::check;

static STARTED_IGNORING_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so only a constructor sees what the caller chose.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        STARTED_IGNORING_SIGPIPE.store(is_ignored(Signal::PIPE), Ordering::Relaxed);
    }
    note
};

/// The signal with this number, real-time ones included.
pub fn from_number(number: i32) -> Option<Signal> {
    if (libc::SIGRTMIN()..=libc::SIGRTMAX()).contains(&number) {
        // SAFETY: this is the range that libc leaves to applications.
        return Some(unsafe { Signal::from_raw_unchecked(number) });
    }
    Signal::from_named_raw(number)
}

/// The signals that a thread blocks.
#[derive(Clone, Copy)]
pub struct Mask(libc::sigset_t);

impl Mask {
    /// Blocks every signal in this thread, and returns the mask that it had.
    pub fn block_all() -> Mask {
        Mask::all().apply(libc::SIG_SETMASK)
    }

    /// Has `command` start with no signal blocked, whatever the thread that spawns it blocks.
    pub fn clear_in(command: &mut Command) {
        let clear = || {
            Mask::none().restore();
            Ok(())
        };
        // SAFETY: setting the mask is safe between fork and exec.
        unsafe { command.pre_exec(clear) };
    }

    /// Makes this the thread's mask again.
    pub fn restore(&self) {
        self.apply(libc::SIG_SETMASK);
    }

    fn all() -> Mask {
        let mut mask = Mask::none();
        // SAFETY: the set is live.
        unsafe { libc::sigfillset(&mut mask.0) };
        mask
    }

    fn none() -> Mask {
        // SAFETY: on Linux, zeros are the empty set.
        Mask(unsafe { mem::zeroed() })
    }

    fn only(signal: Signal) -> Mask {
        let mut mask = Mask::none();
        // SAFETY: the set is live.
        unsafe { libc::sigaddset(&mut mask.0, signal.as_raw()) };
        mask
    }

    fn apply(&self, how: libc::c_int) -> Mask {
        let mut old = Mask::none();
        // SAFETY: both sets are live. It fails only for a wrong `how`.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut old.0) };
        old
    }
}

/// What a program's caller chose for signals, to be passed on to a command.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: Mask,
    ignores_children: bool,
}

impl Inherited {
    /// Blocks every signal, and lets this process wait for its children. Call it with one thread.
    pub fn set_aside() -> Inherited {
        let inherited =
            Inherited { mask: Mask::block_all(), ignores_children: is_ignored(Signal::CHILD) };
        set_ignored(Signal::CHILD, false);
        inherited
    }

    /// Brings the caller's choices back.
    pub fn restore(&self) {
        set_ignored(Signal::CHILD, self.ignores_children);
        set_ignored(Signal::PIPE, STARTED_IGNORING_SIGPIPE.load(Ordering::Relaxed));
        self.mask.restore();
    }

    /// Becomes `command`, with the caller's choices. It returns only if it cannot.
    pub fn exec(self, command: &mut Command) -> io::Error {
        // The standard library resets SIGPIPE, and runs this afterwards.
        let restore = move || {
            self.restore();
            Ok(())
        };
        // SAFETY: `restore` makes only async-signal-safe calls.
        unsafe { command.pre_exec(restore) }.exec()
    }
}

/// A descriptor from which a process reads signals that it blocks.
#[derive(Debug)]
pub struct SignalFd(OwnedFd);

/// A signal that has arrived.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// Which.
    pub signal: Signal,
    /// Whether the kernel made it, as it does for a terminal.
    pub is_from_kernel: bool,
    /// Whether a process sent it.
    pub is_from_process: bool,
    /// That process, if so.
    pub sender: u32,
}

impl Arrival {
    /// Whether anyone meant it as a signal, which news of input on a socket is not.
    pub fn is_sent(&self) -> bool {
        self.is_from_kernel || self.is_from_process
    }
}

impl SignalFd {
    /// For every signal.
    pub fn all() -> io::Result<SignalFd> {
        SignalFd::new(Mask::all())
    }

    /// For one signal.
    pub fn only(signal: Signal) -> io::Result<SignalFd> {
        SignalFd::new(Mask::only(signal))
    }

    /// For those of `signals` that are not ignored, which it blocks in this thread. Also returns
    /// the mask that the thread had.
    pub fn divert(signals: &[Signal]) -> io::Result<(SignalFd, Mask)> {
        let mut mask = Mask::none();
        for signal in signals.iter().filter(|&&signal| !is_ignored(signal)) {
            // SAFETY: the set is live.
            unsafe { libc::sigaddset(&mut mask.0, signal.as_raw()) };
        }
        Ok((SignalFd::new(mask)?, mask.apply(libc::SIG_BLOCK)))
    }

    fn new(mask: Mask) -> io::Result<SignalFd> {
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is live, and nothing else owns the new descriptor.
        Ok(SignalFd(unsafe { OwnedFd::from_raw_fd(check(libc::signalfd(-1, &mask.0, flags))?) }))
    }

    /// The next signal, without waiting.
    pub fn take(&self) -> Option<Arrival> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut bytes).ok()?;
        // SAFETY: the structure is all integers, so any bytes are valid.
        let info: libc::signalfd_siginfo = unsafe { mem::transmute(bytes) };
        Some(Arrival {
            signal: from_number(info.ssi_signo as i32)?,
            is_from_kernel: info.ssi_code == libc::SI_KERNEL,
            is_from_process: [libc::SI_USER, libc::SI_QUEUE, libc::SI_TKILL]
                .contains(&info.ssi_code),
            sender: info.ssi_pid,
        })
    }
}

impl AsFd for SignalFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether this blocked signal was pending. If so, it is consumed.
pub fn take_pending(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `timespec`, which means "do not wait".
    let no_wait: libc::timespec = unsafe { mem::zeroed() };
    // SAFETY: the set and the time are live, and the details may be null.
    unsafe { libc::sigtimedwait(&Mask::only(signal).0, ptr::null_mut(), &no_wait) > 0 }
}

/// If this blocked signal is pending, lets it do what it does by default: end or stop the process.
pub fn suffer_pending(signal: Signal) {
    set_ignored(signal, false);
    Mask::only(signal).apply(libc::SIG_UNBLOCK).restore();
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: with no new action, this only fills in the old one.
    unsafe { libc::sigaction(signal.as_raw(), ptr::null(), &mut action) };
    action.sa_sigaction == libc::SIG_IGN
}

/// Has this process ignore a signal, or take its default action.
pub fn set_ignored(signal: Signal, is_ignored: bool) {
    let disposition = if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(signal.as_raw(), disposition) };
}
