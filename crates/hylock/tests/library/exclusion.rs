//! Who may hold a lock at once, and in what order.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use hylock::{Error, Lock, Mode, Space};

use crate::rig::*;

/// Gives a rival time to overlap. On a loaded machine a yield would cost every other program's turn.
fn linger() {
    thread::sleep(Duration::from_micros(100));
}

/// Has two threads of each host take turns, and checks every hold against all that overlap it.
fn contend(hosts: &[Space], rounds: usize, modes: &[Mode]) {
    let holders = Mutex::new(Vec::<(usize, Mode)>::new());
    let highest_tokens = Mutex::new([0; Mode::ALL.len()]);
    let hold = |me: usize, lock: Lock| {
        let mode = lock.mode();
        let mut present = holders.lock().unwrap();
        assert!(
            present.iter().all(|(_, other)| !mode.conflicts_with(*other)),
            "{mode} beside {present:?}"
        );
        present.push((me, mode));
        let mut highest = highest_tokens.lock().unwrap();
        for earlier in Mode::ALL.into_iter().filter(|earlier| earlier.conflicts_with(mode)) {
            assert!(lock.token() > highest[earlier as usize], "tokens only grow");
        }
        highest[mode as usize] = highest[mode as usize].max(lock.token());
        drop((present, highest));
        linger();
        assert!(!lock.was_abandoned());
        holders.lock().unwrap().retain(|&(who, _)| who != me);
    };
    thread::scope(|scope| {
        for (me, space) in hosts.iter().chain(hosts).enumerate() {
            scope.spawn(move || {
                for round in 0..rounds {
                    let mode = modes[(me + round * 5) % modes.len()];
                    hold(me, space.lock_timeout("turns", mode, PATIENCE).unwrap());
                }
            });
        }
    });
}

#[test]
fn exclusive_holders_never_overlap_and_their_tokens_grow() {
    let rig = Rig::new();
    contend(&rig.hosts(["ada", "bob", "cy"]), 150, &[Mode::Exclusive]);
}

#[test]
fn conflicting_modes_never_overlap() {
    let rig = Rig::new();
    contend(&rig.hosts(["ada", "bob", "cy"]), 100, &Mode::ALL);
}

#[test]
fn hosts_without_a_network_exclude_each_other_and_those_with_one() {
    let rig = Rig::new();
    let offline = |name| rig.options_with(name, false).open(&rig.path).unwrap();
    let hosts = [offline("ada"), offline("bob"), rig.host("cy"), rig.host("di")];
    contend(&hosts, 6, &[Mode::Exclusive, Mode::Shared]);
    assert_eq!(hosts[0].stats().messages_sent + hosts[0].stats().messages_received, 0);
}

#[test]
fn all_36_pairs_of_modes_follow_the_matrix() {
    let matrix = ["......", ".....x", "...xxx", "..x.xx", "..xxxx", ".xxxxx"];
    Rig::for_each_route(|ada, bob| {
        thread::scope(|scope| {
            for (held, row) in Mode::ALL.into_iter().zip(matrix) {
                scope.spawn(move || {
                    for (asked, cell) in Mode::ALL.into_iter().zip(row.chars()) {
                        let name = format!("{held} {asked}");
                        let first = ada.lock(&name, held).unwrap();
                        match (cell, bob.try_lock(&name, asked)) {
                            ('x', Err(Error::Busy)) => {}
                            ('.', Ok(second)) => {
                                assert_eq!((first.mode(), second.mode()), (held, asked))
                            }
                            (_, outcome) => panic!("{name}: {outcome:?}"),
                        }
                    }
                });
            }
        });
    });
}

#[test]
fn an_idle_lock_never_fails_a_try() {
    Rig::for_each_route(|ada, bob| {
        let tokens = [ada, bob, ada, bob]
            .map(|space| space.try_lock("idle", Mode::Exclusive).unwrap().token());
        assert!(tokens.is_sorted_by(|earlier, later| earlier < later));
    });
}

#[test]
fn one_of_simultaneous_tries_on_a_free_lock_wins() {
    let rig = Rig::new();
    let hosts = rig.hosts(["ada", "bob", "cy"]);
    for round in 0..10 {
        let name = &format!("prize {round}");
        let outcomes = thread::scope(|scope| {
            let tries =
                hosts.each_ref().map(|space| scope.spawn(|| space.try_lock(name, Mode::Exclusive)));
            tries.map(|thread| thread.join().unwrap())
        });
        let busy = outcomes.iter().filter(|outcome| matches!(outcome, Err(Error::Busy))).count();
        assert_eq!((outcomes.iter().flatten().count(), busy), (1, 2));
    }
}

#[test]
fn waiters_are_served_in_order_and_readers_do_not_pass_a_writer() {
    let rig = Rig::new();
    let space = rig.host("ada");
    let first = space.lock("queue", Mode::Shared).unwrap();
    let writer = Waiting::on(space.lock_async("queue", Mode::Exclusive));
    let mut reader = Waiting::on(space.lock_async("queue", Mode::Shared));
    drop(first);
    let writer = writer.finish().unwrap();
    assert!(reader.poll().is_pending());
    let token = writer.token();
    drop(writer);
    assert!(reader.finish().unwrap().token() > token);
}

#[test]
fn lockspaces_in_one_process_are_independent() {
    let rigs = [Rig::new(), Rig::new(), Rig::new()];
    let spaces = rigs.each_ref().map(|rig| rig.host("ada"));
    let _held = spaces.each_ref().map(|space| space.try_lock("same", Mode::Exclusive).unwrap());
    for space in &spaces {
        assert_fails!(space.try_lock("same", Mode::Exclusive), Error::Busy);
    }
}

#[test]
fn many_threads_take_many_locks_at_once() {
    let rig = Rig::new();
    let hosts = rig.hosts(["ada", "bob"]);
    let inside = [const { AtomicUsize::new(0) }; 20];
    thread::scope(|scope| {
        for me in 0..24 {
            let (space, inside) = (&hosts[me % 2], &inside);
            scope.spawn(move || {
                for which in (me..).take(40).map(|n| n % inside.len()) {
                    let _lock =
                        space.lock_timeout(&which.to_string(), Mode::Exclusive, PATIENCE).unwrap();
                    assert_eq!(inside[which].fetch_add(1, SeqCst), 0);
                    linger();
                    inside[which].fetch_sub(1, SeqCst);
                }
            });
        }
    });
}
