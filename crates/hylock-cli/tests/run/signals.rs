//! Signals reach whom they would have reached if the command had run directly.

use std::fs;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process_group};

use crate::common::{HYLOCK, Rig, Running, SPACE, finish, start, wait_until};
use crate::support::{BRISK, PATIENT, RunRig, UNTIL_GO, is_alive, is_stopped, pid, send};

/// Starts a job in a process group of the test's making, which `run` leads or not.
/// Returns the group's leader, which ignores the signals that tests send.
fn start_in_group(rig: &Rig, run_leads: bool, script: &str) -> (Running, Option<Running>) {
    let idle = format!("trap '' USR1 USR2 TERM; echo > caller; {UNTIL_GO}");
    let caller = (!run_leads).then(|| {
        let caller = start(rig.command("ada", "sh").args(["-c", &idle]).process_group(0));
        rig.await_line("caller");
        caller
    });
    let group = caller.as_ref().map_or(0, |caller| caller.pid() as i32);
    (start(rig.job("ada", "", script).process_group(group)), caller)
}

#[test]
fn a_signal_to_run_reaches_the_command_and_one_to_its_group_reaches_all_and_each_only_once() {
    for run_leads in [true, false] {
        let rig = Rig::formatted(PATIENT);
        let listen = |name| {
            format!(
                "for s in USR1 USR2 WINCH; do trap \"echo $s >> {name}.log\" $s; done
                 echo > {name}; {UNTIL_GO}"
            )
        };
        let script = format!("({}) & {}; wait", listen("child"), listen("parent"));
        let (run, caller) = start_in_group(&rig, run_leads, &script);
        let log = |name| fs::read_to_string(rig.path(format!("{name}.log"))).unwrap_or_default();
        rig.await_line("child");
        rig.await_line("parent");
        let group = pid(caller.as_ref().unwrap_or(&run).pid());

        send(&run, Signal::USR1);
        rig.await_line("parent.log");
        kill_process_group(group, Signal::USR2).unwrap();
        wait_until("both to hear", || log("parent").contains("USR2") && !log("child").is_empty());
        // Signals are relayed in order, so any duplicate comes before this one.
        send(&run, Signal::WINCH);
        wait_until("the last signal", || log("parent").contains("WINCH"));
        rig.go();
        run.finish().succeeds();
        assert_eq!([log("parent"), log("child")], ["USR1\nUSR2\nWINCH\n", "USR2\n"]);
    }
}

#[test]
fn run_dies_of_the_signal_that_it_passed_on() {
    let rig = Rig::formatted(PATIENT);
    let run = start(&mut rig.job("ada", "", "echo > ready; exec sleep 60"));
    rig.await_line("ready");
    send(&run, Signal::TERM);
    assert_eq!(run.finish().signal, Some(15));
    assert_eq!(rig.next_abandoned(), "1");
}

#[test]
fn a_command_that_handles_a_signal_keeps_the_lock_and_its_own_status() {
    let rig = Rig::formatted(PATIENT);
    let script = format!("trap 'echo > heard' TERM; echo > ready; {UNTIL_GO}; exit 5");
    let run = start(&mut rig.job("ada", "", &script));
    rig.await_line("ready");
    send(&run, Signal::TERM);
    rig.await_line("heard");
    rig.run_job("bob", "-n", "true").exits(1);
    rig.go();
    run.finish().exits(5);
    assert_eq!(rig.next_abandoned(), "0");
}

#[test]
fn timeout_ends_the_commands_children_too() {
    let rig = Rig::formatted(PATIENT);
    let script = "sh -c 'echo > ready; exec sleep 600'; true";
    let words = ["600", HYLOCK, "run", SPACE, "job", "--", "sh", "-c", script];
    let timeout = start(rig.command("ada", "timeout").args(words));
    rig.await_line("ready");
    send(&timeout, Signal::ALARM);
    timeout.finish().exits(124);
    rig.run_job("bob", "-n", "true").succeeds();
}

#[test]
fn a_signal_that_the_caller_ignores_does_not_end_a_wait() {
    let rig = Rig::formatted(PATIENT);
    let _holder = rig.hold("ada", "");
    let words = [HYLOCK, "run", SPACE, "job", "--", "echo", "ran"];
    let waiter = start(rig.command("bob", "nohup").args(words));
    rig.await_waiters(1);
    send(&waiter, Signal::HUP);
    rig.go();
    assert_eq!(waiter.finish().succeeds().stdout, "ran\n");
}

#[test]
fn once_the_command_has_exited_a_signal_reaches_what_it_left_behind() {
    let rig = Rig::formatted(PATIENT);
    let script = format!("echo $$ > first; setsid sleep 600 & {UNTIL_GO}");
    let run = start(&mut rig.job("ada", "", &script));
    let first = rig.await_process("first");
    rig.go();
    wait_until("the command to exit", || !is_alive(&first));
    send(&run, Signal::TERM);
    run.finish().succeeds();
}

#[test]
fn a_suspended_job_keeps_its_lock_past_the_lease_and_carries_on() {
    let rig = Rig::formatted(BRISK);
    let (run, _) = start_in_group(&rig, true, "echo $$ > ada; exec sleep 600");
    let (group, command) = (pid(run.pid()), rig.await_process("ada"));
    kill_process_group(group, Signal::TSTP).unwrap();
    wait_until("both to stop", || is_stopped(group) && is_stopped(command.pid));
    rig.run_job("bob", "-w 6", "true").exits(1);
    assert!(is_stopped(group) && is_stopped(command.pid));

    kill_process_group(group, Signal::CONT).unwrap();
    wait_until("both to carry on", || !is_stopped(group) && !is_stopped(command.pid));
    send(&run, Signal::TERM);
    assert_eq!(run.finish().signal, Some(15));
}

const LISTENER: &str =
    "sleep 600 & trap 'printf x >> heard' WINCH; echo $$ > ada; while :; do wait; done";

/// Only a `run` that runs passes a signal on, and only a [`LISTENER`] that runs hears it.
#[track_caller]
fn await_running(rig: &Rig, run: &Running, times: u64) {
    send(run, Signal::WINCH);
    let heard = || fs::metadata(rig.path("heard")).map_or(0, |file| file.len());
    wait_until("both to carry on", || heard() == times);
}

#[test]
fn a_job_carries_on_however_soon_after_its_stop_it_is_continued() {
    for run_leads in [true, false] {
        let rig = Rig::formatted(PATIENT);
        let (run, caller) = start_in_group(&rig, run_leads, LISTENER);
        let group = pid(caller.as_ref().unwrap_or(&run).pid());
        let command = rig.await_process("ada");
        // SIGCONT sweeps across the moment in which `run` follows the command's stop.
        for round in 1..=500 {
            kill_process_group(group, Signal::TSTP).unwrap();
            wait_until("the command to stop", || is_stopped(command.pid));
            let stopped_at = Instant::now();
            while stopped_at.elapsed() < Duration::from_micros(round) {}
            kill_process_group(group, Signal::CONT).unwrap();
            await_running(&rig, &run, round);
        }
    }
}

#[test]
fn a_suspended_waiter_steps_out_of_the_queue_and_comes_back() {
    let rig = Rig::formatted(PATIENT);
    let holder = rig.hold("bob", "");
    let (waiter, _) = start_in_group(&rig, true, "echo ran");
    rig.await_waiters(1);
    kill_process_group(pid(waiter.pid()), Signal::TSTP).unwrap();
    wait_until("it to stop", || is_stopped(pid(waiter.pid())));
    rig.go();
    holder.finish().succeeds();
    finish(&mut rig.job("cy", "", "true")).succeeds();
    assert_eq!(waiter.stdout(), "");

    kill_process_group(pid(waiter.pid()), Signal::CONT).unwrap();
    assert_eq!(waiter.finish().succeeds().stdout, "ran\n");
}
