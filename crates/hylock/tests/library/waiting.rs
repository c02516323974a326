//! Timeouts, cancelling and futures.

use std::thread;
use std::time::Duration;

use hylock::Mode::{Exclusive, Shared};
use hylock::{Cancel, Error, Lock, Options, Space};

use crate::rig::*;

#[test]
fn a_request_that_timed_out_keeps_nobody_waiting() {
    Rig::for_each_route(|ada, bob| {
        let held = ada.lock("job", Shared).unwrap();
        assert_fails!(bob.lock_timeout("job", Exclusive, MOMENT), Error::TimedOut);
        drop(ada.lock_timeout("job", Shared, PATIENCE).unwrap());
        drop(held);
        drop(ada.lock_timeout("job", Exclusive, PATIENCE).unwrap());
        drop(bob.lock_timeout("job", Exclusive, Duration::MAX).unwrap());
    });
}

#[test]
fn another_thread_can_cancel_a_wait() {
    Rig::for_each_route(|ada, bob| {
        let held = ada.lock("job", Exclusive).unwrap();
        let cancel = Cancel::new();
        let request = bob.request("job", Exclusive).cancel_on(&cancel);
        let queued = Waiting::on(request.clone().wait_async());
        thread::scope(|scope| {
            let blocked = scope.spawn(|| request.wait());
            scope.spawn(|| cancel.cancel());
            queued.woken();
            assert_fails!(blocked.join().unwrap(), Error::Cancelled);
        });
        assert_fails!(queued.finish(), Error::Cancelled);
        drop(held);
        drop(ada.lock_timeout("job", Exclusive, PATIENCE).unwrap());
    });
}

#[test]
fn a_request_that_is_already_cancelled_takes_nothing() {
    let rig = Rig::new();
    let (space, cancel) = (rig.host("ada"), Cancel::new());
    let held = space.request("a", Exclusive).cancel_on(&cancel).wait().unwrap();
    cancel.cancel();
    assert_fails!(space.request("b", Exclusive).cancel_on(&cancel).wait(), Error::Cancelled);
    assert_fails!(space.try_lock("a", Exclusive), Error::Busy);
    held.release().unwrap();
}

#[test]
fn a_future_is_woken_when_its_lock_is_free() {
    Rig::for_each_route(|ada, bob| {
        let held = ada.lock("job", Exclusive).unwrap();
        let (token, waiting) = (held.token(), Waiting::on(bob.lock_async("job", Exclusive)));
        drop(held);
        waiting.woken();
        assert!(waiting.finish().unwrap().token() > token);
    });
}

#[test]
fn a_future_dropped_before_or_after_its_grant_frees_the_lock() {
    Rig::for_each_route(|ada, bob| {
        for is_granted in [false, true] {
            let mut held = Some(ada.lock_timeout("job", Exclusive, PATIENCE).unwrap());
            let waiting = Waiting::on(bob.lock_async("job", Exclusive));
            if is_granted {
                held = None;
                waiting.woken();
            }
            drop((waiting, held));
            assert!(!ada.lock_timeout("job", Exclusive, PATIENCE).unwrap().was_abandoned());
        }
    });
}

#[test]
fn timeouts_that_race_with_grants_leak_nothing() {
    let rig = Rig::new();
    let hosts = rig.hosts(["ada", "bob"]);
    thread::scope(|scope| {
        for space in hosts.iter().chain(&hosts) {
            scope.spawn(|| {
                for micros in 0..300 {
                    match space.lock_timeout("job", Exclusive, Duration::from_micros(micros)) {
                        Ok(_) | Err(Error::TimedOut) => {}
                        Err(error) => panic!("{error}"),
                    }
                }
            });
        }
    });
    for space in hosts {
        assert!(!space.lock_timeout("job", Exclusive, PATIENCE).unwrap().was_abandoned());
        space.close().unwrap();
    }
}

#[test]
fn everything_can_be_done_without_blocking() {
    let rig = Rig::new();
    let value = block_on(async {
        let space = rig.options("ada").open_async(&rig.path).await?;
        let mut lock = space.lock_async("job", Shared).await?;
        assert_fails!(space.request("job", Exclusive).no_wait().wait_async().await, Error::Busy);
        lock.convert_async(Exclusive).await?;
        lock.set_value_async("done").await?;
        lock.abandon_async().await?;
        let lock = space.lock_async("job", Exclusive).await?;
        let found = (lock.value().to_vec(), lock.was_abandoned());
        lock.release_async().await?;
        space.close_async().await.map(|()| found)
    });
    assert_eq!(value.unwrap(), (b"done".to_vec(), true));
}

#[test]
fn a_lock_can_move_to_another_thread_and_outlive_its_space() {
    fn shareable<T: Send + Sync + 'static>(it: T) -> T {
        it
    }
    let rig = Rig::new();
    let options: Options = shareable(rig.options("ada"));
    let [ada, bob]: [Space; 2] = shareable([options.open(&rig.path).unwrap(), rig.host("bob")]);
    let lock: Lock = shareable(ada.lock("job", Exclusive).unwrap());
    drop(ada);
    assert_fails!(bob.try_lock("job", Exclusive), Error::Busy);
    thread::spawn(move || drop(lock)).join().unwrap();
    assert!(!bob.try_lock("job", Exclusive).unwrap().was_abandoned());
}
