//! What the command inherits, and how long its descendants hold the lock.

use std::io::Read;
use std::process::Stdio;

use crate::common::{HYLOCK, Rig, SPACE, finish, finish_with_input, start, wait_until};
use crate::support::{PATIENT, RunRig, UNTIL_GO, is_alive};

/// Runs a line of bash, in which `$run` stands for `hylock run test.locks job --`.
fn bash(rig: &Rig, line: &str) -> String {
    let mut command = rig.command("ada", "bash");
    command.args(["-c", line]).env("run", format!("{HYLOCK} run {SPACE} job --"));
    finish(&mut command).succeeds().stdout
}

#[test]
fn the_command_gets_its_arguments_and_streams_and_gives_its_status() {
    let rig = Rig::formatted(PATIENT);
    let script = "cat; echo oops >&2; exit 200";
    let outcome = finish_with_input(&mut rig.job("ada", "", script), b"input").exits(200);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("input", "oops\n"));

    let words = ["run", SPACE, "job", "printf", "[%s]", "-n", "--host", "", "--", "a b"];
    assert_eq!(rig.run(words).succeeds().stdout, "[-n][--host][][--][a b]");
    let mut line = rig.hylock("ada", ["run", SPACE, "job", "-c", "echo a | tr a b"]);
    assert_eq!(finish(line.env("SHELL", "")).succeeds().stdout, "b\n");
}

#[test]
fn the_command_has_the_callers_descriptors_and_no_others() {
    let rig = Rig::formatted(PATIENT);
    let list = "ls /proc/self/fd 7</dev/null";
    assert_eq!(bash(&rig, &format!("$run {list}")), bash(&rig, list));
}

#[test]
fn the_command_has_the_callers_signal_mask_and_dispositions() {
    let rig = Rig::formatted(PATIENT);
    let show = "grep -e SigBlk -e SigIgn /proc/self/status";
    for caller in ["env", "env --ignore-signal=HUP,PIPE,CHLD --block-signal=USR1,TERM"] {
        let expected = bash(&rig, &format!("{caller} {show}"));
        assert_eq!(bash(&rig, &format!("{caller} $run {show}")), expected, "{caller}");
    }
}

#[test]
fn a_pipe_closes_as_soon_as_the_command_closes_it() {
    let rig = Rig::formatted(PATIENT);
    let mut job = rig.job("ada", "", &format!("echo all; exec >&-; {UNTIL_GO}"));
    let mut child = job.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = String::new();
    child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    assert_eq!((&*output, child.try_wait().unwrap()), ("all\n", None));
    rig.go();
    assert!(child.wait().unwrap().success());
}

#[test]
fn the_lock_is_held_until_a_daemon_of_the_command_has_ended() {
    let rig = Rig::formatted(PATIENT);
    let script = format!(
        "echo $$ > first; (setsid sh -c '{UNTIL_GO}; touch done' >&- 2>&- &)
         until [ -e seen ]; do sleep 0.02; done; exit 7"
    );
    let holder = start(&mut rig.job("ada", "", &script));
    let first = rig.await_process("first");
    std::fs::write(rig.path("seen"), "").unwrap();
    wait_until("the command to exit", || !is_alive(&first));
    rig.run_job("bob", "-n", "true").exits(1);

    let next = start(&mut rig.job("bob", "", "test -e done"));
    rig.go();
    next.finish().succeeds();
    holder.finish().exits(7);
}

#[test]
fn children_that_the_caller_left_to_run_are_neither_waited_for_nor_killed() {
    let rig = Rig::formatted(PATIENT);
    for (script, code) in [("true", 0), ("kill -9 $PPID; exec sleep 60", 75)] {
        let line = format!(
            "({UNTIL_GO}) & echo $! > stranger; exec {HYLOCK} run {SPACE} job -- sh -c '{script}'"
        );
        finish(rig.command("ada", "sh").args(["-c", &line])).exits(code);
        assert!(is_alive(&rig.await_process("stranger")));
    }
}
