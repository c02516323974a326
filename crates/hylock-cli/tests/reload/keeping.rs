//! What a reload keeps, and what it changes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use hylock::Space;
use rustix::process::Signal;

use crate::common::*;
use crate::scene::*;

/// One lock that several take in turn, and its checker.
#[derive(Default)]
struct Relay {
    is_held: AtomicBool,
    token: AtomicU64,
    is_over: AtomicBool,
}

impl Relay {
    fn run(&self, space: &Space, turns: &AtomicU64) {
        while !self.is_over.load(SeqCst) {
            let mut lock = take(space, "relay");
            assert!(!self.is_held.swap(true, SeqCst), "two holders");
            assert!(self.token.swap(lock.token(), SeqCst) < lock.token(), "a token fell");
            assert!(!lock.was_abandoned());
            // A write makes the hold last, and keeps I/O under way for the reloads to meet.
            lock.set_value(lock.token().to_string()).unwrap();
            lock.check().unwrap();
            self.is_held.store(false, SeqCst);
            turns.fetch_add(1, SeqCst);
        }
    }
}

/// Ends the relay even if the test fails.
struct Finish<'a>(&'a Relay);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("vm-{number}")).collect()
}

#[test]
fn a_thousand_locks_their_queues_and_a_contended_one_come_through_ten_reloads() {
    let scene = Scene::new();
    let ([holder, one, two], bob) = ([(); 3].map(|()| scene.client()), scene.bob());
    let names = names(1000);
    let mut held = take_many(&holder, &names);
    let mut queue = Vec::from([&one, &two, &two, &one].map(|it| Asked::queued(it, &names[0])));
    let mut from_afar = Asked::new(&bob, &names[1]);
    let (host, relay, turns) = (holder.host_id(), Relay::default(), [0; 3].map(AtomicU64::new));

    std::thread::scope(|scope| {
        let _finish = Finish(&relay);
        for (space, turns) in [&one, &two, &bob].into_iter().zip(&turns) {
            scope.spawn(|| relay.run(space, turns));
        }
        for round in 0..10 {
            let said = scene.reload().succeeds().stdout;
            assert!(said.contains(" with 100") && said.contains("locks held"), "{said}");
            let before = turns.each_ref().map(|it| it.load(SeqCst));
            wait_until("a turn each", || turns.iter().zip(before).all(|(a, b)| a.load(SeqCst) > b));
            assert!(held.iter().all(|lock| lock.check().is_ok()));
            assert!(names.iter().skip(round).step_by(25).all(|name| is_busy(&bob, name)));
            assert!(!from_afar.is_granted() && !queue.iter_mut().any(Asked::is_granted));
            queue.push(Asked::queued([&one, &two][round % 2], &names[0]));
        }
    });

    scene.assert_reloads(10);
    assert_eq!(scene.client().host_id(), host);
    assert_eq!(holder.stats().joins, 1);
    assert!(bob.peers().iter().map(|it| (Some(it.id), it.is_online)).eq([(host, true)]));
    let (mut token, other_token) = (held[0].token(), held[1].token());
    held.clear();
    assert!(from_afar.granted().token() > other_token);
    while !queue.is_empty() {
        let lock = queue.remove(0).granted();
        assert!(std::mem::replace(&mut token, lock.token()) < token && !lock.was_abandoned());
        assert!(!queue.iter_mut().any(Asked::is_granted));
    }
}

#[test]
fn a_client_of_the_old_program_sees_the_new_one_extend_its_lease() {
    let scene = Scene::formatted("--hosts 4 --locks 50 --beat 100ms --lease 5s --grace 1s");
    let lock = take(&scene.client(), "vm");
    scene.reload().succeeds();
    assert!(lock.wait_lost_timeout(Duration::from_millis(5500)).is_none());
    lock.check().unwrap();
}

#[test]
fn the_new_binary_runs_as_daemon_and_guard_and_nothing_is_left_behind() {
    let scene = Scene::new();
    let _lock = take(&scene.client(), "vm");
    let children = || -> Vec<String> {
        let tasks = std::fs::read_dir(scene.in_proc("task")).unwrap().flatten();
        let lists = tasks.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok());
        lists.collect::<String>().split_whitespace().map(String::from).collect()
    };
    let descriptors = || std::fs::read_dir(scene.in_proc("fd")).unwrap().count();
    let before = wait_for("calm", || {
        let count = descriptors();
        std::thread::sleep(Duration::from_millis(100));
        (count == descriptors()).then_some(count)
    });

    finish(scene.rig.command("ada", "cp").args([HYLOCK, "next"])).succeeds();
    scene.install("next");
    let reloads: Vec<_> = (0..8).map(|_| scene.begin_reload()).collect();
    reloads.into_iter().for_each(|reload| drop(scene.finish_reload(reload).succeeds()));

    let is_new = |pid: &str| {
        std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|it| it.ends_with("next"))
    };
    assert!(is_new(&scene.daemon.pid().to_string()));
    assert_eq!(std::fs::read_to_string(scene.in_proc("comm")).unwrap(), "hylock\n");
    wait_until("one guard, the new", || matches!(&children()[..], [guard] if is_new(guard)));
    wait_until("no more descriptors than before", || descriptors() <= before);
}

#[test]
fn a_command_runs_on_and_is_still_stopped_if_the_new_program_dies() {
    // The trap must have run before the SIGKILL.
    let scene = Scene::formatted("--hosts 4 --locks 50 --beat 200ms --lease 60s --grace 20s");
    let script = "trap 'touch stopped; exit' TERM; touch started; while sleep 0.05; do :; done";
    let mut run =
        start(&mut scene.rig.hylock("ada", ["run", SPACE, "job", "--", "sh", "-c", script]));
    scene.wait_for_file("started");
    scene.reload().succeeds();
    let bob = scene.bob();
    assert!(is_busy(&bob, "job") && run.is_running());

    scene.signal(Signal::KILL);
    assert!(take(&bob, "job").was_abandoned());
    assert!(scene.rig.path("stopped").exists());
    run.finish().exits(75);
}

#[test]
fn sighup_applies_a_new_configuration() {
    let scene = Scene::new();
    let lock = take(&scene.client(), "vm");
    scene.rig.run(["format", "more.locks", "--hosts", "4", "--locks", "10"]).succeeds();
    let more = scene.rig.path("more.locks");
    scene.write("hylock.toml", &format!("host = 'renamed'\n[[lockspace]]\npath = {more:?}"));
    scene.signal(Signal::HUP);
    scene.assert_reloads_by_signal(1);

    let name_in =
        |space| scene.rig.run(["status", space, "--json"]).json()["hosts"][0]["name"].clone();
    wait_until("the new lockspace to be joined", || name_in("more.locks") == "renamed");
    assert_ne!(name_in(SPACE), "renamed");
    assert!(scene.reloads() == 1 && lock.check().is_ok());
}

#[test]
fn a_stop_afterwards_leaves_the_lockspace() {
    let mut scene = Scene::new();
    drop(take(&scene.client(), "vm"));
    scene.reload().succeeds();
    scene.signal(Signal::TERM);
    let status = wait_for("the daemon to end", || scene.daemon.child.try_wait().unwrap());
    assert!(status.success() && scene.daemon.stderr().contains("left, as host"));
}

#[test]
fn a_client_that_waits_for_a_slot_waits_on() {
    let scene = Scene::formatted("--hosts 1 --locks 10 --beat 100ms --lease 60s");
    let bob = scene.bob();
    let (tell, told) = std::sync::mpsc::channel();
    let options = scene.options("ada").wait_for_slot(true);
    let options = options.on_waiting_for_slot(move || _ = tell.send(()));
    std::thread::scope(|scope| {
        let opening = scope.spawn(|| options.open_timeout(scene.rig.path(SPACE), PATIENCE));
        told.recv_timeout(PATIENCE).unwrap();
        scene.reload().succeeds();
        bob.close().unwrap();
        take(&opening.join().unwrap().unwrap(), "vm").release().unwrap();
    });
}

#[test]
fn a_lease_that_has_lapsed_stays_lapsed_and_the_daemon_joins_again() {
    let scene = Scene::formatted("--hosts 4 --locks 50 --beat 100ms --lease 3s --grace 20s");
    let lock = take(&scene.client(), "vm");
    scene.signal(Signal::STOP);
    assert!(lock.wait_lost_timeout(PATIENCE).is_some());
    scene.signal(Signal::CONT);
    wait_until("the lapse", || scene.daemon.stderr().contains("the lease is over"));

    scene.reload().succeeds();
    assert!(lock.is_lost());
    let lapsed = lock.host_id();
    drop(lock);
    let next = take(&scene.client(), "vm");
    assert!(next.host_id() != lapsed && next.was_abandoned());
}

/// Prints what docs/daemon.md gives. `RELOAD_LOCKS` says how many to hold.
#[test]
fn the_pause_is_reported() {
    let count = std::env::var("RELOAD_LOCKS").map_or(2, |it| it.parse().unwrap());
    let scene = Scene::formatted(&format!("--hosts 2 --locks {}", count * 2));
    let (holder, bystander) = (scene.client(), scene.client());
    let held = take_many(&holder, &names(count));
    for _ in 0..5 {
        let (mut reload, mut longest) = (scene.begin_reload(), Duration::ZERO);
        while reload.is_running() {
            let asked_at = Instant::now();
            bystander.peers();
            longest = longest.max(asked_at.elapsed());
            std::thread::sleep(Duration::from_micros(200));
        }
        let said = scene.finish_reload(reload).succeeds().stdout;
        assert!(said.contains(&format!("with {count} locks held; clients waited ")), "{said}");
        println!("{}; a client's longest call took {longest:.1?}", said.trim_end());
    }
    assert!(held.iter().all(|lock| lock.check().is_ok()));
}
