//! `--journal` and `--replay`.

use std::fs;
use std::os::unix::process::CommandExt;

use hylock::guard::Member;
use rustix::process::{Signal, kill_process_group};

use crate::common::{Rig, Running, SPACE, finish, start, wait_for, wait_until};
use crate::support::{
    BRISK, PATIENT, RunRig, UNTIL_GO, all_gone, find_named, is_alive, is_stopped, node_of, pid,
    send, tripwire_ends,
};

const JOURNAL: &str = "--journal wal-{id}";

/// Starts a `run` of `script` that can replay.
fn medic(rig: &Rig, host: &str, flags: &str, replay: &str, lock: &str, script: &str) -> Running {
    let words = ["run", "--replay", replay].into_iter().chain(flags.split_whitespace());
    let mut command = rig.hylock(host, words.chain([SPACE, lock, "--", "sh", "-c", script]));
    start(command.env("SHELL", "/bin/bash"))
}

/// Leaves the lock `job` waiting for a replay.
fn leave_journal(rig: &Rig) {
    rig.run_job("ada", JOURNAL, "exit 3").exits(3);
}

fn events(rig: &Rig) -> String {
    fs::read_to_string(rig.path("events")).unwrap_or_default()
}

#[test]
fn whatever_is_killed_the_replay_comes_after_the_command_and_before_the_next_holder() {
    for (victim, code) in [("run", None), ("node", Some(75)), ("command", Some(137))] {
        let rig = Rig::formatted(PATIENT);
        let script = format!("echo $HYLOCK_JOURNAL > journal; echo $$ > first; {UNTIL_GO}");
        let holder = start(&mut rig.job("ada", JOURNAL, &script));
        let command = rig.await_process("first");
        let replay = format!("{}; echo replay $HYLOCK_JOURNAL >> events", all_gone("first"));
        let next = medic(&rig, "bob", "", &replay, "job", "echo next $HYLOCK_ABANDONED >> events");
        rig.await_waiters(1);
        match victim {
            "run" => send(&holder, Signal::KILL),
            "node" => node_of(&holder).signal(Signal::KILL),
            _ => command.signal(Signal::KILL),
        }
        assert_eq!(next.finish().succeeds().stderr, "", "{victim}");
        assert_eq!(holder.finish().code, code, "{victim}");
        assert_eq!(events(&rig), format!("replay {}\nnext 1\n", rig.await_line("journal")));
    }
}

#[test]
fn only_a_writer_that_ran_and_did_not_exit_with_0_needs_a_replay() {
    let rig = Rig::formatted(PATIENT);
    rig.run_job("careless", "", "kill -9 $$").exits(137);
    rig.run(["run", "--journal", "wal", SPACE, "job", "./no-such-program"]).exits(69);
    rig.run_job("ada", "--journal wal -s", "exit 3").exits(3);
    assert_eq!(rig.next_abandoned(), "1");
    let journals = [(); 2].map(|()| rig.run_job("ada", JOURNAL, "echo $HYLOCK_JOURNAL").stdout);
    assert!(journals[0].starts_with("wal-") && journals[0] != journals[1], "{journals:?}");
    assert!(!rig.host_states().contains(&"unreplayed".into()));

    leave_journal(&rig);
    assert!(rig.host_states().contains(&"unreplayed".into()));
}

#[test]
fn a_replay_gets_its_facts_as_variables_and_leaves_the_commands_streams_alone() {
    let rig = Rig::formatted(PATIENT);
    let (name, pointer) = ("a'; touch x", "$(touch x) {id}");
    let words = ["run", "--host", name, "--journal", pointer, SPACE, "job", "false"];
    rig.run(words).exits(1);
    let dead = rig.status()["hosts"][0].take();
    let id = format!("{}.{}", dead["slot"], dead["generation"]);
    assert_eq!(dead["journal"], format!("$(touch x) {id}"));

    let replay = r#"cat; printf '[%s]' "$HYLOCK_JOURNAL" "$HYLOCK_DEAD_HOST" \
        "$HYLOCK_DEAD_HOST_ID" "$HYLOCK_SPACE""#;
    let outcome = medic(&rig, "bob", "-n", replay, "job", "echo ran").finish().succeeds();
    assert_eq!(outcome.stderr, format!("[$(touch x) {id}][{name}][{id}][{SPACE}]"));
    assert_eq!(outcome.stdout, "ran\n");
    assert!(!rig.path("x").exists());
}

#[test]
fn a_replay_that_fails_is_reported_and_tried_again() {
    let rig = Rig::formatted(PATIENT);
    leave_journal(&rig);
    let replay = "echo try >> events; case $(wc -l < events) in 1) exit 4;; 2) kill -9 $$;; esac";
    let outcome = medic(&rig, "bob", "", replay, "job", "echo next >> events").finish().succeeds();
    assert_eq!(events(&rig), "try\ntry\ntry\nnext\n");
    let warnings: Vec<_> = outcome.stderr.lines().collect();
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    for (warning, cause) in warnings.into_iter().zip(["exited with 4", "signal 9"]) {
        assert!(warning.contains("cannot replay the journal of host \"ada\""), "{warning}");
        assert!(warning.contains(cause), "{warning}");
    }
}

#[test]
fn without_a_replayer_a_waiter_says_why_it_waits_until_forget_skips_the_replay() {
    let rig = Rig::formatted(PATIENT);
    leave_journal(&rig);
    let waiter = start(&mut rig.job("bob", "", "echo ran"));
    wait_until("the warning", || waiter.stderr().contains("warning: host \"ada\""));
    let table = rig.run(["status", SPACE]).succeeds().stdout;
    assert!(table.contains("ada (breaking)") && table.contains("skip the replay"), "{table}");
    assert_eq!(waiter.stdout(), "");

    let said = rig.run(["forget", SPACE, "ada"]).succeeds().stdout;
    assert!(said.contains("Skipped the replay of its journal, \"wal-"), "{said}");
    assert_eq!(waiter.finish().succeeds().stdout, "ran\n");
}

#[test]
fn the_holder_of_another_lock_replays_and_stays_until_the_replays_daemon_has_ended() {
    let rig = Rig::formatted(PATIENT);
    let replay =
        format!("(setsid bash -c 'echo $$ > daemon; {UNTIL_GO}; echo replay >> events' &)");
    let script = "echo $$ > first; until [ -e daemon ]; do sleep 0.02; done; exit 7";
    let mut holder = medic(&rig, "bob", "", &replay, "other", script);
    let first = rig.await_process("first");
    leave_journal(&rig);
    let next = start(&mut rig.job("cy", "", "echo next >> events"));
    // By name, as ada may have ended before her hold showed, and so be listed too.
    wait_until("the waiter", || rig.lock_status("job")["waiters"].to_string().contains("\"cy\""));
    wait_until("the command to exit", || !is_alive(&first));
    assert!(holder.is_running());

    rig.go();
    holder.finish().exits(7);
    next.finish().succeeds();
    assert_eq!(events(&rig), "replay\nnext\n");
}

const PARTS: [&str; 3] = ["first", "child", "daemon"];

/// A `run` that waits for its lock, and begins a replay that has a child and a daemon.
fn begin_replay(timings: &str, flags: &str, on_term: &str) -> (Rig, Running) {
    let rig = Rig::formatted(timings);
    leave_journal(&rig);
    fs::write(rig.path("part"), format!("trap '{on_term}' TERM; echo $$ > $1; {UNTIL_GO}"))
        .unwrap();
    let replay = "bash part child & (setsid bash part daemon &); exec bash part first";
    let run = medic(&rig, "bob", flags, replay, "job", "echo bob >> events");
    (rig, run)
}

/// The same, in the middle of that replay.
fn replaying(timings: &str, on_term: &str) -> (Rig, Running) {
    let (rig, run) = begin_replay(timings, "", on_term);
    let _ = PARTS.map(|name| rig.await_line(name));
    (rig, run)
}

/// Checks that another host replays from the start, and only once the first replay is gone.
fn is_replayed_again(rig: &Rig) {
    let check =
        format!("({}) && echo gone >> events || echo alive >> events", all_gone(&PARTS.join(" ")));
    medic(rig, "cy", "", &check, "job", "echo next >> events").finish().succeeds();
    assert_eq!(events(rig), "gone\nnext\n");
}

#[test]
fn a_replay_is_gone_before_the_next_when_one_of_runs_processes_is_killed() {
    for (victim, code) in [("run", None), ("hylock-node", Some(71)), ("hylock-replay", Some(71))] {
        // Exiting with 0 on being told to stop is no success.
        let (rig, run) = replaying(PATIENT, "exit 0");
        match victim {
            "run" => send(&run, Signal::KILL),
            name => wait_for(name, || find_named(run.pid(), name)).signal(Signal::KILL),
        }
        is_replayed_again(&rig);
        assert_eq!(run.finish().code, code, "{victim}");
    }
}

#[test]
fn a_replay_is_gone_before_the_next_when_run_or_its_node_is_frozen_or_both_are_killed() {
    for (to_node, to_run) in [
        (&[Signal::STOP][..], &[][..]),
        (&[], &[Signal::STOP]),
        (&[Signal::STOP], &[Signal::STOP]),
        (&[Signal::STOP, Signal::KILL], &[Signal::STOP, Signal::KILL]),
    ] {
        let (rig, run) = replaying(BRISK, ":");
        // The daemon's tripwire comes after two for the replay's group, and one for the gate.
        wait_until("the daemon's tripwire", || tripwire_ends(&run) >= 8);
        let (node, guard) = (node_of(&run), Member::read(pid(run.pid())).unwrap());
        for step in 0..2 {
            to_node.get(step).into_iter().for_each(|&signal| node.signal(signal));
            to_run.get(step).into_iter().for_each(|&signal| guard.signal(signal));
        }
        is_replayed_again(&rig);
    }
}

#[test]
fn a_signal_or_a_timeout_that_ends_the_wait_ends_the_replay() {
    let (rig, run) = replaying(PATIENT, "exit 0");
    send(&run, Signal::TERM);
    assert_eq!(run.finish().signal, Some(15));
    is_replayed_again(&rig);

    // On a loaded machine, time may be up before the replay has begun.
    let rig = [1, 4, 16].into_iter().find_map(|seconds| {
        let (rig, run) = begin_replay(PATIENT, &format!("-w {seconds} -E 9"), "exit 0");
        run.finish().exits(9);
        PARTS.iter().all(|name| rig.path(name).exists()).then_some(rig)
    });
    is_replayed_again(&rig.expect("a replay that began in time"));
}

#[test]
fn a_replay_is_ended_at_once_when_the_lease_is() {
    let (rig, run) = replaying(PATIENT, "exit 0");
    let parts = PARTS.map(|name| rig.await_process(name));
    fs::copy(rig.path(SPACE), rig.path("copy")).unwrap();
    fs::rename(rig.path("copy"), rig.path(SPACE)).unwrap();
    assert_ne!(run.finish().code, Some(0));
    assert!(!parts.iter().any(is_alive));
    assert_eq!(events(&rig), "");
}

#[test]
fn a_run_that_is_suspended_while_it_waits_finishes_its_replay_and_stays_suspended() {
    let rig = Rig::formatted(PATIENT);
    leave_journal(&rig);
    let replay = format!("echo $$ > first; {UNTIL_GO}");
    let mut command = rig.hylock("bob", ["run", "--replay", &replay, SPACE, "job", "echo", "ran"]);
    let run = start(command.env("SHELL", "").process_group(0));
    rig.await_line("first");
    kill_process_group(pid(run.pid()), Signal::TSTP).unwrap();
    wait_until("run to stop", || is_stopped(pid(run.pid())));
    rig.go();
    assert_eq!(rig.next_abandoned(), "1");
    assert!(is_stopped(pid(run.pid())));

    kill_process_group(pid(run.pid()), Signal::CONT).unwrap();
    assert_eq!(run.finish().succeeds().stdout, "ran\n");
}

#[test]
fn a_bad_pointer_or_an_empty_replay_is_refused() {
    let rig = Rig::formatted(PATIENT);
    let before = rig.fingerprint();
    for (flag, value, cause, remedy) in [
        ("--journal", "", "pointer", "1 to 32 bytes"),
        ("--journal", &"j".repeat(33), "33 bytes", "at most 32"),
        ("--replay", " ", "is empty", "a line of shell"),
    ] {
        let mut command = rig.hylock("ada", ["run", flag, value, SPACE, "job", "touch", "ran"]);
        finish(&mut command).fails(64, cause, remedy);
    }
    assert_eq!(rig.fingerprint(), before);
}
