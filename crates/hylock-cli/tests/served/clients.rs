//! Many clients of one daemon, and what becomes of them when they or it fail.

use std::process::{Command, Stdio};

use hylock::Mode::{Exclusive, Shared};
use hylock::client::wire::{Ask, Tell};
use hylock::{Error, FormatOptions, Lapse, Options, Space};
use rustix::process::{Signal, kill_process};

use crate::machines::CHILDREN;
use crate::raw::{Raw, request};
use crate::rig::*;

fn pid_of_host(rig: &Rig, space: &Space) -> u32 {
    rig.heartbeat(space.host_id().unwrap().slot).profile.pid
}

#[test]
fn clients_share_one_slot_and_exclude_each_other() {
    let rig = Rig::with_one_slot();
    let [first, second] = rig.hosts(["ada", "ada"]);
    assert_eq!(first.host_id(), second.host_id());
    let lock = first.lock("job", Exclusive).unwrap();
    assert_fails!(second.try_lock("job", Shared), Error::Busy);
    second.close().unwrap();
    lock.release().unwrap();
}

#[test]
fn the_daemon_is_used_where_it_is_found_unless_a_host_of_ones_own_is_needed() {
    let rig = Rig::with(&FormatOptions { hosts: 8, ..small(brisk()) });
    let daemon = rig.machines.start("ada", "");
    let usual = Options::new().listen("127.0.0.1:0".parse().unwrap()).state_dir(daemon.folder());
    let is_client = |options: Options| {
        pid_of_host(&rig, &options.open(&rig.path).unwrap()) != std::process::id()
    };
    assert!(is_client(usual.clone()));
    assert!(!is_client(usual.clone().socket(daemon.folder().join("none"))));
    assert!(!is_client(usual.clone().without_daemon()));
    assert!(!is_client(usual.clone().journal("wal/{id}")));
    assert!(!is_client(usual.application("v2")));
}

#[test]
fn value_goes_through_the_daemon() {
    let rig = Rig::with_one_slot();
    let (daemon, space) = (rig.machines.start("ada", ""), rig.host("ada"));
    let set = |flags: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hylock"));
        command.env_clear().env("HYLOCK_STATE_DIR", daemon.folder()).env("HYLOCK_NO_NETWORK", "1");
        command.args(["value", "set", "-n"]).args(flags).arg(&rig.path).args(["job", "set"]);
        command.output().unwrap().status.code()
    };
    assert_eq!((set(&[]), set(&["--no-daemon"])), (Some(0), Some(69)), "there is one slot");
    assert_eq!(space.lock("job", Shared).unwrap().value(), b"set");
}

#[test]
fn a_clients_locks_end_with_it_even_if_its_child_has_the_socket() {
    if let Some(rig) = Rig::of_parent() {
        let space = rig.host("doomed");
        let _lock = space.lock("job", Exclusive).unwrap();
        // It ends when the test closes its input.
        hylock_sys::fork(|| u8::from(rustix::io::read(std::io::stdin(), &mut [0]).is_ok()))
            .unwrap();
        say("holding");
        loop {
            std::thread::park();
        }
    }
    let rig = Rig::new();
    let (child, space) = (rig.child(), rig.host(CHILDREN));
    let kept = space.lock("kept", Exclusive).unwrap();
    child.hear();
    rustix::process::kill_process(child.pid(), rustix::process::Signal::KILL).unwrap();
    assert!(space.lock_timeout("job", Exclusive, PATIENCE).unwrap().was_abandoned());
    kept.release().unwrap();
}

#[test]
fn a_try_never_fails_for_a_release_that_the_daemon_has_yet_to_read() {
    let rig = Rig::new();
    let [holder, asker] = rig.hosts(["ada", "ada"]);
    let mut converter = asker.lock("b", Shared).unwrap();
    let held = [holder.lock("a", Exclusive).unwrap(), holder.lock("b", Shared).unwrap()];
    // The asker's socket is ready first, as it would be if the asker had been busy.
    let paused = rig.machines.start("ada", "").pause();
    let attempt = Waiting::on(asker.request("a", Exclusive).no_wait().wait_async());
    let conversion = Waiting::on(converter.conversion(Exclusive).no_wait().wait_async());
    drop((held, paused));
    drop(attempt.finish().unwrap());
    conversion.finish().unwrap();

    let hosts = [holder, rig.host("bob")];
    for turn in 0..500 {
        drop(hosts[turn % 2].try_lock("c", Exclusive).unwrap());
    }
}

#[test]
fn waiters_of_different_clients_are_served_in_order_of_arrival() {
    let rig = Rig::new();
    let clients = [(); 6].map(|()| rig.host("ada"));
    let first = clients[0].lock("job", Shared).unwrap();
    let modes = [Exclusive, Shared].into_iter().cycle();
    let waiters = clients.iter().rev().zip(modes).map(|(client, mode)| {
        let waiting = Waiting::on(client.lock_async("job", mode));
        // Its answer shows that the daemon has read the request.
        client.stats();
        waiting
    });
    let waiters: Vec<_> = waiters.collect();
    drop(first);
    let tokens: Vec<_> = waiters.into_iter().map(|it| it.finish().unwrap().token()).collect();
    assert!(tokens.is_sorted());
}

#[test]
fn readers_of_one_machine_do_not_starve_a_writer_of_another() {
    // A host forgets another's request after three silent beats.
    let rig = Rig::with(&small(still()));
    let ([first, second], far) = (rig.hosts(["ada", "ada"]), rig.host("bob"));
    let reader = first.lock("job", Shared).unwrap();
    let writer = Waiting::on(far.lock_async("job", Exclusive));
    reader.wait_wanted_timeout(PATIENCE).unwrap();
    let latecomer = Waiting::on(second.lock_async("job", Shared));
    drop(reader);
    let token = writer.finish().unwrap().token();
    assert!(latecomer.finish().unwrap().token() > token);
}

#[test]
fn a_frozen_daemons_clients_stop_by_their_own_clocks() {
    let rig = Rig::with(&small(mortal()));
    let (daemon, space) = (rig.machines.start("ada", ""), rig.host("ada"));
    let [mut held, other] = ["job", "other"].map(|name| space.lock(name, Exclusive).unwrap());
    let (lost, paused) = (Waiting::on(other.lost()), daemon.pause());
    assert_fails!(space.lock_timeout("free", Exclusive, MOMENT), Error::TimedOut);
    assert_fails!(held.set_value("unheard"), Error::Lost(_));
    lost.woken();
    assert!(held.is_lost() && other.is_lost());
    drop((held, other, paused));
    assert!(space.lock_timeout("job", Exclusive, PATIENCE).unwrap().was_abandoned());
}

#[test]
fn a_dead_daemons_clients_are_told_and_carry_on_with_the_next_or_alone() {
    let rig = Rig::new();
    let daemon = rig.machines.start("ada", "");
    let space = rig.options("ada").state_dir(rig.state_dir("ada")).open(&rig.path).unwrap();
    for is_restarted in [true, false] {
        let lock = space.lock(&format!("held {is_restarted}"), Exclusive).unwrap();
        daemon.kill();
        assert!(matches!(lock.wait_lost_timeout(PATIENCE), Some(Error::Lost(Lapse::DaemonLost))));
        drop(lock);
        if is_restarted {
            daemon.restart();
        }
        drop(space.lock_timeout(&format!("next {is_restarted}"), Exclusive, PATIENCE).unwrap());
        assert_eq!(pid_of_host(&rig, &space) != std::process::id(), is_restarted);
    }
}

#[test]
fn a_second_daemon_does_not_take_the_first_ones_socket() {
    let rig = Rig::new();
    let daemon = rig.machines.start("ada", "");
    let mut second = Command::new(env!("CARGO_BIN_EXE_hylock"));
    second.env_clear().env("HYLOCK_STATE_DIR", daemon.folder()).env("HYLOCK_WATCHDOG", "off");
    let output = second.arg("daemon").stdin(Stdio::null()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("already running"), "{output:?}");
    Raw::joined(&daemon, &rig.path).hold(1, "job");
}

#[test]
fn a_socket_whose_path_is_too_long_is_refused_and_leaves_nothing() {
    let rig = Rig::unformatted();
    let mut daemon = Command::new(env!("CARGO_BIN_EXE_hylock"));
    daemon.env_clear().env("HYLOCK_STATE_DIR", rig.folder.join("x".repeat(120)));
    let output = daemon.args(["daemon", "--watchdog", "off"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("shorter --socket"), "{output:?}");
    assert!(files_in(&rig.folder).is_empty());
}

#[test]
#[ignore = "needs root"]
fn a_daemon_whose_guard_could_not_see_holders_does_not_start() {
    let folder = tempfile::tempdir().unwrap();
    let mut daemon = Command::new("unshare");
    daemon.args(["--pid", "--kill-child", "timeout", "60", env!("CARGO_BIN_EXE_hylock")]);
    daemon.args(["daemon", "--watchdog", "off", "--state-dir"]).arg(folder.path());
    let output = daemon.env_remove("HYLOCK_SOCKET").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("/proc does not show"), "{output:?}");
}

#[test]
fn a_stop_that_waits_for_a_holder_sends_the_waiters_elsewhere() {
    let rig = Rig::new();
    let daemon = rig.machines.start("ada", "");
    let [holder, waiter] = [(); 2].map(|()| Raw::joined(&daemon, &rig.path));
    holder.hold(1, "job");
    waiter.say(&[request(1, "job", Exclusive), Ask::Sync { id: 2 }]);
    assert_eq!(waiter.hear(), Tell::Synced { id: 2 });
    assert!(matches!(holder.hear(), Tell::Wanted { .. }));
    kill_process(daemon.pid(), Signal::TERM).unwrap();
    assert_eq!([holder.hear(), waiter.hear()], [(); 2].map(|()| Tell::Lapsed(Lapse::DaemonLost)));
    assert_fails!(rig.host("bob").try_lock("job", Exclusive), Error::Busy);
}

#[test]
fn clients_that_have_gone_leave_no_descriptor_behind() {
    let rig = Rig::new();
    let (daemon, _member) = (rig.machines.start("ada", ""), rig.host("ada"));
    let before = daemon.descriptors();
    for _ in 0..30 {
        drop(rig.host("ada").lock("job", Exclusive).unwrap());
        Raw::joined(&daemon, &rig.path).hold(1, "job");
    }
    wait_until("they are closed", || daemon.descriptors() <= before);
}
