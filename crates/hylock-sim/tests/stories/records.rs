//! What a host keeps of a lock, and what the disk shows of it.

use hylock_core::format::ClaimState::{Free, HandedOn, Locked, Managed, Requested};
use hylock_core::{NAME_MAX, Refusal};
use hylock_sim::Setup;

use crate::stage::*;

/// L1: a host consults its own table before any I/O.
#[test]
fn a_host_settles_its_own_clients_without_the_disk_or_the_network() {
    let (mut sim, [ada, _bob]) = hosts();
    sim.acquire(ada, "vm", Shared);

    let cost = sim.cost_of(|sim| {
        assert!(sim.can_take(ada, "vm", Shared));
        assert!(!sim.can_take(ada, "vm", Exclusive));
    });
    assert_eq!(cost, NOTHING);
}

/// L2: records lie on the shared storage, apart from the heartbeats.
#[test]
fn hosts_that_share_only_the_disk_see_each_others_locks() {
    let (mut sim, [ada, bob]) = hosts_by(Way::Disk);
    sim.acquire(ada, "vm", Exclusive);

    let layout = sim.layout();
    let cell = layout.row(layout.row_of(b"vm")).sector(sim.slot(ada), 0);
    assert!(cell > layout.heartbeat(layout.geometry().slots - 1));
    assert_eq!(sim.claim(ada, "vm").unwrap().active, Exclusive);
    assert!(!sim.can_take(bob, "vm", Exclusive));
}

/// L3: the state on disk follows within a beat, and a FREE lock has no claim.
#[test]
fn the_disk_shows_every_state_of_a_lock() {
    let (mut sim, [ada, bob]) = hosts();
    let states_after = |sim: &mut Story, span| {
        sim.run_for(span);
        [ada, bob].map(|node| sim.shown(node, "vm"))
    };
    assert!(sim.claims("vm").is_empty());

    let first = sim.acquire(ada, "vm", Exclusive);
    let second = sim.request(bob, "vm", Exclusive);
    assert_eq!(states_after(&mut sim, BEAT), [Locked, Requested]);
    sim.release(first);
    assert_eq!(states_after(&mut sim, BEAT), [HandedOn, Locked]);
    sim.release(second);
    assert_eq!(states_after(&mut sim, BEAT), [HandedOn, Managed]);
    assert_eq!(states_after(&mut sim, KEEP), [Free, Free]);
    assert!(sim.claims("vm").is_empty());
}

/// L4: every host has its own claim, and only one shows as the owner.
#[test]
fn the_disk_names_one_owner_however_many_have_claims() {
    let (mut sim, [ada, bob, cy]) = hosts();
    for node in [ada, bob, cy, ada, cy, bob] {
        sim.touch(node, "vm", Exclusive);
        sim.run_for(BEAT);
        let claims = sim.claims("vm");
        let owners = claims.iter().filter(|(_, claim)| claim.state != HandedOn);
        assert!(owners.map(|(host, _)| *host).eq([sim.nodes[node].id()]), "{claims:?}");
    }
    assert_eq!(sim.claims("vm").len(), 3);
}

/// L5: a claim leads to its owner's heartbeat and generation, and a FREE lock to none.
#[test]
fn a_claim_names_the_slot_and_generation_of_its_host() {
    let (mut sim, [mut node]) = hosts();
    for generation in 1..=3 {
        sim.touch(node, "vm", Exclusive);
        let [(host, _)] = sim.claims("vm")[..] else { panic!("not one claim") };
        assert_eq!((host.slot, host.generation), (sim.slot(node), generation));
        assert_eq!(sim.heartbeat(host.slot).generation, generation);

        sim.depart(node);
        assert!(sim.claims("vm").is_empty());
        node = sim.join(0);
    }
}

/// L6: the six modes exclude each other between hosts as the usual matrix says.
#[test]
fn modes_are_shared_between_hosts_exactly_when_compatible() {
    let matrix = ["yyyyyy", "yyyyy.", "yyy...", "yy.y..", "yy....", "y....."];
    for way in BOTH_WAYS {
        let (mut sim, [ada, bob]) = hosts_by(way);
        for (held, row) in Mode::ALL.into_iter().zip(matrix) {
            for (asked, cell) in Mode::ALL.into_iter().zip(row.chars()) {
                let name = format!("{held} {asked}");
                let holder = sim.acquire(ada, &name, held);
                assert_eq!(sim.can_take(bob, &name, asked), cell == 'y', "{name} by {way:?}");
                sim.finish(holder);
            }
        }
    }
}

/// L7: the time on disk is that of the last acquire or release.
#[test]
fn a_claim_shows_when_it_was_last_taken_or_released() {
    let (mut sim, [ada]) = hosts();
    let since_after_three_beats = |sim: &mut Story| {
        sim.run_for(BEAT * 3);
        sim.claim(ada, "vm").unwrap().since
    };
    let holder = sim.acquire(ada, "vm", Exclusive);
    let taken = since_after_three_beats(&mut sim);
    sim.finish(holder);
    let released = since_after_three_beats(&mut sim);
    sim.acquire(ada, "vm", Exclusive);
    let retaken = since_after_three_beats(&mut sim);

    assert!((released - taken).abs_diff(3000) < 100, "{taken} then {released}");
    assert!((retaken - released).abs_diff(3000) < 100, "{released} then {retaken}");
}

/// L10: the table ties any name to a lock, and names that share a row do not share a lock.
#[test]
fn any_name_is_a_lock_of_its_own() {
    let (mut sim, [ada, bob]) = hosts_in(one_row(Setup::default()), Way::Links);
    let longest = "n".repeat(NAME_MAX);
    let names = ["/srv/vm.img", "/srv/vm.im", "orders:17", "0x1000-0x1fff", "锁\0\n", &longest];
    for (index, name) in names.into_iter().enumerate() {
        let (holder, other) = if index % 2 == 0 { (ada, bob) } else { (bob, ada) };
        sim.acquire(holder, name, Exclusive);
        assert!(!sim.can_take(other, name, Exclusive), "{name:?}");
    }
    for name in ["", &format!("{longest}n")] {
        let client = sim.request(ada, name, Exclusive);
        assert_eq!(sim.refusal(client), Some(Refusal::BadName));
    }
}

/// L12: a request is on the disk too, with its mode and its place in the queue.
#[test]
fn a_waiter_shows_as_requested() {
    let (mut sim, [ada, bob]) = hosts();
    sim.acquire(ada, "vm", Exclusive);
    let waiter = sim.request(bob, "vm", Shared);
    assert!(sim.still_waits_after(waiter, MOMENT));

    let claim = sim.claim(bob, "vm").unwrap();
    let want = claim.want.unwrap();
    assert_eq!((claim.state, want.mode, want.ticket.slot), (Requested, Shared, sim.slot(bob)));
}

/// L16: a grant shows on disk with its owner, holder, state and time.
#[test]
fn a_held_lock_shows_who_holds_it() {
    let (mut sim, [ada]) = hosts();
    sim.touch(ada, "other", Shared);
    let holder = sim.acquire(ada, "vm", Exclusive);
    assert_eq!(sim.claim(ada, "vm").unwrap().active, Exclusive, "staked before the grant");

    sim.run_for(BEAT);
    let claim = sim.claim(ada, "vm").unwrap();
    assert_eq!((claim.state, claim.held, claim.want), (Locked, Exclusive, None));
    assert_eq!((claim.holder.pid, &*claim.holder.label), (holder as u32, &b"client-"[..]));
    assert!(claim.since.abs_diff(sim.heartbeat_of(ada).written_at) <= 1100);
}

/// L32: a release does no I/O, and leaves the lock MANAGED for others to ask for.
#[test]
fn a_released_lock_stays_with_its_host() {
    let (mut sim, [ada, bob]) = hosts();
    let holder = sim.acquire(ada, "vm", Exclusive);
    sim.run_for(BEAT);
    assert_eq!(sim.cost_of(|sim| sim.finish(holder)), NOTHING);

    sim.run_for(BEAT);
    assert_eq!(sim.shown(ada, "vm"), Managed);
    sim.touch(bob, "vm", Exclusive);
    assert_eq!(sim.sent(ada, "GRANTED").len(), 1);
}

/// L33: MANAGED lasts for `keep`, which reuse restarts.
#[test]
fn an_idle_lock_is_freed_once_it_has_been_kept_long_enough() {
    let (mut sim, [ada]) = hosts();
    for _ in 0..3 {
        sim.touch(ada, "vm", Exclusive);
        sim.run_for(KEEP - BEAT);
        assert_eq!(sim.shown(ada, "vm"), Managed);
    }
    sim.run_for(BEAT * 2);
    assert!(sim.claims("vm").is_empty());
}
