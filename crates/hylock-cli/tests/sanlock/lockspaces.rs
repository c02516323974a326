//! Joining and leaving, other hosts, and their events.

use std::io::Read;

use hylock_sanlock::wire::{self, Delivery, Event, Lockspace};
use rustix::process::{Pid, Signal};

use crate::support::*;

#[test]
fn a_host_joins_once_and_sees_the_others_as_they_are_now() {
    let site = Site::with_slow_beat();
    let [ada, bob] = site.hosts();
    assert_eq!([ada.add(), ada.on_lockspace(command::INQ_LOCKSPACE, 0, 0)], [EEXIST, 0]);
    let both = [(1, flag::HOST_LIVE), (2, flag::HOST_LIVE)];
    assert_eq!([ada.hosts(0), bob.hosts(0)], [both, both]);
    let own =
        bob.call(command::GET_HOSTS, [flag::GET_HOST_LOCAL, 0, 0], ada.lockspace().as_bytes());
    let own = hosts_in(&own.body)[0];
    assert_eq!((own.host_id, own.generation, own.io_timeout), (2, 1, 10));
    assert_eq!(bob.call(command::GET_LOCKSPACES, [0; 3], &[]).body, bob.lockspace().as_bytes());

    assert_eq!(bob.on_lockspace(command::REM_LOCKSPACE, 0, 0), 0);
    assert_eq!((ada.hosts(0), ada.hosts(2)), (vec![both[0]], vec![(2, flag::HOST_FREE)]));
    assert_eq!(bob.on_lockspace(command::INQ_LOCKSPACE, 0, 0), ENOENT);
    assert_eq!(bob.client().acquire(&site.lease("a", 0)), ENOSPC);
    assert_eq!(bob.call(command::ADD_LOCKSPACE, [0; 3], ada.lockspace().as_bytes()).result, -262);
    assert_eq!(bob.on_lockspace(command::ADD_LOCKSPACE, flag::ADD_ASYNC, 0), 0);
    assert_eq!(bob.on_lockspace(command::INQ_LOCKSPACE, flag::INQ_WAIT, 0), 0);
    assert_eq!(ada.slot(2).unwrap().generation, 2);
}

#[test]
fn removing_a_lockspace_ends_its_holders_and_waits_for_orphans_that_use_it() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let (plain, spared, rival) = (ada.client(), ada.client(), bob.client());
    let (a, b) = (site.lease("a", 0), site.lease("b", PERSISTENT));
    spared.restrict(flag::RESTRICT_SIGKILL);
    assert_eq!([plain.acquire(&a), spared.acquire(&b)], [0, 0]);
    assert_eq!(ada.on_lockspace(command::SET_CONFIG, 0, flag::CONFIG_USED_BY_ORPHANS), 0);
    assert_eq!(ada.on_lockspace(command::REM_LOCKSPACE, flag::REM_UNUSED, 0), EBUSY);
    assert_eq!(ada.on_lockspace(command::REM_LOCKSPACE, flag::REM_ASYNC, 0), 0);
    assert_eq!([plain.ended_by(), spared.ended_by()], [Signal::KILL, Signal::TERM]);
    assert_eq!(rival.acquire(&a), OWNED, "its socket is still open");
    drop((plain, spared));
    assert_eq!([rival.acquire(&a), rival.acquire(&b)], [0, OWNED]);
    assert_eq!(ada.client().call(command::RELEASE, flag::REL_ORPHAN, 1, b.0.as_bytes()).result, 1);
    assert_eq!(ada.on_lockspace(command::INQ_LOCKSPACE, flag::INQ_WAIT, 0), ENOENT);
    assert_eq!(rival.acquire(&b), 0);
}

#[test]
fn a_lockspace_that_has_been_removed_leaves_its_file_closed() {
    let site = Site::new();
    let [ada] = site.hosts();
    let (client, lease) = (ada.client(), site.lease("a", 0));
    let is_open_in = |pid: Pid| {
        let mut files = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        files.any(|it| it.path().read_link().is_ok_and(|path| path.ends_with(SPACE)))
    };
    let guard = ada.daemon.guard().pid;
    // Neither waits long for a close, which may hang. So a loaded machine may miss some.
    let mut closed_in_a_row = 0;
    wait_until("five removals that each leave it closed", || {
        assert_eq!([client.acquire(&lease), client.release(&lease)], [0, 0]);
        assert!(is_open_in(ada.daemon.process.pid) && is_open_in(guard));
        assert_eq!(ada.on_lockspace(command::REM_LOCKSPACE, 0, 0), 0);
        let is_open = is_open_in(guard) || is_open_in(ada.daemon.process.pid);
        closed_in_a_row = if is_open { 0 } else { closed_in_a_row + 1 };
        assert_eq!(ada.add(), 0);
        closed_in_a_row == 5
    });
}

#[test]
fn a_stop_waits_for_holders_and_spares_those_that_let_go() {
    let site = Site::new();
    let [mut ada, bob] = site.hosts();
    let (domain, file, lease) = (ada.client(), site.rig.path("warned"), site.lease("a", 0));
    domain.warn_by(&file);
    domain.restrict(flag::RESTRICT_SIGKILL | flag::RESTRICT_SIGTERM);
    assert_eq!(domain.acquire(&lease), 0);
    ada.daemon.process.signal(Signal::TERM);
    wait_until("the killpath", || file.exists());
    assert_eq!(
        [bob.client().acquire(&lease), domain.acquire(&site.lease("b", 0))],
        [OWNED, ENOSPC]
    );
    assert_eq!(domain.release(&lease), 0);
    wait_until("the daemon to stop", || !ada.daemon.running.is_running());
    assert_eq!(bob.hosts(1), [(1, flag::HOST_FREE)]);
    assert!(domain.is_alive() && !site.rig.path("run-1").join(wire::SOCKET).exists());
}

#[test]
fn an_event_reaches_the_host_that_it_is_for() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let mut listener = bob.connect();
    send(&listener, command::REG_EVENT, [0; 3], &[bob.lockspace().as_bytes(), &[0; 32]].concat());
    assert_eq!(receive(&listener).result, 0);
    let set = |flags, host_id, event| {
        let event = Event { host_id, generation: 1, event, data: 9 };
        ada.call(
            command::SET_EVENT,
            [flags, 0, 0],
            &[ada.lockspace().as_bytes(), event.as_bytes()].concat(),
        )
        .result
    };
    assert_eq!([set(0, 3, 5), set(0, 2, 6), set(flag::SETEV_REPLACE_EVENT, 2, 7)], [0, EBUSY, 0]);
    let mut bytes = [0; size_of::<Delivery>()];
    listener.read_exact(&mut bytes).unwrap();
    let delivery = Delivery::read_from_bytes(&bytes).unwrap();
    assert_eq!(delivery.event, Event { host_id: 2, generation: 1, event: 7, data: 9 });
    assert_eq!((delivery.from_host_id, delivery.from_generation), (1, 1));
    assert_eq!(bob.on_lockspace(command::REM_LOCKSPACE, 0, 0), 0);
    assert_eq!(listener.read(&mut [0]).unwrap(), 0, "it comes once, and the socket then closes");
}

#[test]
fn the_status_lists_the_daemon_its_clients_lockspaces_and_leases() {
    let site = Site::new();
    let [ada] = site.hosts();
    let client = ada.client();
    assert_eq!(client.acquire(&site.lease("a", 0)), 0);
    let body = ada.call(command::STATUS, [0; 3], &[]).body;
    let (mut rest, mut items) = (&body[..], Vec::new());
    while let Ok((item, after)) = wire::Item::read_from_prefix(rest) {
        let (text, after) = after.split_at(item.text_length as usize);
        let first = String::from_utf8_lossy(text).split(' ').next().unwrap().to_owned();
        items.push((item.kind, item.data32, item.data64, first));
        rest = &after[[0, 0, 0, size_of::<Lockspace>(), 128 + 1040][item.kind as usize]..];
    }
    let expected = [
        (1, 0, 0, "our_host_name=h1".into()),
        (2, client.pid(), 0, format!("pid={}", client.pid())),
        (3, 0, 1, "list=spaces".into()),
        (4, client.pid(), 1, "list=held".into()),
    ];
    assert_eq!((items, rest.len()), (expected.into(), 0));
}
