//! A holder that is waited for, or evicted.

use std::os::unix::process::ExitStatusExt;

use hylock::Mode::{Exclusive, Shared};
use hylock::{Error, Lapse};

use crate::rig::*;

#[test]
fn a_holder_is_told_of_a_waiter_that_it_keeps_out_and_of_no_other() {
    Rig::for_each_route(|ada, bob| {
        let [held, other] = ["job", "other"].map(|name| ada.lock(name, Shared).unwrap());
        let wanted = Waiting::on(held.wanted());
        drop(bob.lock("job", Shared).unwrap());
        assert_fails!(bob.try_lock("job", Exclusive), Error::Busy);
        assert_fails!(held.wait_wanted_timeout(MOMENT), Error::TimedOut);

        let writer = Waiting::on(bob.lock_async("job", Exclusive));
        wanted.woken();
        wanted.finish().unwrap();
        assert!(held.is_wanted() && !held.is_lost() && !other.is_wanted());
        held.release().unwrap();
        assert!(!writer.finish().unwrap().is_wanted());
    });
}

#[test]
fn a_holder_that_converts_out_of_the_way_is_wanted_no_more_until_the_next_waiter() {
    Rig::for_each_route(|ada, bob| {
        let mut held = ada.lock("job", Exclusive).unwrap();
        let reader = Waiting::on(bob.lock_async("job", Shared));
        held.wait_wanted_timeout(PATIENCE).unwrap();
        held.convert(Shared).unwrap();
        drop(reader.finish().unwrap());
        assert!(!held.is_wanted());
        let _writer = Waiting::on(bob.lock_async("job", Exclusive));
        held.wait_wanted().unwrap();
    });
}

#[test]
fn a_wait_to_be_wanted_ends_with_the_lease() {
    let rig = Rig::new();
    let space = rig.host("ada");
    let held = space.lock("job", Exclusive).unwrap();
    rig.condemn(&space);
    assert_fails!(held.wait_wanted(), Error::Lost(Lapse::Broken));
}

#[test]
fn an_evicted_holder_loses_that_lock_alone_and_keeps_others_out_until_it_lets_go() {
    Rig::for_each_route(|ada, bob| {
        let [mut held, other] = ["job", "other"].map(|name| ada.lock(name, Exclusive).unwrap());
        let lost = Waiting::on(held.lost());
        let mut evictor = Waiting::on(bob.request("job", Exclusive).evict().wait_async());
        lost.woken();
        assert!(matches!(lost.finish(), Error::Lost(Lapse::Evicted)));
        assert_fails!(held.set_value("late"), Error::Lost(Lapse::Evicted));
        assert!(held.is_lost() && held.is_wanted() && evictor.poll().is_pending());

        assert_fails!(held.release(), Error::Lost(Lapse::Evicted));
        assert!(evictor.finish().unwrap().was_abandoned());
        other.release().unwrap();
    });
}

#[test]
fn an_evicted_holder_that_asked_for_it_is_dead_before_its_lock_passes() {
    if let Some(rig) = Rig::of_parent() {
        let space = rig.host("stubborn");
        let _lock = space.request("job", Exclusive).kill_on_loss().wait().unwrap();
        say("holding");
        return wait_for_parent();
    }
    let rig = Rig::new();
    let mut child = rig.child();
    assert_eq!(child.hear(), "holding");
    let heir = rig.host("heir");
    let lock = heir.request("job", Exclusive).evict().wait_timeout(PATIENCE).unwrap();
    assert!(child.has_exited().is_some_and(|status| status.signal().is_some()));
    assert!(lock.was_abandoned());
}
