//! The faults that a made-up run can draw, and how hard each strikes.

use hylock_core::Slot;
use hylock_core::format::{Damage, Superblock};

use crate::chaos::{BEAT, Chaos};
use crate::harm::{Harm, Part};
use crate::world::{Notice, Sim};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Freeze,
    Kill,
    Vanish,
    Strand,
    Leave,
    Pause,
    Reload,
    StallStorage,
    StallWrites,
    StallAnswers,
    StallEveryone,
    FailStorage,
    CutOneWay,
    Isolate,
    LoseEverything,
    Saturate,
    JumpWallClock,
    DamageCell,
    DamageAnySector,
    AgeSector,
    Forget,
}

use Fault::*;

pub(crate) const FAULTS: [Fault; 21] = [
    Freeze,
    Kill,
    Vanish,
    Strand,
    Leave,
    Pause,
    Reload,
    StallStorage,
    StallWrites,
    StallAnswers,
    StallEveryone,
    FailStorage,
    CutOneWay,
    Isolate,
    LoseEverything,
    Saturate,
    JumpWallClock,
    DamageCell,
    DamageAnySector,
    AgeSector,
    Forget,
];

/// While the storage is sound, none of these may cost any host its lease.
pub(crate) const GENTLE_FAULTS: [Fault; 7] =
    [Leave, Reload, CutOneWay, Isolate, Saturate, JumpWallClock, DamageCell];

impl Chaos {
    pub(crate) fn inject(&mut self, sim: &mut Sim, fault: Fault) {
        self.faults += 1;
        let timings = sim.setup.timings;
        let (machine, other) = (sim.dice.below(self.nodes.len()), sim.dice.below(self.nodes.len()));
        let node = self.nodes[machine];
        // Mistakes hide at the ends of waits, so aim many faults there.
        let edge = sim.dice.pick(&[
            timings.lease,
            timings.lease + timings.grace,
            timings.ride_through,
            timings.death(),
        ]);
        let span = match sim.dice.chance(0.5) {
            true => edge - BEAT * 2 + sim.dice.up_to(BEAT * 5),
            false => sim.dice.span(BEAT / 10, timings.death() * 2),
        };
        let until = sim.now + span;
        match fault {
            Kill => sim.kill(node),
            Freeze | Vanish if sim.nodes[node].profile.fencing.is_required() => {
                sim.freeze_for_good(node)
            }
            Freeze => {}
            Vanish => sim.vanish(node),
            Strand if sim.dice.chance(0.3) => {
                sim.strands_breaker = Some(timings.death() * 2);
                sim.vanish(node);
            }
            Strand => {
                let span = timings.death() + sim.dice.up_to(timings.lease + BEAT * 4);
                sim.strand(node, span);
            }
            Leave => {
                sim.leave(node);
                sim.notices.push_back(Notice::Node(node));
            }
            Pause => sim.pause(node, span),
            Reload => {
                // The daemon begins only with most of a lease in hand, but the machine may stall.
                let is_slow = !sim.is_gentle && sim.dice.chance(0.1);
                let gap = if is_slow { span } else { sim.dice.span(BEAT / 1000, BEAT / 4) };
                sim.reload(node, gap);
            }
            StallStorage => sim.stall_storage(machine, span),
            StallWrites | StallAnswers => {
                sim.note(None, format_args!("FAULT: {fault:?} of machine {machine} for {span:?}"));
                let storage = &mut sim.machines[machine].storage;
                match fault {
                    StallWrites => storage.writes_held_until = until,
                    _ => storage.answers_held_until = until,
                }
            }
            StallEveryone => (0..self.nodes.len()).for_each(|it| sim.stall_storage(it, span)),
            FailStorage => sim.fail_storage(machine, span),
            CutOneWay => sim.cut_one_way(machine, other, span),
            Isolate => sim.isolate(machine, span),
            LoseEverything => {
                sim.isolate(machine, span);
                sim.stall_storage(machine, span);
            }
            Saturate => sim.saturate(machine, span),
            JumpWallClock => {
                let jump = sim.dice.pick(&[-86_400_000, 86_400_000]);
                sim.jump_wall_clock(machine, jump);
            }
            // A row beside a resource is mended only by those who use it, or by writing it anew.
            DamageCell | DamageAnySector | AgeSector | Forget if sim.is_fixed() => {}
            DamageCell | DamageAnySector | AgeSector | Forget => self.inject_in_slot(sim, fault),
        }
    }

    /// Only where every promise survives it. The rest are left to [`Chaos::end_in_catastrophe`].
    fn age_sector(&mut self, sim: &mut Sim, slot: Slot, row: u32, cell: Part) {
        let (part, before) = (sim.dice.pick(&[cell, cell, Part::Verdict]), sim.disk.bytes.clone());
        let offset = sim.offset_of(part, slot, row);
        sim.restore_sector(offset, &self.snapshot);
        if part == cell && sim.cell_damage(slot, row) != Some(Damage::Mixed) {
            sim.restore_sector(offset, &before);
        }
        if sim.dice.chance(0.3) {
            self.snapshot = before;
        }
    }

    fn inject_in_slot(&mut self, sim: &mut Sim, fault: Fault) {
        let geometry = sim.setup.geometry;
        let slot = sim.dice.below(geometry.slots.into()) as Slot;
        let row = sim.dice.below(geometry.rows as usize + 1) as u32;
        let cell = Part::Cell(sim.dice.below(geometry.cell_sectors));
        let harm = sim.dice.pick(&Harm::ALL);
        match fault {
            DamageCell => sim.harm(sim.offset_of(cell, slot, row), harm),
            DamageAnySector => {
                let any = sim.dice.pick(&Part::ALL);
                let part = sim.dice.pick(&[any, Part::Heartbeat]);
                let offset = sim.offset_of(part, slot, row);
                let before = sim.disk.bytes.clone();
                sim.harm(offset, harm);
                // Hosts that cannot tell which lockspace this is have none to make progress in.
                if Superblock::decode(&sim.disk.bytes) != Ok(sim.superblock) {
                    sim.restore_sector(offset, &before);
                }
            }
            AgeSector => self.age_sector(sim, slot, row, cell),
            _ if sim.may_forget(slot) => drop(sim.forget(slot)),
            _ => {}
        }
    }
}
