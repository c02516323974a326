//! Who gets the lock, and when.

use std::fs;

use rustix::process::Signal;

use crate::common::{Rig, SPACE, finish, is_served, start, wait_until};
use crate::support::{PATIENT, RunRig, send};

fn machines_take_turns(flags: &str) {
    const MACHINES: usize = 6;
    const TURNS: usize = 4;
    let rig = Rig::formatted(PATIENT);
    let turn =
        "mkdir inside && echo $HYLOCK_TOKEN $HYLOCK_ABANDONED >> log && sleep 0.01 && rmdir inside";
    std::thread::scope(|scope| {
        for machine in 0..MACHINES {
            let rig = &rig;
            scope.spawn(move || {
                for _ in 0..TURNS {
                    rig.run_job(&format!("m{machine}"), flags, turn).succeeds();
                }
            });
        }
    });
    let log = fs::read_to_string(rig.path("log")).unwrap();
    let token = |line: &str| line.strip_suffix(" 0").expect("never abandoned").parse().unwrap();
    let tokens: Vec<u64> = log.lines().map(token).collect();
    assert_eq!(tokens.len(), MACHINES * TURNS);
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[test]
fn machines_take_turns_with_rising_tokens() {
    machines_take_turns("");
}

#[test]
fn machines_take_turns_through_the_disk_alone() {
    machines_take_turns("--no-network");
}

#[test]
fn readers_share_and_keep_a_writer_out() {
    let rig = Rig::formatted(PATIENT);
    let readers = [rig.hold("ada", "-s"), rig.hold("bob", "--mode shared")];
    for (flags, code) in [
        ("", 1),
        ("-e", 1),
        ("-s -x", 1),
        ("-x -s", 0),
        ("--mode concurrent-read", 0),
        ("--mode concurrent-write", 1),
        ("--mode protected-write", 1),
        ("--mode null", 0),
    ] {
        let outcome = rig.run_job("cy", &format!("-n {flags}"), "true");
        assert_eq!(outcome.code, Some(code), "{flags}: {outcome:?}");
    }
    rig.go();
    for reader in readers {
        reader.finish().succeeds();
    }
}

#[test]
fn a_conflict_or_a_timeout_exits_quietly_with_the_chosen_code() {
    let rig = Rig::formatted(PATIENT);
    let _holder = rig.hold("ada", "");
    for (flags, code) in [
        ("-n", 1),
        ("--nb", 1),
        ("--nonblock -E 0", 0),
        ("-w 0 -E 42", 42),
        ("-w .05", 1),
        ("--wait 50ms --conflict-exit-code 255", 255),
        ("--timeout 1.2", 1),
        ("-n --no-network", 1),
    ] {
        let outcome = rig.run_job("bob", flags, "echo ran").exits(code);
        assert_eq!((&*outcome.stdout, &*outcome.stderr), ("", ""), "{flags}");
    }
}

#[test]
fn the_shortest_timeout_still_gets_a_free_lock() {
    // The join and the first try may take up to a second, which a loaded machine can miss.
    let rig = Rig::formatted(PATIENT);
    wait_until("a run to succeed", || rig.run_job("ada", "-w 0.000001", "true").code == Some(0));
}

#[test]
fn a_try_straight_after_a_run_succeeds() {
    let rig = Rig::formatted(PATIENT);
    for host in ["ada", "bob", "bob", "ada"].repeat(5) {
        rig.run_job(host, "-n", "true").succeeds();
    }
}

#[test]
fn status_shows_run_and_its_command_and_a_waiter_is_told_of_them() {
    let rig = Rig::formatted(PATIENT);
    let holder = rig.hold("ada", "");
    let shown = || rig.lock_status("job")["holders"][0].take();
    wait_until("the holder to show", || shown()["host"] == "ada");
    assert_eq!(shown()["pid"], holder.pid());

    let waiter = start(&mut rig.job("bob", "--verbose", "echo ran"));
    wait_until("the explanation", || waiter.stderr().contains("waiting for \"job\", held by ada"));
    assert!(waiter.stderr().contains(&format!("pid {}: sh -c echo $$", holder.pid())));
    assert_eq!(waiter.stdout(), "");
    rig.go();
    let outcome = waiter.finish().succeeds();
    assert_eq!(outcome.stdout, "ran\n");
    assert!(outcome.stderr.contains("getting the lock took"), "{outcome:?}");
}

#[test]
fn only_a_command_that_is_killed_abandons_the_lock() {
    let rig = Rig::formatted(PATIENT);
    rig.run_job("ada", "", "exit 3").exits(3);
    assert_eq!(rig.next_abandoned(), "0");
    rig.run_job("ada", "-s", "kill -9 $$").exits(137);
    assert_eq!(rig.next_abandoned(), "0", "a reader changes nothing");
    rig.run_job("ada", "", "kill -9 $$").exits(137);
    assert_eq!(rig.next_abandoned(), "1");
    assert_eq!(rig.next_abandoned(), "0");
}

#[test]
fn a_command_that_never_ran_does_not_end_an_abandonment() {
    let rig = Rig::formatted(PATIENT);
    let missing = || finish(&mut rig.hylock("bob", ["run", SPACE, "job", "--", "./missing"]));
    missing().fails(69, "cannot run \"./missing\"", "PATH");
    assert_eq!(rig.next_abandoned(), "0");
    rig.run_job("ada", "", "kill -9 $$").exits(137);
    missing().exits(69);
    assert_eq!(rig.next_abandoned(), "1");
}

#[test]
fn a_signal_ends_a_wait_and_leaves_nothing_behind() {
    let rig = Rig::formatted(PATIENT);
    let holder = rig.hold("ada", "");
    let waiter = start(&mut rig.job("bob", "", "echo ran"));
    rig.await_waiters(1);
    send(&waiter, Signal::TERM);
    let outcome = waiter.finish();
    assert_eq!((outcome.signal, &*outcome.stdout), (Some(15), ""));
    rig.go();
    holder.finish().succeeds();
    let expected = if is_served() { "live" } else { "left" };
    assert!(rig.host_states().iter().all(|state| state == expected), "{}", rig.status());
    rig.await_waiters(0);
    assert_eq!(rig.next_abandoned(), "0");
}

#[test]
fn a_name_can_start_with_a_dash() {
    let rig = Rig::formatted(PATIENT);
    for command in [&["--", "echo", "--"][..], &["echo", "--"]] {
        let words = ["run", SPACE, "--", "-job"].iter().chain(command);
        assert_eq!(rig.run(words).succeeds().stdout, "--\n");
    }
}

#[test]
fn a_lockspace_is_made_only_when_asked_for() {
    let rig = Rig::empty();
    rig.run_job("ada", "", "true").fails(66, "no lockspace", "hylock format");
    assert_eq!(rig.fingerprint(), []);
    assert_eq!(rig.run_job("ada", "--create", "echo hello").succeeds().stdout, "hello\n");
}

#[test]
fn bad_arguments_are_refused_before_anything_changes() {
    let rig = Rig::formatted(PATIENT);
    let before = rig.fingerprint();
    for flags in ["-w soon", "-w -1", "-E 256", "--mode greedy", "--listen nowhere"] {
        rig.run_job("ada", flags, "touch ran").exits(64);
    }
    rig.run(["run", SPACE, "job"]).exits(64);
    rig.run(["run", SPACE, "job", "-c", "touch ran", "--", "true"]).exits(64);
    for name in ["", &"n".repeat(256)] {
        rig.run(["run", "--create", "new", name, "--", "true"]).fails(64, "name", "255");
    }
    let bad_variable = finish(rig.job("ada", "", "touch ran").env("HYLOCK_LISTEN", "nowhere"));
    bad_variable.fails(64, "HYLOCK_LISTEN", "address");
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn a_bad_setting_is_refused_before_a_lockspace_is_made() {
    let rig = Rig::empty();
    for flag in ["--host", "--journal"] {
        rig.run_job("ada", &format!("--create {flag} {}", "n".repeat(65)), "true").exits(64);
    }
    finish(rig.job("ada", "--create", "true").env("HYLOCK_LISTEN", "nowhere")).exits(64);
    assert_eq!(rig.fingerprint(), []);
}
