//! The `hylock` program. The library decides; this crate parses arguments and prints.

mod areas;
mod check;
mod convert;
mod daemon;
mod demo;
mod doctor;
mod dump;
mod duration;
mod evict;
mod exit;
mod fence;
mod forget;
mod format;
mod generate;
mod host_options;
mod interrupt;
mod log;
mod lookout;
mod output;
mod progress;
mod reload;
mod run;
mod status;
mod text;
mod top;
mod value;
mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use host_options::HostOptions;

/// Locks for Linux hosts that share a disk.
///
/// A lockspace (SPACE) is a file or block device that every host can read and write. Nothing else
/// is needed: no daemon, no root and no configuration.
#[derive(Parser)]
#[command(name = "hylock", version, max_term_width = 100, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    host: HostOptions,
}

const EXAMPLES: &str = "\
Examples:
  hylock demo
  hylock format /shared/jobs.locks
  hylock run /shared/jobs.locks nightly -- ./backup.sh
  hylock status /shared/jobs.locks";

#[derive(Subcommand)]
enum Command {
    Demo(demo::Arguments),
    Format(format::Arguments),
    Run(run::Arguments),
    Status(status::Arguments),
    Top(top::Arguments),
    Watch(watch::Arguments),
    Value(value::Arguments),
    Evict(evict::Arguments),
    Fence(fence::Arguments),
    Forget(forget::Arguments),
    Check(check::Arguments),
    Doctor(doctor::Arguments),
    Daemon(daemon::Arguments),
    Reload(reload::Arguments),
    Convert(convert::Arguments),
    Dump(dump::Arguments),
    Generate(generate::Arguments),
}

/// [`Arguments`] with no other command. Building their parsers would take `run` longer than its lock.
#[derive(Parser)]
struct RunAlone {
    #[command(subcommand)]
    command: OnlyRun,

    #[command(flatten)]
    host: HostOptions,
}

#[derive(Subcommand)]
enum OnlyRun {
    Run(run::Arguments),
}

impl From<RunAlone> for Arguments {
    fn from(RunAlone { command: OnlyRun::Run(run), host }: RunAlone) -> Arguments {
        Arguments { command: Command::Run(run), host }
    }
}

// `run` forks, so no thread may start before a command does.
fn main() -> ExitCode {
    if let Some(code) = hylock_daemon::guard::main_if_asked() {
        return code;
    }
    let arguments = RunAlone::try_parse().map(Arguments::from).or_else(|_| Arguments::try_parse());
    let Arguments { command, host } = match arguments {
        Ok(arguments) => arguments,
        Err(error) => return exit::report_usage(&error),
    };
    // The daemon starts a log of its own, and the demo tells its own story.
    if !matches!(command, Command::Daemon(_) | Command::Demo(_))
        && let Err(error) = log::start(matches!(&command, Command::Run(run) if run.verbose))
    {
        return ExitCode::from(exit::report(&error.into()));
    }
    let outcome = match command {
        Command::Format(arguments) => format::main(arguments),
        Command::Run(arguments) => run::main(arguments, &host),
        Command::Status(arguments) => status::main(arguments),
        Command::Top(arguments) => top::main(arguments, &host),
        Command::Watch(arguments) => watch::main(arguments, &host),
        Command::Value(arguments) => value::main(arguments, &host),
        Command::Evict(arguments) => evict::main(arguments, &host),
        Command::Fence(arguments) => fence::main(arguments, &host),
        Command::Forget(arguments) => forget::main(arguments, &host),
        Command::Doctor(arguments) => doctor::main(arguments, &host),
        Command::Reload(arguments) => reload::main(arguments, &host),
        Command::Daemon(arguments) => daemon::main(arguments, &host),
        Command::Check(arguments) => check::main(arguments, &host),
        Command::Convert(arguments) => convert::main(arguments),
        Command::Dump(arguments) => dump::main(arguments),
        Command::Generate(arguments) => generate::main(arguments),
        Command::Demo(arguments) => demo::main(arguments),
    };
    outcome.unwrap_or_else(|error| ExitCode::from(exit::report(&error)))
}
