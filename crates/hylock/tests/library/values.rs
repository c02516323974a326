//! What a lock carries from one holder to the next: its value and its abandonment.

use std::thread;

use hylock::Mode::{Exclusive, Null, ProtectedWrite, Shared};
use hylock::{Error, FormatOptions, Mode, Space, VALUE_MAX};

use crate::rig::*;

fn is_abandoned(space: &Space) -> bool {
    space.lock_timeout("job", Shared, PATIENCE).unwrap().was_abandoned()
}

#[test]
fn the_latest_value_reaches_each_holder() {
    Rig::for_each_route(|ada, bob| {
        let mut last: &[u8] = b"";
        let values: [&[u8]; 5] = [b"one", &[0xff; VALUE_MAX], b"\0\n", b"", b"five"];
        for (value, space) in values.into_iter().zip([ada, bob].into_iter().cycle()) {
            let mut lock = space.lock("job", ProtectedWrite).unwrap();
            assert_eq!(lock.value(), last);
            lock.set_value(value).unwrap();
            assert_eq!(lock.value(), value);
            last = value;
        }
        assert_eq!(bob.lock("job", Shared).unwrap().value(), last);
        assert_eq!(bob.lock("other", Shared).unwrap().value(), b"");
    });
}

#[test]
fn values_and_token_order_outlive_hosts_and_the_reuse_of_their_slots() {
    for hosts in [1, 3] {
        let rig = Rig::with(&FormatOptions { hosts, ..small(brisk()) });
        rig.host("founder").lock("untouched", Exclusive).unwrap().set_value("kept").unwrap();
        let mut token = 0;
        for count in 0..8 {
            let space = rig.successor(&format!("visitor {count}"));
            let mut lock = space.lock("count", Exclusive).unwrap();
            assert_eq!(lock.value(), vec![b'x'; count]);
            assert!(lock.token() > token && !lock.was_abandoned());
            token = lock.token();
            lock.set_value(vec![b'x'; count + 1]).unwrap();
        }
        assert_eq!(rig.successor("last").lock("untouched", Shared).unwrap().value(), b"kept");
    }
}

#[test]
fn only_a_sole_writer_sets_the_value_and_only_within_its_limit() {
    let rig = Rig::new();
    let space = rig.host("ada");
    space.lock("job", Exclusive).unwrap().set_value("old").unwrap();
    for mode in Mode::ALL.into_iter().filter(|mode| !mode.is_sole_writer()) {
        assert_fails!(
            space.lock("job", mode).unwrap().set_value("new"),
            Error::NotSoleWriter { .. }
        );
    }
    let mut lock = space.lock("job", Exclusive).unwrap();
    assert_fails!(lock.set_value([0; VALUE_MAX + 1]), Error::TooLong { length: 65, limit: 64, .. });
    drop(lock);
    assert_eq!(space.lock("job", Shared).unwrap().value(), b"old");
}

#[test]
fn a_lock_goes_on_working_after_a_set_is_given_up() {
    let rig = Rig::new();
    let [ada, bob] = rig.hosts(["ada", "bob"]);
    let mut lock = ada.lock("job", Exclusive).unwrap();
    give_up(lock.set_value_async("first"));
    lock.set_value("second").unwrap();
    assert_eq!(lock.value(), b"second");
    give_up(lock.set_value_async("third"));
    lock.release().unwrap();
    let next = bob.try_lock("job", Shared).unwrap();
    assert!(matches!(next.value(), b"second" | b"third") && !next.was_abandoned());
}

#[test]
fn an_abandoned_lock_stays_so_until_a_sole_writer_finishes() {
    Rig::for_each_route(|ada, bob| {
        ada.lock("job", Exclusive).unwrap().abandon().unwrap();
        assert!(is_abandoned(bob) && is_abandoned(ada));
        let repairer = bob.lock("job", Exclusive).unwrap();
        assert!(repairer.was_abandoned());
        repairer.release().unwrap();
        assert!(!is_abandoned(ada) && !is_abandoned(bob));
    });
}

#[test]
fn a_panic_abandons_a_writers_lock_but_not_a_readers() {
    let rig = Rig::new();
    let [ada, bob] = rig.hosts(["ada", "bob"]);
    for mode in [Shared, Exclusive] {
        let lock = ada.lock("job", mode).unwrap();
        let holder = thread::spawn(move || {
            let _lock = lock;
            std::panic::resume_unwind(Box::new("half done"))
        });
        assert!(holder.join().is_err());
        assert_eq!(is_abandoned(&bob), mode == Exclusive);
    }
}

#[test]
fn abandonment_and_its_repair_outlive_a_clean_leave() {
    let rig = Rig::new();
    drop(rig.host("ada").lock("job", Exclusive).unwrap().abandon_async());
    assert!(rig.host("bob").lock("job", Exclusive).unwrap().was_abandoned());
    assert!(!is_abandoned(&rig.host("cy")));
}

#[test]
fn a_grant_that_nobody_saw_repairs_nothing() {
    let rig = Rig::new();
    let space = rig.host("ada");
    let mut bystander = space.lock("job", Null).unwrap();
    let doomed = space.lock("job", Exclusive).unwrap();
    let waiting = Waiting::on(space.lock_async("job", Exclusive));
    doomed.abandon().unwrap();
    waiting.woken();
    drop(waiting);

    let reader = space.lock("job", Shared).unwrap();
    assert!(reader.was_abandoned());
    let converting = Waiting::on(bystander.convert_async(Exclusive));
    drop(reader);
    converting.woken();
    drop(converting);
    assert_fails!(bystander.convert(Null), Error::Unrepaired);
    drop(bystander);
    assert!(is_abandoned(&space));
}
