//! The daemon's log.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::common::{Rig, SPACE, start, wait_for, wait_until};
use crate::support::{
    await_log, daemon, daemon_command, events_until, open, scrape_until, send, try_reload,
};

/// Each of `parts` must be in a later line than the one before.
#[track_caller]
fn assert_story(log: &str, parts: &[&str]) {
    let mut lines = log.lines();
    assert!(parts.iter().all(|part| lines.any(|line| line.contains(part))), "{log}");
}

#[test]
fn a_lapse_is_one_story_in_the_log_the_events_and_the_metrics() {
    let rig = Rig::formatted("--hosts 8 --locks 50 --beat 100ms --lease 2s --grace 1s");
    let daemon = daemon(&rig, "metrics = \"127.0.0.1:0\"");
    let watcher = start(&mut rig.hylock("ada", ["watch", "--json", SPACE]));
    events_until(&watcher, 1, "watching");
    let lock = open(&rig, "ada").lock("vm", hylock::Mode::Exclusive).unwrap();
    send(&daemon, Signal::STOP);
    wait_until("the lease to end", || lock.check().is_err());
    send(&daemon, Signal::CONT);
    await_log(&daemon, "the lease is over");
    drop(lock);
    await_log(&daemon, "joined again");

    assert_story(&daemon.stderr(), &["joined as", "warning: the lease is over", "joined again"]);
    events_until(&watcher, 1, "lapse");
    scrape_until(&daemon, "hylock_lapses_total", "} 1");
}

#[test]
fn the_journal_gets_priorities_and_no_second_timestamp() {
    let rig = Rig::new();
    let stream = std::fs::File::create(rig.path("stream")).unwrap();
    let metadata = stream.metadata().unwrap();
    let mut command = daemon_command(&rig, "");
    command
        .arg("absent\n<0>forged")
        .env("JOURNAL_STREAM", format!("{}:{}", metadata.dev(), metadata.ino()));
    let mut daemon = command.stderr(stream).spawn().unwrap();
    let log = || std::fs::read_to_string(rig.path("stream")).unwrap();
    wait_until("both lockspaces", || {
        log().contains("<6>joined as host") && log().contains("forged")
    });
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
    assert!(log().lines().all(|it| it.starts_with("<6>") || it.starts_with("<4>")), "{}", log());

    // A variable that was only inherited changes nothing.
    let inherited = start(&mut command);
    await_log(&inherited, "is ready");
    assert!(inherited.stderr().lines().all(|line| line.starts_with("hylock: ")));
}

#[test]
fn every_witness_tells_a_takeover_to_its_end_whoever_does_the_breaking() {
    let rig = Rig::formatted("--hosts 8 --locks 50 --beat 100ms --lease 2s --grace 500ms");
    let daemons = ["ada", "bob", "cy"].map(|host| start(&mut rig.hylock(host, ["daemon", SPACE])));
    let [ada, bob, cy] = &daemons;
    wait_until("cy's witnesses", || {
        cy.stderr()
            .lines()
            .any(|it| it.contains("witnesses") && it.contains("\"ada\"") && it.contains("\"bob\""))
    });
    send(cy, Signal::STOP);
    for witness in [ada, bob] {
        await_log(witness, "its locks are free");
        assert_story(&witness.stderr(), &["accusing it", "its locks are free"]);
    }
}

#[test]
fn the_log_the_events_and_the_metrics_go_on_after_a_reload() {
    let rig = Rig::new();
    let daemon = daemon(&rig, "metrics = \"127.0.0.1:0\"");
    let watcher = start(&mut rig.hylock("ada", ["watch", "--json", SPACE]));
    events_until(&watcher, 1, "watching");
    let lock = open(&rig, "ada").lock("vm", hylock::Mode::Exclusive).unwrap();
    wait_for("a reload", || try_reload(&rig)).succeeds();
    events_until(&watcher, 2, "watching");
    scrape_until(&daemon, "hylock_locks_held", "} 1.0");
    drop(lock);
    events_until(&watcher, 1, "released");
    await_log(&daemon, "reloaded");
    assert_story(&daemon.stderr(), &["is ready", "reloading", "reloaded"]);
}
