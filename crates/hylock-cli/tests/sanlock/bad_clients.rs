//! Calls that are not served, nonsense, limits, and a run directory that is taken.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use hylock_sanlock::wire::{self, Header, Resource, THIS_CLIENT};

use crate::support::*;

#[test]
fn what_is_not_served_or_is_cut_short_is_answered_at_once() {
    let site = Site::new();
    let [ada] = site.hosts();
    let (client, lease) = (ada.client(), site.lease("a", 0));
    for command in [0, 4, 6, 13, 14, 29, 35, 40, 45, u32::MAX] {
        assert_eq!(ada.call(command, [0; 3], &[]).result, EOPNOTSUPP, "{command}");
    }
    let mirrored = Lease(Resource { disks: 2, ..lease.0 }, lease.1.clone());
    assert_eq!(client.acquire(&mirrored), EOPNOTSUPP);
    assert_eq!(ada.on_lockspace(command::SET_CONFIG, 0, flag::CONFIG_USED), EOPNOTSUPP);
    let uncounted = [command::REGISTER, command::HOST_STATUS, command::RENEWAL];
    for command in (0..50).filter(|command| !uncounted.contains(command)) {
        for body in [&[][..], &[0; 100], &[0; 2400], &[0xff; 2400]] {
            for data in [0, 1, u32::MAX] {
                client.call(command, 0, data, body);
            }
        }
    }
    assert_eq!(client.acquire(&lease), 0);
}

#[test]
fn a_client_that_talks_nonsense_keeps_its_leases_until_it_hangs_up() {
    let site = Site::new();
    let [ada] = site.hosts();
    let (rival, lease) = (ada.client(), site.lease("a", 0));
    for nonsense in [Header::default(), Header::new(command::ACQUIRE, 1 << 30)] {
        let client = ada.client();
        assert_eq!(client.acquire(&lease), 0);
        client.socket().write_all(&[nonsense.as_bytes(), &[7; 100_000]].concat()).unwrap();
        assert_eq!((receive(client.socket()).result, rival.acquire(&lease)), (-71, EEXIST));
    }
    assert_eq!(rival.acquire(&lease), 0);
}

#[test]
fn a_message_may_come_a_byte_at_a_time() {
    let site = Site::new();
    let [ada] = site.hosts();
    let (client, body) = (ada.client(), acquisition(&[&site.lease("a", 0)]));
    let header =
        Header { data: 1, data2: THIS_CLIENT, ..Header::new(command::ACQUIRE, body.len()) };
    for byte in [header.as_bytes(), &body].concat() {
        client.socket().write_all(&[byte]).unwrap();
    }
    assert_eq!(receive(client.socket()).result, 0);
}

#[test]
fn past_a_limit_only_the_new_call_fails() {
    let site = Site::new();
    site.configure("[limits]\nlocks = 1\nlockspaces = 1\nconnections = 2");
    let [ada] = site.hosts();
    let (first, second) = (ada.client(), ada.client());
    let [a, b] = ["a", "b"].map(|name| site.lease(name, 0));
    assert_eq!([first.acquire(&a), second.acquire(&b), ada.client().acquire(&b)], [0, -12, EBUSY]);
    let other = wire::Lockspace::new(b"other", 1, &site.spot(MIB));
    assert_eq!(ada.call(command::ADD_LOCKSPACE, [0; 3], other.as_bytes()).result, -12);
    assert_eq!([first.release(&a), second.acquire(&b)], [0, 0]);
}

#[test]
fn a_run_directory_has_one_daemon_and_is_closed_to_strangers() {
    let site = Site::new();
    let (ada, run_dir) = (site.start(1), site.rig.path("run-1"));
    let mut second = site.rig.hylock("h2", ["daemon", "--sanlock"]);
    let outcome = finish(second.env("SANLOCK_RUN_DIR", &run_dir));
    assert!(
        outcome.code != Some(0) && outcome.stderr.contains("help: stop it first"),
        "{outcome:?}"
    );
    let pid = std::fs::read_to_string(run_dir.join("sanlock.pid")).unwrap();
    assert_eq!(pid.trim(), ada.daemon.running.pid().to_string());
    assert_eq!(run_dir.join(wire::SOCKET).metadata().unwrap().permissions().mode() & 7, 0);
    assert_eq!(ada.call(command::VERSION, [0; 3], &[]).data2, 0x0308_0500);
}
