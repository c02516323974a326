//! Whatever becomes of a daemon, its guard or a client, holders are gone before the next.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use hylock::guard::Member;
use rustix::process::Signal;

use crate::common::{Rig, SPACE, finish, start, wait_for, wait_until};
use crate::fencing::{EVERYONE, STUBBORN, Scene};
use crate::holder::Holder;
use crate::support::{BRISK, ORDERLY, PATIENT, RunRig, STERN, all_gone, is_alive};

fn daemon(rig: &Rig) -> Member {
    rig.daemon("ada", |daemon| daemon.process)
}

fn guard(rig: &Rig) -> Member {
    rig.daemon("ada", |daemon| daemon.guard())
}

/// Waits until a new guard has taken a host on, and so is on duty.
fn replace_guard(rig: &Rig, signal: Signal) {
    let old = guard(rig);
    old.signal(signal);
    wait_until("the old guard to go", || !is_alive(&old));
    let other = format!("other-{}", old.pid);
    rig.run(["format", &other].into_iter().chain(PATIENT.split(' '))).succeeds();
    finish(&mut rig.hylock("ada", ["run", &other, "job", "true"])).succeeds();
}

/// The next holder, on another machine, which fails if the library's holder has a child left.
fn next_after_child(rig: &Rig) -> String {
    let check = format!("{}; printf $HYLOCK_ABANDONED", all_gone("child"));
    rig.run_job("bob", "", &check).succeeds().stdout
}

#[test]
fn run_uses_the_daemon_unless_it_is_told_not_to_or_has_a_journal() {
    let rig = Rig::formatted(PATIENT);
    let _runs = [("ada", "-s"), ("bob", "-s --no-daemon"), ("cy", "-s --journal {id}")]
        .map(|(host, flags)| rig.hold(host, flags));
    for host in rig.status()["hosts"].as_array().unwrap() {
        assert_eq!(host["daemon"], host["name"] == "ada", "{host}");
        assert_eq!(host["fenced_by"][0], "signals");
    }
    rig.go();
}

#[test]
fn when_the_daemon_is_killed_the_command_is_warned_once_and_the_next_holder_starts_at_once() {
    for after_warning in ["exit", STUBBORN] {
        let scene = Scene::new(STERN, false, after_warning);
        let guard = guard(&scene.rig);
        daemon(&scene.rig).signal(Signal::KILL);
        let (outcome, warned) = scene.ends();
        outcome.fails(75, "daemon", "unfinished");
        assert_eq!(warned, EVERYONE);
        wait_until("the guard to exit", || !is_alive(&guard));
    }
}

#[test]
fn when_the_daemon_is_frozen_the_command_is_ended_at_the_deadline() {
    let scene = Scene::new(ORDERLY, false, STUBBORN);
    daemon(&scene.rig).signal(Signal::STOP);
    let (outcome, warned) = scene.ends();
    outcome.exits(75);
    assert_eq!(warned, EVERYONE);
}

#[test]
fn when_run_and_its_node_are_frozen_and_the_daemon_killed_its_guard_kills_the_command() {
    let scene = Scene::new(STERN, false, STUBBORN);
    let run = Member::read(crate::support::pid(scene.run.pid())).unwrap();
    [run, scene.node].iter().for_each(|process| process.signal(Signal::STOP));
    daemon(&scene.rig).signal(Signal::KILL);
    wait_until("the next holder", || !scene.next.stdout().is_empty());
    [run, scene.node].iter().for_each(|process| process.signal(Signal::CONT));
    assert_eq!(scene.ends().1, [""; 0]);
}

#[test]
fn a_waiter_whose_daemon_is_killed_becomes_its_own_host() {
    let rig = Rig::formatted(PATIENT);
    let holder = rig.hold("bob", "");
    let waiter = start(&mut rig.job("ada", "", "echo ran"));
    rig.await_waiters(1);
    daemon(&rig).signal(Signal::KILL);
    rig.go();
    holder.finish().succeeds();
    assert_eq!(waiter.finish().succeeds().stdout, "ran\n");
}

#[test]
fn a_guard_that_dies_or_freezes_is_replaced_and_no_holder_notices() {
    let rig = Rig::formatted(STERN);
    let mut holder = rig.hold("ada", "");
    for signal in [Signal::KILL, Signal::STOP] {
        replace_guard(&rig, signal);
    }
    rig.run_job("bob", "-n", "true").exits(1);
    assert!(holder.is_running());
    daemon(&rig).signal(Signal::KILL);
    holder.finish().exits(75);
    assert_eq!(rig.next_abandoned(), "1");
}

#[test]
fn a_dead_clients_lock_moves_only_once_its_child_is_gone_even_under_another_guard() {
    for replaces_guard in [false, true] {
        let rig = Rig::formatted(STERN);
        let holder = Holder::start(&rig, true, None);
        holder.process.signal(Signal::KILL);
        rig.await_line("warned");
        if replaces_guard {
            guard(&rig).signal(Signal::KILL);
        }
        assert_eq!(next_after_child(&rig), "1");
        assert_eq!(fs::read_to_string(rig.path("warned")).unwrap(), "\n");
        holder.finish();
    }
}

#[test]
fn a_client_that_asked_to_be_killed_is_when_it_is_evicted_or_its_daemon_dies_or_freezes() {
    for (timings, signal) in
        [(STERN, None), (STERN, Some(Signal::KILL)), (BRISK, Some(Signal::STOP))]
    {
        let rig = Rig::formatted(timings);
        let holder = Holder::start(&rig, true, None);
        match signal {
            Some(signal) => daemon(&rig).signal(signal),
            None => drop(rig.run(["evict", SPACE, "job"]).succeeds()),
        }
        assert_eq!(next_after_child(&rig), "1");
        assert_eq!(holder.finish(), Some(15));
    }
}

#[test]
fn a_client_that_did_not_ask_is_only_told_and_keeps_the_lock_until_it_lets_go() {
    for signal in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let rig = Rig::formatted(PATIENT);
        let holder = Holder::start(&rig, false, None);
        match signal {
            Some(signal) => daemon(&rig).signal(signal),
            None => {
                wait_until("an eviction to arrive", || {
                    rig.run(["evict", "-w", "0.5", SPACE, "job"]).fails(1, "still held", "killed");
                    rig.path("told").exists()
                });
            }
        }
        rig.await_line("told");
        rig.run_job("bob", "-w 1", "true").exits(1);
        fs::write(rig.path("release"), "").unwrap();
        assert_eq!(holder.finish(), None);
        assert_eq!(rig.next_abandoned(), "1");
        assert!(is_alive(&holder.child));
    }
}

#[test]
fn a_stop_ends_holders_first_and_leaves_nothing_behind() {
    let scene = Scene::new(STERN, false, STUBBORN);
    let guard = guard(&scene.rig);
    daemon(&scene.rig).signal(Signal::TERM);
    let status = wait_for("the daemon to exit", || {
        scene.rig.daemon("ada", |daemon| daemon.running.child.try_wait().unwrap())
    });
    assert!(status.success() && !is_alive(&guard));
    let hosts = scene.rig.status()["hosts"].take();
    let ada = hosts.as_array().unwrap().iter().find(|host| host["name"] == "ada").unwrap();
    assert_eq!(ada["state"], "left");
    let (outcome, warned) = scene.ends();
    outcome.fails(75, "daemon", "unfinished");
    assert_eq!(warned, EVERYONE);
}

/// Starts a holder that is not root's.
fn nobodys_holder(rig: &Rig) -> Holder {
    daemon(rig);
    for name in ["", "state-ada", "state-ada/hylock.sock", SPACE] {
        fs::set_permissions(rig.path(name), Permissions::from_mode(0o777)).unwrap();
    }
    Holder::start(rig, true, Some(65534))
}

#[test]
#[ignore = "needs root"]
fn the_guard_signals_nothing_that_the_clients_user_could_not() {
    let rig = Rig::formatted(STERN);
    let holder = nobodys_holder(&rig);
    let evict = start(&mut rig.hylock("admin", ["evict", SPACE, "job"]));
    assert_eq!(holder.finish(), Some(15));
    rig.run_job("bob", "-w 5", "true").exits(1);
    assert!(is_alive(&holder.child) && !rig.path("warned").exists());
    holder.child.signal(Signal::KILL);
    evict.finish().succeeds();
}

/// The names of a process's threads that have a real-time policy.
fn real_time_threads(process: &Member) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid)).unwrap().flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
    let name = |stat: String| {
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        (fields.split(' ').nth(38)? != "0").then(|| name.to_owned())
    };
    let mut names: Vec<_> = stats.filter_map(name).collect();
    names.sort();
    names
}

#[test]
#[ignore = "needs root"]
fn memory_is_locked_and_only_a_trusted_lockspace_gets_real_time_threads() {
    let rig = Rig::formatted(PATIENT);
    let _holder = nobodys_holder(&rig);
    assert_eq!(real_time_threads(&daemon(&rig)), [""; 0]);

    rig.run(["format", "roots"].into_iter().chain(PATIENT.split(' '))).succeeds();
    finish(&mut rig.hylock("ada", ["run", "roots", "job", "true"])).succeeds();
    wait_until("three threads to be real-time", || {
        real_time_threads(&daemon(&rig)) == ["hylock-pulse", "hylock-scan", "hylock-timer"]
    });
    for process in [daemon(&rig), guard(&rig)] {
        let status = fs::read_to_string(format!("/proc/{}/status", process.pid)).unwrap();
        let locked = status.lines().find_map(|line| line.strip_prefix("VmLck:")).unwrap();
        assert_ne!(locked.trim(), "0 kB");
    }
}
