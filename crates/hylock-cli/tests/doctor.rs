//! `hylock doctor`. What needs a kernel of its own, such as NFS and multipath, is in hylock-guests.

mod common;

use std::process::{Command, Stdio};

use common::{Rig, Running, SPACE, digest, finish, start, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

struct Report(Value);

impl Report {
    #[track_caller]
    fn of(doctor: Running, is_fit: bool) -> Report {
        let outcome = doctor.finish().exits(if is_fit { 0 } else { 1 });
        let report = Report(serde_json::from_str(&outcome.stdout).unwrap());
        assert_eq!(report.0["fit"], is_fit);
        report
    }

    #[track_caller]
    fn says(&self, severity: &str, check: &str, words: &str) -> &Report {
        let is_it = |it: &Value| {
            it["severity"] == severity && it["check"] == check && it.to_string().contains(words)
        };
        assert!(self.0["findings"].as_array().unwrap().iter().any(is_it), "{:#}", self.0);
        self
    }
}

fn doctor(rig: &Rig, host: &str, line: &str) -> Running {
    start(&mut rig.hylock(host, ["doctor", "--json"].into_iter().chain(line.split(' '))))
}

/// Holds the lock named after `host` until its stdin is closed.
fn holder(rig: &Rig, host: &str, flags: &[&str]) -> Running {
    let mut command = rig.hylock(host, flags);
    // Slow writes would turn it to the network, and a doctor may not wait for such a host's pulse.
    command.env("HYLOCK_OVERLOAD", "off");
    let holder = start(command.args(["run", SPACE, host, "--", "cat"]).stdin(Stdio::piped()));
    wait_until("the lock", || rig.lock_status(host)["state"] == "locked");
    holder
}

fn wait_for_doctor(rig: &Rig) {
    wait_until("a doctor", || rig.status()["locks"].to_string().contains("hylock doctor"));
}

#[test]
fn a_busy_lockspace_is_fit_and_is_left_as_it_was() {
    let rig = Rig::new();
    let holders = [holder(&rig, "ada", &[]), holder(&rig, "bob", &["--no-network"])];
    let before = rig.status();
    Report::of(doctor(&rig, "doc", SPACE), true)
        .says("ok", "visibility", "ada")
        .says("ok", "visibility", "bob")
        .says("ok", "peers", "ada")
        .says("note", "peers", "bob")
        .says("ok", "slots", "6 of 8")
        .says("ok", "writing", "joined");
    let after = rig.status();
    assert_eq!((&after["locks"], &after["space"]), (&before["locks"], &before["space"]));
    for holder in holders {
        assert_eq!(holder.finish().succeeds().stderr, "");
    }
}

#[test]
fn a_local_file_is_a_warning_which_strict_counts_as_unfit() {
    let rig = Rig::new();
    let output = rig.run(["doctor", SPACE]).succeeds().stdout;
    assert!(output.contains("WARNING  file-system") && output.contains("\nFit: 0 failures"));
    assert!(rig.run(["doctor", SPACE, "--strict"]).exits(1).stdout.contains("\nNot fit: "));
}

#[test]
fn storage_with_no_lockspace_is_examined_and_not_written() {
    let rig = Rig::empty();
    rig.run(["doctor", "absent"]).fails(66, "no lockspace", "mounted");
    rig.run(["doctor", "/dev/null"]).exits(66);
    common::plant::resize(rig.path("sparse"), 1 << 20);
    let before = rig.fingerprint();
    Report::of(doctor(&rig, "doc", "sparse"), false)
        .says("warning", "allocation", "0 of the file's 1048576 bytes")
        .says("failure", "lockspace", "format");
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn the_last_slot_is_spared_and_none_is_a_failure() {
    let rig = Rig::formatted("--hosts 2 --locks 10 --beat 100ms");
    let _ada = holder(&rig, "ada", &[]);
    Report::of(doctor(&rig, "doc", SPACE), true).says("note", "writing", "last slot");
    assert_eq!(rig.status()["hosts"].as_array().unwrap().len(), 1);
    let _bob = holder(&rig, "bob", &[]);
    Report::of(doctor(&rig, "doc", SPACE), false).says("failure", "slots", "0 of 2");
}

#[test]
fn a_copy_of_a_busy_lockspace_is_unfit_and_is_not_written() {
    let rig = Rig::formatted("--hosts 4 --locks 10 --beat 100ms --lease 3s");
    let _ada = holder(&rig, "ada", &[]);
    std::fs::copy(rig.path(SPACE), rig.path("copy")).unwrap();
    let before = digest(&rig.path("copy"));
    Report::of(doctor(&rig, "doc", "copy"), false).says("failure", "visibility", "is a copy");
    assert_eq!(digest(&rig.path("copy")), before);
}

#[test]
fn a_pair_passes_on_one_lockspace_and_leaves_nothing() {
    let rig = Rig::new();
    let doctors = ["ada", "bob"].map(|host| doctor(&rig, host, "test.locks --pair"));
    for (doctor, other) in doctors.into_iter().zip(["bob", "ada"]) {
        Report::of(doctor, true)
            .says("warning", "pair", "at once, 50 times, but on one machine")
            .says("warning", "pair", other);
    }
    assert_eq!(rig.status()["locks"], json!([]));
}

#[test]
fn a_pair_fails_on_two_copies() {
    let rig = Rig::new();
    std::fs::copy(rig.path(SPACE), rig.path("copy")).unwrap();
    let doctors = [SPACE, "copy"].map(|path| doctor(&rig, path, &format!("{path} --pair -w 2")));
    for doctor in doctors {
        Report::of(doctor, false).says("failure", "pair", "different copies");
    }
}

#[test]
fn an_interrupted_doctor_leaves_in_good_order() {
    let rig = Rig::new();
    let waiting = doctor(&rig, "doc", "test.locks --pair");
    wait_for_doctor(&rig);
    kill_process(Pid::from_child(&waiting.child), Signal::TERM).unwrap();
    assert_eq!(waiting.finish().signal, Some(Signal::TERM.as_raw()));
    let status = rig.status();
    assert_eq!((&status["hosts"][0]["state"], &status["locks"]), (&json!("left"), &json!([])));
}

#[test]
#[ignore = "needs root"]
fn a_peer_that_cannot_be_reached_is_named() {
    let rig = Rig::new();
    let mut command = rig.command("ada", "unshare");
    let line = "ip link set lo up; exec \"$0\" run test.locks job cat";
    let _ada = start(command.args(["-n", "sh", "-c", line, common::HYLOCK]).stdin(Stdio::piped()));
    wait_until("the lock", || rig.lock_status("job")["state"] == "locked");
    Report::of(doctor(&rig, "doc", SPACE), true).says("warning", "peers", r#"reach \"ada\""#);
}

/// The file `cached`, which shows [`SPACE`] through a cache that nothing about it gives away.
struct CachingPath<'a> {
    rig: &'a Rig,
    device: String,
    servers: Vec<Running>,
}

impl CachingPath<'_> {
    fn new(rig: &Rig) -> CachingPath<'_> {
        let attached = finish(rig.command("admin", "losetup").args(["--find", "--show", SPACE]));
        let device: String = attached.succeeds().stdout.trim().into();
        let serve = format!("nbdkit -f -U nbd -P nbdkit file {device}");
        let mut path = CachingPath { rig, device, servers: Vec::new() };
        std::fs::write(rig.path("cached"), "").unwrap();
        for line in [&*serve, "nbdfuse -C 1 -P nbdfuse cached --unix nbd"] {
            let (program, arguments) = line.split_once(' ').unwrap();
            path.servers.push(start(rig.command("admin", program).args(arguments.split(' '))));
            wait_until(program, || rig.path(program).exists());
        }
        path
    }

    fn expire(&self) {
        finish(Command::new("blockdev").args(["--flushbufs", &self.device])).succeeds();
    }
}

impl Drop for CachingPath<'_> {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.rig.path("cached")).status();
        self.servers.clear();
        let _ = Command::new("losetup").args(["--detach", &self.device]).status();
    }
}

#[test]
#[ignore = "needs root"]
fn a_pair_fails_if_one_path_shows_writes_a_little_late() {
    let rig = Rig::formatted("--hosts 4 --locks 10 --beat 100ms --sector-size 4096");
    let mut direct = doctor(&rig, "ada", "test.locks --pair");
    wait_for_doctor(&rig);
    let path = CachingPath::new(&rig);
    let mut cached = doctor(&rig, "bob", "cached --pair");
    wait_until("the doctors", || {
        path.expire();
        !direct.is_running() && !cached.is_running()
    });
    for doctor in [direct, cached] {
        Report::of(doctor, false).says("failure", "pair", "each missed a write");
    }
}
