//! Witnesses and overload between real hosts, as `status` and the log show them.

use std::fs;
use std::os::unix::fs::FileExt;

use hylock::guard::Member;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::{HYLOCK, Rig, Running, SPACE, finish, start, wait_for, wait_until};
use crate::support::{RunRig, UNTIL_GO, all_gone, node_of, pid};

/// Only witnesses can bring a takeover within a test's patience.
const WITNESSED: &str = "--hosts 8 --locks 50 --beat 100ms --lease 3s --grace 1s --ride-through 1h";

/// What `status` says of the host `name`, once that passes `check`.
#[track_caller]
fn await_host(rig: &Rig, name: &str, check: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("a change in {name}"), || {
        let status = rig.status();
        status["hosts"].as_array()?.iter().find(|it| it["name"] == name && check(it)).cloned()
    })
}

fn pace(host: &Value) -> Value {
    json!([host["overloaded"], host["channel"], host["slow"], host["switches"]])
}

/// Waits for the log to have a line with each of `parts`, in this order.
#[track_caller]
fn await_log(running: &Running, parts: &[&str]) {
    wait_until(&format!("{parts:?} in the log"), || {
        let log = running.stderr();
        let mut lines = log.lines();
        parts.iter().all(|part| lines.any(|line| line.contains(part)))
    });
}

#[test]
fn witnesses_have_a_vanished_machine_taken_over_long_before_the_ride_through() {
    let rig = Rig::formatted(WITNESSED);
    let run = rig.hold("ada", "");
    let check = format!("{}; printf $HYLOCK_ABANDONED", all_gone("ada"));
    let heirs = ["bob", "cy"].map(|name| start(&mut rig.job(name, "-s --verbose", &check)));
    await_host(&rig, "ada", |ada| ada["witnesses"].as_array().unwrap().len() == 2);

    // Stopped first, so that neither can see the other die and free the slot.
    let processes = [node_of(&run), Member::read(pid(run.pid())).unwrap()];
    for signal in [Signal::STOP, Signal::KILL] {
        processes.iter().for_each(|process| process.signal(signal));
    }
    let outcomes = heirs.map(|heir| heir.finish().succeeds());
    for outcome in &outcomes {
        assert_eq!(outcome.stdout, "1");
        assert!(outcome.stderr.contains("warning: host \"ada\" ("), "{}", outcome.stderr);
        assert!(outcome.stderr.contains("accusing it"), "{}", outcome.stderr);
    }
    assert!(outcomes.iter().any(|outcome| outcome.stderr.contains("breaking it")));
    await_host(&rig, "ada", |ada| ada["state"] == "broken");
}

#[test]
fn an_overloaded_host_beats_by_network_and_slows_its_peers_until_it_leaves() {
    let rig = Rig::formatted(WITNESSED);
    let bob = start(&mut rig.job("bob", "-s --verbose --overload off", UNTIL_GO));
    await_host(&rig, "bob", |bob| pace(bob) == json!([false, "disk", false, 0]));
    let mut ada =
        rig.job("ada", "-s", "until [ -e leave ] || [ ! -e test.locks ]; do sleep 0.02; done");
    let ada = start(ada.env("HYLOCK_OVERLOAD", " Latency > 0s ").env("HYLOCK_LOG", "info"));

    let shown = await_host(&rig, "ada", |ada| pace(ada) == json!([true, "network", true, 1]));
    assert!(shown["switched"].is_string());
    await_host(&rig, "bob", |bob| pace(bob) == json!([false, "disk", true, 0]));
    await_log(&ada, &["this host is overloaded: slow beat, by network"]);
    // It spares the disk for longer than a lease, and is none the less live.
    let quiet = await_host(&rig, "ada", |ada| ada["heartbeat_age"].as_f64() > Some(3.5));
    assert_eq!(quiet["state"], "live");

    fs::write(rig.path("leave"), "").unwrap();
    ada.finish().succeeds();
    await_host(&rig, "bob", |bob| pace(bob) == json!([false, "disk", false, 0]));
    await_log(&bob, &["is overloaded, and beats by network", "slow beat", "usual beat"]);
    rig.go();
    bob.finish().succeeds();
}

#[test]
fn neither_forget_now_nor_format_takes_an_overloaded_host_for_gone() {
    // It pulses every 4 s and may be two beats late. A host that beats by disk would get 3.2 s.
    let rig = Rig::formatted("--hosts 8 --locks 50 --beat 1s --lease 4s --ride-through 16s");
    let ada = rig.hold("ada", "--overload latency>0s");
    await_host(&rig, "ada", |ada| ada["channel"] == "network");
    let commands = [&["forget", SPACE, "ada", "--now"][..], &["format", SPACE, "--force"]];
    for command in commands.map(|words| start(&mut rig.hylock("admin", words))) {
        assert!(command.finish().exits(69).stderr.contains("\"ada\""));
    }
    rig.go();
    ada.finish().succeeds();
}

#[test]
fn bad_thresholds_and_log_levels_are_refused() {
    let rig = Rig::new();
    let before = rig.fingerprint();
    rig.run_job("ada", "--overload cpu", "touch ran").fails(64, "\"cpu\"", "in quotes");
    for (name, value, remedy) in
        [("HYLOCK_OVERLOAD", "io>200", "percentage"), ("HYLOCK_LOG", "loud", "info")]
    {
        finish(rig.job("ada", "", "touch ran").env(name, value)).fails(64, name, remedy);
    }
    assert_eq!(rig.fingerprint(), before);
}

/// Starts `hylock run` where `mount` has first changed what `/proc` shows it.
fn with_mount(rig: &Rig, mount: &str, flags: &str) -> Running {
    let line = format!("mount {mount} && exec {HYLOCK} run {flags} {SPACE} job -c '{UNTIL_GO}'");
    start(rig.command("ada", "unshare").args(["--mount", "sh", "-c", &line]))
}

#[test]
#[ignore = "needs root"]
fn a_host_follows_the_kernels_load_to_the_network_and_back() {
    let rig = Rig::formatted(WITNESSED);
    let file = fs::File::create(rig.path("loadavg")).unwrap();
    let set_load = |load| file.write_all_at(format!("{load} 0 0 1/1 1\n").as_bytes(), 0).unwrap();
    set_load("1.00");
    let bob = start(&mut rig.job("bob", "-s --verbose --overload off", UNTIL_GO));
    let ada = with_mount(&rig, "--bind loadavg /proc/loadavg", "-s --verbose --overload 'load>4'");
    await_host(&rig, "ada", |ada| pace(ada) == json!([false, "disk", false, 0]));

    set_load("4.01");
    await_host(&rig, "ada", |ada| pace(ada) == json!([true, "network", true, 1]));
    await_host(&rig, "bob", |bob| bob["slow"] == true);
    set_load("4.00");
    await_host(&rig, "ada", |ada| pace(ada) == json!([false, "disk", false, 2]));
    await_host(&rig, "bob", |bob| bob["slow"] == false);
    await_log(&ada, &["overloaded: slow beat, by network", "normal: usual beat, by disk"]);
    await_log(&bob, &["is overloaded, and beats by network", "is normal, and beats by disk"]);
    rig.go();
    for host in [ada, bob] {
        host.finish().succeeds();
    }
}

#[test]
#[ignore = "needs root"]
fn a_signal_that_the_kernel_lacks_is_refused() {
    let rig = Rig::new();
    let run = with_mount(&rig, "--bind /dev/null /proc/loadavg", "--overload 'load>4'");
    run.finish().fails(69, "/proc/loadavg", "leave that signal out");
}
