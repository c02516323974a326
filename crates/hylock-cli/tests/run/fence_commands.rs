//! Fence commands and agents, and `hylock fence`. Keys need real disks: see `hylock-guests`.

use std::fs;
use std::process::Command;
use std::time::Duration;

use hylock_core::Channel;
use hylock_core::format::SlotState;
use rustix::process::{Signal, kill_process};

use crate::common::plant::Planter;
use crate::common::{Rig, Running, SPACE, finish, start, wait_until};
use crate::support::{BRISK, PATIENT, RunRig, is_alive, is_stopped, node_of, pid};

/// Notes each call, and works once the file `works` exists.
const COMMAND: &str = "echo $1 $HYLOCK_FENCE_ID >> calls; [ -e works ] || { echo no BMC; exit 3; }";
const RELIES: &str = "--fence-command true";

/// A job that prints whether the lock was abandoned.
fn heir(rig: &Rig, options: &[&str]) -> Command {
    let job = [SPACE, "job", "--", "sh", "-c", "printf $HYLOCK_ABANDONED"];
    rig.hylock("bob", [&["run"], options, &job].concat())
}

/// Ends the node and the guard together, so that neither marks the slot.
fn crash(run: Running) {
    let node = node_of(&run);
    let both = [node.pid, pid(run.pid())];
    both.into_iter().for_each(|it| kill_process(it, Signal::STOP).unwrap());
    wait_until("both to stop", || both.into_iter().all(is_stopped));
    // The second may have been ended by the first one's death.
    both.into_iter().for_each(|it| _ = kill_process(it, Signal::KILL));
    // Until its last write has returned it keeps its record locked, and may seem to pulse.
    wait_until("the node to exit", || !is_alive(&node));
}

fn calls(rig: &Rig) -> Vec<String> {
    fs::read_to_string(rig.path("calls")).unwrap_or_default().lines().map(String::from).collect()
}

fn ada(rig: &Rig) -> serde_json::Value {
    rig.status()["hosts"].as_array().unwrap().iter().find(|it| it["name"] == "ada").unwrap().clone()
}

#[test]
fn a_crashed_hosts_lock_moves_only_once_the_command_has_succeeded() {
    let rig = Rig::formatted(BRISK);
    crash(rig.hold("ada", RELIES));
    assert_eq!(ada(&rig)["fenced_by"], serde_json::json!(["signals", "command"]));
    rig.run_job("ada", RELIES, "true").fails(69, "died with its guard", "hylock forget");
    let unable = rig.run_job("cy", "-n", "true").exits(1);
    assert!(unable.stderr.contains("relies on a fence command"), "{}", unable.stderr);

    let bob = start(&mut heir(&rig, &["--fence-command", COMMAND, "--fence-powers-off"]));
    wait_until("a second try", || calls(&rig).len() >= 2);
    wait_until("the complaint", || bob.stderr().contains("status 3, saying \"no BMC\""));
    let dead = ada(&rig);
    assert_eq!((bob.stdout(), &dead["awaits_fence"]), (String::new(), &true.into()));
    assert_eq!(calls(&rig)[0], format!("ada {}.1", dead["slot"]));
    fs::write(rig.path("works"), "").unwrap();
    assert_eq!(bob.finish().succeeds().stdout, "1");
    assert_eq!(ada(&rig)["state"], "forgotten");
}

#[test]
fn a_host_whose_guard_stopped_it_is_not_fenced() {
    let rig = Rig::formatted(PATIENT);
    let run = rig.hold("ada", RELIES);
    kill_process(node_of(&run).pid, Signal::KILL).unwrap();
    wait_until("its slot to be marked", || ada(&rig)["state"] == "stopped");
    // First, as the heir may take that slot.
    let said = rig.run(["fence", SPACE, "ada", "--fence-command", COMMAND]).succeeds().stdout;
    assert_eq!(finish(&mut heir(&rig, &["--fence-command", COMMAND])).succeeds().stdout, "1");
    assert!(said.starts_with("Nothing to fence") && calls(&rig).is_empty(), "{said}");
}

#[test]
fn an_agent_that_powers_a_host_off_frees_its_lock_long_before_its_lease_ends() {
    let rig = Rig::formatted(PATIENT);
    // A host that died overloaded would be watched for a quarter of the ride-through.
    crash(rig.hold("ada", "--overload off"));
    let bob = start(&mut heir(&rig, &[]));
    // If this process wrote it, another test's fork could keep it open, and so too busy to run.
    let write = "printf '#!/bin/sh\\ncat > input\\n' > agent && chmod +x agent";
    finish(rig.command("admin", "sh").args(["-c", write])).succeeds();
    let options = ["ada:port=7", "ip={host}-bmc", "adam:port=8", "password=a:b=$c"];
    let mut fence = rig.hylock("admin", ["fence", SPACE, "ada", "--fence-agent", "./agent"]);
    fence.args(options.map(|it| format!("--fence-option={it}")));

    let said = finish(&mut fence).succeeds().stdout;
    assert!(said.starts_with("Cut off \"ada\"") && bob.stdout().is_empty(), "{said}");
    assert_ne!(ada(&rig)["state"], "forgotten");
    let input = "action=off\nnodename=ada\nport=ada\nip=ada-bmc\npassword=a:b=$c\nport=7\n";
    assert_eq!(fs::read_to_string(rig.path("input")).unwrap(), input);

    let said = finish(fence.arg("--fence-powers-off")).succeeds().stdout;
    assert!(said.starts_with("Powered off \"ada\"") && said.ends_with("are free\n"), "{said}");
    assert_eq!(bob.finish().succeeds().stdout, "1");
}

#[test]
fn a_fence_that_fails_hangs_or_misses_takes_nothing_from_a_live_host() {
    let rig = Rig::formatted("--hosts 8 --locks 50 --beat 1s --lease 5m --ride-through 5m");
    let run = rig.hold("ada", "");
    let fence = |host, options: &[&str]| {
        finish(rig.hylock(host, ["fence", SPACE, "ada", "--fence-powers-off"]).args(options))
    };
    fence("admin", &["--fence-command", COMMAND]).fails(69, "status 3", "by hand");
    fence("admin", &["--fence-agent", "./absent"]).fails(69, "status 127", "by hand");
    fence("admin", &["--fence-command", "true"]).fails(69, "still moves", "which machine");
    fence("ada", &["--fence-command", COMMAND]).fails(69, "own name", "another machine");
    assert_eq!(calls(&rig).len(), 1);

    let hangs = ["--fence-timeout", "2s", "--fence-command", "sleep 600 & echo $! > hung; wait"];
    let fencing = start(rig.hylock("admin", ["fence", SPACE, "ada"]).args(hangs));
    let child = hylock::guard::Member::read(pid(rig.await_line("hung").parse().unwrap()));
    fencing.finish().fails(69, "did not end within 2s", "by hand");
    wait_until("its child to go", || !child.as_ref().is_some_and(is_alive));
    rig.go();
    run.finish().succeeds();
}

#[test]
fn a_fence_that_misses_is_found_out_though_the_host_seldom_pulses() {
    let rig = Rig::formatted("--hosts 8 --locks 50 --beat 100ms --lease 5m --ride-through 5m");
    let planter = Planter::open(rig.path(SPACE));
    let mut heartbeat = planter.host_with(5, "ada", |it| it.pace.channel = Channel::Network);
    let misses = ["fence", SPACE, "ada", "--fence-powers-off", "--fence-command", "echo > ran"];
    let mut fence = start(&mut rig.hylock("admin", misses));
    wait_until("the command to run", || rig.path("ran").exists());
    // Ten beats without a pulse, which is usual for a host that beats by network.
    std::thread::sleep(Duration::from_secs(1));
    wait_until("the fence to end", || {
        heartbeat.pulse += 1;
        planter.write(heartbeat.write(&planter.layout, 5));
        !fence.is_running()
    });
    fence.finish().fails(69, "still moves", "which machine");
    assert_ne!(ada(&rig)["state"], "forgotten");
}

#[test]
fn a_host_whose_heartbeat_is_damaged_is_never_said_to_have_no_holders() {
    let rig = Rig::new();
    let planter = Planter::open(rig.path(SPACE));
    planter.host_with(4, "ada", |it| it.state = SlotState::Clear);
    planter.host(5, "ada");
    planter.damage(planter.layout.heartbeat(5));
    let fence = |host| rig.run(["fence", SPACE, host, "--fence-command", COMMAND]);
    for host in ["5", "slot:5", "ada"] {
        fence(host).fails(69, "may have holders", "slot:5");
    }
    assert!(fence("slot:4").succeeds().stdout.starts_with("Nothing to fence"));
    assert!(calls(&rig).is_empty());
}

/// Reserving them would shut that host, and all like it, out of their data. This one is no disk, so
/// a look at it would fail.
#[test]
fn the_disks_are_left_alone_when_the_host_to_fence_has_no_key() {
    let rig = Rig::new();
    Planter::open(rig.path(SPACE)).host(5, "ada");
    let fence = ["fence", SPACE, "ada", "--fence-disk", SPACE];
    rig.run(fence).fails(69, "no key on any disk", "fence options");
    rig.run(fence.into_iter().chain(["--fence-command", "echo $1 >> calls"])).succeeds();
    assert_eq!(calls(&rig), ["ada"]);
}

#[test]
fn settings_that_could_not_fence_are_refused_before_joining() {
    let rig = Rig::new();
    for (options, code, cause, remedy) in [
        (&["--fence-command", " "][..], 64, "fence command", "empty"),
        (&["--fence-command", "true", "--fence-agent", "x"], 64, "fence command", "not both"),
        (&["--fence-powers-off"], 64, "powers-off", "command or agent"),
        (&["--fence-option", "a=b"], 64, "fence option", "name one"),
        (&["--fence-agent", "x", "--fence-option", "action=status"], 64, "action", "off or reboot"),
        (&["--fence-agent", "x", "--fence-option", "a=b\naction=on"], 64, "\"a\"", "one line"),
        (&["--fence-command", "true", "--host", "a,b"], 64, "host's name", "letters"),
        (&["--fence-disk", SPACE], 69, "not a block device", "whole SCSI or NVMe"),
        (&["--fence-disk", "absent"], 66, "absent", "check the path"),
    ] {
        finish(&mut heir(&rig, options)).fails(code, cause, remedy);
    }
    rig.run(["fence", SPACE, "ada"]).fails(64, "how to fence", "--fence-disk");
    rig.run(["fence", SPACE, "ada", "--fence-command", "true"]).fails(68, "no host", "status");
    rig.run(["format", "new", "--primitive", "scsi3"]).fails(69, "not a block device", "whole");
    assert!(!rig.path("new").exists() && rig.host_states().is_empty());
}

#[test]
fn the_daemon_fences_only_in_the_lockspace_that_its_configuration_says() {
    let rig = Rig::formatted(BRISK);
    rig.run(["format", "other", "--hosts", "4", "--locks", "10"]).succeeds();
    let path = rig.path(SPACE);
    let config =
        format!("[[lockspace]]\npath = {path:?}\n[lockspace.fence]\ncommand = '{COMMAND}'");
    fs::write(rig.path("config"), config).unwrap();
    fs::write(rig.path("works"), "").unwrap();
    let _daemon = start(&mut rig.hylock("bob", ["daemon", "--config", "config"]));
    wait_until("the daemon to join", || rig.host_states() == ["live"]);
    crash(rig.hold("ada", RELIES));
    assert_eq!(finish(&mut heir(&rig, &[])).succeeds().stdout, "1");
    assert_eq!(calls(&rig).len(), 1);

    finish(&mut rig.hylock("bob", ["run", "other", "job", "--", "true"])).succeeds();
    let host = &rig.run(["status", "other", "--json"]).json()["hosts"][0];
    assert_eq!(
        (&host["daemon"], &host["fenced_by"]),
        (&true.into(), &serde_json::json!(["signals"]))
    );
}
