//! Holders that are killed or forked, with or without a daemon.

use std::os::unix::process::ExitStatusExt;
use std::thread;

use hylock::Error;
use hylock::Mode::{Exclusive, Shared};
use rustix::process::{WaitOptions, waitpid};

use crate::rig::*;

#[test]
fn a_killed_holders_lock_passes_at_once_with_its_value_and_a_warning() {
    if let Some(rig) = Rig::of_parent() {
        let space = rig.host("doomed");
        let _reading = space.lock("read", Shared).unwrap();
        let mut lock = space.lock("job", Exclusive).unwrap();
        lock.set_value("half way").unwrap();
        say(lock.token());
        return wait_for_parent();
    }
    let rig = Rig::new();
    let child = rig.child();
    let token: u64 = child.hear().parse().unwrap();
    let space = rig.host("heir");
    assert_fails!(space.try_lock("job", Exclusive), Error::Busy);
    let waiting = Waiting::on(space.lock_async("job", Exclusive));
    child.kill();

    let lock = waiting.finish().unwrap();
    assert!(lock.was_abandoned() && lock.token() > token);
    assert_eq!(lock.value(), b"half way");
    assert!(!space.try_lock("read", Exclusive).unwrap().was_abandoned());
    lock.release().unwrap();
    assert!(!rig.host("later").lock("job", Shared).unwrap().was_abandoned());
}

#[test]
fn a_holder_is_killed_at_loss_only_while_it_has_such_a_lock() {
    if let Some(rig) = Rig::of_parent() {
        let space = rig.host("ada");
        drop(space.request("job", Exclusive).kill_on_loss().wait().unwrap());
        let lock = space.lock("job", Exclusive).unwrap();
        rig.condemn(&space);
        lock.wait_lost();
        thread::sleep(space.timings().grace);
        drop(lock);
        let _lock = space.request("job", Exclusive).kill_on_loss().wait().unwrap();
        say("survived");
        rig.condemn(&space);
        return wait_for_parent();
    }
    let rig = Rig::new();
    let mut child = rig.child();
    assert_eq!(child.hear(), "survived");
    assert!(eventually("it is killed", || child.has_exited()).signal().is_some());
}

#[test]
fn a_forked_child_neither_holds_nor_releases_its_parents_locks() {
    let rig = Rig::new();
    let [ada, bob] = rig.hosts(["ada", "bob"]);
    let locks = ["a", "b"].map(|name| ada.lock(name, Exclusive).unwrap());
    let mut everything = Some((ada, locks));
    let child = hylock_sys::fork(|| {
        let (ada, [mut first, second]) = everything.take().unwrap();
        let outcomes = [
            first.check(),
            first.set_value("forged"),
            Err(first.wait_lost()),
            ada.lock("c", Exclusive).map(drop),
            second.release(),
            ada.close(),
        ];
        outcomes.iter().filter(|outcome| !matches!(outcome, Err(Error::Forked))).count() as u8
    });
    let (_, status) = waitpid(Some(child.unwrap()), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));

    for lock in everything.unwrap().1 {
        assert_fails!(bob.try_lock(lock.name(), Exclusive), Error::Busy);
        lock.release().unwrap();
    }
    assert_eq!(bob.try_lock("a", Exclusive).unwrap().value(), b"");
}
