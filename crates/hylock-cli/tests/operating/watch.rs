//! `hylock watch`.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use hylock::Mode::Exclusive;
use rustix::process::Signal;
use serde_json::Value;

use crate::common::plant::Planter;
use crate::common::{HYLOCK, Rig, Running, SMALL, SPACE, finish, start, wait_until};
use crate::support::{daemon, events_until, open, scrape_until, send};

const HOSTILE: &str = "vm\n\x1b[2J\u{9b}";

fn watch(rig: &Rig, host: &str, spaces: &[&str]) -> Running {
    let watcher = start(rig.hylock(host, ["watch", "--json"]).args(spaces));
    events_until(&watcher, 1, "watching");
    watcher
}

fn story(events: &[Value]) -> Vec<String> {
    let tell = |it: &Value| {
        let words = ["event", "path", "reason", "host"].map(|key| it[key].as_str());
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    events.iter().filter(|it| it["lock"].is_string()).map(tell).collect()
}

#[test]
fn a_daemon_tells_each_step_of_a_lock_in_order_and_names_stay_text() {
    // A request that is unanswered for a beat goes through the disk, with no hand-off.
    let rig = Rig::formatted("--hosts 8 --locks 50 --beat 20s --lease 100s");
    let _daemon = daemon(&rig, "");
    let (watcher, plain) = (watch(&rig, "ada", &[]), start(&mut rig.hylock("ada", ["watch"])));
    wait_until("the other watcher", || plain.stdout().contains("watching"));
    let (ada, bob) = (open(&rig, "ada"), open(&rig, "bob"));
    let lock = ada.lock(HOSTILE, Exclusive).unwrap();
    let token = lock.token();
    assert!(ada.try_lock(HOSTILE, Exclusive).is_err());
    drop(lock);
    drop(ada.lock(HOSTILE, Exclusive).unwrap());
    drop(bob.lock(HOSTILE, Exclusive).unwrap());

    let events = events_until(&watcher, 1, "handed_off");
    let expected = "requested, granted free, requested, refused busy, requested, refused busy, \
                    released, requested, granted reuse, released, handed_off bob";
    assert_eq!(story(&events).join(", "), expected);
    let grant = events.iter().find(|it| it["event"] == "granted").unwrap();
    assert!(grant["lock"] == HOSTILE && grant["token"] == token && grant["command"] == "tester");
    wait_until("the readable lines", || plain.stdout().contains("exclusive to \"bob\""));
    for output in [watcher.stdout(), plain.stdout()] {
        assert!(!output.contains(['\x1b', '\u{9b}']) && !output.contains("vm\n"), "{output}");
    }
}

#[test]
fn a_watcher_that_stops_reading_holds_nobody_up_and_is_told_how_much_it_missed() {
    const TURNS: u64 = 5000;
    let rig = Rig::new();
    let daemon = daemon(&rig, "metrics = \"127.0.0.1:0\"");
    let mut watcher =
        rig.hylock("ada", ["watch", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    lines.next();
    let ada = open(&rig, "ada");
    (0..TURNS).for_each(|_| drop(ada.lock("vm", Exclusive).unwrap()));

    let (mut seen, mut missed) = (0, 0);
    while seen + missed < TURNS * 3 {
        let event: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        seen += u64::from(event["lock"] == "vm");
        missed += event["count"].as_u64().unwrap_or(0);
    }
    assert!(missed > 0 && seen + missed == TURNS * 3, "{seen} + {missed}");
    scrape_until(&daemon, "hylock_events_missed_total", &format!(" {missed}"));
    watcher.kill().and_then(|()| watcher.wait()).unwrap();
    scrape_until(&daemon, "hylock_watchers", " 0.0");
}

#[test]
fn a_watcher_owns_up_to_a_gap_and_goes_on_with_the_next_daemon() {
    let rig = Rig::new();
    let first = daemon(&rig, "");
    let watcher = watch(&rig, "ada", &[SPACE]);
    send(&first, Signal::TERM);
    first.finish().succeeds();
    events_until(&watcher, 1, "disconnected");
    let _second = daemon(&rig, "");
    events_until(&watcher, 2, "watching");
    drop(open(&rig, "ada").lock("vm", Exclusive).unwrap());
    events_until(&watcher, 1, "released");
}

#[test]
fn with_no_daemon_the_disk_shows_every_hosts_changes() {
    let rig = Rig::new();
    rig.run(["watch"]).fails(64, "no daemon", "name a lockspace");
    rig.run(["watch", "absent"]).exits(66);
    let watcher = watch(&rig, "admin", &[SPACE]);
    // This is how a slot looks while it is being joined, which is no news.
    Planter::open(rig.path(SPACE)).shut_door(7);
    let bob = open(&rig, "bob");
    let lock = bob.lock("vm", Exclusive).unwrap();
    events_until(&watcher, 1, "granted");
    drop((lock, bob));
    let events = events_until(&watcher, 2, "host");
    let states: Vec<_> = events.iter().filter_map(|it| it["state"].as_str()).collect();
    assert_eq!(states, ["live", "left"]);
    let story = story(&events_until(&watcher, 1, "released")).join(", ");
    assert!(story.ends_with("granted bob, released bob"), "{story}");
}

#[test]
#[ignore = "needs root, to be another user"]
fn another_user_sees_only_lockspaces_that_it_can_read() {
    let rig = Rig::new();
    rig.run(["format", "secret.locks"].into_iter().chain(SMALL.split(' '))).succeeds();
    let _daemon = daemon(&rig, "");
    for (name, mode) in [("", 0o755), ("state-ada", 0o755), (SPACE, 0o644), ("secret.locks", 0o600)]
    {
        std::fs::set_permissions(rig.path(name), PermissionsExt::from_mode(mode)).unwrap();
    }
    // The build folder may be closed to that user.
    std::fs::hard_link(HYLOCK, rig.path("hylock")).unwrap();
    let as_nobody = |spaces: &[&str]| {
        let mut command = rig.command("ada", "setpriv");
        command.args("--reuid 65534 --regid 65534 --clear-groups ./hylock watch --json".split(' '));
        command.args(["--socket", "state-ada/hylock.sock"]).args(spaces);
        command
    };
    finish(&mut as_nobody(&[])).fails(77, "only lockspaces that you can read", "name them");
    finish(&mut as_nobody(&["secret.locks"])).exits(77);
    let (watcher, root) = (start(&mut as_nobody(&[SPACE])), watch(&rig, "ada", &[]));
    events_until(&watcher, 1, "watching");
    for space in ["secret.locks", SPACE] {
        finish(&mut rig.hylock("ada", ["value", "set", space, "vm", "1"])).succeeds();
    }
    events_until(&watcher, 1, "released");
    events_until(&root, 2, "released");
    assert!(root.stdout().contains("secret") && !watcher.stdout().contains("secret"));
}
