//! Changing the mode of a lock without letting go.

use std::thread;

use hylock::Mode::{Exclusive, Null, Shared};
use hylock::{Cancel, Error, Mode};

use crate::rig::*;

#[test]
fn a_lock_converts_between_any_two_modes() {
    let rig = Rig::new();
    let [ada, bob] = rig.hosts(["ada", "bob"]);
    let mut lock = ada.lock("job", Null).unwrap();
    for (from, to) in Mode::ALL.into_iter().flat_map(|from| Mode::ALL.map(|to| (from, to))) {
        lock.convert(from).unwrap();
        lock.convert(to).unwrap();
        assert_eq!(lock.mode(), to);
        for other in Mode::ALL {
            let is_kept_out = bob.try_lock("job", other).is_err();
            assert_eq!(is_kept_out, to.conflicts_with(other), "{from} to {to}, beside {other}");
        }
    }
}

#[test]
fn converting_up_waits_for_other_holders_and_renews_the_token() {
    Rig::for_each_route(|ada, bob| {
        let (mut mine, theirs) =
            (ada.lock("job", Shared).unwrap(), bob.lock("job", Shared).unwrap());
        let token = theirs.token();
        let converting = Waiting::on(mine.convert_async(Exclusive));
        drop(theirs);
        converting.finish().unwrap();
        assert!(mine.mode() == Exclusive && mine.token() > token);
    });
}

#[test]
fn converting_down_admits_those_who_wait() {
    Rig::for_each_route(|ada, bob| {
        let mut writer = ada.lock("job", Exclusive).unwrap();
        let reader = Waiting::on(bob.lock_async("job", Shared));
        writer.set_value("new").unwrap();
        writer.convert(Shared).unwrap();
        assert_eq!(reader.finish().unwrap().value(), b"new");
    });
}

#[test]
fn a_conversion_that_is_given_up_keeps_the_old_mode() {
    Rig::for_each_route(|ada, bob| {
        let (mut mine, theirs) =
            (ada.lock("job", Shared).unwrap(), bob.lock("job", Shared).unwrap());
        assert_fails!(mine.try_convert(Exclusive), Error::Busy);
        assert_fails!(mine.convert_timeout(Exclusive, MOMENT), Error::TimedOut);
        drop(Waiting::on(mine.convert_async(Exclusive)));
        let cancel = Cancel::new();
        let converting = Waiting::on(mine.conversion(Exclusive).cancel_on(&cancel).wait_async());
        cancel.cancel();
        assert_fails!(converting.finish(), Error::Cancelled);

        assert_eq!(mine.mode(), Shared);
        drop(theirs);
        assert_fails!(bob.try_lock("job", Exclusive), Error::Busy);
        drop(bob.lock_timeout("job", Shared, PATIENCE).unwrap());
        mine.convert_timeout(Exclusive, PATIENCE).unwrap();
    });
}

#[test]
fn a_conversion_given_up_too_late_shows_its_new_mode() {
    let rig = Rig::new();
    let space = rig.host("ada");
    let (mut mine, cancel) = (space.lock("job", Shared).unwrap(), Cancel::new());
    for is_dropped in [true, false] {
        let theirs = space.lock("job", Shared).unwrap();
        let converting = Waiting::on(mine.conversion(Exclusive).cancel_on(&cancel).wait_async());
        drop(theirs);
        converting.woken();
        if is_dropped {
            drop(converting);
        } else {
            cancel.cancel();
            converting.finish().unwrap();
        }
        assert_eq!(mine.mode(), Exclusive);
        mine.convert(Shared).unwrap();
    }
}

#[test]
fn a_conversion_goes_before_an_earlier_new_request() {
    let rig = Rig::new();
    let space = rig.host("ada");
    let (mut mine, theirs) =
        (space.lock("job", Shared).unwrap(), space.lock("job", Shared).unwrap());
    let mut newcomer = Waiting::on(space.lock_async("job", Exclusive));
    let converting = Waiting::on(mine.convert_async(Exclusive));
    drop(theirs);
    converting.finish().unwrap();
    assert!(newcomer.poll().is_pending());
    drop(mine);
    drop(newcomer.finish().unwrap());
}

#[test]
fn of_two_conversions_that_wait_for_each_other_one_is_told() {
    Rig::for_each_route(|ada, bob| {
        let readers = [ada, bob].map(|space| space.lock("job", Shared).unwrap());
        let threads = readers.map(|mut lock| {
            thread::spawn(move || (lock.convert_timeout(Exclusive, PATIENCE), lock.mode()))
        });
        let mut outcomes = threads.map(|thread| thread.join().unwrap());
        outcomes.sort_by_key(|(outcome, _)| outcome.is_err());
        assert!(
            matches!(outcomes, [(Ok(()), Exclusive), (Err(Error::Deadlock), Shared)]),
            "{outcomes:?}"
        );
    });
}
