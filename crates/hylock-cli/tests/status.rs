//! `hylock status` and `hylock dump`, mostly on lockspaces whose every sector is known.

mod common;

use common::plant::{CEILING, Planter, claim, patch, resize, want};
use common::{Rig, SPACE};
use hylock_core::Mode::{Exclusive, Null, Shared};
use hylock_core::Value as LockValue;
use hylock_core::format::ClaimState::{HandedOn, Locked, Managed, Requested};
use hylock_core::format::Enforcement;
use hylock_core::format::{Accusation, Claim, Entry, SlotState, Stage, StoredValue};
use hylock_core::{Channel, HostId, Pace};
use serde_json::{Value, json};

/// A lockspace with the live hosts ada, bob, cy and di in slots 0 to 3.
fn four_hosts() -> (Rig, Planter) {
    let rig = Rig::formatted("--hosts 8 --locks 2000 --lease 10m --ride-through 10m");
    let planter = Planter::open(rig.path(SPACE));
    for (slot, name) in (0..).zip(["ada", "bob", "cy", "di"]) {
        planter.host(slot, name);
    }
    (rig, planter)
}

/// One field of each item of a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// The output's lines, with single spaces.
fn lines(rig: &Rig, arguments: &[&str]) -> Vec<String> {
    let text = rig.run(arguments).succeeds().stdout;
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[track_caller]
fn assert_has(lines: &[String], parts: &[&str]) {
    let has = |line: &String| parts.iter().all(|part| line.contains(part));
    assert!(lines.iter().any(has), "no line with {parts:?} in:\n{}", lines.join("\n"));
}

#[test]
fn a_lock_shows_its_holder_and_its_waiters_in_ticket_order() {
    let (rig, planter) = four_hosts();
    let since = hylock::clock::unix_ms() - 2 * 3_600_000;
    planter.claim(1, "db", 5, Claim { since, ..claim(Locked, Exclusive, 11) });
    planter.claim(0, "db", 5, Claim { want: want(Shared, 9), ..claim(Requested, Shared, 10) });
    planter.claim(2, "db", 5, Claim { want: want(Exclusive, 7), ..claim(Requested, Null, 12) });
    let before = rig.fingerprint();

    let lock = rig.lock_status("db");
    assert_eq!(rig.status()["locks"], json!([lock]));
    assert_eq!([&lock["name"], &lock["state"], &lock["mode"]], ["db", "locked", "exclusive"]);
    let holder = &lock["holders"][0];
    assert_eq!(each(&lock["holders"], "host"), json!(["bob"]));
    assert_eq!((&holder["pid"], &holder["command"]), (&json!(11), &json!("job 11")));
    let shown: jiff::Timestamp = holder["since"].as_str().unwrap().parse().unwrap();
    assert_eq!(shown.as_millisecond(), since as i64);
    assert_eq!(each(&lock["waiters"], "host"), json!(["cy", "ada"]));
    assert_eq!(each(&lock["waiters"], "mode"), json!(["exclusive", "shared"]));

    let table = lines(&rig, &["status", SPACE]);
    assert_has(&table, &["4 of 8 slots free"]);
    assert_has(&table, &["1 bob live", "ago 4000"]);
    assert_has(&table, &["db locked exclusive bob 2h", "11 job 11"]);
    assert_has(&table[table.len() - 1..], &["db waiting shared ada", "10 job 10"]);
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn a_lock_with_no_claim_is_free() {
    let (rig, _) = four_hosts();
    let lock = rig.lock_status("never");
    assert_eq!((&lock["state"], &lock["mode"]), (&json!("free"), &Value::Null));
    assert_eq!([&lock["holders"], &lock["waiters"]], [&json!([]); 2]);
    assert_has(&lines(&rig, &["status", SPACE, "never"]), &["never free"]);
    assert_has(&lines(&rig, &["status", SPACE]), &["No locks."]);
}

#[test]
fn an_idle_lock_names_its_one_owner_and_not_who_handed_it_on() {
    let (rig, planter) = four_hosts();
    planter.claim(0, "db", 9, claim(HandedOn, Exclusive, 10));
    planter.claim(1, "db", 5, claim(Managed, Exclusive, 11));
    let lock = rig.lock_status("db");
    assert_eq!((&lock["state"], &lock["holders"]), (&json!("managed"), &json!([])));
    assert_eq!(each(&lock["owners"], "host"), json!(["bob"]));
}

#[test]
fn of_conflicting_claims_only_the_later_is_believed() {
    let (rig, planter) = four_hosts();
    planter.claim(0, "db", 7, claim(Locked, Shared, 10));
    planter.claim(1, "db", 5, claim(Locked, Exclusive, 11));
    planter.claim(2, "db", 6, claim(Locked, Shared, 12));
    planter.claim(3, "db", 4, claim(Managed, Exclusive, 13));
    let lock = rig.lock_status("db");
    assert_eq!(each(&lock["holders"], "host"), json!(["ada", "cy"]));
    assert_eq!((&lock["mode"], &lock["owners"]), (&json!("shared"), &json!([])));

    planter.claim(3, "db", 8, claim(Managed, Exclusive, 13));
    let lock = rig.lock_status("db");
    assert_eq!((&lock["state"], &lock["holders"]), (&json!("managed"), &json!([])));
}

#[test]
fn a_holder_that_also_waits_does_not_lend_its_pid_to_the_waiter() {
    let (rig, planter) = four_hosts();
    planter.claim(0, "db", 1, Claim { want: want(Exclusive, 3), ..claim(Locked, Shared, 10) });
    let lock = rig.lock_status("db");
    assert_eq!(each(&lock["holders"], "pid"), json!([10]));
    assert_eq!(each(&lock["waiters"], "pid"), json!([null]));
}

#[test]
fn a_dead_writer_holds_until_it_is_broken_and_then_leaves_the_lock_abandoned() {
    let (rig, planter) = four_hosts();
    planter.claim(0, "db", 1, claim(Locked, Exclusive, 10));
    let summary = || {
        let lock = rig.lock_status("db");
        json!([lock["state"], lock["abandoned"], lock["value"]])
    };
    planter.verdict(0, Stage::Breaking);
    assert_eq!(summary(), json!(["locked", false, ""]));
    assert_has(&lines(&rig, &["status", SPACE]), &["db locked exclusive ada (breaking)"]);

    planter.verdict(0, Stage::Clear);
    assert_eq!(summary(), json!(["free", true, ""]));
    assert_has(&lines(&rig, &["status", SPACE]), &["db free, abandoned"]);

    let (value, token) = (LockValue::truncating("tidy"), CEILING + 5);
    planter.entries(1, "db", token, &[Entry::Value(StoredValue { value, token, clean: token })]);
    assert_eq!(summary(), json!(["free", false, "tidy"]));
    assert_has(&lines(&rig, &["status", SPACE]), &["db free tidy"]);
}

#[test]
fn a_dead_reader_leaves_nothing() {
    let (rig, planter) = four_hosts();
    planter.claim(0, "db", 1, claim(Locked, Shared, 10));
    planter.verdict(0, Stage::Clear);
    assert_eq!(rig.status()["locks"], json!([]));
}

#[test]
fn a_slots_next_host_does_not_inherit_a_hold() {
    let (rig, planter) = four_hosts();
    planter.claim(0, "db", 1, claim(Locked, Exclusive, 10));
    planter.host_with(0, "eve", |it| (it.generation, it.dead_ceiling) = (2, CEILING));
    let lock = rig.lock_status("db");
    assert_eq!((&lock["holders"], &lock["abandoned"]), (&json!([]), &json!(true)));
}

#[test]
fn every_used_slot_shows_what_has_become_of_its_host() {
    let (rig, planter) = four_hosts();
    planter.host_with(1, "bob", |heartbeat| heartbeat.written_at -= 3 * 3_600_000);
    planter.verdict(2, Stage::Clear);
    planter.host_with(3, "di", |heartbeat| heartbeat.state = SlotState::Stopped);
    planter.host_with(4, "eve", |heartbeat| heartbeat.state = SlotState::Clear);
    planter.shut_door(5);
    planter.host_with(6, "fast", |heartbeat| heartbeat.written_at = u64::MAX);

    let hosts = rig.status()["hosts"].take();
    assert_eq!(each(&hosts, "slot"), json!([0, 1, 2, 3, 4, 5, 6]));
    assert_eq!(each(&hosts, "generation"), json!([1, 1, 1, 1, 1, 0, 1]));
    let states = json!(["live", "silent", "broken", "stopped", "left", "unused", "silent"]);
    assert_eq!(each(&hosts, "state"), states);
    assert_eq!(hosts[5]["door_shut"], true);

    let table = lines(&rig, &["status", SPACE]);
    assert_has(&table, &["3 of 8 slots free"]);
    assert_has(&table, &["1 bob silent 3h"]);
    assert_has(&table, &["free it: hylock forget test.locks 2"]);
    assert_has(&table, &["5 unused, shut"]);
    assert_has(&table, &["hylock forget test.locks 5"]);
}

#[test]
fn damage_is_shown_beside_what_can_still_be_read() {
    let (rig, planter) = four_hosts();
    planter.claim(0, "db", 1, claim(Locked, Shared, 10));
    planter.damage(planter.cell(1, "db"));
    planter.damage(planter.layout.heartbeat(3));
    planter.damage(0);
    let row = planter.layout.row_of(b"db");

    let status = rig.status();
    let places = json!(["superblock 0", "slot 3 heartbeat", format!("row {row} slot 1")]);
    assert_eq!(each(&status["damage"], "place"), places);
    assert_eq!(status["hosts"][3]["state"], "damaged");
    let lock = &status["locks"][0];
    assert_eq!(
        json!([lock["state"], lock["damaged"], lock["abandoned"]]),
        json!(["locked", true, false])
    );
    assert_has(&lines(&rig, &["status", SPACE]), &["Damage in slot 3 heartbeat: bad checksum"]);

    // The lost sector may have held a write claim.
    planter.verdict(1, Stage::Clear);
    assert_eq!(rig.lock_status("db")["abandoned"], true);
}

#[test]
fn status_reads_no_band_that_is_unused_and_one_row_for_one_lock() {
    let rig = Rig::formatted("--hosts 32 --locks 500");
    let planter = Planter::open(rig.path(SPACE));
    let row_of = |name: &str| planter.layout.row_of(name.as_bytes());
    let other = (0..).map(|n| format!("lock-{n}")).find(|it| row_of(it) != row_of("db")).unwrap();
    planter.damage(planter.cell(20, "db"));
    assert_eq!(rig.status()["damage"], json!([]));

    planter.damage(planter.cell(0, &other));
    assert_eq!(rig.run(["status", SPACE, "db", "--json"]).json()["damage"], json!([]));
    assert_eq!(rig.status()["damage"].as_array().unwrap().len(), 1);
}

#[test]
fn status_follows_the_marks_to_a_real_host_in_a_later_band() {
    let rig = Rig::formatted("--hosts 64 --locks 9");
    let planter = Planter::open(rig.path(SPACE));
    (0..16).for_each(|slot| planter.broken_host(slot, "crashed"));
    rig.run(["value", "set", SPACE, "db", "far"]).succeeds();
    assert_eq!(each(&rig.status()["locks"], "value"), json!(["far"]));
    assert_has(&lines(&rig, &["dump", SPACE]), &["mark 1: later bands have been used"]);
}

#[test]
fn hosts_that_come_and_go_never_look_dead_or_damaged_or_hold_together() {
    let rig = Rig::new();
    std::thread::scope(|scope| {
        let workers = ["ada", "bob", "cy"].map(|host| {
            let mut run = rig.hylock(host, ["run", SPACE, "db", "--", "true"]);
            scope.spawn(move || (0..15).for_each(|_| drop(common::finish(&mut run).succeeds())))
        });
        while !workers.iter().all(|worker| worker.is_finished()) {
            let status = hylock::admin::status(rig.path(SPACE)).unwrap();
            assert_eq!(status.damage, []);
            for lock in status.locks {
                assert!(
                    !lock.is_abandoned && lock.holders.len() + lock.owners.len() < 2,
                    "{lock:?}"
                );
            }
        }
    });
}

#[test]
fn a_damaged_band_mark_hides_no_holder() {
    let rig = Rig::formatted("--hosts 16 --locks 1");
    let planter = Planter::open(rig.path(SPACE));
    planter.host(12, "ada");
    planter.claim(12, "db", 1, claim(Locked, Exclusive, 10));
    planter.damage(planter.layout.row(0).mark(0));
    let status = rig.status();
    assert_eq!(each(&status["locks"][0]["holders"], "host"), json!(["ada"]));
    assert_eq!(each(&status["damage"], "place"), json!(["row 0 mark 0"]));
}

#[test]
fn names_stay_text_in_every_output() {
    const NAME: &str = "夜間 \x1b[2J\n\u{9b}\x7f\"é";
    let (rig, planter) = four_hosts();
    planter.host(0, NAME);
    let mut held = claim(Locked, Exclusive, 10);
    held.holder.label = hylock_core::Label::truncating(NAME);
    let value = StoredValue { value: LockValue::new(b"\x1b\xff").unwrap(), token: 1, clean: 0 };
    planter.entries(0, NAME, 1, &[Entry::Claim(held), Entry::Value(value)]);

    let lock = rig.lock_status(NAME);
    let holder = &lock["holders"][0];
    assert_eq!([&lock["name"], &holder["host"], &holder["command"]], [NAME; 3]);
    assert_eq!((&lock["value"], &lock["value_hex"]), (&Value::Null, &json!("1bff")));
    for command in [&["status", SPACE][..], &["status", SPACE, "--json"], &["dump", SPACE]] {
        let text = rig.run(command).succeeds().stdout;
        assert!(text.contains("夜間 \\u"), "{text}");
        assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");
    }
}

#[test]
fn dump_shows_each_sector_that_is_not_blank() {
    let (rig, planter) = four_hosts();
    planter.verdict(2, Stage::Breaking);
    let value = StoredValue { value: LockValue::truncating("v1"), token: 6, clean: 0 };
    let waiting = Claim { want: want(Exclusive, 3), ..claim(Locked, Shared, 10) };
    planter.entries(1, "db", 7, &[Entry::Claim(waiting), Entry::Value(value)]);
    let before = rig.fingerprint();

    let dump = lines(&rig, &["dump", SPACE]);
    let cell = format!("{} row {} slot 1:", planter.cell(1, "db"), planter.layout.row_of(b"db"));
    assert_has(&dump, &["4096 superblock 1: uuid", "8 hosts", "lease 10m"]);
    assert_has(&dump, &["slot 1 heartbeat: in-use name=\"bob\" generation=1 pulse=1"]);
    assert_has(&dump, &["slot 2 verdict: breaking generation=1 release=withheld"]);
    assert_has(&dump, &["slot 0 admission: y owner=0101"]);
    assert_has(&dump, &[&cell, "cell generation=1 clock=7"]);
    assert_has(&dump, &[&cell, "claim \"db\" locked active=shared", "wants=exclusive", "pid=10"]);
    assert_has(&dump, &[&cell, "value \"db\" \"v1\" token=6"]);
    assert_eq!(dump.len(), 2 + 4 + 1 + 4 + 3);
    assert_eq!(rig.fingerprint(), before);
}

#[test]
fn dump_goes_as_far_as_it_can_on_a_damaged_and_truncated_lockspace() {
    let (rig, planter) = four_hosts();
    let (rows, row) = (planter.layout.row(1), planter.layout.row(1).length());
    patch(rig.path(SPACE), 0, &[0; 4096]);
    patch(rig.path(SPACE), rows.sector(0, 0), &vec![0; 2 * row as usize]);
    resize(rig.path(SPACE), rows.sector(0, 0) + 3 * row + 5000);

    let dump = rig.run(["dump", SPACE]).fails(65, "is truncated", "format --force").stdout;
    let dump: Vec<_> = dump.lines().map(String::from).collect();
    assert_has(&dump, &["superblock 0: DAMAGED"]);
    assert_has(&dump, &["slot 3 heartbeat", "\"di\""]);
    assert_has(&dump[dump.len() - 1..], &["row 1 slot 0: DAMAGED", "through row 2 slot 7"]);
}

#[test]
fn dump_finds_its_way_without_superblocks() {
    for size in [512, 4096] {
        let rig = Rig::formatted(&format!("--hosts 11 --locks 300 --sector-size {size}"));
        let planter = Planter::open(rig.path(SPACE));
        planter.host(9, "ada");
        planter.claim(9, "db", 1, claim(Locked, Exclusive, 10));
        let sound = rig.run(["dump", SPACE]).succeeds().stdout;
        patch(rig.path(SPACE), 0, &vec![0; planter.layout.heartbeat(2) as usize]);
        resize(rig.path(SPACE), 1 << 30);

        let dump = rig.run(["dump", SPACE]).fails(65, "both superblocks", "format --force").stdout;
        let (first, rest) = dump.split_once('\n').unwrap();
        assert!(
            first.contains("superblock 0: DAMAGED") && first.contains("through slot 1 verdict")
        );
        assert_eq!(Vec::from_iter(rest.lines()), Vec::from_iter(sound.lines().skip(2)));
    }
}

#[test]
fn a_host_shows_its_pace_its_witnesses_and_those_that_accuse_its_last_pulse() {
    let (rig, planter) = four_hosts();
    let id = |slot| HostId { slot, generation: 1 };
    planter.host_with(0, "ada", |it| {
        it.pace = Pace { is_overloaded: true, is_slow: true, channel: Channel::Network };
        (it.switches, it.switched_at) = (3, it.written_at - 2 * 3_600_000);
        (it.pulse, it.witnesses) = (7, vec![id(1), id(2)]);
        it.profile.journal = hylock_core::Bytes::truncating("wal\n{id}");
    });
    for (slot, name, pulse) in [(1, "bob", 6), (2, "cy", 7)] {
        planter
            .host_with(slot, name, |it| it.accusations = vec![Accusation { host: id(0), pulse }]);
    }

    let ada = rig.status()["hosts"][0].take();
    assert_eq!(each(&ada["witnesses"], "host"), json!(["bob", "cy"]));
    assert_eq!(ada["accusers"], json!([{ "host": "cy", "slot": 2 }]));
    assert_eq!([&ada["state"], &ada["journal"]], ["silent", "wal\n0.1"]);
    let table = lines(&rig, &["status", SPACE]);
    assert_has(&table, &["0 ada overloaded network, slow 3, last 2h0m ago bob, cy cy"]);
    assert_has(&table, &["0 ada silent", r"wal\n0.1"]);
    assert_has(&table, &["1 bob normal disk 0"]);
    let dump = lines(&rig, &["dump", SPACE]);
    assert_has(&dump, &["flags=overloaded,slow channel=network switches=3 switched=20"]);
}

#[test]
fn a_host_shows_whether_it_is_a_daemon_and_how_it_is_fenced() {
    let (rig, planter) = four_hosts();
    planter.host_with(0, "ada", |it| {
        (it.profile.is_daemon, it.profile.enforcement) = (true, Enforcement::Watchdog);
    });
    planter.host_with(1, "bob", |it| it.profile.enforcement = Enforcement::Signals);
    planter.host_with(2, "cy", |_| {});

    let hosts = rig.status()["hosts"].take();
    assert_eq!([&hosts[0]["daemon"], &hosts[1]["daemon"]], [true, false]);
    assert_eq!(hosts[0]["fenced_by"], json!(["signals", "watchdog"]));
    let table = lines(&rig, &["status", SPACE]);
    assert_has(&table, &["0 ada live", "4000 (daemon) signals, watchdog"]);
    assert_has(&table, &["1 bob live", "4000 signals"]);
    assert_has(&table, &["2 cy live", "4000 nothing"]);
}
