//! hylock, its peers and the physical floor, side by side. `docs/performance.md` has the method.
//!
//! To add a system, list it in [`systems::PEERS`]; to add a workload, in [`workloads::PEERS`].

mod chart;
mod compare;
mod crew;
mod floor;
mod host;
mod ledger;
mod meter;
mod page;
mod process;
mod report;
mod site;
mod slow_disk;
mod systems;
mod targets;
mod wide;
mod workloads;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit};

use crate::compare::Plan;
use crate::site::Site;

/// Measures hylock beside its peers and the physical floor, on this machine.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// What to measure
    #[arg(default_value = "peers")]
    suites: Vec<Suite>,

    /// Fewer and shorter rounds, and smaller sizes
    #[arg(long)]
    quick: bool,

    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,

    /// Also put the tables into this Markdown page, and a chart beside it
    #[arg(long, value_name = "FILE")]
    page: Option<PathBuf>,

    /// A folder on the storage to measure. It needs direct I/O and 3 GiB
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,

    /// The hylock program [default: the one beside this, which `cargo run` builds first]
    #[arg(long, value_name = "FILE")]
    hylock: Option<PathBuf>,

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

    #[arg(long, hide = true)]
    role: Option<Role>,

    #[arg(last = true, hide = true, requires = "role")]
    words: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// hylock, its peers and the floor
    Peers,
    /// hylock with MANAGED on, off, and on with no network
    Managed,
    /// hylock in sanlock's place, beside sanlock
    DropIn,
    /// Every command and call, with more and more locks and hosts
    Wide,
}

/// The processes that a run starts.
#[derive(Clone, Copy, ValueEnum)]
enum Role {
    Host,
    Echo,
    Holder,
    Tethered,
}

fn system_names() -> PossibleValuesParser {
    PossibleValuesParser::new(systems::all().map(|it| it.name).chain([floor::NAME]))
}

fn workload_names() -> PossibleValuesParser {
    PossibleValuesParser::new(workloads::all().map(|it| it.name))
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
        Some(Role::Holder) => wide::holder::hold(&arguments.words),
        Some(Role::Tethered) => process::become_tethered(&arguments.words),
        None => measure(&arguments),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("hylock-bench: {error:#}");
    ExitCode::FAILURE
}

/// What a suite found.
#[derive(Default)]
struct Findings {
    /// Each with the name of its place in the page.
    tables: Vec<(&'static str, String)>,
    json: Vec<serde_json::Value>,
    chart: Option<String>,
}

fn measure(arguments: &Arguments) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("this is a debug build, and hylock will be slow: use `cargo run --release`");
    }
    let read =
        |path| std::fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"));
    let mut page = arguments.page.as_ref().map(read).transpose()?;
    let hylock = find_hylock(arguments)?;
    process::catch_interrupts()?;
    // A thousand flocks are as many descriptors.
    let files = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let mut json = Vec::new();
    for &suite in &arguments.suites {
        let (site, _folders) = Site::create(&arguments.dir, hylock.clone())?;
        let findings = run_suite(suite, &site, arguments)?;
        json.extend(findings.json);
        for (name, table) in &findings.tables {
            if !arguments.json {
                writeln!(std::io::stdout(), "{table}\n")?;
            }
            page = page.map(|page| page::replace(&page, name, table)).transpose()?;
        }
        if let Some((path, page)) = arguments.page.as_ref().zip(page.as_ref()) {
            std::fs::write(path, page)?;
            findings.chart.map(|it| std::fs::write(path.with_extension("svg"), it)).transpose()?;
        }
    }
    if arguments.json {
        writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&json)?)?;
    }
    Ok(())
}

fn run_suite(suite: Suite, site: &Site, arguments: &Arguments) -> Result<Findings> {
    let (rounds, milliseconds) = if arguments.quick { (3, 500) } else { (5, 2000) };
    let plan = Plan {
        rounds: arguments.rounds.unwrap_or(rounds),
        length: arguments.seconds.unwrap_or(Duration::from_millis(milliseconds)),
        systems: arguments.systems.clone(),
        workloads: arguments.workloads.clone(),
    };
    let (name, systems, workloads) = match suite {
        Suite::Peers => ("peers", systems::PEERS, workloads::PEERS),
        Suite::Managed => ("managed", systems::MANAGED, workloads::MANAGED),
        Suite::DropIn => ("drop-in", systems::DROP_IN, workloads::DROP_IN),
        Suite::Wide => return wide::run(site, arguments.quick),
    };
    let has_floor = suite == Suite::Peers && plan.has_system(floor::NAME);
    let names_held =
        if suite == Suite::DropIn { systems::drop_in::LEASES } else { site.names_held };
    let site = &Site { names_held, ..site.clone() };
    let rows = compare::run(site, &plan, systems, workloads, has_floor)?.rows();
    ensure!(
        !rows.is_empty(),
        "nothing to measure\nhelp: `{name}` has no such system with such a workload"
    );
    if let Some(warning) = report::warning(&rows) {
        eprintln!("{warning}");
    }
    let method = format!("Rounds: {} of {:?}. {}", plan.rounds, plan.length, site.describe());
    let mut tables = vec![(name, format!("{}\n\n{method}", report::table(&rows)))];
    let targets = if suite == Suite::DropIn { "drop-in-targets" } else { "targets" };
    tables.extend(targets::table(&rows).map(|table| (targets, table)));
    let json = rows.iter().map(serde_json::to_value).collect::<Result<_, _>>()?;
    Ok(Findings { tables, json, chart: (suite == Suite::Peers).then(|| chart::svg(&rows)) })
}

fn find_hylock(arguments: &Arguments) -> Result<PathBuf> {
    // `cargo run` has built only this program.
    if let (None, Some(cargo)) = (&arguments.hylock, std::env::var_os("CARGO")) {
        let mut build = Command::new(cargo);
        build.args(["build", "--package", "hylock-cli"]).current_dir(env!("CARGO_MANIFEST_DIR"));
        build.args((!cfg!(debug_assertions)).then_some("--release"));
        ensure!(build.status()?.success(), "cannot build hylock");
    }
    let beside = std::env::current_exe()?.with_file_name("hylock");
    let path = arguments.hylock.as_ref().unwrap_or(&beside);
    path.canonicalize().with_context(|| {
        format!("cannot find {path:?}\nhelp: build it, or say where it is with --hylock")
    })
}
