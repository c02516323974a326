//! A quick set of made-up runs. The `hylock-sim` program runs as many more as there is time for.

use std::process::Command;

use hylock_sim::{Options, Tally, run_seed};

#[test]
fn every_promise_holds_under_random_faults() {
    let (mut grants, mut faults, mut tally) = (0, 0, Tally::default());
    for seed in 0..1500 {
        let report = run_seed(seed, Options::default()).unwrap_or_else(|failure| {
            panic!("{}\nreplay it with: hylock-sim --seed {seed} --runs 1", failure.message)
        });
        (grants, faults) = (grants + report.grants, faults + report.faults);
        tally.add(&report.tally);
    }
    assert!(grants > 15_000 && faults > 1500, "too quiet: {grants} grants, {faults} faults");
    assert_eq!(tally.unreached(), [""; 0]);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let options = Options { trace_lines: usize::MAX, ..Options::default() };
    let trace = |seed| run_seed(seed, options).expect("it passes").trace;
    for seed in 0..10 {
        let first = trace(seed);
        assert!(first == trace(seed), "seed {seed} gave two traces");
        assert!(first != trace(seed + 1), "seed {seed} gave the next one's trace");
    }
}

#[test]
fn the_program_succeeds_when_every_seed_passes() {
    let mut program = Command::new(env!("CARGO_BIN_EXE_hylock-sim"));
    let output = program.args(["--seed", "7", "--runs", "20", "--jobs", "2"]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert_eq!(output.status.code(), Some(0), "{said}");
    assert!(said.starts_with("20 runs passed"), "{said}");
}
