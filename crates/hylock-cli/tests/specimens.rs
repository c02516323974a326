//! Lockspaces that earlier releases wrote. Whatever changes, these must open and mean the same.

mod common;

use common::{Rig, SPACE};
use serde_json::{Value, json};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/specimens");

/// The highest token that can have been drawn before the last death.
const TOKEN_FLOOR: u64 = 1 << 31;

fn columns(rows: &Value, fields: &[&str]) -> Value {
    let row = |row: &Value| Value::from_iter(fields.iter().map(|&field| row[field].clone()));
    rows.as_array().unwrap().iter().map(row).collect()
}

fn opens_whole(specimen: &str) {
    let rig = Rig::empty();
    std::fs::copy(format!("{FOLDER}/{specimen}"), rig.path(SPACE)).unwrap();
    rig.run(["check", SPACE]).succeeds();
    rig.run(["dump", SPACE]).succeeds();

    let mut status = rig.status();
    let hosts = json!([
        [0, "left", "left", null],
        [1, "stopped", "stopped", null],
        [2, "broken", "broken", null],
        [3, "silent", "silent", null],
        [4, "unreplayed", "unreplayed", "unreplayed"],
        [9, "far", "left", null],
    ]);
    assert_eq!(columns(&status["hosts"], &["slot", "name", "state", "journal"]), hosts);
    let long: Vec<_> = status["locks"].as_array_mut().unwrap().drain(..6).collect();
    for (number, lock) in long.iter().enumerate() {
        assert_eq!(lock["name"], format!("{number:-<200}"));
        assert_eq!(lock["value_hex"], format!("{number:02x}").repeat(64));
    }
    let locks = json!([
        ["broken", "free", true, ""],
        ["cleaned", "free", false, "tidy"],
        ["config", "free", false, "second"],
        ["held", "locked", false, ""],
        ["journalled", "locked", false, ""],
        ["marked", "free", true, ""],
        ["stopped", "free", true, ""],
    ]);
    assert_eq!(columns(&status["locks"], &["name", "state", "abandoned", "value"]), locks);
    assert_eq!(columns(&status["locks"][3]["waiters"], &["slot", "mode"]), json!([[4, "shared"]]));

    for (lock, value) in [("config", "second"), ("deleted", ""), ("cleaned", "tidy")] {
        assert_eq!(rig.run(["value", "get", SPACE, lock]).succeeds().stdout, value);
    }
    for host in ["silent", "unreplayed", "broken"] {
        rig.run(["forget", SPACE, host, "--now"]).succeeds();
    }
    for lock in ["broken", "held", "journalled", "marked", "stopped", "cleaned", "config"] {
        let script = "echo $HYLOCK_ABANDONED $HYLOCK_TOKEN";
        let said = rig.run(["run", SPACE, lock, "--", "sh", "-c", script]).succeeds().stdout;
        let (abandoned, token) = said.trim().split_once(' ').unwrap();
        assert_eq!(abandoned == "1", !["cleaned", "config"].contains(&lock), "{lock}");
        assert!(token.parse::<u64>().unwrap() > TOKEN_FLOOR, "{lock}: {token}");
    }
    rig.run(["check", SPACE]).succeeds();
}

#[test]
fn version_1_opens_with_small_sectors() {
    opens_whole("v1-512.locks");
}

#[test]
fn version_1_opens_with_large_sectors() {
    opens_whole("v1-4096.locks");
}
