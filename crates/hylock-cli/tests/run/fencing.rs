//! Whichever of node and guard is killed or frozen, the command is gone before the next holder.

use std::fs;
use std::os::unix::process::CommandExt;

use hylock::guard::Member;
use rustix::process::{Signal, kill_process_group};

use crate::common::{Outcome, Rig, Running, SPACE, is_served, start, wait_for, wait_until};
use crate::support::{
    BRISK, ORDERLY, PATIENT, RunRig, STERN, UNTIL_GO, all_gone, find_named, is_alive, is_stopped,
    node_of, pid, send, tripwire_ends,
};

/// A holder with a child and a daemon, and a second host that waits for its lock.
pub struct Scene {
    pub run: Running,
    pub node: Member,
    pub next: Running,
    pub rig: Rig,
}

impl Scene {
    /// The holder's processes note a SIGTERM in the file `warned`, and then do `after_warning`.
    pub fn new(timings: &str, run_leads: bool, after_warning: &str) -> Scene {
        let rig = Rig::formatted(timings);
        let part =
            format!("trap 'echo $1 >> warned; {after_warning}' TERM; echo $$ > $1; {UNTIL_GO}");
        fs::write(rig.path("part"), part).unwrap();
        // Not dash, which cannot be stopped while it is in vfork.
        let script = "bash part child & (setsid bash part daemon &); exec bash part first";
        let mut job = rig.job("ada", "", script);
        let run = start(if run_leads { job.process_group(0) } else { &mut job });
        let _ = ["first", "child", "daemon"].map(|name| rig.await_line(name));
        // The guard has seen the daemon once it has three tripwires, of two sockets each.
        wait_until("the daemon's tripwire", || tripwire_ends(&run) >= 6);
        let check = format!("{}; printf $HYLOCK_ABANDONED", all_gone("first child daemon"));
        let next = start(&mut rig.job("bob", "", &check));
        rig.await_waiters(1);
        Scene { node: node_of(&run), run, next, rig }
    }

    /// Checks what the next holder found. Returns how `run` ended, and who was sent SIGTERM.
    pub fn ends(self) -> (Outcome, Vec<String>) {
        assert_eq!(self.next.finish().succeeds().stdout, "1");
        let outcome = self.run.finish();
        wait_until("the node to exit", || !is_alive(&self.node));
        let warned = fs::read_to_string(self.rig.path("warned")).unwrap_or_default();
        let mut warned: Vec<_> = warned.lines().map(String::from).collect();
        warned.sort();
        (outcome, warned)
    }
}

pub const STUBBORN: &str = ":";
pub const EVERYONE: [&str; 3] = ["child", "daemon", "first"];

#[test]
fn after_kill_9_of_run_the_next_holder_starts_at_once() {
    for run_leads in [true, false] {
        let scene = Scene::new(PATIENT, run_leads, STUBBORN);
        send(&scene.run, Signal::KILL);
        scene.ends();
    }
}

#[test]
fn after_kill_9_of_runs_whole_group_the_next_holder_starts_at_once() {
    let scene = Scene::new(PATIENT, true, STUBBORN);
    kill_process_group(pid(scene.run.pid()), Signal::KILL).unwrap();
    scene.ends();
}

#[test]
fn when_the_node_is_killed_the_command_is_warned_and_the_next_holder_starts_at_once() {
    for run_leads in [true, false] {
        let scene = Scene::new(PATIENT, run_leads, "exit");
        scene.node.signal(Signal::KILL);
        let (outcome, warned) = scene.ends();
        outcome.fails(75, "the lock was lost", "unfinished");
        assert_eq!(warned, EVERYONE);
    }
}

#[test]
fn when_the_probe_is_killed_the_command_is_ended() {
    let scene = Scene::new(PATIENT, false, "exit");
    wait_for("the probe", || find_named(scene.run.pid(), "signal-probe")).signal(Signal::KILL);
    scene.ends().0.exits(75);
}

#[test]
fn a_command_that_ignores_the_warning_is_killed() {
    let scene = Scene::new(STERN, false, STUBBORN);
    scene.node.signal(Signal::KILL);
    scene.ends().0.exits(75);
}

#[test]
fn when_the_node_is_frozen_run_ends_the_command_at_the_deadline() {
    let scene = Scene::new(ORDERLY, false, STUBBORN);
    scene.node.signal(Signal::STOP);
    let (outcome, warned) = scene.ends();
    outcome.fails(75, "lease ran out", "unfinished");
    assert_eq!(warned, EVERYONE);
}

#[test]
fn when_run_is_frozen_the_node_ends_the_command_and_releases() {
    let scene =
        Scene::new("--hosts 8 --locks 50 --beat 100ms --lease 2s --grace 4s", false, STUBBORN);
    send(&scene.run, Signal::STOP);
    let (outcome, warned) = scene.ends();
    outcome.fails(75, "was frozen", "unfinished");
    assert_eq!(warned, EVERYONE);
}

#[test]
fn when_both_are_killed_the_kernel_ends_the_command() {
    for run_leads in [true, false] {
        let scene = Scene::new(BRISK, run_leads, STUBBORN);
        if is_served() {
            // Processes that the daemon's guard has never seen get only a beat in which to exit.
            let youngest = scene.rig.await_process("daemon");
            scene.rig.daemon("ada", |daemon| daemon.await_noted(youngest.pid));
        }
        // Stopped first, so that neither can see the other die.
        let run = Member::read(pid(scene.run.pid())).unwrap();
        for signal in [Signal::STOP, Signal::KILL] {
            scene.node.signal(signal);
            run.signal(signal);
        }
        assert_eq!(scene.ends().1, [""; 0]);
    }
}

#[test]
fn when_both_are_frozen_the_kernel_ends_the_command() {
    let scene = Scene::new(BRISK, false, STUBBORN);
    scene.node.signal(Signal::STOP);
    send(&scene.run, Signal::STOP);
    scene.ends();
}

#[test]
fn when_run_is_frozen_and_the_node_killed_the_kernel_ends_the_command() {
    let scene = Scene::new(BRISK, true, STUBBORN);
    send(&scene.run, Signal::STOP);
    scene.node.signal(Signal::KILL);
    scene.ends();
}

#[test]
fn when_the_node_is_frozen_and_run_killed_the_kernel_ends_the_command() {
    let scene = Scene::new(BRISK, false, STUBBORN);
    scene.node.signal(Signal::STOP);
    send(&scene.run, Signal::KILL);
    scene.ends();
}

#[test]
fn a_suspended_run_wakes_to_end_the_command_if_its_node_is_killed_or_frozen() {
    for signal in [Signal::KILL, Signal::STOP] {
        // `run` has an eighth of grace between its node's fuse and its own.
        let scene = Scene::new(&BRISK.replace("--grace 2s", "--grace 8s"), true, STUBBORN);
        kill_process_group(pid(scene.run.pid()), Signal::TSTP).unwrap();
        wait_until("run to stop", || is_stopped(pid(scene.run.pid())));
        scene.node.signal(signal);
        scene.ends().0.exits(75);
    }
}

#[test]
fn a_command_is_ended_when_its_lockspace_is_replaced() {
    let rig = Rig::formatted(PATIENT);
    let run = rig.hold("ada", "");
    fs::copy(rig.path(SPACE), rig.path("copy")).unwrap();
    fs::rename(rig.path("copy"), rig.path(SPACE)).unwrap();
    run.finish().fails(75, "replaced", "unfinished");
}

#[test]
fn a_waiter_that_was_frozen_past_its_lease_carries_on() {
    // A daemon grants to a client that is frozen, and cannot know that it is.
    for freezes_node in [true, false].into_iter().filter(|&it| !(it && is_served())) {
        let rig = Rig::formatted(BRISK);
        let holder = rig.hold("ada", "");
        let waiter = start(&mut rig.job("bob", "", "echo ran"));
        rig.await_waiters(1);
        let run = Member::read(pid(waiter.pid())).unwrap();
        let frozen = if freezes_node { node_of(&waiter) } else { run };
        frozen.signal(Signal::STOP);
        wait_until("it to stop", || is_stopped(frozen.pid));
        rig.go();
        holder.finish().succeeds();
        rig.run_job("cy", "", "true").succeeds();
        assert_eq!(waiter.stdout(), "");

        frozen.signal(Signal::CONT);
        assert_eq!(waiter.finish().succeeds().stdout, "ran\n");
    }
}
