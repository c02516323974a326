//! hylock, its peers and the physical floor, side by side. `docs/performance.md` has the method.
//!
//! To add a system, list it in [`systems::ALL`]; to add a workload, in [`workloads::ALL`].

mod crew;
mod floor;
mod host;
mod meter;
mod report;
mod site;
mod systems;
mod workloads;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValuesParser;
use clap::{Parser, Subcommand};

use crate::crew::Crew;
use crate::report::Report;
use crate::site::Site;

/// Measures hylock beside its peers and the physical floor, on this machine.
#[derive(Parser)]
#[command(version, disable_help_subcommand = true)]
struct Arguments {
    /// Fewer and shorter rounds
    #[arg(long)]
    quick: bool,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,

    /// A folder on the storage to measure. It needs direct I/O and 400 MiB
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,

    /// Only these, and fail if one is missing [default: all that are installed]
    #[arg(long, value_delimiter = ',', value_parser = system_names())]
    systems: Vec<String>,

    /// Only these [default: all]
    #[arg(long, value_delimiter = ',', value_parser = workload_names())]
    workloads: Vec<String>,

    /// How often each system runs each workload [default: 5, or 3 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,

    /// How long a round is; one of `fresh` is six times that [default: 2, or 0.5 with --quick]
    #[arg(long, value_parser = parse_seconds)]
    seconds: Option<Duration>,

    #[command(subcommand)]
    role: Option<Role>,
}

/// The processes that a run starts.
#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Host,
    #[command(hide = true)]
    Echo,
}

fn system_names() -> PossibleValuesParser {
    PossibleValuesParser::new(systems::ALL.iter().map(|it| it.name).chain([floor::NAME]))
}

fn workload_names() -> PossibleValuesParser {
    PossibleValuesParser::new(workloads::ALL.iter().map(|it| it.name))
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("use a number from 0.001 to 3600")
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match arguments.role {
        Some(Role::Host) => crew::serve(),
        Some(Role::Echo) => floor::echo(),
        None => compare(&arguments),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("hylock-bench: {error:#}");
    ExitCode::FAILURE
}

fn compare(arguments: &Arguments) -> Result<()> {
    let (rounds, length) = match arguments.quick {
        true => (3, Duration::from_millis(500)),
        false => (5, Duration::from_secs(2)),
    };
    let (rounds, length) =
        (arguments.rounds.unwrap_or(rounds), arguments.seconds.unwrap_or(length));
    let is_in = |list: &[String], name| list.is_empty() || list.iter().any(|it| it == name);
    if cfg!(debug_assertions) {
        eprintln!("this is a debug build, and hylock will be slow: use `cargo run --release`");
    }

    let (site, _folders) = Site::create(&arguments.dir)?;
    let mut crews = Vec::new();
    for system in systems::ALL.iter().filter(|it| is_in(&arguments.systems, it.name)) {
        match (system.install)(&site) {
            Ok(()) => crews.push(Crew::start(system, &site)?),
            Err(why) if arguments.systems.is_empty() => {
                eprintln!("{} is missing, and is left out: {why:#}", system.name);
            }
            Err(why) => bail!("{} is missing: {why:#}", system.name),
        }
    }

    let mut report = Report::default();
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for workload in workloads::ALL.iter().filter(|it| is_in(&arguments.workloads, it.name)) {
            // Systems take turns to go first.
            let count = crews.len();
            for index in (0..count).map(|index| (index + round as usize - 1) % count) {
                let crew = &mut crews[index];
                let sample = (crew.run(workload, length * workload.stretch))
                    .with_context(|| format!("{} failed in `{}`", crew.name, workload.name))?;
                report.add(workload.name, crew.name, sample);
            }
        }
        if is_in(&arguments.systems, floor::NAME) {
            for (name, measure) in floor::ALL {
                let sample = measure(&site, length).with_context(|| format!("`{name}` failed"))?;
                report.add(name, floor::NAME, sample);
            }
        }
    }

    let text = match arguments.json {
        true => report.json()?,
        false => format!("{}\n{}", report.table(), site.describe()),
    };
    writeln!(std::io::stdout(), "{text}")?;
    if let Some(warning) = report.warning() {
        eprintln!("{warning}");
    }
    Ok(())
}
