//! The `hylock-torture` program.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hylock_torture::check::History;
use hylock_torture::drills::Drills;
use hylock_torture::holders::Holder;
use hylock_torture::record::Reader;
use hylock_torture::storm::{Storm, judge};
use hylock_torture::wait;
use tempfile::TempDir;

/// Real hylock processes under faults, judged by their holders' own records. It needs root.
#[derive(Parser)]
enum Cli {
    /// Throw random faults at library hosts and loops of `hylock run`, at short timings.
    Run {
        #[command(flatten)]
        storm: Storm,
        #[command(flatten)]
        paths: Paths,
    },
    /// Throw one chosen fault at a time, at default timings, and measure what happens.
    Drill {
        #[command(flatten)]
        drills: Drills,
        #[command(flatten)]
        paths: Paths,
    },
    /// Judge a finished run again. In an unfinished one, holders at work would pass for dead.
    Check { records: PathBuf },
    #[command(subcommand, hide = true)]
    Holder(Holder),
}

#[derive(clap::Args)]
struct Paths {
    /// The program to test [default: the `hylock` beside this program]
    #[arg(long)]
    hylock: Option<PathBuf>,
    /// A new folder to keep records and logs in [default: a temporary one, kept on failure]
    #[arg(long)]
    records: Option<PathBuf>,
}

impl Paths {
    fn serve(self, test: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<()> {
        ensure!(rustix::process::geteuid().is_root(), "the rig needs root\nhelp: use sudo");
        let hylock = self.hylock.unwrap_or(std::env::current_exe()?.with_file_name("hylock"));
        let hylock = hylock.canonicalize().with_context(|| {
            format!("cannot find {hylock:?}\nhelp: `cargo build` it, or give --hylock")
        })?;
        ensure!(hylock.ends_with("hylock"), "faults find their process by name: call it `hylock`");
        wait::catch_interrupts()?;
        if let Some(records) = self.records {
            return test(&hylock, &std::path::absolute(records)?);
        }
        let folder = TempDir::with_prefix("hylock-torture-")?;
        let records = folder.path().join("records");
        test(&hylock, &records).inspect_err(|_| {
            if !wait::is_interrupted() {
                eprintln!("The records are in {:?}.", folder.keep().join("records"));
            }
        })
    }
}

fn main() -> Result<()> {
    match Cli::parse() {
        Cli::Run { storm, paths } => paths.serve(|hylock, records| storm.run(hylock, records)),
        Cli::Drill { drills, paths } => paths.serve(|hylock, records| drills.run(hylock, records)),
        Cli::Check { records } => {
            let mut history = History::default();
            history.extend(Reader::new(&records).read()?)?;
            judge(&history)
        }
        Cli::Holder(holder) => holder.run(),
    }
}
