//! What a heartbeat says, and how it is read.

use std::collections::BTreeSet;

use hylock_core::format::{Contact, Profile, SlotState, Stage};
use hylock_core::{Bytes, Lapse, Standing};
use hylock_sim::{Life, NodeId, Setup};

use crate::stage::*;

/// What Ada reads in the heartbeat of a host that joined with `profile`.
fn profile_as_seen(profile: &Profile) -> Profile {
    let (mut sim, [ada]) = hosts();
    let machine = sim.machine("bob");
    let bob = sim.start_with(machine, |config| config.profile = profile.clone());
    sim.run_for(BEAT * 2);
    let roster = sim.nodes[ada].host().unwrap().roster();
    roster.heartbeat(sim.slot(bob)).unwrap().profile.clone()
}

fn standing(sim: &Story, watcher: NodeId, node: NodeId) -> Standing {
    sim.nodes[watcher].host().unwrap().roster().standing(sim.slot(node))
}

/// H1: one heartbeat renews all of a host's locks.
#[test]
fn holding_many_locks_costs_one_pulse_a_beat() {
    let (mut sim, [ada]) = hosts();
    let holders: Vec<_> =
        (0..50).map(|number| sim.acquire(ada, &format!("vm-{number}"), Exclusive)).collect();
    sim.run_for(BEAT * 2);

    let before = sim.nodes[ada].counts.pulses;
    assert_eq!(sim.cost_of(|sim| sim.run_for(BEAT * 200)), NOTHING);
    assert!((sim.nodes[ada].counts.pulses - before).abs_diff(200) <= 2);
    assert!(holders.iter().all(|&holder| sim.clients[holder].holds.is_some()));
}

/// H2: there is a sector for each of the chosen number of slots, used or not.
#[test]
fn every_slot_has_a_heartbeat_of_its_own() {
    for (slots, sector_size, cell_sectors) in [(5, 512, 8), (40, 4096, 1)] {
        let mut setup = with_slots(slots);
        (setup.geometry.sector_size, setup.geometry.cell_sectors) = (sector_size, cell_sectors);
        let (sim, nodes) = hosts_in::<3>(setup, Way::Links);

        let in_use = (0..slots).filter(|&slot| sim.heartbeat(slot).state == SlotState::InUse);
        let taken = BTreeSet::from(nodes.map(|node| sim.slot(node)));
        assert_eq!((in_use.collect(), 3), (taken.clone(), taken.len()));
    }
}

/// H4: an owner names one membership, and looking like the same machine earns nothing.
#[test]
fn a_cloned_machine_is_another_host() {
    let (mut sim, [ada]) = hosts();
    sim.acquire(ada, "vm", Exclusive);
    let original = sim.heartbeat_of(ada);

    // The clone has even copied a state file that says that Ada's slot was its own.
    let machine = sim.machine("clone");
    let clone = sim.start_with(machine, |config| {
        (config.profile, config.former_owners) = (original.profile.clone(), vec![original.owner]);
    });
    sim.until_life(clone, Life::Member);
    assert_ne!(sim.heartbeat_of(clone).owner, original.owner);
    assert!(!sim.can_take(clone, "vm", Exclusive));
    assert_eq!(sim.heartbeat_of(ada).owner, original.owner);
}

/// H5: a host writes IN USE and CLEAR, its guard STOPPED, and a breaker BREAKING and CLEAR.
#[test]
fn a_slot_shows_what_became_of_its_host() {
    let (mut sim, [ada, bob, cy, di]) = hosts();
    assert_eq!((sim.heartbeat(7).state, sim.heartbeat(7).generation), (SlotState::Clear, 0));
    assert_eq!(sim.heartbeat_of(ada).state, SlotState::InUse);

    sim.depart(bob);
    assert_eq!(sim.heartbeat_of(bob).state, SlotState::Clear);
    sim.kill(cy);
    sim.until_life(cy, Life::Ended);
    assert_eq!(sim.heartbeat_of(cy).state, SlotState::Stopped);

    sim.vanish(di);
    let slot = sim.slot(di);
    sim.run_until("Di was judged", |sim| sim.verdict(slot).generation == 1);
    assert_eq!(sim.verdict(slot).stage, Stage::Breaking);
    sim.run_for(BEAT * 2);
    assert_eq!(sim.verdict(slot).stage, Stage::Clear);
    let standings = [bob, cy, di].map(|node| standing(&sim, ada, node));
    assert_eq!(standings, [Standing::Left, Standing::Stopped, Standing::Broken]);
}

/// H6: each host of a slot has the next generation, however the last one ended.
#[test]
fn the_generation_rises_with_each_use_of_a_slot() {
    let mut sim = Story::new(with_slots(1), Way::Links, 0);
    for generation in 1..=6 {
        let node = sim.newcomer("visitor");
        assert_eq!(sim.heartbeat(0).generation, generation);
        match generation % 3 {
            0 => sim.leave(node),
            1 => sim.kill(node),
            _ => {
                sim.vanish(node);
                sim.run_for(MOMENT);
                assert!(sim.forget(0));
            }
        }
    }
}

/// H7: every write has a new pulse, retries included, and a time of day for display.
#[test]
fn no_two_heartbeat_writes_look_alike() {
    let (mut sim, [ada]) = hosts();
    let mut last = sim.heartbeat_of(ada);
    sim.fail_storage(ada, BEAT * 5);
    for _ in 0..40 {
        let slot = sim.slot(ada);
        sim.run_until("a pulse landed", |sim| sim.heartbeat(slot) != last);
        let next = sim.heartbeat(slot);
        assert!(next.pulse > last.pulse && next.written_at >= last.written_at);
        assert!(next.pulse >= sim.nodes[ada].counts.pulses, "a number was used twice");
        last = next;
    }
}

/// H8: the superblock's lease binds every host, and one that runs rides through a stall.
#[test]
fn a_host_must_renew_within_the_lockspaces_limit() {
    let mut setup = Setup::default();
    setup.timings.lease = BEAT * 5;
    let (mut sim, nodes @ [ada, bob, cy]) = hosts_in(setup, Way::Links);
    let holders = nodes.map(|node| sim.acquire(node, &format!("vm-{node}"), Exclusive));
    sim.run_for(LEASE);

    sim.stall_storage(cy, RIDE_THROUGH - BEAT * 7);
    sim.pause(ada, BEAT * 3);
    sim.run_for(LEASE);
    sim.pause(bob, BEAT * 6);
    sim.run_for(RIDE_THROUGH * 2);
    assert_eq!(nodes.map(|node| sim.nodes[node].lapse), [None, Some(Lapse::Paused), None]);
    assert_eq!(holders.map(|holder| sim.clients[holder].was_lost), [false, true, false]);
}

/// H9: peers read a host's addresses, name and journal pointer in its heartbeat.
#[test]
fn a_heartbeat_says_who_and_where_its_host_is() {
    let addresses = vec!["192.0.2.7:7000".parse().unwrap(), "[2001:db8::7]:7000".parse().unwrap()];
    let profile = Profile {
        name: Bytes::truncating("bob.example.org"),
        pid: 4242,
        contact: Contact { addresses, key: [9; 32], ..Contact::default() },
        journal: Bytes::truncating("journal 3"),
        ..Profile::default()
    };
    assert_eq!(profile_as_seen(&profile), profile);
}

/// H10: a heartbeat has a few bytes for the application.
#[test]
fn a_heartbeat_carries_the_applications_bytes() {
    let application = Bytes::new(b"\0rack 12, row\xff\x01\0").unwrap();
    let seen = profile_as_seen(&Profile { application, ..Profile::default() });
    assert_eq!(seen.application, application);
}

/// H11: only a changing pulse shows life, so the time of day neither kills nor saves a host.
#[test]
fn clocks_need_not_agree() {
    const YEAR: i64 = 365 * 24 * 3600 * 1000;
    let (mut sim, [ada, bob]) = hosts_by(Way::Disk);
    sim.acquire(ada, "vm", Exclusive);
    let waiter = sim.request(bob, "vm", Exclusive);
    sim.jump_wall_clock(ada, -YEAR);
    sim.jump_wall_clock(bob, YEAR);
    assert!(sim.still_waits_after(waiter, RIDE_THROUGH * 2));
    assert_eq!(standing(&sim, bob, ada), Standing::Pulsing);

    sim.jump_wall_clock(ada, 10 * YEAR);
    sim.run_for(BEAT * 2);
    assert!(sim.heartbeat_of(ada).written_at > sim.heartbeat_of(bob).written_at);
    sim.vanish(ada);
    assert!(sim.granted(waiter).abandoned);
}

/// H14: hosts may share a machine, and their network and storage may fail together or apart.
#[test]
fn any_mix_of_machines_and_paths_shares_a_lock() {
    let (mut sim, [ada, bob]) = hosts();
    let (twin, machine) = (sim.join(ada), sim.machine("offline"));
    sim.machines[machine].has_network = false;
    let offline = sim.join(machine);
    let holder = sim.acquire(ada, "vm", Exclusive);
    let waiters = [twin, bob, offline].map(|node| sim.request(node, "vm", Exclusive));

    for (loses_network, loses_storage) in [(true, false), (false, true), (true, true)] {
        sim.isolate(ada, LEASE / 2 * loses_network.into());
        sim.stall_storage(ada, LEASE / 2 * loses_storage.into());
        assert!(waiters.iter().all(|&waiter| sim.still_waits_after(waiter, LEASE / 2)));
    }
    assert!(!sim.clients[holder].was_lost);
    sim.release(holder);
    assert_eq!(sim.order_of_grants(&waiters).len(), 3);
}
