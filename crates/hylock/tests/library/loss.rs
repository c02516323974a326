//! A lease that ends under its holders, and the host that follows.

use std::{fs, thread};

use hylock::Mode::{Exclusive, Shared};
use hylock::{Error, FormatOptions, Lapse};

use crate::rig::*;

#[test]
fn every_lock_is_told_of_the_loss_in_every_way() {
    let rig = Rig::new();
    let space = rig.host("ada");
    let [mut first, second] = ["a", "b"].map(|name| space.lock(name, Exclusive).unwrap());
    assert!(!first.is_lost() && first.wait_lost_timeout(MOMENT).is_none());
    let awaited = Waiting::on(first.lost());
    thread::scope(|scope| {
        let blocked = scope.spawn(|| second.wait_lost());
        rig.condemn(&space);
        awaited.woken();
        assert!(matches!(blocked.join().unwrap(), Error::Lost(Lapse::Broken)));
    });
    assert!(matches!(awaited.finish(), Error::Lost(Lapse::Broken)));
    assert!(first.is_lost() && space.host_id().is_none());
    assert_fails!(first.set_value("late"), Error::Lost(Lapse::Broken));
    assert_fails!(first.convert(Shared), Error::Lost(Lapse::Broken));
    assert_fails!(first.release(), Error::Lost(Lapse::Broken));
}

#[test]
fn a_lost_lock_passes_on_only_when_its_holder_has_let_go() {
    let rig = Rig::new();
    let [ada, bob] = rig.hosts(["ada", "bob"]);
    let lock = ada.lock("job", Exclusive).unwrap();
    rig.roll_back(&lock);
    assert_fails!(bob.lock_timeout("job", Exclusive, ada.timings().beat * 4), Error::TimedOut);
    drop(lock);
    assert!(bob.lock_timeout("job", Exclusive, PATIENCE).unwrap().was_abandoned());
}

#[test]
fn the_next_request_joins_again_however_often_the_lease_is_lost() {
    let rig = Rig::with(&FormatOptions { hosts: 1, ..small(brisk()) });
    let space = rig.host("ada");
    let mut token = 0;
    for joins in 1..=4 {
        let lock = space.lock_timeout("job", Exclusive, PATIENCE).unwrap();
        assert!(lock.token() > token);
        assert_eq!((lock.was_abandoned(), space.stats().joins), (joins > 1, joins));
        token = lock.token();
        rig.condemn(&space);
        lock.wait_lost();
    }
    space.close().unwrap();
}

#[test]
fn requests_that_were_only_waiting_carry_on_in_the_new_host() {
    let rig = Rig::new();
    let [ada, bob] = rig.hosts(["ada", "bob"]);
    let held = bob.lock("job", Exclusive).unwrap();
    let waiters = [(); 3].map(|()| Waiting::on(ada.lock_async("job", Shared)));
    rig.condemn(&ada);
    waiters.iter().for_each(Waiting::woken);
    drop(held);
    for waiter in waiters {
        waiter.finish().unwrap().check().unwrap();
    }
    assert_eq!(ada.stats().joins, 2);
}

#[test]
fn a_grant_that_was_lost_before_its_caller_saw_it_is_asked_for_again() {
    let rig = Rig::new();
    let space = rig.host("ada");
    let [held, witness] = ["job", "witness"].map(|name| space.lock(name, Exclusive).unwrap());
    let waiting = Waiting::on(space.lock_async("job", Exclusive));
    drop(held);
    waiting.woken();
    rig.condemn(&space);
    witness.wait_lost();
    drop(witness);
    waiting.finish().unwrap().check().unwrap();
}

#[test]
fn a_thread_that_still_has_a_lost_lock_can_take_another() {
    let rig = Rig::new();
    let space = rig.host("ada");
    let lost = space.lock("a", Exclusive).unwrap();
    rig.roll_back(&lost);
    let fresh = space.lock_timeout("b", Exclusive, PATIENCE).unwrap();
    assert!(lost.is_lost() && !fresh.is_lost());
    assert_fails!(space.lock_timeout("a", Exclusive, MOMENT), Error::TimedOut);
    drop(lost);
    assert!(space.lock_timeout("a", Exclusive, PATIENCE).unwrap().was_abandoned());
}

#[test]
fn a_lockspace_that_is_removed_or_swapped_for_a_copy_ends_its_locks_for_good() {
    for is_swapped in [false, true] {
        let rig = Rig::new();
        let space = rig.host("ada");
        let lock = space.lock("job", Exclusive).unwrap();
        let waiting = Waiting::on(space.lock_async("job", Exclusive));
        if is_swapped {
            fs::copy(&rig.path, rig.folder.join("copy")).unwrap();
            fs::rename(rig.folder.join("copy"), &rig.path).unwrap();
        } else {
            fs::remove_file(&rig.path).unwrap();
        }
        assert!(matches!(
            lock.wait_lost_timeout(PATIENCE),
            Some(Error::Lost(Lapse::SpaceReplaced))
        ));
        assert_fails!(waiting.finish(), Error::Replaced { .. });
        assert_fails!(space.lock("other", Exclusive), Error::Replaced { .. });
    }
}

#[test]
fn a_new_host_does_not_join_another_lockspace_at_the_same_path() {
    let rig = Rig::new();
    let space = rig.host("ada");
    let (slot, lock) = (space.host_id().unwrap().slot, space.lock("job", Exclusive).unwrap());
    rig.condemn(&space);
    lock.wait_lost();
    drop(lock);
    wait_until("it has stopped", || {
        rig.heartbeat(slot).state == hylock_core::format::SlotState::Stopped
    });
    fs::remove_file(&rig.path).unwrap();
    assert_fails!(space.lock("job", Exclusive), Error::NotFound { .. });
    hylock::format(&rig.path, &small(brisk())).unwrap();
    assert_fails!(space.lock("job", Exclusive), Error::Replaced { .. });
}
