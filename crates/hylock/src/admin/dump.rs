//! Every sector that is no longer as `format` left it.

use std::path::Path;

use hylock_core::format::{
    Admission, CellSector, Heartbeat, Knock, Layout, RowImage, SUPERBLOCKS_LENGTH, Superblock,
    SuperblockError, Verdict,
};

use super::reader::{Reader, require_table};
use super::salvage::salvage;
use super::watch::faults_in;
use super::{Damage, Place};
use crate::disk::{Access, Disk};
use crate::{Error, Result};

/// One sector, decoded.
#[derive(Clone, Debug)]
pub struct Sector<'a> {
    /// Where it starts on the storage.
    pub offset: u64,
    /// How many bytes it takes.
    pub length: u64,
    /// What it is part of.
    pub place: Place,
    /// What it says.
    pub contents: Result<Contents<'a>, Damage>,
}

/// What a sound sector says.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "only one exists at a time")]
pub enum Contents<'a> {
    /// The description of the lockspace.
    Superblock(Superblock),
    /// A slot's host.
    Heartbeat(Heartbeat),
    /// What breakers say of it.
    Verdict(Verdict),
    /// An attempt to join it.
    Admission(Knock, Admission),
    /// Claims and values.
    Cell(CellSector<'a>),
    /// A later band of the row has been used.
    BandMark,
}

/// Shows `visit` the superblocks, and every other sector that is not blank, in the order in which
/// they lie. This joins nothing and writes nothing.
///
/// It goes on past damage, and past rows that cannot be read. If there were such rows, or the
/// lockspace is truncated or has no sound superblock, it ends with that error.
pub fn dump<E: From<Error>>(
    path: impl AsRef<Path>,
    mut visit: impl FnMut(Sector<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let disk = Disk::open(path, Access::Read)?;
    let mut reader = Reader::new(&disk)?;
    let found = Superblock::decode(&reader.read_superblocks()?);
    let superblock = match found {
        Ok(superblock) if superblock.start == 0 => require_table(&disk, superblock)?,
        // `Disk::superblock` names the cause.
        Ok(_) | Err(SuperblockError::Newer(_)) => disk.superblock()?,
        Err(_) => salvage(&mut reader)?.map_or_else(|| disk.superblock(), Ok)?,
    };
    let (layout, end) = (superblock.layout(), reader.end);
    let mut visit = |sector: Sector<'_>| if sector.offset < end { visit(sector) } else { Ok(()) };
    let (survey, _) = reader
        .read_settled(&layout.survey(), |bytes| (bytes.to_vec(), faults_in(&superblock, bytes)))?;
    head(&layout, &survey).into_iter().try_for_each(&mut visit)?;

    let (length, mut unread) = (superblock.geometry.sector_size as u64, None);
    for index in (0..layout.row_count()).take_while(|&row| layout.row(row).sector(0, 0) < end) {
        let (layout, band) = (layout.row(index), layout.row(index).last_band());
        let read = reader.read_settled(&layout.read_through(band), |bytes| {
            let sectors = row(&RowImage { layout, band, bytes }, index, length);
            let damaged = sectors.iter().filter(|it| it.contents.is_err()).map(|it| it.offset);
            ((!sectors.is_empty()).then(|| bytes.to_vec()), damaged.collect())
        });
        match read {
            Ok((None, _)) => {}
            Ok((Some(bytes), _)) => {
                let image = RowImage { layout, band, bytes: &bytes };
                row(&image, index, length).into_iter().try_for_each(&mut visit)?;
            }
            Err(error) => unread = unread.or(Some(error)),
        }
    }
    if found.is_err() {
        return Err(Error::Damaged { path: disk.path().into() }.into());
    }
    unread.map_or_else(|| disk.superblock().map(drop), Err).map_err(E::from)
}

fn head(layout: &Layout, survey: &[u8]) -> Vec<Sector<'static>> {
    const COPY_LENGTH: usize = SUPERBLOCKS_LENGTH / 2;
    let (mut sectors, read) = (Vec::new(), (0, survey));
    let length = layout.geometry().sector_size as u64;
    for (copy, bytes) in (0..2).zip(survey.chunks(COPY_LENGTH)) {
        sectors.push(Sector {
            offset: u64::from(copy) * COPY_LENGTH as u64,
            length: COPY_LENGTH as u64,
            place: Place::Superblock(copy),
            contents: Superblock::decode(bytes).map(Contents::Superblock).or(Err(Damage::Checksum)),
        });
    }
    for slot in 0..layout.geometry().slots {
        let (offset, place) = (layout.heartbeat(slot), Place::Heartbeat(slot));
        let heartbeat = Heartbeat::decode(layout, slot, read);
        sectors.extend(unless_blank((offset, length), place, heartbeat, Contents::Heartbeat));
        let (offset, place) = (layout.verdict(slot), Place::Verdict(slot));
        let verdict = Verdict::decode(layout, slot, read);
        sectors.extend(unless_blank((offset, length), place, verdict, Contents::Verdict));
        for knock in Knock::ALL {
            let (offset, place) = (layout.admission(slot, knock), Place::Admission(slot));
            let admission = Admission::decode(layout, slot, knock, read);
            sectors.extend(unless_blank((offset, length), place, admission, |it| {
                Contents::Admission(knock, it)
            }));
        }
    }
    sectors.sort_by_key(|sector| sector.offset);
    sectors
}

fn row<'a>(image: &RowImage<'a>, row: u32, length: u64) -> Vec<Sector<'a>> {
    let mut sectors = Vec::new();
    for cell in image.cells() {
        let (slot, place) = (cell.slot, Place::Cell { row, slot: cell.slot });
        if cell.damage() == Some(Damage::Mixed) {
            let offset = image.layout.sector(slot, 0);
            sectors.push(Sector { offset, length, place, contents: Err(Damage::Mixed) });
        }
        for (index, sector) in cell.sectors.into_iter().enumerate() {
            let offset = image.layout.sector(slot, index);
            sectors.extend(unless_blank((offset, length), place, sector, Contents::Cell));
        }
    }
    for band in 0..image.band {
        let (offset, place) = (image.layout.mark(band), Place::BandMark { row, band });
        sectors.extend(unless_blank((offset, length), place, image.mark(band), |_| {
            Contents::BandMark
        }));
    }
    sectors.sort_by_key(|sector| sector.offset);
    sectors
}

/// What `format` writes is always the default.
fn unless_blank<'a, T: Default + PartialEq>(
    (offset, length): (u64, u64),
    place: Place,
    decoded: Result<T, Damage>,
    wrap: impl FnOnce(T) -> Contents<'a>,
) -> Option<Sector<'a>> {
    (decoded != Ok(T::default())).then(|| Sector {
        offset,
        length,
        place,
        contents: decoded.map(wrap),
    })
}
