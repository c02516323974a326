//! Counts the rare things that runs reach, since a checker proves nothing of paths never taken.

use std::fmt;

use hylock_core::format::{Entry, RowImage, SlotState, Stage};
use hylock_core::{Action, Channel, Lapse, Message, Purpose, Refusal, Report, Says};

use crate::node::{Life, NodeId};
use crate::world::Sim;

macro_rules! rare {
    ($($name:ident: $text:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Rare { $($name,)* }
        const TEXTS: &[&str] = &[$($text,)*];
    };
}

rare! {
    LostDoor: "a joiner loses a race for a slot",
    FinishedDoor: "a guard finishes the door of a killed joiner",
    CrashedSlotReused: "a machine takes its crashed slot back",
    Stopped: "a slot is marked STOPPED",
    Paused: "a lease ends in a pause",
    StorageLost: "a lease ends with the ride-through",
    Unwitnessed: "a lease ends for lack of witnesses",
    RodeThrough: "a host rides through a stall",
    OffDisk: "a host beats by network",
    Accused: "a witness accuses",
    Cleared: "a breaker writes CLEAR",
    LateBreaking: "BREAKING lands over CLEAR",
    LateWrite: "a write lands after its host was broken",
    FailedWriteLanded: "a failed write lands",
    TornRead: "a read tears a sector",
    BandMark: "a band mark is set",
    RepairAsked: "a host asks for damage to be repaired",
    WentBack: "a host finds that its cell has gone back",
    Diverged: "a host finds a second disk",
    BrokenUnseen: "a host with a damaged heartbeat is broken",
    Rebuilt: "forget rebuilds a heartbeat",
    NotOwner: "a host answers NOT OWNER",
    WantByDisk: "a request goes through the disk",
    RefusalByDisk: "a try is refused through the disk",
    Deadlock: "a conversion is deadlocked",
    RowFull: "a cell is full",
    Abandoned: "a grant says abandoned",
    IoHandedOver: "a reload carries I/O that has not started",
    ReloadRefused: "a reload is given up for I/O that hangs",
    ReservationRefused: "a reservation meets a conflict",
    ReservationBroken: "a reservation is broken",
    PulseShutOut: "a pulse fails for another machine's reservation",
    FenceFailed: "a fence fails or is cut short",
    FrozenFenced: "a fence cuts off a machine whose clock stands still",
    PoweredOff: "a fence powers a machine off",
    ReplayCutShort: "a replay fails or is cut short",
    ReplayRepeated: "a journal is replayed a second time",
}

/// How often each rare thing has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally([u64; TEXTS.len()]);

impl Default for Tally {
    fn default() -> Tally {
        Tally([0; TEXTS.len()])
    }
}

impl Tally {
    pub fn add(&mut self, other: &Tally) {
        self.0.iter_mut().zip(other.0).for_each(|(mine, theirs)| *mine += theirs);
    }

    /// What has never happened.
    pub fn unreached(&self) -> Vec<&'static str> {
        TEXTS.iter().zip(self.0).filter(|(_, count)| *count == 0).map(|(text, _)| *text).collect()
    }

    pub(crate) fn count_if(&mut self, has_happened: bool, rare: Rare) {
        self.0[rare as usize] += u64::from(has_happened);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TEXTS.iter().zip(self.0).try_for_each(|(text, count)| writeln!(f, "{count:>10}  {text}"))
    }
}

impl Sim {
    /// Call it before acting on `action`.
    pub(crate) fn tally_action(&mut self, node: NodeId, action: &Action) {
        let rare = match action {
            Action::Tenure(_) if self.nodes[node].tenure.is_some() => Rare::LostDoor,
            Action::Tenure(it)
                if self
                    .legible_heartbeat(it.host.slot)
                    .is_some_and(|it| it.state == SlotState::InUse) =>
            {
                Rare::CrashedSlotReused
            }
            Action::Lapsed(Lapse::Paused) => Rare::Paused,
            Action::Lapsed(Lapse::StorageLost) => Rare::StorageLost,
            Action::Lapsed(Lapse::Unwitnessed) => Rare::Unwitnessed,
            Action::Report(Report::RodeThrough(_)) => Rare::RodeThrough,
            Action::Report(Report::Switched(it)) if it.channel == Channel::Network => Rare::OffDisk,
            Action::Report(Report::Accusing(_)) => Rare::Accused,
            Action::Report(Report::Cleared(it)) if self.legible_heartbeat(it.slot).is_none() => {
                Rare::BrokenUnseen
            }
            Action::Report(Report::Cleared(_)) => Rare::Cleared,
            Action::Report(Report::WentBack(_)) => Rare::WentBack,
            Action::Lapsed(Lapse::Diverged) => Rare::Diverged,
            Action::Send(_, Message::Lock { says: Says::NotOwner, .. }) => Rare::NotOwner,
            Action::Refused(_, Refusal::Deadlock) => Rare::Deadlock,
            Action::Refused(_, Refusal::RowFull) => Rare::RowFull,
            Action::Granted(_, grant) if grant.abandoned => Rare::Abandoned,
            _ => return,
        };
        self.tally.count_if(true, rare);
    }

    /// Lands a write, and counts what is rare about it.
    pub(crate) fn land(&mut self, node: NodeId, purpose: Purpose, offset: u64, bytes: &[u8]) {
        let (writer, layout) = (self.nodes[node].id(), self.layout());
        let overwritten =
            if let Purpose::Verdict(slot) = purpose { Some(self.verdict(slot)) } else { None };
        self.overwrite(offset, bytes);
        if self.nodes[node].life == Life::Vanished {
            let is_broken = self.verdict(writer.slot).generation >= writer.generation;
            self.tally.count_if(is_broken, Rare::LateWrite);
        }
        match (purpose, overwritten) {
            (Purpose::Verdict(slot), Some(before)) => {
                let after = self.verdict(slot);
                let is_undone = after.stage == Stage::Breaking && after < before;
                self.tally.count_if(is_undone, Rare::LateBreaking);
            }
            (Purpose::RowWrite(row), _) if !layout.is_fixed() => {
                let layout = layout.row(row);
                let (band, bytes) =
                    (layout.last_band(), &self.disk.bytes[layout.sector(0, 0) as usize..]);
                self.tally.count_if((0..band).any(|it| layout.mark(it) == offset), Rare::BandMark);
                let cell = RowImage { layout, band, bytes }.cell(writer.slot);
                for (_, entry) in cell.sound_sectors().flat_map(|sector| &sector.entries) {
                    if let Entry::Claim(claim) = entry {
                        self.tally
                            .count_if(claim.want.is_some_and(|it| it.by_disk), Rare::WantByDisk);
                        self.tally.count_if(claim.refuses.is_some(), Rare::RefusalByDisk);
                    }
                }
            }
            _ if offset == layout.heartbeat(writer.slot) => {
                let heartbeat = self.heartbeat(writer.slot);
                self.tally.count_if(heartbeat.state == SlotState::Stopped, Rare::Stopped);
                self.tally.count_if(heartbeat.pulse == 0, Rare::FinishedDoor);
                self.tally.count_if(heartbeat.wants_repair, Rare::RepairAsked);
            }
            _ => {}
        }
    }
}
