//! The benchmark as a user runs it, on a machine without sanlock. No time is judged.

use std::process::{Command, Output};

fn bench(arguments: &[&str]) -> (Output, String) {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_hylock-bench"));
    command.env("PATH", folder.path()).arg("--dir").arg(folder.path()).args(arguments);
    let output = command.output().unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "it left files behind");
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    (output, errors)
}

#[test]
fn it_measures_what_is_installed_and_says_what_is_not() {
    let (output, errors) = bench(&["--json", "--rounds", "2", "--seconds", "0.01"]);
    assert!(output.status.success(), "{errors}");
    assert!(errors.contains("sanlock is missing, and is left out"), "{errors}");

    let rows: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    let names: Vec<_> =
        rows.iter().map(|row| ["workload", "system"].map(|it| row[it].as_str().unwrap())).collect();
    let library = ["same", "turns", "fresh"].map(|it| [it, "library"]);
    let floor = ["write", "row-read", "tcp-round-trip", "unix-round-trip"].map(|it| [it, "floor"]);
    assert_eq!(names, [&library[..], &floor[..]].concat());
    for row in &rows {
        let [rate, p50, p99] =
            ["ops_per_s", "p50_us", "p99_us"].map(|it| row[it].as_f64().unwrap());
        assert!(rate > 0.0 && p50 > 0.0 && p99 >= p50, "{row}");
        assert_eq!(row.as_object().unwrap().len(), 5);
    }
}

#[test]
fn a_missing_system_that_was_asked_for_is_an_error() {
    let (output, errors) = bench(&["--systems", "sanlock"]);
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(errors.contains("sanlock is missing") && errors.contains("apt-get"), "{errors}");
}
