//! Storage that breaks its promises: damaged sectors, older ones, and copies of the disk.

use std::collections::BTreeSet;

use hylock_core::format::{Damage, Knock, RowImage, RowLayout, SUPERBLOCKS_LENGTH, Superblock};
use hylock_core::{Slot, Uuid};

use crate::disk::Disk;
use crate::world::{MachineId, Sim};

/// What becomes of a sector. Each of these shows in the sector itself, as an older one does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Zeroed,
    /// Its second half is of some other write.
    Torn,
    Random,
    /// It holds a sound sector of this lockspace.
    Misplaced,
    /// It holds what another lockspace has there.
    Foreign,
}

impl Harm {
    pub const ALL: [Harm; 5] =
        [Harm::Zeroed, Harm::Torn, Harm::Random, Harm::Misplaced, Harm::Foreign];
}

/// A kind of sector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Superblock(u8),
    Heartbeat,
    Verdict,
    Admission(Knock),
    Cell(usize),
    BandMark,
}

impl Part {
    /// With the first sector of a cell, where its first entries go.
    pub const ALL: [Part; 10] = [
        Part::Superblock(0),
        Part::Superblock(1),
        Part::Heartbeat,
        Part::Verdict,
        Part::Admission(Knock::Bell),
        Part::Admission(Knock::Porch),
        Part::Admission(Knock::X),
        Part::Admission(Knock::Y),
        Part::Cell(0),
        Part::BandMark,
    ];
}

/// A second disk, and the machines that use it.
pub(crate) struct Replica {
    pub bytes: Vec<u8>,
    pub machines: BTreeSet<MachineId>,
}

impl Sim {
    /// Where a part of `slot` or of `row` is. With one band there is no mark, and a cell serves.
    pub fn offset_of(&self, part: Part, slot: Slot, row: u32) -> u64 {
        let (layout, row) = (self.layout(), self.layout().row(row));
        match part {
            Part::Superblock(copy) => u64::from(copy) * SUPERBLOCKS_LENGTH as u64 / 2,
            Part::Heartbeat => layout.heartbeat(slot),
            Part::Verdict => layout.verdict(slot),
            Part::Admission(knock) => layout.admission(slot, knock),
            Part::Cell(index) => row.sector(slot, index),
            Part::BandMark if row.last_band() > 0 => row.mark(0),
            Part::BandMark => row.sector(slot, 0),
        }
    }

    /// Zeroes the sector at `offset`.
    pub fn damage(&mut self, offset: u64) {
        self.harm(offset, Harm::Zeroed);
    }

    pub fn harm(&mut self, offset: u64, harm: Harm) {
        self.note(None, format_args!("FAULT: the sector at {offset} is {harm:?}"));
        self.checker.disk_damaged();
        self.harmed_at = Some(self.now);
        let size = self.setup.geometry.sector_size;
        let at = |bytes: &[u8], offset: u64| bytes[offset as usize..][..size].to_vec();
        let mut sector = match harm {
            Harm::Zeroed => vec![0; size],
            Harm::Torn | Harm::Random => at(&self.disk.bytes, offset),
            Harm::Misplaced => {
                let others = [self.layout().heartbeat(0), self.layout().verdict(0)];
                at(
                    &Disk::formatted(&self.superblock).bytes,
                    others[usize::from(others[0] == offset)],
                )
            }
            Harm::Foreign => at(&Disk::formatted(&self.another_lockspace()).bytes, offset),
        };
        let from = match harm {
            Harm::Torn => 256,
            Harm::Random => 0,
            _ => size,
        };
        for chunk in sector[from..].chunks_mut(16) {
            chunk.copy_from_slice(&self.dice.bits().to_le_bytes());
        }
        self.overwrite(offset, &sector);
    }

    /// Puts the sector at `offset` back as it is in `snapshot`.
    pub fn restore_sector(&mut self, offset: u64, snapshot: &[u8]) {
        self.note(None, format_args!("FAULT: the sector at {offset} goes back"));
        self.checker.disk_damaged();
        self.overwrite(offset, &snapshot[offset as usize..][..self.setup.geometry.sector_size]);
    }

    /// From now on the storage may break an assumption, so the checker cannot demand exclusion at
    /// every moment. [`Sim::require_recovery`] checks what is promised instead.
    pub fn excuse_storage(&mut self) {
        self.note(None, format_args!("the storage is no longer trusted"));
        (self.is_excused, self.is_gentle) = (true, false);
    }

    /// Formats the disk again under its hosts.
    pub fn reformat(&mut self) {
        self.note(None, format_args!("FAULT: the disk is formatted again"));
        self.disk.bytes = Disk::formatted(&self.another_lockspace()).bytes;
    }

    /// Copies the disk, and has `machines` use the copy from now on.
    pub fn clone_disk(&mut self, machines: &[MachineId]) {
        self.note(None, format_args!("FAULT: machines {machines:?} move to a copy of the disk"));
        let machines = machines.iter().copied().collect();
        self.disk.replica = Some(Replica { bytes: self.disk.bytes.clone(), machines });
        self.cloned_at = self.now;
    }

    /// A new machine with a copy of the state folder, in which nothing is locked.
    pub fn clone_machine(&mut self, original: MachineId) -> MachineId {
        let clone = self.add_machine(&self.machines[original].name.clone());
        let nodes = self.nodes.iter().filter(|node| node.machine == original);
        self.machines[clone].former_owners =
            nodes.filter_map(|it| Some(it.tenure?.owner)).collect();
        self.machines[clone].has_network = self.machines[original].has_network;
        clone
    }

    pub(crate) fn is_on_replica(&self, machine: MachineId) -> bool {
        self.disk.replica.as_ref().is_some_and(|it| it.machines.contains(&machine))
    }

    /// Why a reader would not believe the cell of `slot`, if it would not.
    pub fn cell_damage(&self, slot: Slot, row: u32) -> Option<Damage> {
        self.row_image(row).cell(slot).damage()
    }

    pub(crate) fn row_image(&self, row: u32) -> RowImage<'_> {
        self.image_of(self.layout().row(row))
    }

    pub(crate) fn image_of(&self, layout: RowLayout) -> RowImage<'_> {
        let bytes = &self.disk.bytes[layout.sector(0, 0) as usize..];
        RowImage { layout, band: layout.last_band(), bytes }
    }

    fn another_lockspace(&mut self) -> Superblock {
        Superblock { uuid: Uuid(self.dice.bits().to_le_bytes()), ..self.superblock }
    }
}
