//! The torture and the drills, briefly. They test the `hylock` that was built beside them, so run
//! them with `cargo test --workspace -- --ignored`, or after `cargo build`.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use hylock_torture::record::{Event, Reader};
use hylock_torture::wait;
use rustix::process::{Pid, Signal, kill_process};

fn torture(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hylock-torture"));
    command.args(words.split(' '));
    command
}

/// Whether it succeeded, and all that it printed.
fn outcome(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
    (output.status.success(), printed)
}

#[test]
#[ignore = "needs root"]
fn random_faults_break_no_promise() {
    let (has_passed, printed) = outcome(&mut torture("run --seconds 30 --seed 3"));
    assert!(has_passed && printed.contains(" fault: "), "{printed}");
}

#[test]
#[ignore = "needs root"]
fn every_drill_passes_at_short_timings() {
    let (has_passed, printed) = outcome(&mut torture("drill --short"));
    assert!(has_passed, "{printed}");
    assert_eq!(printed.lines().filter(|line| line.starts_with("pass ")).count(), 11, "{printed}");
}

#[test]
#[ignore = "needs root"]
fn hosts_with_separate_lockspaces_are_caught() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = torture("run --seconds 5 --split --records");
    let (has_passed, printed) = outcome(command.arg(folder.path().join("records")));
    assert!(!has_passed, "{printed}");
    for rule in ["Overlap", "Token", "Value"] {
        assert!(printed.contains(&format!("BROKEN {rule}")), "{printed}");
    }
}

#[test]
#[ignore = "needs root"]
fn an_interrupt_amid_faults_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let records = folder.path().join("records");
    let mut command = torture("run --seconds 200 --records");
    command.arg(&records).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut run = command.spawn().unwrap();
    let (mut reader, mut faults) = (Reader::new(&records), 0);
    let has_begun = wait::until("faults", Duration::from_secs(180), || {
        let records = reader.read().unwrap_or_default();
        faults += records.iter().filter(|it| matches!(it.event, Event::Fault(_))).count();
        Ok(faults >= 3)
    });
    let name = format!("hylock-torture-{}-", run.id());
    let before = traces(&name);
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    let mut complaint = String::new();
    run.stderr.take().unwrap().read_to_string(&mut complaint).unwrap();
    assert!(!run.wait().unwrap().success());

    has_begun.unwrap();
    assert!(complaint.contains("interrupted") && !complaint.contains("cannot"), "{complaint}");
    assert_eq!(before, ["folder", "mount", "loop device", "server", "holder"]);
    // A loop device lets go of its file a moment after its last user has.
    wait::insist(|| traces(&name).is_empty());
    assert_eq!(traces(&name), [""; 0]);
}

/// The kinds of thing that bear a rig's name.
fn traces(name: &str) -> Vec<&'static str> {
    let bears = |file: &Path| {
        fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(name))
    };
    let entries = |folder| fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path());
    let any = |folder, file| entries(folder).any(|entry| bears(&entry.join(file)));
    let found = [
        ("folder", entries("/dev/shm").any(|path| path.to_string_lossy().contains(name))),
        ("mount", bears("/proc/self/mounts".as_ref())),
        ("loop device", any("/sys/block", "loop/backing_file")),
        ("server", any("/proc", "cmdline")),
        ("holder", any("/proc", "cgroup")),
    ];
    found.into_iter().filter(|it| it.1).map(|it| it.0).collect()
}
