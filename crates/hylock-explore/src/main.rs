//! Explores scenarios, and shows how any of them breaks a promise.

use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use hylock_explore::{Outcome, Report, explore, scenarios};

/// Runs hylock's protocol on two or three hosts, in every order of events within bounds.
///
/// Succeeds only if every scenario is exhausted, keeps every promise and reaches its landmarks.
#[derive(Parser)]
struct Args {
    /// Which to explore, instead of all.
    #[arg(value_parser = PossibleValuesParser::new(scenarios().iter().map(|it| it.name)))]
    scenario: Vec<String>,
    /// Cut a scenario off once it needs about this much memory.
    #[arg(long, default_value_t = 4000)]
    megabytes: usize,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let is_wanted = |name| args.scenario.is_empty() || args.scenario.iter().any(|it| it == name);
    let mut code = ExitCode::SUCCESS;
    for scenario in scenarios().iter().filter(|it| is_wanted(it.name)) {
        println!("{}: {scenario}", scenario.name);
        let Report { outcome, states, cores } = explore(scenario, args.megabytes);
        if outcome != Outcome::Exhausted {
            code = ExitCode::FAILURE;
        }
        let verdict = match outcome {
            Outcome::Exhausted => "exhausted".into(),
            Outcome::Missed(landmarks) => format!("exhausted, but NEVER REACHED {landmarks:?}"),
            Outcome::CutOff => "CUT OFF\nhelp: raise --megabytes".into(),
            Outcome::Violated(violation, trace) => {
                trace.iter().for_each(|line| println!("    {line}"));
                format!("VIOLATION: {violation}")
            }
        };
        println!("  {states} states, {cores} of one host: {verdict}");
    }
    code
}
