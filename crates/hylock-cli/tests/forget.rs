//! `hylock forget`.

mod common;

use common::plant::{Planter, claim};
use common::{Rig, SPACE, start, wait_until};
use hylock_core::Mode::Exclusive;
use hylock_core::format::ClaimState::Locked;
use hylock_core::format::SlotState;
use serde_json::{Value, json};

/// Hosts are dead after half a second of silence.
const BRIEF: &str = "--hosts 4 --locks 9 --beat 20ms --lease 100ms --grace 100ms --ride-through .4";

/// A test that watched until a host was dead would run out of patience.
fn slow() -> (Rig, Planter) {
    let rig = Rig::new();
    let planter = Planter::open(rig.path(SPACE));
    (rig, planter)
}

fn states(rig: &Rig) -> Value {
    rig.status()["hosts"].as_array().unwrap().iter().map(|host| host["state"].clone()).collect()
}

#[test]
fn a_broken_host_is_forgotten_at_once_by_name_or_slot() {
    let (rig, planter) = slow();
    planter.broken_host(1, "ada");
    planter.broken_host(2, "bob");
    let done = rig.run(["forget", SPACE, "ada"]).succeeds();
    assert_eq!(done.stdout, "Forgot \"ada\" in slot 1: the slot is free\n");
    assert_eq!(states(&rig), json!(["forgotten", "broken"]));
    rig.run(["forget", SPACE, "2"]).succeeds();
    assert_eq!(states(&rig), json!(["forgotten", "forgotten"]));
}

#[test]
fn a_slot_that_is_free_needs_nothing() {
    let (rig, planter) = slow();
    planter.host_with(0, "left", |heartbeat| heartbeat.state = SlotState::Clear);
    planter.host_with(1, "stopped", |heartbeat| heartbeat.state = SlotState::Stopped);
    planter.broken_host(2, "twice");
    rig.run(["forget", SPACE, "twice"]).succeeds();
    let before = rig.fingerprint();
    for host in ["left", "stopped", "twice", "7"] {
        assert!(rig.run(["forget", SPACE, host]).succeeds().stdout.contains("free already"));
    }
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn a_host_that_pulses_is_refused_even_with_now() {
    let rig = Rig::formatted("--hosts 4 --locks 9 --beat 10s --lease 1m");
    let _ada = Planter::open(rig.path(SPACE)).pulsing_host(1, "ada");
    for command in [&["forget", SPACE, "ada"][..], &["forget", SPACE, "1", "--now"]] {
        rig.run(command).fails(69, "\"ada\" in slot 1 is alive", "end its process");
    }
    assert!(!rig.run(["dump", SPACE]).stdout.contains("verdict"));
}

#[test]
fn a_silent_host_is_watched_until_it_is_dead() {
    let rig = Rig::formatted(BRIEF);
    let planter = Planter::open(rig.path(SPACE));
    planter.host(1, "ada");
    planter.claim(1, "db", 1, claim(Locked, Exclusive, 10));
    rig.run(["forget", SPACE, "ada"]).succeeds();
    assert_eq!(states(&rig), json!(["forgotten"]));
    let lock = rig.lock_status("db");
    assert_eq!((&lock["state"], &lock["abandoned"]), (&json!("free"), &json!(true)));
}

#[test]
fn a_silent_host_that_wakes_up_is_not_forgotten() {
    let (rig, planter) = slow();
    planter.host(1, "ada");
    let before = rig.fingerprint();
    let forget = start(&mut rig.hylock("admin", ["forget", SPACE, "ada"]));
    wait_until("the warning", || forget.stderr().contains("watching \"ada\" in slot 1"));
    assert_eq!(rig.fingerprint(), before);
    planter.host_with(1, "ada", |heartbeat| heartbeat.pulse = 2);
    forget.finish().fails(69, "is alive", "end its process");
}

#[test]
fn now_takes_the_operators_word() {
    let (rig, planter) = slow();
    planter.host(1, "ada");
    rig.run(["forget", SPACE, "ada", "--now"]).succeeds();
    assert_eq!(states(&rig), json!(["forgotten"]));
}

#[test]
fn a_shut_door_is_watched_and_then_opened() {
    let (rig, planter) = slow();
    planter.shut_door(3);
    let before = rig.fingerprint();
    let forget = start(&mut rig.hylock("admin", ["forget", SPACE, "3"]));
    wait_until("the warning", || forget.stderr().contains("watching slot 3"));
    drop(forget);
    assert_eq!(rig.fingerprint(), before);

    rig.run(["forget", SPACE, "3", "--now"]).succeeds();
    assert_eq!(rig.status()["space"]["free_slots"], 8);
}

#[test]
fn a_joiner_that_comes_through_a_watched_door_is_left_alone() {
    let (rig, planter) = slow();
    planter.shut_door(3);
    let forget = start(&mut rig.hylock("admin", ["forget", SPACE, "3"]));
    wait_until("the warning", || forget.stderr().contains("watching slot 3"));
    let _ada = planter.pulsing_host(3, "ada");
    forget.finish().fails(69, "\"ada\" in slot 3 is alive", "end its process");
}

#[test]
fn a_name_means_all_its_hosts_unless_one_is_alive() {
    let (rig, planter) = slow();
    planter.broken_host(1, "ada");
    planter.broken_host(2, "ada");
    let alive = planter.pulsing_host(3, "ada");
    let all = "\"ada\" in slot 1, \"ada\" in slot 2, \"ada\" in slot 3";
    rig.run(["forget", SPACE, "ada"]).fails(64, all, "slot:2");
    assert_eq!(states(&rig), json!(["broken", "broken", "live"]));

    drop(alive);
    planter.host_with(3, "ada", |heartbeat| heartbeat.state = SlotState::Clear);
    assert_eq!(rig.run(["forget", SPACE, "ada"]).succeeds().stdout.lines().count(), 2);
    assert_eq!(states(&rig), json!(["forgotten", "forgotten", "left"]));
}

#[test]
fn a_name_can_be_digits() {
    let (rig, planter) = slow();
    planter.broken_host(0, "2");
    planter.broken_host(1, "5");
    planter.broken_host(2, "0");
    planter.broken_host(3, "1234567");
    rig.run(["forget", SPACE, "2"]).fails(64, "\"2\" in slot 0, \"0\" in slot 2", "slot:2");
    rig.run(["forget", SPACE, "5"]).succeeds();
    rig.run(["forget", SPACE, "1234567"]).succeeds();
    rig.run(["forget", SPACE, "name:0"]).succeeds();
    assert_eq!(states(&rig), json!(["broken", "forgotten", "forgotten", "forgotten"]));
    rig.run(["forget", SPACE, "slot:0"]).succeeds();
    assert_eq!(rig.status()["space"]["free_slots"], 8);
}

#[test]
fn an_unknown_host_changes_nothing() {
    let (rig, planter) = slow();
    planter.broken_host(1, "ada");

    let before = rig.fingerprint();
    for host in ["bob", "8", "", "slot:ada", "name:1"] {
        rig.run(["forget", SPACE, host]).fails(68, "has no host", "hylock status");
    }

    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn marks_clears_the_abandonments_of_that_slot_alone() {
    let (rig, planter) = slow();
    for (slot, host, lock) in [(1, "ada", "first"), (2, "bob", "second")] {
        planter.broken_host(slot, host);
        planter.claim(slot, lock, 1, claim(Locked, Exclusive, 10));
    }
    let abandoned = || ["first", "second"].map(|lock| rig.lock_status(lock)["abandoned"].take());
    rig.run(["forget", SPACE, "bob"]).succeeds();
    assert_eq!(abandoned(), [true, true]);
    rig.run(["forget", SPACE, "ada", "--marks"]).succeeds();
    assert_eq!(abandoned(), [false, true]);
    rig.run(["forget", SPACE, "bob", "--marks"]).succeeds();
    assert_eq!(abandoned(), [false, false]);
    assert_eq!(rig.status()["space"]["free_slots"], 8);
}
