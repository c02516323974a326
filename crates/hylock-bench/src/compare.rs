//! Runs workloads on systems, in interleaved rounds.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::crew::Crew;
use crate::report::Report;
use crate::site::Site;
use crate::systems::System;
use crate::workloads::{BURST, Workload};
use crate::{floor, process, slow_disk};

/// What the user asked for.
pub struct Plan {
    pub rounds: u32,
    pub length: Duration,
    /// Empty for all that are installed.
    pub systems: Vec<String>,
    pub workloads: Vec<String>,
}

impl Plan {
    pub fn has_system(&self, name: &str) -> bool {
        self.systems.is_empty() || self.systems.iter().any(|it| it == name)
    }

    fn has_workload(&self, name: &str) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|it| it == name)
    }
}

/// Whether `what` was found. If not, that is an error where it was asked for by name.
pub fn is_found(what: &str, found: Result<()>, is_asked_for: bool) -> Result<bool> {
    match found {
        Ok(()) => return Ok(true),
        Err(why) if is_asked_for => bail!("{what} is missing: {why:#}"),
        Err(why) => eprintln!("{what} is missing, and is left out: {why:#}"),
    }
    Ok(false)
}

pub fn run(
    site: &Site,
    plan: &Plan,
    systems: &'static [System],
    workloads: &[Workload],
    has_floor: bool,
) -> Result<Report> {
    let mut workloads: Vec<_> = workloads.iter().filter(|it| plan.has_workload(it.name)).collect();
    if workloads.iter().any(|it| it.is_slow())
        && !is_found("the slow disk", slow_disk::install(), !plan.workloads.is_empty())?
    {
        workloads.retain(|it| !it.is_slow());
    }

    let mut crews = Vec::new();
    'systems: for system in systems.iter().filter(|it| plan.has_system(it.name)) {
        for is_slow in [false, true] {
            if !workloads.iter().any(|it| it.suits(system) && it.is_slow() == is_slow) {
                continue;
            }
            let mut site =
                site.part(&format!("{}{}", system.name, if is_slow { "-slow" } else { "" }))?;
            if workloads.iter().any(|it| it.name == "many") && !is_slow {
                site.names_held = BURST;
            }
            if !is_found(system.name, (system.find)(&site), !plan.systems.is_empty())? {
                continue 'systems;
            }
            let crew = Crew::start(system, &site, is_slow);
            crews.push(crew.with_context(|| format!("{} did not start", system.name))?);
        }
    }
    if has_floor {
        floor::start(site)?;
    }

    let mut report = Report::default();
    for round in 0..plan.rounds as usize {
        eprintln!("round {} of {}", round + 1, plan.rounds);
        for workload in &workloads {
            let mut crews: Vec<_> = crews.iter_mut().filter(|it| it.can_run(workload)).collect();
            // Systems take turns to go first.
            let first = round.checked_rem(crews.len()).unwrap_or(0);
            crews.rotate_left(first);
            for crew in crews {
                process::check_interrupt()?;
                let system = crew.system.name;
                let sample = (crew.run(workload, plan.length * workload.stretch))
                    .with_context(|| format!("{system} failed in `{}`", workload.name))?;
                report.add(workload.name, system, sample);
            }
        }
        for (name, measure) in floor::ALL.into_iter().filter(|_| has_floor) {
            let sample = measure(site, plan.length).with_context(|| format!("`{name}` failed"))?;
            report.add(name, floor::NAME, sample);
        }
    }
    Ok(report)
}
