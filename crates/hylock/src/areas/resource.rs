//! The area of a lock that lies beside its resource.
//!
//! A host that keeps an idle claim takes the lock again with no I/O, so it would never see that the
//! area has been written anew. It therefore trusts a header only for a moment, which every writer
//! waits out. That recalls the lock from all hosts, though the writer may know none of them.

use std::sync::Arc;
use std::time::Duration;

use hylock_core::format::{self, CellSector, RESOURCE_HEAD_LENGTH, RowImage, RowLayout};
use hylock_core::{Instant, Value};

use super::{
    AreaError, Name, ResourceArea, Result, Survey, before_writing, explain, read, read_at,
    write_unopened,
};
use crate::clock;
use crate::disk::Disk;
use crate::node::random_seed;

/// How long after its read began a header is trusted.
const TRUST: Duration = Duration::from_millis(10);
/// The same on any other clock.
const RECALL: Duration = Duration::from_micros(10_200);
/// A read that races a write may be torn.
const READS: usize = 3;
/// How long a row may still show the claim of a host that has let go.
const WITHDRAWAL: Duration = Duration::from_secs(5);

/// A resource, as one read of its header showed it.
#[derive(Clone, Debug)]
pub struct Resource {
    pub(crate) header: format::Resource,
    name: Arc<str>,
    pub(crate) disk: Arc<Disk>,
    offset: u64,
    trusted_until: Instant,
}

/// Every byte of a new area, which opens once its first sector has been written.
pub fn resource_image(offset: u64, area: &ResourceArea, block: &[u8]) -> Result<Vec<u8>> {
    if !area.shape.is_sound() {
        return Err(AreaError::Unfit(format!("no resource fits {:?}", area.shape)));
    }
    check_block(area, block)?;
    Ok(format::Resource { id: random_seed()?, edition: 0, area: *area }.image(offset, block))
}

fn check_block(area: &ResourceArea, block: &[u8]) -> Result<()> {
    (block.len() <= area.shape.block().len()).then_some(()).ok_or(AreaError::TooLong)
}

/// Writes a resource, or names one anew. With no `block`, it keeps the one that it had.
pub fn write_resource(
    disk: &Disk,
    offset: u64,
    area: &ResourceArea,
    block: Option<&[u8]>,
) -> Result<()> {
    let found = before_writing(disk, offset, area.shape)?;
    check_block(area, block.unwrap_or_default())?;
    let recalled_at = clock::now() + RECALL;
    if let Ok(old) = format::Resource::decode(offset, &found) {
        match survey(disk, &old, old.row(offset)) {
            Err(AreaError::PastEnd) => {}
            Err(error) => return Err(error),
            Ok(seen) if (old.area.shape, old.area.space) == (area.shape, area.space) => {
                let block = block.unwrap_or(&found[area.shape.block()]);
                return rename(disk, offset, old, area, block, &seen);
            }
            Ok(_) => close(disk, offset, &old, &found)?,
        }
    }
    let image = resource_image(offset, area, block.unwrap_or_default())?;
    let is_blank = found.iter().all(|&byte| byte == 0);
    write_unopened(disk, offset, &image, RESOURCE_HEAD_LENGTH)?;
    std::thread::sleep(if is_blank { recalled_at - clock::now() } else { RECALL });
    write_head(disk, offset, &image[..RESOURCE_HEAD_LENGTH], area)
}

fn rename(
    disk: &Disk,
    offset: u64,
    old: format::Resource,
    area: &ResourceArea,
    block: &[u8],
    seen: &Survey,
) -> Result<()> {
    // A host that no longer uses the row would never mend its cell.
    for &slot in &seen.damaged {
        read(disk, &CellSector::default().write(&old.row(offset), slot, 0))?;
    }
    let renamed = format::Resource { edition: seen.edition + 1, area: *area, ..old };
    write_head(disk, offset, &renamed.head(offset, block), area)?;
    std::thread::sleep(RECALL);
    Ok(())
}

/// The header goes last, where it is a sector of its own.
fn write_head(disk: &Disk, offset: u64, head: &[u8], area: &ResourceArea) -> Result<()> {
    let (first, rest) = head.split_at(area.shape.sector_size);
    if !rest.is_empty() {
        disk.write_at(offset + first.len() as u64, rest)?;
    }
    Ok(disk.write_at(offset, first)?)
}

/// A row of another shape or lockspace is another lock. It would not keep out the holders of this
/// one, and an idle claim would be withdrawn with a write over its claims.
fn close(disk: &Disk, offset: u64, old: &format::Resource, found: &[u8]) -> Result<()> {
    outwait_claims(disk, offset, old)?;
    let header = &found[..old.area.shape.sector_size];
    disk.write_at(offset, &vec![0; header.len()])?;
    std::thread::sleep(RECALL);
    // A host may have taken it just before.
    outwait_claims(disk, offset, old).or_else(|error| {
        disk.write_at(offset, header)?;
        Err(error)
    })
}

/// One that stays is a dead host's.
fn outwait_claims(disk: &Disk, offset: u64, old: &format::Resource) -> Result<()> {
    let patient_until = clock::now() + WITHDRAWAL;
    loop {
        let seen = survey(disk, old, old.row(offset))?;
        if seen.claimants.is_empty() || clock::now() >= patient_until {
            return seen.holders.is_empty().then_some(()).ok_or(AreaError::InUse);
        }
        std::thread::sleep(RECALL);
    }
}

fn read_header(disk: &Disk, offset: u64) -> Result<format::Resource> {
    let mut reads = 0;
    loop {
        let bytes = read_at(disk, offset, RESOURCE_HEAD_LENGTH)?;
        reads += 1;
        match format::Resource::decode(offset, &bytes).map_err(|_| explain(offset, &bytes)) {
            Err(AreaError::Damaged) if reads < READS => {}
            outcome => return outcome,
        }
    }
}

/// Reads no more of the row than has ever been used.
fn survey(disk: &Disk, header: &format::Resource, layout: RowLayout) -> Result<Survey> {
    let (mut band, mut reads, mut damaged) = (0, 0, Vec::new());
    loop {
        let image = RowImage { layout, band, bytes: &read(disk, &layout.read_through(band))? };
        if !image.is_whole() {
            band += 1;
            continue;
        }
        reads += 1;
        let mut survey = header.survey(&image);
        survey.damaged.retain(|slot| reads == 1 || damaged.contains(slot));
        if survey.damaged.is_empty() || reads >= READS {
            return Ok(survey);
        }
        damaged = survey.damaged;
        std::thread::sleep(RECALL);
    }
}

impl Resource {
    /// The resource at `offset`.
    pub fn read(disk: Arc<Disk>, offset: u64) -> Result<Resource> {
        let trusted_until = clock::now() + TRUST;
        let header = read_header(&disk, offset)?;
        Ok(Resource { trusted_until, ..Resource::untrusted(header, disk, offset) })
    }

    pub(crate) fn untrusted(header: format::Resource, disk: Arc<Disk>, offset: u64) -> Resource {
        let name = header.lock_name().into();
        Resource { header, name, disk, offset, trusted_until: Instant::default() }
    }

    pub(crate) fn is_trusted(&self) -> bool {
        clock::now() < self.trusted_until
    }

    /// As it was last named.
    pub fn area(&self) -> &ResourceArea {
        &self.header.area
    }

    /// What hosts call its lock.
    pub fn lock_name(&self) -> &str {
        &self.name
    }

    /// Its file or device.
    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    /// Where it starts there.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The version that a grant's value stands for. `None` if it has been named anew since.
    pub fn version(&self, value: &Value) -> Option<u64> {
        self.header.version(value)
    }

    /// The value that stands for `version`.
    pub fn value(&self, version: u64) -> Value {
        self.header.value(version)
    }

    /// What its row shows now.
    pub fn survey(&self) -> Result<Survey> {
        self.survey_as(self.header.row(self.offset))
    }

    pub(crate) fn survey_as(&self, row: RowLayout) -> Result<Survey> {
        survey(&self.disk, &self.header, row)
    }

    /// Its value block.
    pub fn read_block(&self) -> Result<Vec<u8>> {
        let head = read_at(&self.disk, self.offset, RESOURCE_HEAD_LENGTH)?;
        Ok(head[self.area().shape.block()].to_vec())
    }

    /// Gives it another name, from `version` on. Only an exclusive holder may.
    pub fn rename(&self, name: Name, version: u64, has_lease: impl Fn() -> bool) -> Result<()> {
        let (seen, block) = (Survey { damaged: Vec::new(), ..self.survey()? }, self.read_block()?);
        has_lease().then_some(()).ok_or(AreaError::NoLease)?;
        let area = ResourceArea { name, version, ..*self.area() };
        rename(&self.disk, self.offset, self.header, &area, &block, &seen)
    }

    /// Replaces its value block. Only an exclusive holder may.
    pub fn write_block(&self, block: &[u8], has_lease: impl Fn() -> bool) -> Result<()> {
        check_block(self.area(), block)?;
        let (range, size) = (self.area().shape.block(), self.area().shape.sector_size);
        let mut head = read_at(&self.disk, self.offset, RESOURCE_HEAD_LENGTH)?;
        head[range.clone()].fill(0);
        head[range.start..][..block.len()].copy_from_slice(block);
        // The read may have outlasted it.
        has_lease().then_some(()).ok_or(AreaError::NoLease)?;
        let first = range.start / size * size;
        Ok(self.disk.write_at(self.offset + first as u64, &head[first..][..size])?)
    }
}
