//! What becomes of holders and their leases when a host fails.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::common::freezable::Freezable;
use crate::support::*;

/// Eight I/O timeouts of one second.
const LEASE: Duration = Duration::from_secs(8);
const GRACE: Duration = Duration::from_secs(3);

/// All hosts fail at once, so that the test waits for one lease.
#[test]
fn holders_keep_their_whole_lease_and_what_killing_does_not_fence_is_never_taken_early() {
    let (site, began) = (Site::new(), Instant::now());
    site.configure(&format!("io_timeout = 1\ngrace = \"{GRACE:?}\""));
    let ([frozen, dead, tidy], watcher) = (site.hosts(), site.start(4));
    assert_eq!(watcher.on_lockspace(command::ADD_LOCKSPACE, 0, 10), 0);
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| site.lease(name, 0));
    let holding = |client: Client, lease: &Lease| {
        assert_eq!(client.acquire(lease), 0);
        client.left_alone()
    };
    let file = site.rig.path("warned");
    let (warned, unkillable) = (frozen.client(), dead.client_that(true));
    warned.warn_by(&file);
    unkillable.restrict(flag::RESTRICT_SIGKILL);
    let (warned, unkillable) = (holding(warned, &a), holding(unkillable, &site.lease("b", SHARED)));
    let plain = holding(dead.client(), &site.lease("b", SHARED));
    dead.orphan("c");
    let last = holding(tidy.client(), &d);
    frozen.daemon.process.signal(Signal::STOP);
    [&dead, &tidy].iter().for_each(|host| host.daemon.process.signal(Signal::KILL));

    // A host whose only holder has gone is known to have stopped.
    wait_until("its guard to know", || tidy.daemon.running.stderr().contains("has died"));
    drop(last);
    wait_until("the slot to be freed", || watcher.slot(3).unwrap().state == flag::HOST_DEAD);
    let (rival, nowait) = (watcher.client(), flag::OWNER_NOWAIT);
    wait_until("its lease", || rival.acquire_all(nowait, &[&d]) == 0);
    let result = rival.acquire_all(nowait, &[&c]);
    assert!(result == -247 || began.elapsed() >= LEASE + GRACE, "{result}");

    std::thread::scope(|scope| {
        let heir = scope.spawn(|| (rival.acquire_all(0, &[&c, &a]), began.elapsed()));
        wait_until("a holder to be warned", || {
            file.exists() || !plain.is_alive() || !warned.is_alive()
        });
        assert!(began.elapsed() >= LEASE);
        assert_eq!([plain.ended_by(), warned.ended_by()], [Signal::TERM, Signal::KILL]);
        wait_until("the killpath", || file.exists());
        let (result, waited) = heir.join().unwrap();
        assert!(result == 0 && waited >= LEASE + GRACE, "{result} after {waited:?}");
    });
    assert!(unkillable.is_alive());
    drop(unkillable);
    wait_until("the guard to give up", || {
        dead.daemon.running.stderr().contains("left to time out")
    });
    assert_eq!(watcher.slot(2).unwrap().state, flag::HOST_UNKNOWN, "it is never marked STOPPED");
    assert_eq!((watcher.hosts(2), rival.acquire(&b)), (vec![(2, flag::HOST_DEAD)], 0));
}

#[test]
fn a_machine_that_left_orphans_behind_does_not_take_its_own_slot_at_once() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let lease = site.lease("a", PERSISTENT);
    ada.orphan("a");
    let guard = ada.daemon.guard();
    ada.daemon.process.signal(Signal::KILL);
    wait_until("the guard to exit", || guard.again().is_none_or(|guard| guard.is_dead));
    let ada = site.start(1);
    assert_eq!(ada.on_lockspace(command::ADD_LOCKSPACE, flag::ADD_ASYNC, 0), 0);
    assert_eq!(bob.client().acquire_all(flag::OWNER_NOWAIT, &[&lease]), -247);
    assert_eq!([ada.add(), ada.on_lockspace(command::INQ_LOCKSPACE, 0, 0)], [-115, -115]);

    assert_eq!(bob.declare_dead(1), 0);
    assert_eq!(ada.on_lockspace(command::INQ_LOCKSPACE, flag::INQ_WAIT, 0), 0);
    assert_eq!(bob.client().acquire(&lease), 0);
}

#[test]
fn a_lease_whose_socket_has_outlived_its_process_is_not_freed_when_the_daemon_dies() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let (heir, lease) = (ada.client(), site.lease("a", 0));
    assert_eq!(heir.acquire(&lease), 0);
    rustix::process::kill_process(Pid::from_raw(heir.pid() as i32).unwrap(), Signal::KILL).unwrap();
    wait_until("the guard to notice", || ada.daemon.running.stderr().contains("outlived"));
    let guard = ada.daemon.guard();
    ada.daemon.process.signal(Signal::KILL);
    let result = bob.client().acquire_all(flag::OWNER_NOWAIT, &[&lease]);
    // It would wait for the unknown holder for ever.
    guard.signal(Signal::KILL);
    assert_eq!(result, -247);
}

#[test]
fn a_holder_that_lets_go_when_its_lease_is_lost_is_not_killed() {
    let site = Site::new();
    let [ada, bob] = site.hosts();
    let (domain, lease, file) = (ada.client(), site.lease("a", 0), site.rig.path("warned"));
    assert_eq!(domain.acquire(&lease), 0);
    // Terms that are given late count too.
    domain.warn_by(&file);

    // A pulse may overwrite the mark before its host has read it.
    wait_until("the killpath", || bob.declare_dead(1) == 0 && file.exists());
    wait_until("the daemon to know", || domain.acquire(&lease) == ENOSPC);
    assert_eq!(ada.call(command::RELEASE, [0, 1, domain.pid()], lease.0.as_bytes()).result, 0);
    wait_until("the lockspace to go", || ada.on_lockspace(command::INQ_LOCKSPACE, 0, 0) == ENOENT);
    assert!(domain.is_alive());
    assert_eq!([ada.add(), domain.acquire(&lease)], [0, 0]);
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn calls_whose_storage_hangs_time_out_and_leave_nothing_behind() {
    let site = Site::new();
    let storage = Freezable::under(&site.rig);
    site.configure("io_timeout = 1");
    let ([ada], bob) = (site.hosts(), site.start(2));
    let (client, lease) = (ada.client(), site.lease("a", 0));
    storage.freeze();
    let results = std::thread::scope(|scope| {
        let join = scope.spawn(|| bob.add());
        let write = scope.spawn(|| bob.write_resource(&site.lease("b", 0), 0));
        let acquire = scope.spawn(|| client.acquire(&lease));
        [join, write, acquire].map(|call| call.join())
    });
    storage.sh("fsfreeze --unfreeze mnt");
    // On a slow machine the lease may have ended first.
    assert!(matches!(results, [Ok(-202), Ok(-202), Ok(-202 | ENOSPC)]), "{results:?}");
    assert!(client.holds().is_empty());
    wait_until("the join", || bob.on_lockspace(command::ADD_LOCKSPACE, 0, 10) == 0);
    assert_eq!(bob.client().acquire(&lease), 0);
}
