//! The same calls get the same answers from sanlock and from hylock.

use crate::lockstep::{Lockstep, Party};
use crate::random;
use crate::site::Kind;

const USUAL_SEEDS: u64 = 8;

/// Two more sites test the test: a second sanlock must agree, and one that takes every lease as
/// shared must be caught.
#[test]
#[ignore = "needs sanlock and libsanlock-dev"]
fn hylock_answers_as_sanlock_does() {
    let seeds = std::env::var("HYLOCK_TEST_ROUNDS").map_or(USUAL_SEEDS, |it| it.parse().unwrap());
    let kinds = [Kind::Sanlock, Kind::Sanlock, Kind::Sanlock, Kind::Hylock];
    let mut lockstep = Lockstep::new(kinds.map(Party::new).into());
    lockstep.play("areas", include_str!("tours/areas.txt"));
    lockstep.play("joining", include_str!("tours/joining.txt"));

    lockstep.parties[2].fault = Some(|call| call.replace(":none", ":shared"));
    lockstep.outcomes.clear();
    (0..seeds).for_each(|seed| random::play(&mut lockstep, seed));
    let outcomes = std::mem::take(&mut lockstep.outcomes);

    lockstep.play("leases", include_str!("tours/leases.txt"));
    lockstep.play("stopping", include_str!("tours/stopping.txt"));

    let [_, twin, faulty, hylock] = &lockstep.parties[..] else { unreachable!() };
    assert!(twin.differences.is_empty(), "sanlock differs:\n{}", twin.differences.join("\n\n"));
    assert!(faulty.differences.first().is_some_and(|it| it.starts_with("seed 0\n")));
    let differences = hylock.differences.join("\n\n");
    assert!(differences.is_empty(), "hylock differs:\n{differences}\n{}", hylock.site.logs());
    let missing: Vec<_> =
        random::OUTCOMES.split(", ").filter(|it| !outcomes.contains(*it)).collect();
    assert!(seeds < USUAL_SEEDS || missing.is_empty(), "no seed reached {missing:?}");
}
