//! Every kind of sector with every kind of damage, under a live holder and under a dead one.

use hylock_sim::{ClientId, Harm, Life, NodeId, Part};

use crate::stage::*;

/// In the second band, so that the mark matters.
const SLOT: u16 = 9;

/// `None` stands for an older sector.
fn cases() -> impl Iterator<Item = (Part, Option<Harm>, Way)> {
    let harms = || Harm::ALL.map(Some).into_iter().chain([None]);
    let cases = Part::ALL.into_iter().flat_map(move |part| harms().map(move |harm| (part, harm)));
    // The way matters only to the sectors that a request goes through.
    cases.flat_map(|(part, harm)| {
        let ways = if matches!(part, Part::Cell(_) | Part::BandMark) { 2 } else { 1 };
        BOTH_WAYS.into_iter().take(ways).map(move |way| (part, harm, way))
    })
}

struct Scene {
    sim: Story,
    ada: NodeId,
    holder: ClientId,
    waiter: ClientId,
    blank: Vec<u8>,
}

impl Scene {
    /// Ada holds the lock, and Bob waits for it.
    fn new(way: Way) -> Scene {
        let mut setup = one_row(with_slots(10));
        (setup.geometry.cell_sectors, setup.timings.ride_through) = (2, LEASE);
        let (mut sim, [bob]) = hosts_in(setup, way);
        let blank = sim.disk_bytes().to_vec();
        let ada = sim.newcomer_in("ada", SLOT);
        let holder = sim.acquire(ada, "vm", Exclusive);
        let waiter = sim.request(bob, "vm", Exclusive);
        sim.run_for(BEAT * 5 / 2);
        Scene { sim, ada, holder, waiter, blank }
    }

    fn strike(&mut self, part: Part, harm: Option<Harm>) {
        let offset = self.sim.offset_of(part, SLOT, 0);
        match harm {
            Some(harm) => self.sim.harm(offset, harm),
            None => self.sim.restore_sector(offset, &self.blank),
        }
    }
}

/// The checker watches for a second holder throughout.
#[test]
fn no_damage_frees_a_live_hosts_lock() {
    for (part, harm, way) in cases() {
        println!("{part:?} {harm:?} {way:?}");
        let mut scene = Scene::new(way);
        scene.strike(part, harm);
        let Scene { sim, ada, holder, waiter, .. } = &mut scene;
        sim.run_for(BEAT * 4);
        let could_hide = matches!(part, Part::Heartbeat | Part::Cell(_) | Part::BandMark);
        if harm.is_none() && could_hide {
            // With no link, a write for Bob's sake may cover it first. Then Bob was not fooled.
            let lapse = sim.nodes[*ada].lapse;
            assert!(lapse == Some(hylock_core::Lapse::RolledBack) || way == Way::Disk, "{lapse:?}");
        } else {
            assert_eq!(sim.nodes[*ada].life, Life::Member);
            assert!(sim.clients[*waiter].is_waiting);
            assert!(sim.legible_heartbeat(SLOT).is_some() && sim.cell_damage(SLOT, 0).is_none());
        }
        sim.require_recovery();
        sim.release(*holder);
        if part != Part::Heartbeat || harm.is_some() {
            sim.granted(*waiter);
        }
    }
}

#[test]
fn no_damage_keeps_a_dead_hosts_lock_or_hides_its_death() {
    for (part, harm, way) in cases() {
        println!("{part:?} {harm:?} {way:?}");
        let mut scene = Scene::new(way);
        scene.sim.vanish(scene.ada);
        scene.strike(part, harm);
        assert!(scene.sim.granted(scene.waiter).abandoned);
        assert!(scene.sim.clients[scene.holder].was_lost);
    }
}
