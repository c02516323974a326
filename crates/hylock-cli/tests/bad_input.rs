//! Bad input gets an error that names its cause and its remedy, and changes nothing.

mod common;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use common::plant::{Planter, patch, resize};
use common::{Rig, SPACE, finish};
use serde_json::json;

/// Every command that opens a lockspace refuses `space` in the same way.
#[track_caller]
fn all_refuse(rig: &Rig, space: &str, code: i32, cause: &str, remedy: &str) {
    let before = rig.fingerprint();
    for command in [
        &["status", space][..],
        &["status", space, "db", "--json"],
        &["dump", space],
        &["forget", space, "0"],
        &["value", "get", space, "db"],
        &["value", "set", space, "db", "v"],
        &["run", space, "db", "--", "touch", "ran"],
    ] {
        rig.run(command).fails(code, cause, remedy);
        assert_eq!(rig.fingerprint(), before, "{command:?}");
    }
}

#[test]
fn a_missing_lockspace_is_never_created_unasked() {
    let rig = Rig::empty();
    for space in [SPACE, "unmounted/jobs.locks", "new\nline\x1b"] {
        all_refuse(&rig, space, 66, "there is no lockspace at", "storage is mounted");
    }
    assert!(rig.run(["status", "a\x1b[2J"]).stderr.contains(r#""a\u{1b}[2J""#));
}

#[test]
fn a_foreign_file_is_left_alone() {
    let rig = Rig::empty();
    for (name, contents) in [("empty", vec![]), ("short", vec![b'x']), ("zeros", vec![0; 99_999])] {
        std::fs::write(rig.path(name), contents).unwrap();
        all_refuse(&rig, name, 65, "is not a lockspace", "hylock format");
    }
    let before = rig.fingerprint();
    let create = ["run", "--create", "short", "db", "--", "true"];
    rig.run(create).fails(65, "is not a lockspace", "hylock format");
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn folders_and_pipes_are_refused_without_hanging() {
    let rig = Rig::empty();
    std::fs::create_dir(rig.path("folder")).unwrap();
    finish(rig.command("admin", "mkfifo").arg("pipe")).succeeds();
    all_refuse(&rig, "folder", 66, "is a folder", "file or block device");
    all_refuse(&rig, "pipe", 66, "is a pipe", "file or block device");
    rig.run(["format", "pipe", "--force"]).fails(66, "is a pipe", "file or block device");
}

#[test]
fn a_truncated_lockspace_is_refused() {
    let rig = Rig::new();
    for length in [rig.path(SPACE).metadata().unwrap().len() - 1, 4096] {
        resize(rig.path(SPACE), length);
        all_refuse(&rig, SPACE, 65, &format!("truncated: it has {length} of"), "format --force");
    }
}

#[test]
fn a_newer_format_is_refused() {
    let rig = Rig::new();
    for copy in [0, 4096] {
        patch(rig.path(SPACE), copy + 8, &[2]);
    }
    all_refuse(&rig, SPACE, 65, "has format version 2", "upgrade hylock");
}

#[test]
fn one_damaged_superblock_is_survived_and_two_are_refused() {
    let rig = Rig::new();
    patch(rig.path(SPACE), 100, b"rot");
    rig.run(["value", "set", SPACE, "db", "v"]).succeeds();
    patch(rig.path(SPACE), 4096 + 100, b"rot");
    all_refuse(&rig, SPACE, 65, "both superblocks", "format --force");
}

#[test]
fn a_lockspace_whose_superblocks_are_zeroed_is_called_damaged_and_not_foreign() {
    let rig = Rig::new();
    patch(rig.path(SPACE), 0, &[0; 8192]);
    for command in [&["check"][..], &["check", "--repair"], &["status"], &["dump"]] {
        rig.run(command.iter().chain([&SPACE])).fails(65, "both superblocks", "format --force");
    }
}

#[test]
fn a_name_past_the_limit_is_refused_before_joining() {
    let rig = Rig::new();
    let before = rig.fingerprint();
    for name in [String::new(), "x".repeat(256), "夜".repeat(86)] {
        let cause = format!("cannot be {} bytes long", name.len());
        for command in [
            &["status", SPACE, &name][..],
            &["value", "get", SPACE, &name],
            &["value", "set", SPACE, &name, "v"],
            &["run", SPACE, &name, "--", "touch", "ran"],
        ] {
            rig.run(command).fails(64, &cause, "1 to 255 bytes");
        }
    }
    let not_utf8 = [OsStr::new("status"), OsStr::new(SPACE), OsStr::from_bytes(b"\xff")];
    assert!(rig.run(not_utf8).exits(64).stderr.contains("UTF-8"));
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn a_full_row_says_how_to_get_more_room_and_keeps_its_values() {
    let rig = Rig::formatted("--hosts 1 --locks 1");
    let name = |index: usize| format!("{index:0255}");
    let set = |index| rig.run(["value", "set", SPACE, &name(index), "v"]);
    let (stored, refusal) =
        (0..100).map(set).enumerate().find(|(_, it)| it.code != Some(0)).unwrap();
    refusal.fails(69, "no room for lock", "format --locks");
    let status = rig.status();
    assert!(stored > 0);
    assert_eq!(status["locks"].as_array().unwrap().len(), stored);
    assert_eq!(rig.lock_status(&name(stored))["abandoned"], false);
    assert_eq!(status["space"]["free_slots"], 1);
}

#[test]
fn with_no_slot_left_the_error_names_the_crashed_hosts_and_its_remedy_works() {
    let rig = Rig::formatted("--hosts 2 --locks 9 --beat 100ms");
    let planter = Planter::open(rig.path(SPACE));
    planter.broken_host(0, "ada");
    planter.broken_host(1, "bob");
    let before = rig.fingerprint();
    let set = || rig.run(["value", "set", SPACE, "db", "v"]);
    set().fails(69, "\"ada\" in slot 0, \"bob\" in slot 1", "hylock forget");
    assert_eq!(rig.fingerprint(), before);

    rig.run(["forget", SPACE, "0"]).succeeds();
    set().succeeds();
    let host = rig.status()["hosts"][0].take();
    assert_eq!(json!([host["name"], host["generation"]]), json!(["admin", 2]));
}

#[test]
fn a_try_does_not_wait_for_a_slot_that_a_live_host_fills() {
    let rig = Rig::formatted("--hosts 1 --locks 9 --beat 100ms");
    let _ada = Planter::open(rig.path(SPACE)).pulsing_host(0, "ada");
    rig.run(["value", "get", "-n", SPACE, "db"]).fails(69, "1 live", "format --hosts");
}

#[test]
fn a_bad_variable_stops_only_commands_that_join() {
    let rig = Rig::new();
    let (before, long) = (rig.fingerprint(), "x".repeat(65));
    for (variable, value, cause, remedy) in [
        ("HYLOCK_LISTEN", "everywhere", "HYLOCK_LISTEN", "address and port"),
        ("HYLOCK_NO_NETWORK", "maybe", "HYLOCK_NO_NETWORK", "1 or 0"),
        ("HYLOCK_HOST", &long, "cannot be 65 bytes long", "64 bytes"),
    ] {
        let run = |command: &[&str]| finish(rig.hylock("admin", command).env(variable, value));
        run(&["value", "get", SPACE, "db"]).fails(64, cause, remedy);
        run(&["status", SPACE, "--host", "ada", "--no-network"]).succeeds();
        run(&["--listen", "127.0.0.1:0", "dump", SPACE]).succeeds();
    }
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn wrong_usage_is_64_and_help_is_no_error() {
    let rig = Rig::empty();
    for command in [&[][..], &["lock"], &["status"], &["value", "get", SPACE], &["dump", "--x"]] {
        let outcome = rig.run(command).exits(64);
        assert!(outcome.stdout.is_empty() && outcome.stderr.contains("Usage:"), "{outcome:?}");
    }
    for command in ["format", "run", "status", "value", "forget", "dump"] {
        assert!(rig.run(["--help"]).succeeds().stdout.contains(&format!("  {command} ")));
        assert!(rig.run([command, "--help"]).succeeds().stdout.contains("HYLOCK_STATE_DIR"));
    }
    assert!(rig.run(["--version"]).succeeds().stdout.starts_with("hylock "));
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    let rig = Rig::new();
    rig.run(["value", "set", SPACE, "db", "v"]).succeeds();
    for command in [
        &["status", SPACE][..],
        &["status", SPACE, "--json"],
        &["dump", SPACE],
        &["value", "get", SPACE, "db"],
    ] {
        let into = |stdout: Stdio| {
            let output = rig.hylock("admin", command).stdout(stdout).output().unwrap();
            (output.status.code(), String::from_utf8(output.stderr).unwrap())
        };
        let closed = std::io::pipe().unwrap().1;
        assert_eq!(into(closed.into()), (Some(0), String::new()), "{command:?}");
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let (code, stderr) = into(full.into());
        assert!(code == Some(74) && stderr.contains("cannot write the output"), "{stderr}");
    }
}
