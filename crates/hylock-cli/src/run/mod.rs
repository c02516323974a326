//! `hylock run`: a guard and a node that watch each other, and the command between them.
//!
//! ```text
//! hylock            the guard: what the user started, and a subreaper        guard/, relay.rs
//! |- signal-probe   tells signals to the guard from signals to its group     probe.rs
//! `- hylock-node    the lockspace's member; own group, also a subreaper      node/, attempt.rs
//!    |- COMMAND     forked at the start, and held at a gate until granted    gate.rs
//!    `- hylock-replay   minds --replay, while a dead host's journal needs it replay.rs
//! ```
//!
//! Invariants:
//! - The lock is released, or the slot marked STOPPED, only when a subreaper has no child left.
//! - The command, or a replay, starts only after the guard has laid its tripwires and lit its fuse.

mod attempt;
mod gate;
mod guard;
mod job;
mod line;
mod node;
mod probe;
mod relay;
mod replay;
mod tell;
mod wires;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use hylock::disk::{Access, Disk};
use hylock::guard::{Instant, Member, Post, Tree};
use hylock::{Error, FormatOptions, Mode, NAME_MAX, Options, Timings, admin, clock};
use hylock_sys::signal::Inherited;
use rustix::process::{WaitId, WaitIdOptions, getpid, set_child_subreaper, waitid};

use crate::host_options::HostOptions;
use crate::{duration, exit, progress};
use guard::{Guard, Parts};
use job::Job;
pub use tell::describe;

const AFTER_HELP: &str = "\
The command gets HYLOCK_TOKEN, a number above that of every earlier conflicting holder, and
HYLOCK_ABANDONED, which is 1 if a writer may have died holding the lock and 0 otherwise. With
--journal it gets HYLOCK_JOURNAL.

Exit status: the command's own, or 128+N if signal N killed it; 1 (see -E) on a conflict or timeout;
69 if the command cannot be run; 75 if the lock was lost; other errors follow sysexits.h.";

/// Run a command while holding a lock, as flock(1) does on one machine
///
/// The lock is held until the command and every process that it started have ended. If the lock is
/// lost, they are ended before any other host can get it.
#[derive(clap::Args)]
#[command(args_override_self = true, after_help = AFTER_HELP)]
#[command(override_usage = "hylock run [OPTIONS] <SPACE> <LOCK> -- <COMMAND>...\n       \
                            hylock run [OPTIONS] <SPACE> <LOCK> -c <LINE>")]
pub struct Arguments {
    /// Be the only holder [default]
    #[arg(short = 'x', long, visible_short_alias = 'e', overrides_with_all = ["shared", "mode"])]
    exclusive: bool,

    /// Hold it together with other readers
    #[arg(short, long, overrides_with_all = ["exclusive", "mode"])]
    shared: bool,

    /// Hold it in any of the six modes: null, concurrent-read, concurrent-write, shared,
    /// protected-write or exclusive
    #[arg(long, value_name = "M", overrides_with_all = ["exclusive", "shared"])]
    mode: Option<Mode>,

    /// Fail instead of waiting
    #[arg(short, long, visible_alias = "nb", alias = "nonblocking")]
    nonblock: bool,

    /// Fail after this long: seconds, or a duration such as 2m; 0 means -n
    #[arg(short = 'w', long, visible_alias = "wait", value_name = "SECS")]
    #[arg(value_parser = duration::parse, allow_hyphen_values = true)]
    timeout: Option<Duration>,

    /// The exit code for a conflict or a timeout
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = exit::CONFLICT)]
    conflict_exit_code: u8,

    /// Make the lockspace, with default size and timings, if there is none
    #[arg(long)]
    create: bool,

    /// Where the command keeps its journal, in up to 32 bytes, such as 'wal/{id}'
    ///
    /// Unless the command exits with 0, the lock then stays taken until some host's --replay has
    /// succeeded. {id} becomes this host's id, so that no later run uses the same journal. The
    /// command finds the result in HYLOCK_JOURNAL.
    #[arg(long, value_name = "POINTER")]
    journal: Option<OsString>,

    /// Replay a dead host's journal with this line of shell, which exits with 0 once it has
    ///
    /// It gets HYLOCK_JOURNAL, HYLOCK_DEAD_HOST, HYLOCK_DEAD_HOST_ID and HYLOCK_SPACE. It may be
    /// cut short or run twice, and must succeed if the journal is clean or missing.
    #[arg(long, value_name = "LINE")]
    replay: Option<OsString>,

    /// Say what happens, on stderr
    #[arg(long)]
    pub verbose: bool,

    /// Run this line with $SHELL, in place of COMMAND
    #[arg(short = 'c', long = "command", value_name = "LINE", conflicts_with = "words")]
    line: Option<OsString>,

    /// The lockspace
    space: PathBuf,

    /// The lock's name: any text of up to 255 bytes
    lock: String,

    /// The program and its arguments
    #[arg(value_name = "COMMAND", required_unless_present = "line", trailing_var_arg = true)]
    words: Vec<OsString>,
}

/// What the user asked for.
struct Plan {
    space: PathBuf,
    lock: String,
    mode: Mode,
    is_try: bool,
    started_at: Instant,
    give_up_at: Instant,
    conflict_code: u8,
    is_verbose: bool,
    /// Whether to say what a wait is for.
    explains_waits: bool,
    words: Vec<OsString>,
    journal: Option<OsString>,
    replay: Option<OsString>,
    options: Options,
    /// `run`'s own process, if all its descendants are to be the command's, and otherwise 0.
    sole_ancestor: u32,
    timings: Timings,
}

pub fn main(mut arguments: Arguments, host: &HostOptions) -> anyhow::Result<ExitCode> {
    // A name that starts with `-` takes one `--`, and the parser leaves the command's own.
    if matches!(&arguments.words[..], [first, _, ..] if first == "--") {
        arguments.words.remove(0);
    }
    if !(1..=NAME_MAX).contains(&arguments.lock.len()) {
        return Err(Error::BadName { length: arguments.lock.len() }.into());
    }
    if arguments.replay.as_ref().is_some_and(|line| line.as_bytes().trim_ascii().is_empty()) {
        let cause = "--replay is empty, and would pass every journal as replayed";
        return Err(exit::Usage { cause, help: "give it a line of shell, or leave it out" }.into());
    }
    if arguments.create {
        arguments.options(host).check()?;
        let mut display = progress::Display::default();
        let usual = FormatOptions::default();
        admin::create_if_missing_with_progress(&arguments.space, &usual, |it| display.show(it))?;
    }
    hylock_sys::use_one_heap();
    // Not kept open: closing it can wait for the storage, which would delay the guard's death.
    let superblock = Disk::open(&arguments.space, Access::Write)?.superblock()?;
    let mut plan = arguments.into_plan(host, superblock.timings);
    let guard = Post::with_leash(&superblock).and_then(|(post, leash)| {
        let signals = Inherited::set_aside();
        let this = Member::this_process()?;
        let (job, mut tree) = (Job::of(&this), Tree::new(this));
        let any_child = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let has_strangers = waitid(WaitId::All, any_child).is_ok();
        if has_strangers {
            tree.disown_present();
        } else {
            plan.sole_ancestor = std::process::id();
        }
        set_child_subreaper(Some(getpid()))?;
        let (line, far_end) = line::pair()?;
        let mut line = Some(line);
        let node = hylock_sys::fork(|| {
            drop(line.take());
            node::main(&plan, job, signals, leash, far_end).unwrap_or_else(cannot_start)
        })?;
        let line = line.expect("only the child takes it");
        let Plan { space, timings, .. } = plan;
        Guard::new(Parts { post, line, space, timings, job, tree, has_strangers, node })
    });
    Ok(ExitCode::from(guard.map_or_else(cannot_start, Guard::run)))
}

fn shell() -> OsString {
    std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into())
}

fn cannot_start(error: io::Error) -> u8 {
    exit::say(format_args!(
        "cannot start the processes that guard the command: {error}\n\
         help: check the limits on processes and open files, that /proc is mounted, and that \
         Linux is 5.9 or later"
    ));
    exit::OS
}

impl Arguments {
    fn options(&self, host: &HostOptions) -> Options {
        match &self.journal {
            Some(pointer) => host.options().journal(pointer.as_bytes()),
            None => host.options(),
        }
    }

    fn into_plan(self, host: &HostOptions, timings: Timings) -> Plan {
        let options = self.options(host);
        let shown = self.line.iter().chain(&self.words).map(|word| word.to_string_lossy());
        let label = shown.collect::<Vec<_>>().join(" ");
        let words = match self.line {
            Some(line) => vec![shell(), "-c".into(), line],
            None => self.words,
        };
        let is_try = self.nonblock || self.timeout == Some(Duration::ZERO);
        let started_at = clock::now();
        let timeout = self.timeout.filter(|timeout| !timeout.is_zero());
        let options = options.holder(std::process::id(), &label).wait_for_slot(!is_try);
        Plan {
            space: self.space,
            lock: self.lock,
            mode: self.mode.unwrap_or(if self.shared { Mode::Shared } else { Mode::Exclusive }),
            is_try,
            started_at,
            give_up_at: timeout.map_or(Instant::NEVER, |timeout| started_at + timeout),
            conflict_code: self.conflict_exit_code,
            is_verbose: self.verbose,
            explains_waits: self.verbose || io::stderr().is_terminal(),
            words,
            journal: self.journal,
            replay: self.replay,
            options,
            sole_ancestor: 0,
            timings,
        }
    }
}
