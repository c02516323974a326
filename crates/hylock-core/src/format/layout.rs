//! Where everything is. No other file computes an address.
//!
//! ```text
//! table:  superblock x2 | heartbeat, verdict per slot | 4 admission sectors per slot | rows
//! fixed:  superblock x2 | heartbeat per slot | shared X sectors    (rows lie beside resources)
//! row:    cells 0-7 | mark | cells 8-15 | mark | cells 16-31 | mark | cells 32-63 | ...
//! ```

use std::hash::Hasher;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;

use super::sector::Seal;
use super::{Claim, Knock, SUPERBLOCKS_LENGTH, sector_room};
use crate::{Io, LABEL_MAX, LockName, NAME_MAX, Slot, Uuid};

/// The most hosts that a lockspace can have at once.
pub const SLOTS_MAX: usize = 4096;
const LOCKS_MAX: u64 = 10_000_000;
const ROWS_MAX: u32 = 1 << 24;
const CELL_LENGTH: usize = 4096;
const FIRST_BAND_SLOTS: Slot = 8;
/// All that the smallest of sanlock's areas has to spare.
const SHARED_DOORS_LENGTH: usize = 16384;

/// How slots are given out, and where rows lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Arrangement {
    /// Hosts find their own slots, and names hash to the rows of one table.
    Table,
    /// The caller names each host's slot, and each lock has a row beside its resource. It fits
    /// the areas that sanlock's clients reserve.
    Fixed,
}

/// The shape of a lockspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Geometry {
    /// How slots are given out, and where rows lie.
    pub arrangement: Arrangement,
    /// The unit that the storage writes whole or not at all: 512 or 4096 bytes.
    pub sector_size: usize,
    /// How many hosts can be members at once.
    pub slots: Slot,
    /// How many rows users' locks hash to.
    pub rows: u32,
    /// How many sectors each host has in a row.
    pub cell_sectors: usize,
}

/// A shape that hylock cannot use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GeometryError {
    /// Neither 512 nor 4096.
    #[error("a sector size of {0} is not supported\nhelp: use 512 or 4096")]
    SectorSize(usize),
    /// None, or too many.
    #[error("a lockspace cannot have {0} hosts\nhelp: choose between 1 and {SLOTS_MAX}")]
    Hosts(usize),
    /// None, or too many.
    #[error("a lockspace cannot be sized for {0} locks\nhelp: choose between 1 and {LOCKS_MAX}")]
    Locks(u64),
    /// Longer than any name.
    #[error("lock names cannot be {0} bytes long\nhelp: choose between 1 and {NAME_MAX}")]
    NameLength(usize),
    /// More rows than a table can have.
    #[error(
        "so many locks with such long names do not fit one lockspace\nhelp: spread them over several"
    )]
    TooLarge,
    /// Rows or cells that no `format` makes.
    #[error("the table has an impossible shape")]
    Table,
}

impl Geometry {
    /// The rows of a lockspace for which no number of locks was given.
    pub const DEFAULT_ROWS: u32 = 512;

    /// A table with [`Geometry::DEFAULT_ROWS`] rows.
    pub fn table(sector_size: usize, hosts: usize) -> Result<Geometry, GeometryError> {
        let geometry = Geometry {
            arrangement: Arrangement::Table,
            sector_size,
            slots: hosts.try_into().map_err(|_| GeometryError::Hosts(hosts))?,
            rows: Geometry::DEFAULT_ROWS,
            cell_sectors: CELL_LENGTH / sector_size.max(1),
        };
        geometry.check().map(|()| geometry)
    }

    /// The same, with enough rows that a host can hold `locks` locks with names of `name_length`
    /// bytes and not fill a cell.
    pub fn sized_for(self, locks: u64, name_length: usize) -> Result<Geometry, GeometryError> {
        if !(1..=LOCKS_MAX).contains(&locks) {
            return Err(GeometryError::Locks(locks));
        }
        if !(1..=NAME_MAX).contains(&name_length) {
            return Err(GeometryError::NameLength(name_length));
        }
        let per_sector = sector_room(self.sector_size) / Claim::length(name_length, LABEL_MAX);
        let per_cell = (per_sector * self.cell_sectors) as u64;
        // Names fall into rows at random. Add rows until one lockspace in 10,000 would overflow.
        let mut rows = 1;
        while locks > per_cell && overflow_odds(locks, rows, per_cell) > 1e-4 {
            rows += rows / 16 + 1;
        }
        let geometry = Geometry { rows, ..self };
        geometry.check().map(|()| geometry).map_err(|_| GeometryError::TooLarge)
    }

    pub(super) fn check(&self) -> Result<(), GeometryError> {
        let Geometry { arrangement, sector_size, slots, rows, cell_sectors } = *self;
        if ![512, 4096].contains(&sector_size) {
            return Err(GeometryError::SectorSize(sector_size));
        }
        if !(1..=SLOTS_MAX).contains(&slots.into()) {
            return Err(GeometryError::Hosts(slots.into()));
        }
        let sound = match arrangement {
            Arrangement::Table => (1..=ROWS_MAX).contains(&rows) && (1..=8).contains(&cell_sectors),
            Arrangement::Fixed => rows == 0 && cell_sectors == 1,
        };
        sound.then_some(()).ok_or(GeometryError::Table)
    }
}

/// A bound on the chance that any row gets more than `per_cell` names, from the Poisson tail.
fn overflow_odds(locks: u64, rows: u32, per_cell: u64) -> f64 {
    let mean = locks as f64 / f64::from(rows);
    let first = (per_cell + 1) as f64;
    if mean >= first {
        return 1.0;
    }
    let at_first = (1..=per_cell + 1).fold((-mean).exp(), |odds, n| odds * mean / n as f64);
    f64::from(rows) * at_first / (1.0 - mean / first)
}

/// The addresses of one lockspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    geometry: Geometry,
    uuid: Uuid,
    /// Where the lockspace starts on its device.
    start: u64,
}

impl Layout {
    pub(super) fn new(geometry: Geometry, uuid: Uuid, start: u64) -> Layout {
        Layout { geometry, uuid, start }
    }

    /// The shape.
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// Whether callers name the slots, and rows lie beside resources.
    pub fn is_fixed(&self) -> bool {
        self.geometry.arrangement == Arrangement::Fixed
    }

    /// How many bytes the lockspace takes.
    pub fn length(&self) -> u64 {
        let end = match self.geometry.arrangement {
            Arrangement::Table => self.row(self.row_count()).start,
            Arrangement::Fixed => self.heartbeat(self.geometry.slots) + SHARED_DOORS_LENGTH as u64,
        };
        end - self.start
    }

    /// How many rows there are, the reserved one included.
    pub fn row_count(&self) -> u32 {
        self.geometry.rows + u32::from(self.geometry.arrangement == Arrangement::Table)
    }

    /// The row of a lock in the table. Breakers have the last to themselves, so that users'
    /// locks can never crowd them out.
    pub fn row_of(&self, name: &[u8]) -> u32 {
        if LockName::is_reserved(name) {
            return self.geometry.rows;
        }
        let mut hasher = SipHasher24::new_with_key(&self.uuid.0);
        hasher.write(name);
        (hasher.finish() % u64::from(self.geometry.rows.max(1))) as u32
    }

    /// One row of the table.
    pub fn row(&self, row: u32) -> RowLayout {
        let table = self.admission(self.geometry.slots, Knock::Bell);
        let first = self.row_at(table.next_multiple_of(CELL_LENGTH as u64));
        RowLayout { start: first.start + u64::from(row) * first.length(), ..first }
    }

    /// A [resource's row](super::Resource::row) as this lockspace uses it, if `slot` has a cell there.
    pub fn share_of(&self, row: RowLayout, slot: Slot) -> Option<RowLayout> {
        let (seal, slots) = (Seal::new(self.uuid, row.seal.sector_size), self.geometry.slots);
        let is_fit = self.is_fixed() && row.is_beside && slot < row.slots;
        is_fit.then_some(RowLayout { seal, slots: slots.min(row.slots), ..row })
    }

    fn row_at(&self, start: u64) -> RowLayout {
        let Geometry { slots, cell_sectors, .. } = self.geometry;
        RowLayout { seal: self.seal(), start, slots, cell_sectors, is_beside: false }
    }

    /// The offset of a slot's heartbeat.
    pub fn heartbeat(&self, slot: Slot) -> u64 {
        let stride = if self.geometry.arrangement == Arrangement::Table { 2 } else { 1 };
        self.start + SUPERBLOCKS_LENGTH as u64 + self.sectors(stride * usize::from(slot))
    }

    /// The offset of a slot's verdict, in a table.
    pub fn verdict(&self, slot: Slot) -> u64 {
        self.heartbeat(slot) + self.sectors(1)
    }

    /// The offset of one of a slot's admission sectors. Fixed slots share theirs, and have only X.
    pub fn admission(&self, slot: Slot, knock: Knock) -> u64 {
        let index = match self.geometry.arrangement {
            Arrangement::Table => Knock::ALL.len() * usize::from(slot) + knock as usize,
            Arrangement::Fixed => usize::from(slot) % usize::from(self.shared_doors()),
        };
        self.heartbeat(self.geometry.slots) + self.sectors(index)
    }

    pub(super) fn shared_doors(&self) -> Slot {
        (SHARED_DOORS_LENGTH / self.geometry.sector_size) as Slot
    }

    /// Where the lockspace, and so every scan and survey, starts.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// Reads the superblocks and every heartbeat and verdict.
    pub fn scan(&self) -> Io {
        read(self.start, self.heartbeat(self.geometry.slots))
    }

    /// Reads what a scan does, and every admission sector.
    pub fn survey(&self) -> Io {
        match self.geometry.arrangement {
            Arrangement::Table => {
                read(self.start, self.admission(self.geometry.slots, Knock::Bell))
            }
            Arrangement::Fixed => read(self.start, self.start + self.length()),
        }
    }

    pub(crate) fn read_heartbeat(&self, slot: Slot) -> Io {
        read(self.heartbeat(slot), self.heartbeat(slot) + self.sectors(1))
    }

    pub(crate) fn read_admission(&self, slot: Slot) -> Io {
        read(self.admission(slot, Knock::Bell), self.admission(slot, Knock::Y) + self.sectors(1))
    }

    pub(super) fn seal(&self) -> Seal {
        Seal::new(self.uuid, self.geometry.sector_size)
    }

    fn sectors(&self, count: usize) -> u64 {
        (count * self.geometry.sector_size) as u64
    }
}

fn read(offset: u64, end: u64) -> Io {
    Io::Read { offset, length: (end - offset) as usize }
}

/// The addresses within one row.
///
/// Its cells come in bands of doubling size. After each band but the last stands a mark, which a
/// host of any later band sets before it first writes to the row. A read that finds a mark unset
/// has therefore seen every claim that counts, however many slots the lockspace has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RowLayout {
    pub(super) seal: Seal,
    pub(super) start: u64,
    pub(super) slots: Slot,
    pub(super) cell_sectors: usize,
    /// Such a row outlives its lockspace, so it holds sectors of any.
    pub(super) is_beside: bool,
}

impl RowLayout {
    /// The band that a slot's cell is in, counted from 0.
    pub fn band_of(slot: Slot) -> u8 {
        (Slot::BITS - (slot / FIRST_BAND_SLOTS).leading_zeros()) as u8
    }

    /// The band of the last slot.
    pub fn last_band(&self) -> u8 {
        RowLayout::band_of(self.slots - 1)
    }

    /// How many slots lie in the bands up to and including `band`.
    pub fn slots_through(&self, band: u8) -> Slot {
        self.slots.min(FIRST_BAND_SLOTS << band.min(self.last_band()))
    }

    /// The offset of one sector of a slot's cell.
    pub fn sector(&self, slot: Slot, index: usize) -> u64 {
        self.place(slot + Slot::from(RowLayout::band_of(slot))) + self.sectors(index)
    }

    /// The offset of the mark that follows `band`.
    pub fn mark(&self, band: u8) -> u64 {
        self.place(self.slots_through(band) + Slot::from(band))
    }

    /// Reads from the start of the row to the end of `band` and its mark.
    pub fn read_through(&self, band: u8) -> Io {
        if band < self.last_band() {
            read(self.start, self.mark(band) + self.sectors(1))
        } else {
            read(self.start, self.end())
        }
    }

    /// How many bytes the whole row takes.
    pub fn length(&self) -> u64 {
        self.place(self.slots + Slot::from(self.last_band())) - self.start
    }

    pub(super) fn end(&self) -> u64 {
        self.start + self.length()
    }

    /// A mark takes the room of a cell, which keeps cells aligned.
    fn place(&self, index: Slot) -> u64 {
        self.start + self.sectors(usize::from(index) * self.cell_sectors)
    }

    fn sectors(&self, count: usize) -> u64 {
        (count * self.seal.sector_size) as u64
    }
}
