//! The contents of a new lockspace.

use super::sector::Kind;
use super::{
    Admission, Arrangement, CellSector, Heartbeat, Knock, RowLayout, SUPERBLOCKS_LENGTH,
    Superblock, Verdict,
};
use crate::Io;

const CHUNK_LENGTH: u64 = 4 << 20;

/// Hands `write` every byte of a new lockspace, as offsets and chunks of whole sectors. Each must
/// be durable before `write` returns: the superblocks are erased first and written last, so an
/// interrupted format never opens.
pub fn write_blank<E>(
    superblock: &Superblock,
    mut write: impl FnMut(u64, &[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let layout = superblock.layout();
    let is_table = superblock.geometry.arrangement == Arrangement::Table;
    let start = layout.start();
    write(start, &[0; SUPERBLOCKS_LENGTH])?;

    let slots_start = layout.heartbeat(0);
    let slots_end = if is_table { layout.row(0).start } else { start + layout.length() };
    let mut chunk = vec![0; (slots_end - slots_start) as usize];
    let mut put = |io| {
        if let Io::Write { offset, bytes } = io {
            chunk[(offset - slots_start) as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
    };
    for slot in 0..superblock.geometry.slots {
        put(Heartbeat::default().write(&layout, slot));
        if is_table {
            put(Verdict::default().write(&layout, slot));
            for knock in Knock::ALL {
                put(Admission::default().write(&layout, slot, knock));
            }
        }
    }
    for door in (0..layout.shared_doors()).filter(|_| !is_table) {
        put(Admission::default().write(&layout, door, Knock::X));
    }
    write(slots_start, &chunk)?;

    let row_length = layout.row(0).length();
    let rows_per_chunk = CHUNK_LENGTH.div_ceil(row_length) as u32;
    for first in (0..layout.row_count()).step_by(rows_per_chunk as usize) {
        let count = rows_per_chunk.min(layout.row_count() - first);
        chunk.resize(count as usize * row_length as usize, 0);
        for (row, bytes) in (first..).zip(chunk.chunks_mut(row_length as usize)) {
            blank_row(&layout.row(row), bytes);
        }
        write(layout.row(first).start, &chunk)?;
    }
    write(start, &superblock.encode())
}

pub(super) fn blank_row(row: &RowLayout, bytes: &mut [u8]) {
    let size = row.seal.sector_size;
    let mut fill = |kind, first: u64, body: &[u8]| {
        for offset in (first..).step_by(size).take(row.cell_sectors) {
            row.seal.fill(&mut bytes[(offset - row.start) as usize..][..size], kind, offset, body);
        }
    };
    let empty = CellSector::default().body();
    (0..row.slots).for_each(|slot| fill(Kind::Cell, row.sector(slot, 0), &empty));
    (0..row.last_band()).for_each(|band| fill(Kind::BandMark, row.mark(band), &[0]));
}
