//! Creating a lockspace if it is missing.

mod common;

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use common::{HYLOCK, Rig, SPACE, finish, start};
use hylock::admin::{self, FormatOptions, Progress};
use serde_json::json;

const DRAFT: &str = ".test.locks.hylock-draft";

fn small() -> FormatOptions {
    FormatOptions { hosts: 16, locks: Some(2000), ..FormatOptions::default() }
}

#[test]
fn racing_creators_write_one_lockspace_and_nobody_sees_half_of_it() {
    let (rig, barrier, writers) = (Rig::empty(), Barrier::new(16), AtomicUsize::new(0));
    let race = || {
        let mut wrote = false;
        barrier.wait();
        let progress = |_: Progress<'_>| wrote = true;
        let made = admin::create_if_missing_with_progress(rig.path(SPACE), &small(), progress);
        writers.fetch_add(wrote.into(), Ordering::Relaxed);
        let status = admin::status(rig.path(SPACE)).unwrap();
        assert_eq!(status.damage, []);
        (made.unwrap(), status.superblock.uuid)
    };
    let all = std::thread::scope(|scope| [(); 16].map(|()| scope.spawn(race)).map(|it| it.join()));
    let all = all.map(Result::unwrap);
    assert_eq!(all.iter().filter(|(made, _)| *made).count(), 1);
    assert!(all.iter().all(|(_, uuid)| *uuid == all[0].1));
    // A writer that stalls for seconds is relieved by another.
    assert!(writers.into_inner() < 8);
    assert_eq!(rig.fingerprint().len(), 1);
}

#[test]
fn racing_runs_with_create_share_one_lockspace() {
    let rig = Rig::empty();
    let script = "mkdir inside && echo $HYLOCK_TOKEN >>tokens && rmdir inside";
    let run = ["run", "--create", SPACE, "job", "--", "sh", "-c", script];
    for racer in ["ada", "bob", "cy", "di"].map(|host| start(&mut rig.hylock(host, run))) {
        racer.finish().succeeds();
    }
    let tokens = std::fs::read_to_string(rig.path("tokens")).unwrap();
    let tokens: Vec<u64> = tokens.lines().map(|token| token.parse().unwrap()).collect();
    assert!(tokens.len() == 4 && tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
    assert!(!rig.path(DRAFT).exists());
}

#[test]
fn a_creator_that_was_taken_for_dead_never_links_its_successors_draft() {
    let rig = Rig::empty();
    let mut is_first = true;
    let made = admin::create_if_missing_with_progress(rig.path(SPACE), &small(), |_| {
        if std::mem::take(&mut is_first) {
            std::fs::remove_file(rig.path(DRAFT)).unwrap();
            std::fs::write(rig.path(DRAFT), "half").unwrap();
            // Old enough not to be waited for.
            let successor = std::fs::File::open(rig.path(DRAFT)).unwrap();
            successor.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
        }
    });
    assert!(made.unwrap());
    assert_eq!(rig.status()["damage"], json!([]));
    assert_eq!(rig.fingerprint().len(), 1);
}

#[test]
fn a_killed_creator_leaves_no_lockspace_and_the_next_one_tidies_up() {
    let rig = Rig::empty();
    // The limit kills it at its first write. A signal from here could come after its last.
    let script = "ulimit -c 0; ulimit -f 0; exec \"$0\" format $1";
    let creator = finish(rig.command("ada", "sh").args(["-c", script, HYLOCK, SPACE]));
    assert!(creator.signal.is_some() && rig.path(DRAFT).exists(), "{creator:?}");
    rig.run(["status", SPACE]).fails(66, "there is no lockspace", "hylock format");

    assert!(admin::create_if_missing(rig.path(SPACE), &small()).unwrap());
    assert_eq!(rig.fingerprint().len(), 1);
}

#[test]
fn a_creator_killed_after_its_link_is_tidied_up_too() {
    let rig = Rig::new();
    let before = rig.fingerprint();
    std::fs::hard_link(rig.path(SPACE), rig.path(DRAFT)).unwrap();
    assert!(!admin::create_if_missing(rig.path(SPACE), &small()).unwrap());
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn nothing_is_overwritten_and_no_folder_is_made() {
    let rig = Rig::empty();
    std::fs::write(rig.path("notes"), "x").unwrap();
    std::fs::write(rig.path("empty"), "").unwrap();
    let (before, forced) = (rig.fingerprint(), FormatOptions { force: true, ..small() });
    for name in ["notes", "empty"] {
        assert!(!admin::create_if_missing(rig.path(name), &forced).unwrap());
    }
    let error = admin::create_if_missing(rig.path("unmounted/jobs.locks"), &forced).unwrap_err();
    assert!(error.to_string().contains("its folder does not exist"), "{error}");
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn the_longest_file_name_can_be_created() {
    let (rig, name) = (Rig::empty(), "é".repeat(127));
    assert!(admin::create_if_missing(rig.path(&name), &small()).unwrap());
    assert_eq!(rig.fingerprint()[0].0.to_str(), Some(name.as_str()));
}
