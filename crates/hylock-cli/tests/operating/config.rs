//! The daemon's command line and file.

use crate::common::{Rig, SPACE, finish, start};
use crate::support::{DIST, await_log, daemon_command, ready};

#[test]
fn a_check_judges_the_file_and_starts_nothing() {
    let rig = Rig::empty();
    let sample = format!("{DIST}/hylock.toml");
    assert!(
        rig.run(["daemon", "--check", "--config", &sample]).succeeds().stdout.contains("is valid")
    );
    assert_eq!(std::fs::read_dir(rig.path("")).unwrap().count(), 0);

    rig.run(["daemon", "--check", "--config", "absent"]).fails(78, "\"absent\"", "--config");
    rig.run(["daemon", "--check", "--config", "/dev/zero"]).fails(78, "over 1 MiB", "path");
    let mut check = rig.hylock("ada", ["daemon", "--check"]);
    finish(check.env("HYLOCK_WATCHDOG", "of")).fails(64, "HYLOCK_WATCHDOG", "auto, off");
    let mut daemon = daemon_command(&rig, "log = \"info\"\nwatchdgo = \"off\"\n");
    finish(&mut daemon).fails(78, "line 2: unknown field `watchdgo`", "spelling");
    finish(daemon.arg("--check")).fails(78, "line 2", "spelling");
}

#[test]
fn an_option_beats_a_variable_which_beats_the_file() {
    for (option, variable, expected) in
        [(None, "", "file"), (None, "var", "var"), (Some("opt"), "var", "opt")]
    {
        let rig = Rig::new();
        let mut daemon = daemon_command(&rig, "host = \"file\"");
        daemon.env("HYLOCK_HOST", variable).args(option.map(|it| format!("--host={it}")));
        let _daemon = ready(start(&mut daemon));
        assert_eq!(rig.status()["hosts"][0]["name"], expected);
    }
}

#[test]
fn the_files_lockspaces_are_joined_and_one_that_is_missing_stops_no_other() {
    let rig = Rig::new();
    let [space, absent] = [SPACE, "absent.locks"].map(|name| rig.path(name));
    let config = format!("[[lockspace]]\npath = {absent:?}\n[[lockspace]]\npath = {space:?}\n");
    std::fs::write(rig.path("file"), config).unwrap();
    let daemon =
        ready(start(&mut rig.hylock("ada", ["daemon", "--watchdog=off", "--config=file"])));
    await_log(&daemon, "absent.locks");
}

#[test]
fn a_metrics_port_in_use_stops_the_start_before_anything_is_joined() {
    let rig = Rig::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!("metrics = \"{}\"", taken.local_addr().unwrap());
    finish(&mut daemon_command(&rig, &config)).fails(69, "cannot serve metrics", "another");
    assert_eq!(rig.status()["hosts"], serde_json::json!([]));
}
