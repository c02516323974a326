//! Slots are waited for, and do not leak.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;

use crate::common::{HYLOCK, Rig, Running, SPACE, start, wait_until};
use crate::support::{PATIENT, RunRig, UNTIL_GO, find_named, send};

const MACHINES: usize = 16;

fn with_slots(count: usize) -> Rig {
    Rig::formatted(&PATIENT.replace("--hosts 8", &format!("--hosts {count}")))
}

#[test]
fn when_live_hosts_fill_every_slot_run_waits_for_one() {
    let rig = with_slots(2);
    let holders = [rig.hold("ada", "-s"), rig.hold("bob", "-s")];
    rig.run_job("cy", "-s -n -E 9", "true").exits(9);
    rig.run_job("cy", "-s -w 0.1", "true").exits(1);

    let [quitter, waiter] =
        ["cy", "di"].map(|host| start(&mut rig.job(host, "-s --verbose", "true")));
    for run in [&quitter, &waiter] {
        wait_until("the explanation", || run.stderr().contains("waiting for a slot"));
    }
    send(&quitter, Signal::TERM);
    assert_eq!(quitter.finish().signal, Some(15));
    rig.go();
    waiter.finish().succeeds();
    for holder in holders {
        holder.finish().succeeds();
    }
}

/// Sixteen machines start `run` in the same instant, round after round. In each round one `run` and
/// one node are killed, at a moment that varies. `HYLOCK_TEST_ROUNDS` sets the number of rounds.
fn stampede(slots: usize, has_fresh_machines: bool, usual_rounds: usize) {
    let rounds =
        std::env::var("HYLOCK_TEST_ROUNDS").map_or(usual_rounds, |text| text.parse().unwrap());
    let rig = with_slots(slots);
    for round in 0..rounds {
        let (gate, opener) = std::io::pipe().unwrap();
        let launch = |machine| {
            let era = if has_fresh_machines { round } else { 0 };
            let line = format!("read _; exec {HYLOCK} run {SPACE} lock{} -- true", machine % 4);
            let mut shell = rig.command(&format!("m{era}-{machine}"), "sh");
            start(shell.args(["-c", &line]).stdin(Stdio::from(gate.try_clone().unwrap())))
        };
        let mut runs: Vec<Running> = (0..MACHINES).map(launch).collect();
        drop(opener);
        runs.rotate_left(round % MACHINES);
        std::thread::sleep(Duration::from_micros(round as u64 * 7919 % 60_000));
        send(&runs[0], Signal::KILL);
        find_named(runs[1].pid(), "hylock-node").inspect(|node| node.signal(Signal::KILL));
        for (index, run) in runs.into_iter().enumerate() {
            let outcome = run.finish();
            assert!(index < 2 || outcome.code == Some(0), "round {round}: {outcome:?}");
        }
    }
    // Every slot can still be had: as many machines hold a lock at once.
    let script = format!("echo >> seated; {UNTIL_GO}");
    let seat = |machine| start(&mut rig.job(&format!("last{machine}"), "-s", &script));
    let mut seated = Vec::new();
    for machine in 0..slots {
        seated.push(seat(machine));
        let count = || fs::read(rig.path("seated")).map_or(0, |lines| lines.len());
        wait_until("a slot for one more", || {
            assert!(seated[machine].is_running(), "{}", seated[machine].stderr());
            count() > machine
        });
    }
    rig.go();
    for run in seated {
        run.finish().succeeds();
    }
}

#[test]
fn slots_do_not_leak_when_sixteen_machines_start_at_once_and_some_are_killed() {
    stampede(20, false, 16);
}

#[test]
fn slots_do_not_leak_when_there_are_fewer_than_machines() {
    stampede(4, false, 4);
}

#[test]
fn slots_do_not_leak_when_every_machine_is_new() {
    stampede(16, true, 16);
}
