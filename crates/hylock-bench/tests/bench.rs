//! The benchmark as a user runs it, on a machine with none of the peers. No time is judged.

use std::path::Path;
use std::process::{Command, Output};

fn bench(arguments: &[&str]) -> (Output, String) {
    // Not in the build folder, whose path may be too long for a socket.
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_hylock-bench"));
    command.env("PATH", folder.path()).env_remove("CARGO");
    let output = command.arg("--dir").arg(folder.path()).args(arguments).output().unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0, "it left files behind");
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    (output, errors)
}

#[test]
fn it_measures_what_is_installed_and_says_what_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.md");
    std::fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/performance.md"), &page)
        .unwrap();
    let few = "--json --rounds 2 --seconds 0.01 --workloads same,turns,fresh,cli --page".split(' ');
    let (output, errors) = bench(&few.chain(page.to_str()).collect::<Vec<_>>());
    assert!(output.status.success(), "{errors}");
    for peer in ["sanlock", "etcd1", "etcd3", "redis", "flock", "python", "redis-py"] {
        assert!(errors.contains(&format!("{peer} is missing, and is left out")), "{errors}");
    }

    let rows: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    let names: Vec<_> =
        rows.iter().map(|row| ["workload", "system"].map(|it| row[it].as_str().unwrap())).collect();
    let hylock = ["same", "turns", "fresh", "cli"].map(|it| [[it, "library"], [it, "daemon"]]);
    let floor = ["write", "row-read", "tcp-round-trip", "unix-round-trip"].map(|it| [it, "floor"]);
    assert_eq!(names, [hylock.as_flattened(), &floor[..]].concat());
    for row in &rows {
        let [rate, p50, p99] =
            ["ops_per_s", "p50_us", "p99_us"].map(|it| row[it].as_f64().unwrap());
        assert!(rate > 0.0 && p50 > 0.0 && p99 >= p50, "{row}");
        assert_eq!(row.as_object().unwrap().len(), 5);
    }

    assert!(std::fs::read_to_string(&page).unwrap().contains("Rounds: 2 of 10ms."));
    let chart = std::fs::read_to_string(page.with_extension("svg")).unwrap();
    assert_eq!(chart.matches("<circle").count(), hylock.as_flattened().len());
}

#[test]
fn a_missing_system_that_was_asked_for_is_an_error() {
    let (output, errors) = bench(&["--systems", "sanlock"]);
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(errors.contains("sanlock is missing") && errors.contains("apt-get"), "{errors}");
}
