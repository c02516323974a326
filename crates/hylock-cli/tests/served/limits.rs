//! How much the daemon serves, and whom it refuses.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use hylock::Mode::{Exclusive, Null};
use hylock::client::wire::{Failure, Tell};
use hylock::{Error, FormatOptions, Timings};
use rustix::process::{Resource, Rlimit, Uid, getrlimit, setrlimit};

use crate::raw::*;
use crate::rig::*;

#[test]
fn each_limit_refuses_one_more_until_there_is_room_and_ends_nothing() {
    let (rig, other) = (Rig::new(), Rig::new());
    rig.machines.start("ada", "[limits]\nconnections = 2\nlocks = 2\nlockspaces = 1");
    let open = |path| eventually("room", || rig.options("ada").open(path).ok());
    let space = open(&rig.path);
    let refusal = rig.options("ada").open(&other.path).unwrap_err().to_string();
    assert!(refusal.contains("limit of 1 lockspaces\nhelp: "), "{refusal}");

    let second = open(&rig.path);
    assert_fails!(rig.options("ada").open(&rig.path), Error::Limit { limit: 2, .. });
    let held = space.lock("a", Exclusive).unwrap();
    let waiting = Waiting::on(space.lock_async("a", Exclusive));
    assert_fails!(space.lock("b", Exclusive), Error::Limit { limit: 2, .. });
    held.release().unwrap();
    drop((space.lock("b", Exclusive).unwrap(), waiting.finish().unwrap()));
    drop((space, second));
    open(&other.path);
}

#[test]
fn one_lock_has_a_limit_of_its_own() {
    let rig = Rig::new();
    let raw = Raw::joined(&rig.machines.start("ada", ""), &rig.path);
    for batch in 0..64 {
        raw.say(&(1..=64).map(|n| request(batch * 64 + n, "job", Null)).collect::<Vec<_>>());
        (0..64).for_each(|_| raw.hear_grant());
    }
    raw.say(&[request(5000, "job", Null)]);
    let tell = raw.hear();
    assert!(matches!(tell, Tell::Failed { id: 5000, failure: Failure::Limit { limit: 4096, .. } }));
    raw.hold(5001, "other");
}

fn as_user<T: Send>(user: u32, work: impl FnOnce() -> T + Send) -> T {
    let become_and_work = || {
        rustix::thread::set_thread_uid(Uid::from_raw(user)).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(become_and_work).join().unwrap())
}

#[test]
#[ignore = "needs root"]
fn ordinary_users_cannot_use_up_a_limit_for_each_other_or_for_root() {
    let rig = Rig::new();
    let daemon = rig.machines.start("ada", "[limits]\nconnections = 8");
    set_permissions(daemon.folder(), Permissions::from_mode(0o755)).unwrap();
    let mut admitted = Vec::new();
    let counts = [60_001, 60_002, 60_003, 60_004, 60_005].map(|user| {
        let tries = (0..3).map(|_| as_user(user, || Raw::connect(&daemon)));
        let joined = tries.filter(|raw| matches!(raw.open(writable(&rig.path)), Tell::Joined(_)));
        let before = admitted.len();
        admitted.extend(joined);
        admitted.len() - before
    });
    assert_eq!(counts, [2, 2, 2, 2, 0]);
    drop(rig.host("ada").lock("job", Exclusive).unwrap());
}

#[test]
#[ignore = "needs root"]
fn a_client_hands_its_lockspace_to_no_other_users_daemon() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
    let socket = folder.path().join("hylock.sock");
    let _listener = as_user(60_001, || UnixListener::bind(&socket).unwrap());
    let refusal = rig.options("ada").socket(&socket).open(&rig.path).unwrap_err().to_string();
    assert!(refusal.contains("runs as user 60001"), "{refusal}");
}

/// Each lock takes a write, so it is 20 for each client unless `HYLOCK_TEST_LOCKS` says otherwise.
#[test]
fn a_thousand_clients_hold_their_locks_in_a_kibibyte_each() {
    let each: u64 = std::env::var("HYLOCK_TEST_LOCKS").map_or(20, |text| text.parse().unwrap());
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let timings = Timings { beat: PATIENCE / 60, ..brisk() };
    let rig = Rig::with(&FormatOptions { hosts: 2, locks: Some(each * 1000), ..small(timings) });
    let daemon = rig.machines.start("ada", "");
    let clients: Vec<_> = (0..1000).map(|_| Raw::joined(&daemon, &rig.path)).collect();
    let before = daemon.heap();
    let name = |client: usize, id: u64| format!("{client} {id}");
    for (number, client) in clients.iter().enumerate() {
        let names: Vec<_> = (1..=each).map(|id| name(number, id)).collect();
        let asks: Vec<_> =
            (1..).zip(&names).map(|(id, name)| request(id, name, Exclusive)).collect();
        client.say(&asks);
        (0..each).for_each(|_| client.hear_grant());
    }
    let kibibytes = daemon.heap() - before;
    println!("{kibibytes} KiB");
    assert!((kibibytes as u64) < each * 1000, "{kibibytes} KiB");

    let rival = rig.host("bob");
    for number in (0..1000).step_by(111) {
        assert_fails!(rival.try_lock(&name(number, 7), Exclusive), Error::Busy);
    }
    // Writing off every lock would only take time.
    daemon.kill();
}
