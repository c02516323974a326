//! The named scenarios. Those with three hosts in every order take millions of states.

use std::ops::RangeInclusive;
use std::time::Duration;

use hylock_core::Mode::{self, Exclusive, ProtectedWrite, Shared};

use crate::scenario::Landmark::*;
use crate::scenario::Mishap::*;
use crate::scenario::Step::*;
use crate::scenario::{Budget, Landmark, Mishap, Role, Scenario, Step};

const NONE: Budget = Budget { errors: 0, tears: 0, losses: 0, repeats: 0, delays: 0, detours: 0 };

const TAKE: &[Step] = &[Lock(Exclusive), Release];
const READ: &[Step] = &[Lock(Shared), Release];
const RETAKE: &[Step] = &[Lock(Exclusive), Release, Lock(Exclusive), Release];
const WRITE: &[Step] = &[Lock(Exclusive), Set(1), Release];
const HOLD: &[Step] = &[Lock(Exclusive), Until(ms(7000)), Release];
const TRY: &[Step] = &[Try(Exclusive)];
const UPGRADE: &[Step] = &[Lock(Shared), Convert(Exclusive), Release];

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn during(first: u64, last: u64) -> RangeInclusive<Duration> {
    ms(first)..=ms(last)
}

/// A client that comes once the others have begun.
fn later(mode: Mode) -> [Step; 3] {
    [Until(ms(10)), Lock(mode), Release]
}

/// Every scenario, for [`explore`](crate::explore).
pub fn scenarios() -> Vec<Scenario> {
    [taking(), trying(), converting(), joining(), dying(), stalling()].concat()
}

fn taking() -> Vec<Scenario> {
    let (two, three) = (&[Follows(0), Follows(1)], &[Follows(0), Follows(1), Follows(2)]);
    let failing = Budget { errors: 1, tears: 1, ..NONE };
    let cancel = &[Lock(Exclusive), Cancel, Release];
    vec![
        members("retake", &[RETAKE, RETAKE], two),
        members("retake-failing", &[RETAKE, RETAKE], two).with(failing),
        members("retake-unlinked", &[RETAKE, RETAKE], two).unlinked().detours(5),
        members("take-lossy", &[TAKE, TAKE], two)
            .with(Budget { losses: 1, repeats: 1, ..NONE })
            .coarse(),
        members("take-slow", &[TAKE, TAKE], two)
            .with(Budget { delays: 1, ..NONE })
            .at([during(0, 50)])
            .coarse(),
        members("take-unlinked", &[TAKE, TAKE], two).unlinked(),
        members("cancel", &[cancel, RETAKE], &[Cancelled, Follows(0), Follows(1)]),
        members("take-three", &[TAKE, TAKE, TAKE], three).coarse(),
        members("share-three", &[WRITE, READ, READ], &[HeldTogether, ValueSeen(1)]).coarse(),
        members("retake-three", &[RETAKE, RETAKE, RETAKE], three).detours(5),
        members("take-three-unlinked", &[TAKE, TAKE, TAKE], three).unlinked().detours(4),
    ]
}

fn trying() -> Vec<Scenario> {
    let tries =
        |name, count| Scenario { ends_held: true, ..members(name, &vec![TRY; count], &[Busy]) };
    vec![tries("tries", 2), tries("tries-unlinked", 2).unlinked(), tries("tries-three", 3).coarse()]
}

fn converting() -> Vec<Scenario> {
    let downgrade = &[Lock(Exclusive), Set(1), Convert(Shared), Release];
    let rewrite = &[Lock(ProtectedWrite), Set(2), Release, Lock(Shared), Release];
    let abandon = &[Lock(Exclusive), Set(1), Abandon, Lock(Shared), Release];
    let (failing, deadlock) = (Budget { errors: 1, ..NONE }, &[HeldTogether, Deadlock]);
    vec![
        members("upgrade", &[UPGRADE, UPGRADE], deadlock),
        members("upgrade-unlinked", &[UPGRADE, UPGRADE], deadlock).unlinked().detours(5),
        members("downgrade", &[downgrade, UPGRADE], &[HeldTogether, ValueSeen(1)]),
        members("values", &[WRITE, rewrite], &[ValueSeen(1), ValueSeen(2)]).with(failing),
        members("values-unlinked", &[WRITE, READ], &[ValueSeen(0), ValueSeen(1)]).unlinked(),
        members("abandon", &[abandon, RETAKE], &[AbandonmentSeen, ValueSeen(1)]),
    ]
}

fn joining() -> Vec<Scenario> {
    let newcomer = Role { is_newcomer: true, ..Role::default() };
    let door = |name, count, attempts| Scenario {
        roles: vec![newcomer.clone(); count],
        attempts,
        ..members(name, &[], &[Joins(0), Joins(count - 1), NoSlot])
    };
    let leave = &[Lock(Exclusive), Set(1), Release, Leave];
    let mut succession = members("succession", &[leave], &[Joins(1), ValueSeen(1)]);
    succession.roles.push(Role { script: TAKE.into(), waits_for_slot: true, ..newcomer.clone() });
    let mut arrival = members("newcomer", &[RETAKE], &[Follows(0), Follows(1)]);
    arrival.roles.push(Role { script: TAKE.into(), slot: 1, ..newcomer.clone() });
    vec![
        door("door", 2, 3),
        door("door-failing", 2, 2).with(Budget { errors: 1, tears: 1, ..NONE }),
        door("door-three", 3, 2),
        succession.at([during(0, 5)]),
        arrival,
    ]
}

fn dying() -> Vec<Scenario> {
    let broken = &[Broken, LateWrite, AbandonmentSeen, ValueSeen(1)];
    let (writer, reader) = (&later(Exclusive), &later(Shared));
    vec![
        members("kill", &[WRITE, TAKE], &[Lapsed, AbandonmentSeen]).befalls(0, Kill).coarse(),
        members("vanish", &[WRITE, TAKE], broken).befalls(0, Vanish),
        members("vanish-unlinked", &[WRITE, writer], broken).befalls(0, Vanish).unlinked(),
        members("two-breakers", &[WRITE, writer, reader], broken)
            .befalls(0, Vanish)
            .with(Budget { detours: 2, ..NONE }),
    ]
}

fn stalling() -> Vec<Scenario> {
    let (wait, stall) = (&later(Exclusive), Stall(ms(6000)));
    let (carried, lost) = (&[RodeThrough, Follows(1)], &[Accused, Broken, Lapsed, AbandonmentSeen]);
    let detour = Budget { detours: 1, ..NONE };
    vec![
        members("stall", &[HOLD, wait, &[]], carried).befalls(0, stall).with(detour),
        members("stall-both", &[HOLD, wait], carried)
            .befalls(0, stall)
            .befalls(1, stall)
            .with(detour),
        members("isolate", &[HOLD, wait, &[]], lost).befalls(0, Isolate(ms(8000))).with(detour),
        members("pause", &[HOLD, wait], lost).befalls(0, Pause(ms(8000))).with(detour),
    ]
}

/// Members with links, a slot each, who run these scripts in every order and meet no fault.
fn members(name: &'static str, scripts: &[&[Step]], landmarks: &[Landmark]) -> Scenario {
    let role =
        |(slot, script): (_, &&[Step])| Role { slot, script: script.to_vec(), ..Role::default() };
    Scenario {
        name,
        roles: (0..).zip(scripts).map(role).collect(),
        has_links: true,
        is_coarse: false,
        every_order: vec![during(0, 0)],
        attempts: 1,
        budget: NONE,
        cheat: None,
        ends_held: false,
        landmarks: landmarks.to_vec(),
    }
}

impl Scenario {
    fn with(self, budget: Budget) -> Scenario {
        Scenario { budget, ..self }
    }

    fn at(self, every_order: impl Into<Vec<RangeInclusive<Duration>>>) -> Scenario {
        Scenario { every_order: every_order.into(), ..self }
    }

    /// Instead of every order, those that leave the prompt one no more often than this.
    fn detours(self, detours: u8) -> Scenario {
        self.with(Budget { detours, ..NONE }).at([])
    }

    fn coarse(self) -> Scenario {
        Scenario { is_coarse: true, ..self }
    }

    fn unlinked(self) -> Scenario {
        Scenario { has_links: false, ..self }
    }

    fn befalls(mut self, index: usize, mishap: Mishap) -> Scenario {
        let role = &mut self.roles[index];
        role.may_lapse |= !matches!(mishap, Stall(_));
        role.mishaps.push(mishap);
        self
    }
}
