//! Opening and closing, with or without a daemon.

use std::sync::mpsc;

use hylock::Mode::Exclusive;
use hylock::{Cancel, Error};

use crate::rig::*;

#[test]
fn closing_refuses_waiters_and_leaves_held_locks_good() {
    let rig = Rig::with_one_slot();
    let space = rig.host("ada");
    let mut lock = space.lock("job", Exclusive).unwrap();
    let waiting = Waiting::on(space.lock_async("job", Exclusive));
    assert_fails!(space.clone().close(), Error::StillHeld { count: 1 });
    assert_fails!(waiting.finish(), Error::Closed);
    assert_fails!(space.lock("other", Exclusive), Error::Closed);
    lock.set_value("last word").unwrap();
    drop(lock);
    space.clone().close().unwrap();
    assert_fails!(space.lock("job", Exclusive), Error::Closed);
    let bob = rig.options("bob").wait_for_slot(true).open(&rig.path).unwrap();
    assert_eq!(bob.lock("job", Exclusive).unwrap().value(), b"last word");
}

#[test]
fn with_every_slot_taken_an_open_fails_times_out_is_cancelled_or_waits() {
    let rig = Rig::with_one_slot();
    let ada = rig.host("ada");
    assert_fails!(rig.options("bob").open(&rig.path), Error::NoSlot { live: 1, .. });
    let patient = rig.options("bob").wait_for_slot(true);
    assert_fails!(patient.open_timeout(&rig.path, MOMENT), Error::TimedOut);

    let cancel = Cancel::new();
    let fickle = patient.clone().cancel_on(&cancel).on_waiting_for_slot(move || cancel.cancel());
    assert_fails!(fickle.open(&rig.path), Error::Cancelled);

    let (sender, notices) = mpsc::channel();
    let patient = patient.on_waiting_for_slot(move || sender.send(()).unwrap());
    let waiting = Waiting::on(patient.open_async(&rig.path));
    notices.recv_timeout(PATIENCE).unwrap();
    ada.close().unwrap();
    assert_eq!(waiting.finish().unwrap().host_id().unwrap().generation, 2);
}

#[test]
fn an_open_given_up_at_any_moment_leaks_no_slot() {
    let rig = Rig::with_one_slot();
    let options = rig.options("ada").wait_for_slot(true);
    for micros in (0..40).map(|step| step * step * 10) {
        match options.open_timeout(&rig.path, std::time::Duration::from_micros(micros)) {
            Ok(_) | Err(Error::TimedOut) => {}
            Err(error) => panic!("{error}"),
        }
    }
    let space = rig.options("bob").wait_for_slot(true).open_timeout(&rig.path, PATIENCE).unwrap();
    assert!(!space.lock("job", Exclusive).unwrap().was_abandoned());
}
