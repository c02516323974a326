//! Runs seeds until one breaks a promise, and then shows how.

use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clap::Parser;
use hylock_sim::{Options, Report, run_seed};

/// Runs hylock's protocol on a simulated disk, network and clocks, under random faults.
#[derive(Parser)]
struct Args {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run, counting up.
    #[arg(long, default_value_t = 1000)]
    runs: u64,
    /// Machines in every run, instead of a few.
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=4000))]
    hosts: Option<u16>,
    /// How many of the last lines of a failing run's trace to show.
    #[arg(long, default_value_t = 200)]
    lines: usize,
    /// Also say how often each rare thing happened.
    #[arg(long)]
    tally: bool,
    /// Seeds to run at once.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
}

fn main() -> ExitCode {
    let args = Args::parse();
    // A violation unwinds as a panic, and is reported below with its trace.
    std::panic::set_hook(Box::new(|_| {}));
    let options = Options { hosts: args.hosts.map(usize::from), trace_lines: 0 };
    let (next, first_failure) = (AtomicU64::new(0), AtomicU64::new(args.runs));
    let total = Mutex::new(Report::default());
    let work = || {
        while let run = next.fetch_add(1, Relaxed)
            && run < first_failure.load(Relaxed)
        {
            match run_seed(args.seed.wrapping_add(run), options) {
                Ok(report) => add(&mut total.lock().expect("adding never panics"), &report),
                Err(_) => drop(first_failure.fetch_min(run, Relaxed)),
            }
        }
    };
    std::thread::scope(|scope| (0..args.jobs).for_each(|_| drop(scope.spawn(work))));

    if first_failure.load(Relaxed) == args.runs {
        let Report { steps, grants, faults, simulated, tally, .. } =
            *total.lock().expect("all ended");
        if args.tally {
            print!("{tally}");
        }
        let hours = simulated.as_secs_f64() / 3600.0;
        println!(
            "{} runs passed: {steps} steps, {grants} grants, {faults} faults, {hours:.1} simulated hours",
            args.runs
        );
        return ExitCode::SUCCESS;
    }
    let seed = args.seed.wrapping_add(first_failure.load(Relaxed));
    let failure = run_seed(seed, Options { trace_lines: args.lines, ..options });
    let failure = failure.expect_err("a seed always gives the same run");
    failure.trace.iter().for_each(|line| println!("{line}"));
    let hosts = args.hosts.map_or(String::new(), |hosts| format!(" --hosts {hosts}"));
    println!("\nseed {seed} failed: {}", failure.message);
    println!("replay it with: hylock-sim --seed {seed} --runs 1{hosts}");
    ExitCode::FAILURE
}

fn add(total: &mut Report, run: &Report) {
    total.steps += run.steps;
    total.tally.add(&run.tally);
    total.grants += run.grants;
    total.faults += run.faults;
    total.simulated += run.simulated;
}
