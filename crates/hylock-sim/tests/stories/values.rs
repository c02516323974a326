//! The bytes that a lock carries from one holder to the next.

use hylock_core::Mode::{ConcurrentWrite, ProtectedWrite};
use hylock_core::{Refusal, VALUE_MAX};
use hylock_sim::Life;

use crate::stage::*;

/// L8: a lock carries 64 bytes, whether it is handed on or found FREE.
#[test]
fn the_next_holder_sees_the_value() {
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob, cy]) = hosts_by(way);
        assert!(sim.touch(ada, "vm", Exclusive).value.is_empty());
        sim.store(ada, "vm", &[7; VALUE_MAX]);
        assert_eq!(*sim.touch(bob, "vm", Shared).value, [7; VALUE_MAX]);

        sim.run_for(KEEP + BEAT);
        assert!(sim.claims("vm").is_empty());
        assert_eq!(*sim.touch(cy, "vm", Shared).value, [7; VALUE_MAX]);
    }
}

/// A set is answered only once it is on the disk.
#[test]
fn a_value_is_durable_before_it_is_confirmed() {
    let (mut sim, [ada, bob]) = hosts();
    let holder = sim.acquire(ada, "vm", ProtectedWrite);
    sim.hold_writes(ada, BEAT * 2);
    sim.set_value(holder, b"safe");
    assert!(sim.still_waits_after(holder, BEAT));
    assert_eq!(sim.refusal(holder), None);

    sim.vanish(ada);
    assert_eq!(&*sim.touch(bob, "vm", Shared).value, b"safe");
}

/// Only protected write and exclusive may set it.
#[test]
fn only_a_sole_writer_sets_the_value() {
    let (mut sim, [ada]) = hosts();
    for mode in [Mode::Null, Mode::ConcurrentRead, ConcurrentWrite, Shared] {
        let holder = sim.acquire(ada, "vm", mode);
        sim.set_value(holder, b"no");
        assert_eq!(sim.refusal(holder), Some(Refusal::NotSoleWriter));
        sim.finish(holder);
    }
    assert!(sim.values("vm").is_empty());
}

/// A slot's later hosts keep the values in its cells, whatever else they write there.
#[test]
fn a_value_lasts_through_the_reuse_of_its_slot() {
    let (mut sim, [ada]) = hosts_in(one_row(with_slots(1)), Way::Links);
    sim.store(ada, "vm", b"kept");
    sim.depart(ada);

    let bob = sim.newcomer("bob");
    sim.store(bob, "other", b"beside it");
    sim.kill(bob);
    sim.until_life(bob, Life::Ended);

    let cy = sim.newcomer("cy");
    let grant = sim.touch(cy, "vm", Shared);
    assert_eq!((&*grant.value, grant.abandoned), (&b"kept"[..], false));
}

/// The copy with the highest token is current, and a host drops its own once it sees a newer.
#[test]
fn an_outdated_copy_is_dropped_by_its_next_holder() {
    let (mut sim, [ada, bob]) = hosts();
    sim.store(ada, "vm", b"old");
    sim.store(bob, "vm", b"new");
    assert_eq!(sim.values("vm").len(), 2);

    assert_eq!(&*sim.touch(ada, "vm", Shared).value, b"new");
    sim.run_for(BEAT);
    let [(host, _)] = sim.values("vm")[..] else { panic!("not one copy") };
    assert_eq!(host, sim.nodes[bob].id());
}

/// The empty value stays for as long as there is an older copy to outrank.
#[test]
fn deleting_a_value_does_not_revive_an_older_one() {
    let (mut sim, [ada, bob, cy]) = hosts_in(one_row(with_slots(8)), Way::Links);
    sim.store(ada, "vm", b"old");
    sim.depart(ada);
    sim.store(bob, "vm", b"");
    sim.run_for(KEEP + BEAT);
    sim.touch(bob, "other", Exclusive);
    sim.depart(bob);

    assert!(sim.touch(cy, "vm", Shared).value.is_empty());
}
