//! The programs that run on the rig's machines.

mod command;
mod held;
mod hog;
mod host;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::dice::Dice;
use crate::record::{self, Grant, HoldId, Mode, Writer};

/// The locks of the random workload.
pub const LOCKS: [&str; 6] = ["north", "east", "south", "west", "up", "down"];

/// How often a holder with this much work writes that it is still working.
fn tick(work: Duration) -> Duration {
    Duration::from_millis(if work < Duration::from_secs(60) { 25 } else { 100 })
}

#[derive(clap::Subcommand)]
pub enum Holder {
    /// A library host. It takes orders on stdin: `keep LOCK`, `churn LOCK` or `mix SEED`.
    Host,
    /// Calls `hylock run` over and over, at random.
    Runs { seed: u64 },
    /// Calls `hylock run` once, with a command that never ends.
    Run { lock: String },
    /// The command under `hylock run`.
    Work(command::Work),
    /// Uses up a resource.
    Hog(hog::Hog),
}

impl Holder {
    pub fn run(self) -> Result<()> {
        match self {
            Holder::Host => host::serve(),
            Holder::Runs { seed } => command::run_at_random(seed),
            Holder::Run { lock } => command::run_for_good(&lock),
            Holder::Work(work) => work.run(),
            Holder::Hog(hog) => hog.run(),
        }
    }
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name} is not set\nhelp: let the rig start this"))
}

fn writer() -> Result<Writer> {
    Writer::open(&PathBuf::from(variable("TORTURE_RECORDS")?), &variable("HYLOCK_HOST")?)
}

/// Ends this process once the rig has gone, even if that was killed.
fn end_with_rig() {
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(0);
    });
}

fn note_grant(writer: &Writer, at: record::Time, grant: Grant) -> HoldId {
    let id = HoldId(rustix::thread::gettid().as_raw_pid(), at.as_nanos() as u64);
    writer.write_at(at, record::Event::Granted(id, grant));
    id
}

fn letters(mode: Mode) -> String {
    mode.to_possible_value().expect("no mode is skipped").get_name().into()
}

fn any_mode(dice: &mut Dice) -> Mode {
    use Mode::{Cr, Cw, Ex, Nl, Pr, Pw};
    dice.pick(&[Nl, Cr, Cw, Pr, Pr, Pw, Pw, Ex, Ex, Ex, Ex])
}
