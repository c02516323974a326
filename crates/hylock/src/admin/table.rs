//! Reading every sector of the table, as fast as the storage allows.

use std::num::NonZero;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use hylock_core::format::{Layout, RowImage, RowLayout};
use hylock_core::{Io, Traces};

use super::reader::Reader;
use super::{Damage, Fault, Place, Progress};
use crate::disk::Disk;
use crate::{Error, Result};

/// Reading stops once it has found this many faults.
pub const FAULTS_MAX: usize = 100_000;
const CHUNK_LENGTH: u64 = 2 << 20;
/// Enough to keep a disk busy while checksums are worked out.
const THREADS_MAX: usize = 4;

/// What one reading of the whole table showed. A fault may be only a read that met a write.
#[derive(Default)]
pub(super) struct Table {
    pub(super) faults: Vec<Fault>,
    pub(super) unreadable: Vec<(u32, Error)>,
    pub(super) traces: Traces,
    /// Whether it stopped at [`FAULTS_MAX`].
    pub(super) is_cut_short: bool,
}

impl Table {
    /// Reads until it has found [`FAULTS_MAX`] faults.
    pub(super) fn read(
        disk: &Disk,
        layout: &Layout,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Table> {
        Table::read_up_to(FAULTS_MAX, disk, layout, progress)
    }

    /// Reads on to the end, and keeps no more faults than that.
    pub(super) fn read_whole(
        disk: &Disk,
        layout: &Layout,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Table> {
        Table::read_up_to(usize::MAX, disk, layout, progress)
    }

    fn read_up_to(
        limit: usize,
        disk: &Disk,
        layout: &Layout,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Table> {
        let work =
            Work { disk, layout, limit, next_row: AtomicU32::new(0), faults: AtomicUsize::new(0) };
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let mut table = std::thread::scope(|scope| {
            let spawn =
                |_| std::thread::Builder::new().spawn_scoped(scope, || work.run(&mut |_| {}));
            // Without helpers it only takes longer.
            let helpers: Vec<_> = (0..cores.min(THREADS_MAX - 1)).flat_map(spawn).collect();
            let mut table = work.run(progress);
            for helper in helpers {
                let part = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                table = table.and_then(|table| Ok(table.merged(part?)));
            }
            table
        })?;
        table.faults.sort();
        table.unreadable.sort_by_key(|(row, _)| *row);
        table.is_cut_short = table.faults.len() + table.unreadable.len() >= FAULTS_MAX;
        table.faults.truncate(FAULTS_MAX);
        Ok(table)
    }

    fn merged(mut self, other: Table) -> Table {
        self.faults.extend(other.faults);
        self.unreadable.extend(other.unreadable);
        self.traces.merge(&other.traces);
        self
    }

    /// Reads `count` rows from `first` on, and learns from them.
    pub(super) fn read_rows(
        &mut self,
        reader: &mut Reader<'_>,
        layout: &Layout,
        first: u32,
        count: u32,
    ) -> Result<()> {
        let (offset, row_length) =
            (layout.row(first).sector(0, 0), layout.row(0).length() as usize);
        let chunk = reader.read(&Io::Read { offset, length: row_length * count as usize })?;
        for (row, bytes) in (first..).zip(chunk.chunks(row_length)) {
            let layout = layout.row(row);
            self.learn(row, &RowImage { layout, band: layout.last_band(), bytes });
        }
        Ok(())
    }

    fn learn(&mut self, row: u32, image: &RowImage<'_>) {
        let mut last_band_used = 0;
        for cell in image.cells() {
            let place = Place::Cell { row, slot: cell.slot };
            self.faults.extend(cell.damage().map(|damage| Fault { place, damage }));
            self.traces.note(&cell);
            if cell.sound_sectors().any(|sector| sector.header.version != 0) {
                last_band_used = RowLayout::band_of(cell.slot);
            }
        }
        for band in 0..image.band {
            let damage = match image.mark(band) {
                Ok(false) if band < last_band_used => Some(Damage::Older),
                mark => mark.err(),
            };
            let place = Place::BandMark { row, band };
            self.faults.extend(damage.map(|damage| Fault { place, damage }));
        }
    }
}

/// What the readers share.
struct Work<'a> {
    disk: &'a Disk,
    layout: &'a Layout,
    limit: usize,
    next_row: AtomicU32,
    faults: AtomicUsize,
}

impl Work<'_> {
    fn run(&self, progress: &mut dyn FnMut(Progress<'_>)) -> Result<Table> {
        let (layout, mut reader, mut table) =
            (self.layout, Reader::new(self.disk)?, Table::default());
        let step = CHUNK_LENGTH.div_ceil(layout.row(0).length()) as u32;
        let found = |table: &Table| table.faults.len() + table.unreadable.len();
        while let first = self.next_row.fetch_add(step, Relaxed)
            && first < layout.row_count()
            && self.faults.load(Relaxed) < self.limit
        {
            let (count, before) = (step.min(layout.row_count() - first), found(&table));
            if table.read_rows(&mut reader, layout, first, count).is_err() {
                for row in first..first + count {
                    let failure = table.read_rows(&mut reader, layout, row, 1).err();
                    table.unreadable.extend(failure.map(|error| (row, error)));
                }
            }
            self.faults.fetch_add(found(&table) - before, Relaxed);
            table.faults.truncate(FAULTS_MAX);
            let done = layout.row(first + count).sector(0, 0);
            progress(Progress::Reading { done, total: layout.length() });
        }
        Ok(table)
    }
}
