//! `hylock check`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use hylock::admin::{self, Checkup, FAULTS_MAX, Remedy};

use crate::host_options::HostOptions;
use crate::text::counted;
use crate::{exit, output, progress};

/// Look for damage, and mend what is safe to
///
/// This reads every sector, and is safe while hosts run. It exits with 0 if the lockspace is
/// healthy, and otherwise names each fault and exits with 65.
#[derive(clap::Args)]
pub struct Arguments {
    /// The lockspace
    space: PathBuf,

    /// Mend what can be while hosts run. Run one repair at a time, and no `forget` meanwhile
    #[arg(long)]
    repair: bool,
}

pub fn main(Arguments { space, repair }: Arguments, me: &HostOptions) -> anyhow::Result<ExitCode> {
    let mut display = progress::Display::default();
    let checkup = match repair {
        true => admin::repair(&space, &me.options(), |step| display.show(step))?,
        false => admin::check(&space, |step| display.show(step))?,
    };
    drop(display);
    let printed = print(&checkup, &space);
    if checkup.is_healthy() {
        printed?;
        return Ok(ExitCode::SUCCESS);
    }
    // A reader that stops early must not make damage pass for health.
    let count = counted((checkup.faults.len() + checkup.unreadable.len()) as u64, "fault");
    let more = if checkup.is_cut_short { " or more" } else { "" };
    let help = help(&checkup, &space, repair).join("\nhelp: ");
    exit::say(format_args!("the lockspace {space:?} has {count}{more}\nhelp: {help}"));
    Ok(ExitCode::from(exit::DATA))
}

fn print(checkup: &Checkup, space: &Path) -> io::Result<()> {
    let mut out = output::stdout();
    for fault in &checkup.repaired {
        writeln!(out, "{}: {}; repaired", fault.place, fault.damage)?;
    }
    for (fault, remedy) in &checkup.faults {
        let note = if *remedy == Remedy::Repair { "" } else { "; needs forget" };
        writeln!(out, "{}: {}{note}", fault.place, fault.damage)?;
    }
    for (row, error) in &checkup.unreadable {
        writeln!(out, "row {row}: {}", error.to_string().lines().next().unwrap_or_default())?;
    }
    if checkup.is_healthy() {
        writeln!(out, "The lockspace {space:?} is healthy")?;
    }
    out.flush()
}

fn help(checkup: &Checkup, space: &Path, has_repaired: bool) -> Vec<String> {
    let remedies: BTreeSet<Remedy> = checkup.faults.iter().map(|(_, remedy)| *remedy).collect();
    let repair = format!("`hylock check --repair {space:?}`");
    let mut lines = Vec::new();
    if remedies.contains(&Remedy::Repair) {
        lines.push(match has_repaired {
            true => "a live host mends its own cells, and asking it takes a free slot; see that \
                     `hylock status` shows both, and repair again"
                .into(),
            false => format!("{repair} is safe while hosts run"),
        });
    }
    if let Some(Remedy::Forget(slot)) = remedies.iter().find(|it| **it != Remedy::Repair) {
        lines.push(format!(
            "for each slot that needs it, once its host's machine is off or has restarted, run the \
             like of `hylock forget {space:?} slot:{slot}`, which skips the replay of any journal; \
             then {repair}"
        ));
    }
    if !checkup.unreadable.is_empty() {
        lines.push(
            "locks in a row that cannot be read wait for it; mend the storage, or stop every host \
             and make the lockspace anew with `hylock format --force`"
                .into(),
        );
    }
    if checkup.is_cut_short {
        lines.push(format!(
            "reading stopped after {FAULTS_MAX} faults; {repair} goes on from there"
        ));
    }
    lines
}
