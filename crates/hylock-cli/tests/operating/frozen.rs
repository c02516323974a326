//! Commands that must not wait for ever, and a daemon that has been stopped by SIGSTOP.

use hylock::guard::Member;
use rustix::process::{Pid, Signal};

use crate::common::{Rig, SPACE, finish, start, wait_until};
use crate::support::{daemon, events_until, send};

#[test]
fn commands_say_that_a_frozen_daemon_does_not_answer_and_only_a_plain_run_outwaits_it() {
    let rig = Rig::new();
    let daemon = daemon(&rig, "");
    let hylock = |words: &str| start(&mut rig.hylock("ada", words.split(' ')));
    let watcher = hylock("watch --json");
    events_until(&watcher, 1, "watching");
    send(&daemon, Signal::STOP);
    let process = Pid::from_child(&daemon.child);
    wait_until("the daemon to stop", || Member::read(process).unwrap().is_stopped);

    let patient = hylock(&format!("run {SPACE} job true"));
    let run = |flags| (format!("run -E 0 {flags} {SPACE} job touch ran"), 69);
    let impatient = [run("-n"), run("-w 1"), ("reload".into(), 69), ("watch".into(), 74)];
    for (command, code) in impatient.map(|(words, code)| (hylock(&words), code)) {
        command.finish().fails(code, "does not answer", "log");
    }
    let events = events_until(&watcher, 1, "disconnected");
    assert!(events.last().unwrap()["message"].as_str().unwrap().contains("does not answer"));

    send(&daemon, Signal::CONT);
    patient.finish().succeeds();
    events_until(&watcher, 2, "watching");
    finish(&mut rig.hylock("ada", ["run", "-n", SPACE, "job", "true"])).succeeds();
    assert!(!rig.path("ran").exists() && !daemon.stderr().contains("reloading"));
}
