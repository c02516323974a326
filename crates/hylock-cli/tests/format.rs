//! `hylock format` on files.

mod common;

use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use common::plant::{Planter, patch, resize};
use common::{HYLOCK, Outcome, Rig, SPACE, finish, start};
use hylock_core::format::SlotState;
use serde_json::json;

/// Hosts are dead after half a second of silence.
const BRIEF: &str = "--hosts 4 --locks 9 --beat 20ms --lease 100ms --grace 100ms --ride-through .4";

fn format(rig: &Rig, space: &str, flags: &str) -> Outcome {
    rig.run(["format", space].into_iter().chain(flags.split_whitespace()))
}

#[test]
fn the_default_lockspace_is_whole_and_empty() {
    let rig = Rig::empty();
    let made = format(&rig, SPACE, "").succeeds();
    assert!(made.stdout.contains("MiB, 64 hosts, 512 rows"), "{made:?}");
    assert!(made.stdout.contains("beat 1s, lease 10s, grace 4s, ride-through 2m, keep 10s"));
    assert_eq!(made.stderr, "", "a pipe gets no progress bar");

    let status = rig.status();
    assert_eq!([&status["hosts"], &status["locks"], &status["damage"]], [&json!([]); 3]);
    assert_eq!(status["space"]["bytes"], rig.path(SPACE).metadata().unwrap().len());
    assert_eq!(rig.run(["dump", SPACE]).succeeds().stdout.lines().count(), 2);
    assert_eq!(std::fs::read_dir(rig.path("")).unwrap().count(), 1);
}

#[test]
fn every_flag_reaches_the_superblock() {
    let rig = Rig::formatted(
        "--hosts 3 --locks 1 --sector-size 4096 --beat 100ms --lease 1s --grace 500ms \
         --ride-through 12s --keep 0 --quarantine 1m30s",
    );
    let space = rig.status()["space"].take();
    assert_eq!([&space["slots"], &space["rows"], &space["sector_size"]], [3, 1, 4096]);
    let timings = json!({
        "beat": 0.1, "lease": 1.0, "grace": 0.5, "ride_through": 12.0, "keep": 0.0,
        "quarantine": 90.0,
    });
    assert_eq!(space["timings"], timings);
}

#[test]
fn keep_follows_the_lease() {
    let rig = Rig::formatted("--hosts 1 --locks 1 --lease 7");
    assert_eq!(rig.status()["space"]["timings"]["keep"], 7.0);
}

#[test]
fn more_locks_and_longer_names_get_more_rows() {
    let rows = |flags| Rig::formatted(flags).status()["space"]["rows"].as_u64().unwrap();
    let usual = rows("--hosts 1 --locks 1000");
    assert!(rows("--hosts 1 --locks 2000") > usual);
    assert!(rows("--hosts 1 --locks 1000 --name-length 200") > usual);
}

#[test]
fn impossible_shapes_and_timings_create_nothing() {
    let rig = Rig::empty();
    for (flags, cause, remedy) in [
        ("--beat 5s", "lease of 10s is shorter than three beats of 5s", "lengthen the lease"),
        ("--ride-through 5s", "shorter than the lease of 10s", "lengthen the ride-through"),
        ("--beat 0", "beat of 0ns is out of range", "between 10ms and 24h"),
        ("--grace 2d", "grace of", "24h"),
        ("--quarantine 0", "quarantine of", "between"),
        ("--hosts 0", "cannot have 0 hosts", "between 1 and 4096"),
        ("--hosts 70000", "cannot have 70000 hosts", "between 1 and 4096"),
        ("--locks 0", "cannot be sized for 0 locks", "between 1 and"),
        ("--locks 5 --name-length 256", "cannot be 256 bytes long", "between 1 and 255"),
        ("--sector-size 1024", "sector size of 1024", "512 or 4096"),
        ("--sector-size 0", "sector size of 0", "512 or 4096"),
    ] {
        format(&rig, SPACE, flags).fails(64, cause, remedy);
    }
    assert!(format(&rig, SPACE, "--beat soon").exits(64).stderr.contains("such as 100ms"));
    assert!(format(&rig, SPACE, "--name-length 9").exits(64).stderr.contains("--locks"));
    assert_eq!(rig.fingerprint(), []);
}

#[test]
fn data_is_overwritten_only_with_force() {
    let rig = Rig::new();
    std::fs::write(rig.path("notes"), "x").unwrap();
    let before = rig.fingerprint();
    format(&rig, "notes", BRIEF).fails(73, "\"notes\" already holds data", "--force");
    format(&rig, SPACE, BRIEF).fails(73, "already holds a lockspace", "--force");
    assert_eq!(rig.fingerprint(), before);

    format(&rig, "notes", &format!("{BRIEF} --force")).succeeds();
    assert_eq!(rig.run(["status", "notes", "--json"]).json()["damage"], json!([]));
}

#[test]
fn an_existing_file_keeps_its_identity_and_permissions() {
    let rig = Rig::empty();
    std::fs::write(rig.path(SPACE), "").unwrap();
    std::fs::set_permissions(rig.path(SPACE), PermissionsExt::from_mode(0o660)).unwrap();
    let identity = || rig.path(SPACE).metadata().map(|it| (it.ino(), it.mode())).unwrap();
    let before = identity();
    format(&rig, SPACE, "--hosts 16 --locks 100").succeeds();
    let first = rig.status()["space"].take();

    format(&rig, SPACE, "--hosts 2 --locks 1 --force").succeeds();
    let second = rig.status()["space"].take();
    assert_eq!(identity(), before);
    assert_ne!(first["uuid"], second["uuid"]);
    assert_eq!(second["bytes"], rig.path(SPACE).metadata().unwrap().len());
}

#[test]
fn a_disk_image_keeps_its_size_and_loses_its_signatures() {
    const LENGTH: u64 = 32 << 20;
    let rig = Rig::empty();
    resize(rig.path(SPACE), LENGTH);
    patch(rig.path(SPACE), LENGTH - 512, b"EFI PART");
    format(&rig, SPACE, &format!("{BRIEF} --force")).succeeds();
    let image = std::fs::read(rig.path(SPACE)).unwrap();
    assert_eq!(image[LENGTH as usize - 512..], [0; 512]);
}

#[test]
fn a_lockspace_with_live_hosts_is_refused_even_with_force() {
    let rig = Rig::new();
    let planter = Planter::open(rig.path(SPACE));
    planter.host(1, "silent");
    let _ada = planter.pulsing_host(2, "ada");
    let uuid = rig.status()["space"]["uuid"].take();
    // The silent host would take two minutes, so this also shows that the refusal does not wait.
    format(&rig, SPACE, "--force").fails(69, "has live hosts: \"ada\" in slot 2", "stop them");
    let status = rig.status();
    assert_eq!((&status["space"]["uuid"], &status["damage"]), (&uuid, &json!([])));
}

#[test]
fn a_silent_host_is_watched_until_it_is_dead() {
    let rig = Rig::formatted(BRIEF);
    Planter::open(rig.path(SPACE)).host(1, "ada");
    format(&rig, SPACE, &format!("{BRIEF} --force")).succeeds();
    assert_eq!(rig.status()["hosts"], json!([]));
}

#[test]
fn a_silent_host_that_wakes_up_stops_the_format() {
    let rig = Rig::new();
    let planter = Planter::open(rig.path(SPACE));
    planter.host(1, "ada");
    let before = rig.fingerprint();
    let format = start(&mut rig.hylock("admin", ["format", SPACE, "--force"]));
    let warning = "watching \"ada\" in slot 1 for up to 2m3s";
    common::wait_until("the warning", || format.stderr().contains(warning));
    assert_eq!(rig.fingerprint(), before);
    rig.run(["format", SPACE, "--force"]).fails(69, "another `hylock format`", "let go first");

    planter.host_with(1, "ada", |heartbeat| heartbeat.pulse = 2);
    format.finish().fails(69, "has live hosts: \"ada\"", "stop them");
}

#[test]
fn hosts_known_to_be_gone_are_not_watched() {
    let rig = Rig::new();
    let planter = Planter::open(rig.path(SPACE));
    planter.broken_host(0, "broken");
    planter.host_with(1, "stopped", |heartbeat| heartbeat.state = SlotState::Stopped);
    planter.host_with(2, "left", |heartbeat| heartbeat.state = SlotState::Clear);
    assert_eq!(format(&rig, SPACE, &format!("{BRIEF} --force")).succeeds().stderr, "");
}

#[test]
fn a_truncated_or_damaged_lockspace_can_be_made_anew() {
    let rig = Rig::formatted(BRIEF);
    for length in [10_000, 4096, 100] {
        resize(rig.path(SPACE), length);
        format(&rig, SPACE, BRIEF).fails(73, "already holds", "--force");
        format(&rig, SPACE, &format!("{BRIEF} --force")).succeeds();
        assert_eq!(rig.status()["damage"], json!([]));
    }
}

#[test]
fn a_newer_lockspace_is_refused_even_with_force() {
    let rig = Rig::new();
    for copy in [0, 4096] {
        patch(rig.path(SPACE), copy + 8, &[9]);
    }
    let before = rig.fingerprint();
    format(&rig, SPACE, "--force").fails(65, "cannot check for live hosts", "remove the file");
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn only_a_file_in_an_existing_folder_is_created() {
    let rig = Rig::empty();
    symlink("unmounted/jobs.locks", rig.path("link")).unwrap();
    let before = rig.fingerprint();
    for (space, cause) in [
        ("unmounted/jobs.locks", "its folder does not exist"),
        ("link", "it is a link to nothing"),
        ("unmounted/", "not the name of a file"),
    ] {
        format(&rig, space, BRIEF).fails(73, cause, "storage is mounted");
    }
    format(&rig, ".", "--force").fails(66, "is a folder", "file or block device");
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn a_lockspace_that_cannot_fit_is_refused_before_anything_is_written() {
    let rig = Rig::empty();
    let terabytes = "--hosts 4096 --locks 10000000 --name-length 100";
    format(&rig, SPACE, terabytes).fails(73, "no space for", "--hosts and --locks");
    assert_eq!(rig.fingerprint(), []);
}

#[test]
fn a_write_that_fails_half_way_leaves_nothing_behind() {
    let rig = Rig::empty();
    std::fs::write(rig.path("empty"), "").unwrap();
    let before = rig.fingerprint();
    for space in ["new", "empty"] {
        let script = "trap '' XFSZ; ulimit -f 2048; exec \"$0\" format $1 --hosts 8";
        let failed = finish(rig.command("admin", "sh").args(["-c", script, HYLOCK, space]));
        failed.fails(74, &format!("cannot write \"{space}\""), "free some space");
    }
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn of_racing_formats_one_wins() {
    let rig = Rig::empty();
    let racer = |_| start(&mut rig.hylock("admin", ["format", SPACE, "--hosts", "8"]));
    let racers: Vec<_> = (0..8).map(racer).collect();
    let mut codes: Vec<_> = racers.into_iter().map(|it| it.finish().code.unwrap()).collect();
    codes.sort();
    assert_eq!(codes, [0, 73, 73, 73, 73, 73, 73, 73]);
    assert_eq!(rig.status()["damage"], json!([]));
    assert_eq!(rig.fingerprint().len(), 1);
}
