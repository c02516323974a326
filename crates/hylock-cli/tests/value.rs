//! `hylock value`, and the host options that it shares with `run`.

mod common;

use std::process::Stdio;

use common::plant::{Planter, claim};
use common::{HYLOCK, Outcome, Rig, Running, SPACE, finish, finish_with_input, start, wait_until};
use hylock_core::Mode::Exclusive;
use hylock_core::format::ClaimState::Locked;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

fn get(rig: &Rig, lock: &str) -> Outcome {
    finish(&mut rig.hylock("reader", ["value", "get", SPACE, lock])).succeeds()
}

fn set(rig: &Rig, lock: &str, value: &str) -> Outcome {
    finish(&mut rig.hylock("writer", ["value", "set", SPACE, lock, value]))
}

fn set_from_stdin(rig: &Rig, lock: &str, value: &[u8]) -> Outcome {
    finish_with_input(&mut rig.hylock("writer", ["value", "set", SPACE, lock]), value)
}

/// Holds `db` on the machine ada until its stdin closes.
fn hold(rig: &Rig, mode: &str) -> Running {
    let mut run = rig.hylock("ada", ["run", "--mode", mode, SPACE, "db", "--", "cat"]);
    let running = start(run.stdin(Stdio::piped()));
    wait_until("the hold", || rig.lock_status("db")["state"] == "locked");
    running
}

#[test]
fn a_value_outlives_its_writer_and_reaches_other_hosts() {
    let rig = Rig::new();
    assert_eq!(get(&rig, "db").stdout, "");
    for value in ["v1", "-5", "é 夜", ""] {
        assert_eq!(set(&rig, "db", value).succeeds().stdout, "");
        assert_eq!(get(&rig, "db").stdout, value);
        assert_eq!(rig.lock_status("db")["value"], value);
    }
    let status = rig.status();
    assert_eq!((&status["locks"], &status["space"]["free_slots"]), (&json!([]), &json!(8)));
}

#[test]
fn any_bytes_pass_through_pipes_exactly() {
    let rig = Rig::new();
    let longest: Vec<u8> = (0..64).map(|index| index * 4).collect();
    for value in [&longest[..], b"line\n", b"\0\xff"] {
        set_from_stdin(&rig, "db", value).succeeds();
        assert_eq!(get(&rig, "db").bytes, value);
    }
}

#[test]
fn a_terminal_gets_escaped_text() {
    let rig = Rig::new();
    set_from_stdin(&rig, "db", b"\x1b[2Jv\xff\n").succeeds();
    let command = format!("\"$HYLOCK\" value get {SPACE} db");
    let mut script = rig.command("reader", "script");
    let shown = finish(script.env("HYLOCK", HYLOCK).args(["-qec", &command, "/dev/null"]));
    assert_eq!(shown.succeeds().stdout, "\\u{1b}[2Jv\\xff\\n\r\n");
}

#[test]
fn a_value_past_the_limit_changes_nothing() {
    let rig = Rig::new();
    set(&rig, "db", "kept").succeeds();
    let before = rig.fingerprint();
    set(&rig, "db", &"x".repeat(65)).fails(64, "cannot be 65 bytes long", "at most 64 bytes");
    set_from_stdin(&rig, "db", &[b'x'; 65]).fails(64, "too long", "at most 64 bytes");
    let endless = std::fs::File::open("/dev/zero").unwrap();
    let mut command = rig.hylock("writer", ["value", "set", SPACE, "db"]);
    finish(command.stdin(endless)).fails(64, "too long", "at most 64 bytes");
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn any_utf8_name_up_to_the_limit_works() {
    let rig = Rig::new();
    for name in ["夜".repeat(85), "a\n\x1b[2J/../b".into(), " ".into()] {
        set(&rig, &name, "v").succeeds();
        assert_eq!(get(&rig, &name).stdout, "v");
        assert_eq!(rig.lock_status(&name)["name"], name);
    }
}

#[test]
fn neither_getting_nor_setting_ends_an_abandonment() {
    let rig = Rig::new();
    let planter = Planter::open(rig.path(SPACE));
    planter.broken_host(7, "ada");
    planter.claim(7, "db", 1, claim(Locked, Exclusive, 10));
    set(&rig, "db", "patched").succeeds();
    let got = get(&rig, "db");
    assert_eq!(got.stdout, "patched");
    assert!(got.stderr.contains("abandoned"), "{got:?}");
    assert_eq!(rig.lock_status("db")["abandoned"], true);

    let holder = rig.run(["run", SPACE, "db", "--", "printenv", "HYLOCK_ABANDONED"]);
    assert_eq!(holder.succeeds().stdout, "1\n");
    let got = get(&rig, "db");
    assert_eq!([got.stdout, got.stderr], ["patched", ""]);
    assert_eq!(rig.lock_status("db")["abandoned"], false);
}

#[test]
fn a_shared_holder_lets_get_through_and_makes_set_wait() {
    let rig = Rig::new();
    set(&rig, "db", "old").succeeds();
    let holder = hold(&rig, "shared");
    assert_eq!(get(&rig, "db").stdout, "old");
    let set = |flags: &[&str]| {
        let mut command = rig.hylock("writer", ["value", "set", SPACE, "db", "new"]);
        start(command.args(flags))
    };
    set(&["-n"]).finish().fails(1, "the lock is in use", "hylock status");
    set(&["-w", "0", "-E", "9"]).finish().fails(9, "the lock is in use", "hylock status");
    set(&["-w", "200ms"]).finish().fails(1, "timed out", "hylock status");

    let waiter = set(&[]);
    wait_until("the waiter", || rig.lock_status("db")["waiters"][0]["pid"] == waiter.pid());
    let lock = rig.lock_status("db");
    assert_eq!([&lock["holders"][0]["host"], &lock["holders"][0]["command"]], ["ada", "cat"]);
    assert_eq!([&lock["waiters"][0]["mode"], &lock["value"]], ["protected-write", "old"]);
    holder.finish().succeeds();
    waiter.finish().succeeds();
    assert_eq!(get(&rig, "db").stdout, "new");
}

#[test]
fn a_waiter_that_gives_up_or_is_interrupted_abandons_nothing() {
    let rig = Rig::new();
    let holder = hold(&rig, "exclusive");
    let set = ["value", "set", SPACE, "db", "v"];
    finish(rig.hylock("writer", set).args(["-w", "300ms"])).exits(1);
    let waiter = start(&mut rig.hylock("writer", set));
    wait_until("the waiter", || rig.lock_status("db")["waiters"][0]["pid"] == waiter.pid());
    kill_process(Pid::from_child(&waiter.child), Signal::TERM).unwrap();
    let ended = waiter.finish();
    assert_eq!((ended.signal, ended.stderr.as_str()), (Some(Signal::TERM.as_raw()), ""));

    holder.finish().succeeds();
    let status = rig.status();
    assert_eq!((&status["locks"], &status["space"]["free_slots"]), (&json!([]), &json!(8)));
}

#[test]
fn a_real_host_is_neither_formatted_over_nor_forgotten() {
    let rig = Rig::new();
    let holder = hold(&rig, "exclusive");
    rig.run(["format", SPACE, "--force"]).fails(69, "has live hosts: \"ada\"", "stop them");
    rig.run(["forget", SPACE, "ada"]).fails(69, "is alive", "end its process");
    rig.run(["value", "get", "-n", SPACE, "db"]).exits(1);
    holder.finish().succeeds();
}

#[test]
fn host_options_go_before_or_after_the_command_and_beat_the_variables() {
    let latest = |arguments: &str, no_network: &str| {
        let rig = Rig::new();
        let mut command = rig.hylock("variable", arguments.split(' '));
        finish(command.env("HYLOCK_NO_NETWORK", no_network)).succeeds();
        let host = rig.status()["hosts"][0].take();
        let uses_network = host["addresses"] != json!([]);
        json!([host["name"], uses_network, rig.path("elsewhere").exists()])
    };
    const GET: &str = "value get test.locks db";
    for (arguments, no_network, expected) in [
        (GET.to_owned(), "", json!(["variable", true, false])),
        (GET.to_owned(), "0", json!(["variable", true, false])),
        (GET.to_owned(), "1", json!(["variable", false, false])),
        (GET.to_owned(), "True", json!(["variable", false, false])),
        (format!("--host before --no-network {GET}"), "0", json!(["before", false, false])),
        (format!("{GET} --host after --state-dir elsewhere"), "no", json!(["after", true, true])),
        (format!("{GET} --listen 127.0.0.1"), "", json!(["variable", true, false])),
    ] {
        assert_eq!(latest(&arguments, no_network), expected, "{arguments}");
    }
}
