//! Sectors that go back to an older state, which is sound in itself.

use hylock_core::{Lapse, Report};
use hylock_sim::{Life, NodeId, Part, Setup};

use crate::stage::*;

fn pair(way: Way) -> (Story, [NodeId; 2], Vec<u8>) {
    let (sim, nodes) = hosts_in(one_row(Setup::default()), way);
    let blank = sim.disk_bytes().to_vec();
    (sim, nodes, blank)
}

fn restore(sim: &mut Story, node: NodeId, part: Part, snapshot: &[u8]) {
    let offset = sim.offset_of(part, sim.slot(node), 0);
    sim.restore_sector(offset, snapshot);
}

/// Its writer is paused, so only Bob's memory of the cell can keep him out.
#[test]
fn a_host_that_has_seen_a_claim_is_not_fooled_by_an_older_cell() {
    let (mut sim, [ada, bob], blank) = pair(Way::Disk);
    sim.acquire(ada, "vm", Exclusive);
    sim.touch(bob, "other", Exclusive);
    sim.run_for(BEAT / 2);
    sim.pause(ada, BEAT * 5);
    restore(&mut sim, ada, Part::Cell(0), &blank);
    let waiter = sim.request(bob, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, BEAT * 4));
    assert!(sim.granted(waiter).abandoned);
    assert_eq!(sim.nodes[ada].lapse, Some(Lapse::RolledBack));
}

/// Bob granted the lock by message, and never read Ada's claim.
#[test]
fn nor_is_a_host_that_has_only_heard_of_it() {
    let (mut sim, [ada, bob], blank) = pair(Way::Links);
    sim.touch(bob, "vm", Exclusive);
    sim.acquire(ada, "vm", Exclusive);
    sim.pause(ada, BEAT * 5);
    sim.hold_reads(bob, BEAT);
    sim.run_for(MOMENT);
    restore(&mut sim, ada, Part::Cell(0), &blank);
    let waiter = sim.request(bob, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, BEAT * 4));
}

#[test]
fn a_host_that_has_seen_a_later_band_reads_past_an_older_mark() {
    let (mut sim, [bob]) = hosts_in(one_row(with_slots(16)), Way::Disk);
    let blank = sim.disk_bytes().to_vec();
    let ada = sim.newcomer_in("ada", 12);
    sim.acquire(ada, "vm", Exclusive);
    sim.touch(bob, "first", Exclusive);
    sim.pause(ada, BEAT * 5);
    restore(&mut sim, ada, Part::BandMark, &blank);
    sim.touch(bob, "second", Exclusive);
    let waiter = sim.request(bob, "vm", Exclusive);
    assert!(sim.still_waits_after(waiter, BEAT * 4));
}

/// Nobody asks, so only reading back can show it. The claim is put back before the lease ends.
#[test]
fn a_holder_finds_its_hidden_claim_and_stops() {
    let (mut sim, [ada, bob], blank) = pair(Way::Links);
    sim.acquire(ada, "vm", Exclusive);
    sim.run_for(BEAT * 2);
    restore(&mut sim, ada, Part::Cell(0), &blank);
    assert!(sim.until_lapse(ada) < BEAT * 5 / 4);
    assert_eq!(sim.nodes[ada].lapse, Some(Lapse::RolledBack));
    assert!(sim.touch(bob, "vm", Exclusive).abandoned);
}

/// Bob was fooled while the lock was idle. Ada must not reuse it on her old allowances.
#[test]
fn a_hidden_idle_claim_is_staked_again() {
    let (mut sim, [ada, bob], blank) = pair(Way::Links);
    sim.touch(ada, "vm", Exclusive);
    sim.run_for(BEAT * 2);
    sim.excuse_storage();
    sim.until_scan(ada);
    sim.run_for(BEAT / 2);
    restore(&mut sim, ada, Part::Cell(0), &blank);
    sim.acquire(bob, "vm", Exclusive);
    sim.run_for(BEAT);
    assert!(sim.has_logged(ada, &Report::WentBack(0)));
    assert!(!sim.can_take(ada, "vm", Exclusive));
    assert_eq!(sim.nodes[ada].life, Life::Member);
}

/// The storage said that it had taken the write.
#[test]
fn a_stake_that_was_lost_is_written_again_before_it_counts() {
    let (mut sim, [ada, bob], blank) = pair(Way::Links);
    sim.hold_reads(ada, BEAT / 10);
    let first = sim.request(ada, "vm", Exclusive);
    sim.run_for(MOMENT * 7);
    restore(&mut sim, ada, Part::Cell(0), &blank);
    sim.granted(first);
    assert!(!sim.can_take(bob, "vm", Exclusive));
}

/// Ada's next write covers the older sector before she has looked, so both claims stand.
#[test]
fn two_holders_find_each_other() {
    let (mut sim, [ada, bob], blank) = pair(Way::Links);
    sim.acquire(ada, "vm", Exclusive);
    sim.run_for(BEAT * 2);
    sim.excuse_storage();
    sim.until_scan(ada);
    sim.run_for(BEAT / 4);
    restore(&mut sim, ada, Part::Cell(0), &blank);
    sim.acquire(bob, "vm", Exclusive);
    sim.touch(ada, "other", Exclusive);
    sim.run_for(BEAT * 2 + GRACE);
    assert!([ada, bob].iter().any(|&it| sim.nodes[it].lapse == Some(Lapse::Overlap)));
    sim.require_recovery();
}

/// Whoever saw the value knows that something is gone.
#[test]
fn an_older_cell_of_a_host_that_has_left_is_abandonment() {
    let (mut sim, [ada, bob], blank) = pair(Way::Links);
    sim.store(ada, "vm", b"newer");
    sim.depart(ada);
    sim.touch(bob, "other", Exclusive);
    sim.run_for(BEAT * 2);
    restore(&mut sim, ada, Part::Cell(0), &blank);
    assert!(sim.touch(bob, "vm", Exclusive).abandoned);
    assert!(!sim.touch(bob, "vm", Exclusive).abandoned);
}

#[test]
fn reading_back_costs_one_read_a_beat_however_many_locks_are_held() {
    let mut setup = Setup::default();
    setup.geometry.rows = 32;
    for (locks, reads) in [(0, 0..=0), (1, 19..=21), (200, 19..=21)] {
        let (mut sim, [ada]) = hosts_in(setup, Way::Links);
        for lock in 0..locks {
            sim.acquire(ada, &lock.to_string(), Exclusive);
        }
        sim.run_for(BEAT * 2);
        let before = sim.nodes[ada].counts.patrols;
        assert_eq!(sim.cost_of(|sim| sim.run_for(BEAT * 20)), NOTHING);
        assert!(reads.contains(&(sim.nodes[ada].counts.patrols - before)), "{locks} locks");
    }
}

/// One finding is reason to look at every row at once.
#[test]
fn a_table_that_goes_back_is_put_right_within_a_beat_or_two() {
    let mut setup = Setup::default();
    setup.geometry.rows = 32;
    let (mut sim, [ada]) = hosts_in(setup, Way::Links);
    let (blank, table) = (sim.disk_bytes().to_vec(), sim.layout().row(0).sector(0, 0));
    let names: Vec<String> = (0..60).map(|it| it.to_string()).collect();
    for name in &names {
        sim.touch(ada, name, Exclusive);
    }
    sim.run_for(BEAT * 2);
    sim.overwrite(table, &blank[table as usize..]);
    sim.run_for(BEAT * 2);
    assert!(names.iter().all(|name| sim.claim(ada, name).is_some()));
}

/// The window is small, so the older heartbeat's ceiling is below tokens that Ada has drawn.
#[test]
fn an_older_heartbeat_takes_no_token_back() {
    for is_dead in [false, true] {
        let setup = Setup { token_window: 4, ..one_row(Setup::default()) };
        let (mut sim, [ada, bob]) = hosts_in(setup, Way::Disk);
        sim.touch(ada, "vm", Exclusive);
        sim.run_for(BEAT);
        let snapshot = sim.disk_bytes().to_vec();
        // Her cell is not written again, so it tells nothing of these.
        sim.until_scan(bob);
        sim.hold_reads(bob, BEAT / 50);
        for _ in 0..20 {
            sim.touch(ada, "vm", Exclusive);
        }
        sim.acquire(ada, "vm", Exclusive);
        if is_dead {
            sim.vanish(ada);
            sim.run_for(BEAT * 2);
        } else {
            sim.vanish(bob);
            sim.run_for(MOMENT);
        }
        restore(&mut sim, ada, Part::Heartbeat, &snapshot);
        if is_dead {
            sim.touch(bob, "vm", Exclusive);
        } else {
            let last = sim.clients.last().and_then(|it| it.grant).expect("Ada holds").0.token;
            sim.until_life(ada, Life::Ended);
            assert!(sim.heartbeat_of(ada).ceiling >= last);
        }
    }
}

/// Bob saw Ada's generation end, and would take the claims of another of that number for void.
#[test]
fn forget_never_gives_a_generation_out_twice() {
    let (mut sim, [bob]) = hosts_in(one_row(Setup::default()), Way::Disk);
    let blank = sim.disk_bytes().to_vec();
    let ada = sim.newcomer_in("ada", 7);
    sim.depart(ada);
    sim.run_for(BEAT * 2);
    restore(&mut sim, ada, Part::Heartbeat, &blank);
    assert!(sim.forget(7));
    let cy = sim.newcomer_in("cy", 7);
    sim.acquire(cy, "vm", Exclusive);
    assert!(!sim.can_take(bob, "vm", Exclusive));
}
