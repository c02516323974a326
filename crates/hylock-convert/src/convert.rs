//! Converts a lockspace and its resources, so that any run can finish what another began.
//!
//! 1. Everything is read, and whatever cannot be converted is refused.
//! 2. The lockspace is closed: neither daemon can join it until the last write of all.
//! 3. Each resource is copied to a journal in the lockspace's area, and rewritten.
//! 4. The lockspace is rewritten.
//!
//! A write may be cut off between any two sectors, so each area's first sector is written last, and
//! alone. Until then a resource still looks as it did, and only the journal knows better.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hylock::areas::{self, AreaError, Name, ResourceArea};
use hylock::disk::{Access, Disk};

use crate::notes::{Entry, Notice};
use crate::scan::{cause_of, failed, read, read_head};
use crate::{Area, ConvertError, Extent, Format, Result, Scanner, sanlock, stillness};

/// What a conversion does besides reading. Tests put their own in its place.
pub trait World {
    /// Hears how far it has come.
    fn show(&mut self, _: Step) {}

    /// Lets at least this much time pass.
    fn sleep(&mut self, span: Duration) {
        std::thread::sleep(span);
    }

    /// Writes whole sectors, durably.
    fn write(&mut self, disk: &Disk, offset: u64, bytes: &[u8]) -> io::Result<()> {
        disk.write_at(offset, bytes)
    }
}

/// How far a conversion has come.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The lockspace is being watched, to be sure that no host uses it.
    Watching {
        /// How long nothing has changed.
        silent: Duration,
        /// How long nothing must.
        needed: Duration,
    },
    /// Resources are being rewritten.
    Rewriting {
        /// How many so far.
        done: usize,
        /// How many in all.
        total: usize,
    },
}

/// What a conversion found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Converted {
    /// The lockspace.
    pub name: Name,
    /// False if everything had the format already.
    pub has_changed: bool,
    /// How many resources of the lockspace were found. All have the format now.
    pub resources: usize,
    /// How many areas of other lockspaces were found, and left alone.
    pub strangers: usize,
}

/// Converts the lockspace at the start of `space`, and its resources there and in `others`.
pub fn convert(
    space: &Extent,
    others: &[Extent],
    to: Format,
    world: &mut dyn World,
) -> Result<Converted> {
    let (path, offset) = (space.path.clone(), space.offset);
    let found = Scanner::open(space)?.area_at(offset)?;
    let (area, format) = match &found {
        Some(Area::Space(area, _)) => (area, Some(Format::Hylock)),
        Some(Area::SanlockSpace(area)) => (area, Some(Format::Sanlock)),
        Some(Area::Closed(area)) => (area, None),
        Some(Area::Unusable(cause)) => return Err(unusable(path, offset, cause)),
        _ => return Err(ConvertError::NoLockspace { path, offset }),
    };
    let site = Site::open(path, offset)?;
    let image = match to {
        Format::Sanlock => sanlock::space_image(area),
        Format::Hylock => areas::space_image(offset, area).map_err(|it| site.unusable(it))?,
    };
    let is_emptied =
        Notice::decode(&read_head(&site.disk, offset)?).is_some_and(|it| it.doubt.is_zero());
    let journal = Entry::decode(&read(&site.disk, offset + Entry::PLACE, Entry::LENGTH)?);
    let task = Task {
        name: area.name,
        extents: [space].into_iter().chain(others).collect(),
        to,
        journal: journal.filter(|_| is_emptied),
    };
    let Plan { jobs, resources, strangers } = task.plan()?;
    let has_changed = format != Some(to) || !jobs.is_empty();
    if let Some(found) = found.as_ref().filter(|_| has_changed) {
        stillness::close(&site, found, area, world)?;
        // A host may have come and gone since the first reading.
        let jobs = task.plan()?.jobs;
        for (done, job) in jobs.iter().enumerate() {
            world.show(Step::Rewriting { done, total: jobs.len() });
            if !job.is_begun {
                site.write(Entry::PLACE, &job.entry.encode(), world)?;
            }
            job.rewrite(to, world)?;
        }
        site.replace(&image, world)?;
    }
    Ok(Converted { name: area.name, has_changed, resources, strangers })
}

struct Task<'a> {
    name: Name,
    extents: Vec<&'a Extent>,
    to: Format,
    journal: Option<Entry>,
}

#[derive(Default)]
struct Plan {
    jobs: Vec<Job>,
    resources: usize,
    strangers: usize,
}

/// A resource to rewrite.
struct Job {
    path: PathBuf,
    entry: Entry,
    /// Whether an earlier run was cut off in it.
    is_begun: bool,
}

impl Task<'_> {
    fn plan(&self) -> Result<Plan> {
        let (mut plan, mut seen) = (Plan::default(), HashSet::new());
        // In sanlock's format, a cleared resource is not found.
        let mut unmet = self.journal.as_ref().filter(|it| it.area.flags & sanlock::CLEARED == 0);
        for extent in &self.extents {
            let file = extent.path.canonicalize().unwrap_or_else(|_| extent.path.clone());
            let mut scanner = Scanner::open(extent)?;
            while let Some((offset, found)) = scanner.next().transpose()? {
                // The first is the lockspace itself.
                if !seen.insert((file.clone(), offset)) || seen.len() == 1 {
                    continue;
                }
                let (path, head) = (extent.path.clone(), read_head(scanner.disk(), offset)?);
                if let Some(entry) =
                    self.journal.as_ref().filter(|it| it.is_begun_at(offset, &head))
                {
                    (unmet, plan.resources) = (None, plan.resources + 1);
                    plan.jobs.push(Job { path, entry: entry.clone(), is_begun: true });
                    continue;
                }
                let (area, format) = match &found {
                    Area::Resource(it) if self.has(it.area()) => (it.area(), Format::Hylock),
                    Area::SanlockResource(it) if self.has(it) => (it, Format::Sanlock),
                    Area::Unusable(cause) => return Err(unusable(path, offset, cause)),
                    _ => {
                        plan.strangers += 1;
                        continue;
                    }
                };
                plan.resources += 1;
                unmet = unmet.filter(|it| (it.offset, it.area.name) != (offset, area.name));
                if format != self.to {
                    // Whatever is wrong with the file or the area shows before anything is changed.
                    let site = Site::open(path.clone(), offset)?;
                    let entry = entry_of(&site, &head, &found, area)?;
                    image_of(&site, &entry, self.to)?;
                    plan.jobs.push(Job { path, entry, is_begun: false });
                }
            }
        }
        if let Some(entry) = unmet {
            return Err(ConvertError::Unfinished { name: entry.area.name, offset: entry.offset });
        }
        for job in plan.jobs.iter().filter(|_| self.to == Format::Sanlock) {
            let stays = |&place: &u64| !plan.jobs.iter().any(|it| it.covers(&job.path, place));
            if let Some(place) = job.outlying_block().filter(stays) {
                job.block_for(&Site::open(job.path.clone(), job.entry.offset)?, place)?;
            }
        }
        // One of sanlock's value blocks may lie in a later resource. It must be taken out before
        // that is rewritten, and put in afterwards.
        plan.jobs.sort_by_key(|job| match self.to {
            Format::Hylock => (!job.is_begun, job.entry.offset),
            Format::Sanlock => (!job.is_begun, !job.entry.offset),
        });
        Ok(plan)
    }

    /// vdsm deletes a resource by giving it empty names, and must be able to use the place again.
    fn has(&self, resource: &ResourceArea) -> bool {
        resource.space == self.name || resource.space.is_empty()
    }
}

fn entry_of(site: &Site, head: &[u8], found: &Area, area: &ResourceArea) -> Result<Entry> {
    let (version, block) = match found {
        Area::Resource(resource) => {
            let survey = resource.survey().map_err(|it| site.unusable(it))?;
            // A damaged cell may have had the latest version.
            if !survey.damaged.is_empty() {
                return Err(site.unusable(AreaError::Damaged));
            }
            (survey.version, resource.read_block().map_err(|it| site.unusable(it))?)
        }
        _ => {
            let place = site.offset + sanlock::block_place(area.shape);
            (area.version, read(&site.disk, place, area.shape.sector_size)?)
        }
    };
    Ok(Entry::new(site.offset, head, ResourceArea { version, ..*area }, &block))
}

fn image_of(site: &Site, Entry { area, block, .. }: &Entry, to: Format) -> Result<Vec<u8>> {
    match to {
        Format::Sanlock => Ok(sanlock::resource_image(area, block)),
        Format::Hylock => {
            areas::resource_image(site.offset, area, block).map_err(|it| site.unusable(it))
        }
    }
}

impl Job {
    /// Where sanlock keeps its value block, if it has one and that is outside the area.
    fn outlying_block(&self) -> Option<u64> {
        let Entry { offset, area, block, .. } = &self.entry;
        let place = sanlock::block_place(area.shape);
        (place >= area.shape.length.into() && !block.is_empty()).then_some(offset + place)
    }

    fn covers(&self, path: &Path, place: u64) -> bool {
        let Entry { offset, area, .. } = self.entry;
        self.path == path && (offset..offset + u64::from(area.shape.length)).contains(&place)
    }

    /// The sector to write at `place`, unless something else is there.
    fn block_for(&self, site: &Site, place: u64) -> Result<Vec<u8>> {
        let Entry { area, block, .. } = &self.entry;
        let sector = read(&site.disk, place, area.shape.sector_size)?;
        let mut wanted = block.clone();
        wanted.resize(sector.len(), 0);
        // An earlier run may have written a part of it.
        if sector.iter().zip(&wanted).any(|(&there, &wanted)| there != 0 && there != wanted) {
            let (name, path) = (area.name, self.path.clone());
            return Err(ConvertError::NoRoomForBlock { name, path, offset: place });
        }
        Ok(wanted)
    }

    fn rewrite(&self, to: Format, world: &mut dyn World) -> Result<()> {
        let site = Site::open(self.path.clone(), self.entry.offset)?;
        if let Some(place) = self.outlying_block().filter(|_| to == Format::Sanlock) {
            site.write(place - site.offset, &self.block_for(&site, place)?, world)?;
        }
        site.replace(&image_of(&site, &self.entry, to)?, world)
    }
}

/// An area's place, open for writing.
pub(crate) struct Site {
    pub disk: Disk,
    pub offset: u64,
}

impl Site {
    fn open(path: PathBuf, offset: u64) -> Result<Site> {
        Ok(Site { disk: Disk::open(path, Access::Write)?, offset })
    }

    pub fn write(&self, within: u64, bytes: &[u8], world: &mut dyn World) -> Result<()> {
        let offset = self.offset + within;
        world.write(&self.disk, offset, bytes).map_err(|it| failed("write", &self.disk, offset, it))
    }

    fn replace(&self, image: &[u8], world: &mut dyn World) -> Result<()> {
        let (first, rest) = image.split_at(self.disk.sector_size()?);
        self.write(first.len() as u64, rest, world)?;
        self.write(0, first, world)
    }

    pub fn unusable(&self, error: AreaError) -> ConvertError {
        match error {
            AreaError::Io(cause) => failed("read", &self.disk, self.offset, cause),
            _ => unusable(self.disk.path().into(), self.offset, &cause_of(&error)),
        }
    }
}

fn unusable(path: PathBuf, offset: u64, cause: &str) -> ConvertError {
    ConvertError::Unusable { path, offset, cause: cause.into() }
}
