//! The calls that read and write areas, and need no membership.

use std::sync::Arc;

use hylock::areas::{self, Name, Resource, ResourceArea, Shape, SpaceArea};
use hylock::clock;
use hylock::disk::{Access, Disk};
use hylock_core::format::{Heartbeat, Superblock};
use hylock_core::{Mode, Slot};
use zerocopy::IntoBytes;

use crate::calls::{Heard, Origin, Reply};
use crate::codes::{self, Code};
use crate::front::State;
use crate::hosts;
use crate::leases;
use crate::wire::{self, Spot, command, flag};

/// In a resource area's flags: it was written with `SANLK_WRITE_CLEAR`, and reads as blank.
pub const CLEARED: u32 = 1;

const MIB: u32 = 1 << 20;

/// A lockspace that has been found where a caller said, with the name that it said, if any.
pub(crate) struct OpenSpace {
    pub disk: Disk,
    pub superblock: Superblock,
    area: SpaceArea,
    spot: Spot,
}

impl OpenSpace {
    pub fn new(asked: &wire::Lockspace) -> Result<OpenSpace, Code> {
        let (spot, name) = (Spot::from(&asked.disk), wire::name(&asked.name));
        let disk = open_disk(&spot).or(Err(codes::NO_DEVICE))?;
        let (area, superblock) =
            areas::read_space(&disk, spot.offset).map_err(|error| codes::of_area(&spot, error))?;
        if !name.is_empty() && name != area.name {
            return Err(codes::OTHER_LOCKSPACE);
        }
        Ok(OpenSpace { disk, superblock, area, spot })
    }

    pub fn slot(&self, host_id: u64) -> Result<Slot, Code> {
        let slot = host_id.checked_sub(1).and_then(|slot| Slot::try_from(slot).ok());
        slot.filter(|&slot| slot < self.area.shape.slots).ok_or(codes::BAD_HOST_ID)
    }

    /// `None` for each that is damaged.
    pub fn heartbeats(&self) -> Result<Vec<Option<Heartbeat>>, Code> {
        match areas::read_slots(&self.disk, &self.superblock) {
            Ok(slots) => Ok(slots.into_iter().map(Result::ok).collect()),
            Err(error) => Err(codes::of_area(&self.spot, error)),
        }
    }

    pub fn declare_stopped(&self, slot: Slot, generation: u64) -> Result<Reply, Code> {
        areas::declare_stopped(&self.disk, &self.superblock, slot, generation)
            .map_err(|error| codes::of_area(&self.spot, error))?;
        Ok(Reply::default())
    }
}

impl State {
    pub fn align(&mut self, origin: &Origin, disk: wire::Disk) -> Heard {
        self.answer_by_errand(origin, move || {
            let disk = open_disk(&Spot::from(&disk)).or(Err(codes::NO_DEVICE))?;
            Ok(Reply::from(shape(0, &disk)?.length as Code))
        })
    }

    pub fn write_space(&mut self, origin: &Origin, asked: wire::Lockspace) -> Heard {
        if asked.flags & flag::LSF_NO_TIMEOUT != 0 {
            return Err(codes::unsupported("a lockspace whose hosts never time out"));
        } else if origin.header.has(flag::WRITE_LS_FLAGS) {
            // That was the only flag to be set.
            return self.answer_by_errand(origin, move || OpenSpace::new(&asked).map(|_| 0.into()));
        }
        let (io_timeout, grace) = (self.io_timeout(origin.header.data2)?, self.settings.grace);
        self.answer_by_errand(origin, move || {
            let (name, spot) = (wire::name(&asked.name), Spot::from(&asked.disk));
            let disk = open_disk(&spot).or(Err(codes::NO_DEVICE))?;
            let area =
                SpaceArea { name, shape: shape(asked.flags, &disk)?, io_timeout, grace, flags: 0 };
            areas::write_space(&disk, spot.offset, &area)
                .map_err(|it| codes::of_area(&spot, it))?;
            Ok(Reply::default())
        })
    }

    pub fn read_space(&mut self, origin: &Origin, mut asked: wire::Lockspace) -> Heard {
        let wants_host = origin.header.command == command::READ_LOCKSPACE_HOST;
        self.answer_by_errand(origin, move || {
            let open = OpenSpace::new(&asked)?;
            asked.host_id = asked.host_id.max(1);
            asked.name = wire::padded(&open.area.name);
            asked.flags = with_sizes(asked.flags, open.area.shape);
            let slot = open.slot(asked.host_id).or(Err(codes::BLANK))?;
            let heartbeat = open.heartbeats()?.swap_remove(slot.into()).ok_or(codes::DAMAGED)?;
            let host = hosts::on_disk(slot, &heartbeat, open.area.io_timeout);
            let host_bytes = if wants_host { host.as_bytes() } else { &[] };
            Ok(Reply::with(host.io_timeout as _, [asked.as_bytes(), host_bytes].concat()))
        })
    }

    /// A sound slot is left alone: only a timeout proves that its host has no holders.
    pub fn mend_slot(&mut self, origin: &Origin, asked: wire::Lockspace) -> Heard {
        if self.joined(&asked.name).is_ok_and(|key| self.space(key).host_id == asked.host_id) {
            return Err(codes::BUSY);
        }
        self.answer_by_errand(origin, move || {
            let open = OpenSpace::new(&asked)?;
            areas::mend_slot(&open.disk, &open.superblock, open.slot(asked.host_id)?)
                .map_err(|error| codes::of_area(&open.spot, error))?;
            Ok(Reply::default())
        })
    }

    pub fn write_resource(
        &mut self,
        origin: &Origin,
        (asked, spot): (wire::Resource, Spot),
    ) -> Heard {
        let flags = if origin.header.has(flag::WRITE_CLEAR) { CLEARED } else { 0 };
        // The library puts its `max_hosts` here, and sanlock takes that for `num_hosts`.
        let hosts = u16::try_from(origin.header.data).ok().filter(|&hosts| hosts != 0);
        self.answer_by_errand(origin, move || {
            let disk = open_disk(&spot)?;
            let mut shape = shape(asked.flags, &disk)?;
            shape.slots = shape.slots.min(hosts.unwrap_or(u16::MAX));
            let (space, name) = (wire::name(&asked.lockspace), wire::name(&asked.name));
            let area = ResourceArea { space, name, shape, version: 0, flags };
            areas::write_resource(&disk, spot.offset, &area, Some(&[]))
                .map_err(|error| codes::of_area(&spot, error))?;
            Ok(Reply::default())
        })
    }

    pub fn read_resource(
        &mut self,
        origin: &Origin,
        (mut asked, spot): (wire::Resource, Spot),
    ) -> Heard {
        self.answer_by_errand(origin, move || {
            let resource = open_resource(&spot)?;
            let area = resource.area();
            let or_found =
                |asked, found| Some(wire::name(asked)).filter(|it| !it.is_empty()).unwrap_or(found);
            let names = (or_found(&asked.lockspace, area.space), or_found(&asked.name, area.name));
            check_names(&resource, &names.0, &names.1)?;
            (asked.lockspace, asked.name) = (wire::padded(&area.space), wire::padded(&area.name));
            asked.version = resource.survey().map_err(|it| codes::of_area(&spot, it))?.version;
            asked.flags = with_sizes(asked.flags, area.shape);
            Ok(Reply::with(0, asked.as_bytes()))
        })
    }

    pub fn read_owners(
        &mut self,
        origin: &Origin,
        (mut asked, spot): (wire::Resource, Spot),
    ) -> Heard {
        let hosted = self.member(&asked.lockspace).ok().map(|key| self.hosts[&key].hosted.clone());
        self.answer_by_errand(origin, move || {
            let (resource, failed) = (open_resource(&spot)?, |error| codes::of_area(&spot, error));
            if asked.flags & (flag::ALIGNS | flag::SECTORS) & !with_sizes(0, resource.area().shape)
                != 0
            {
                return Err(codes::INVALID);
            }
            check_names(&resource, &wire::name(&asked.lockspace), &wire::name(&asked.name))?;
            // Only a member can ask the others, and the disk shows a release late.
            let asked_around =
                hosted.and_then(|it| Some(it.holders(&leases::open(&it, &spot).ok()?)));
            let survey = resource.survey().map_err(failed)?;
            let holders = asked_around.unwrap_or(Ok(survey.holders)).map_err(failed)?;
            asked.version = survey.version;
            let mut owners = Vec::new();
            for (host, mode) in holders {
                let is_shared = mode == Mode::Shared;
                asked.flags |= if is_shared { flag::RES_SHARED } else { 0 };
                owners.push(wire::Host {
                    host_id: u64::from(host.slot) + 1,
                    generation: host.generation,
                    timestamp: if is_shared { 0 } else { clock::unix_ms() / 1000 },
                    ..wire::Host::default()
                });
            }
            Ok(Reply::with(owners.len(), [asked.as_bytes(), owners.as_bytes()].concat()))
        })
    }
}

fn open_disk(spot: &Spot) -> Result<Disk, Code> {
    Disk::open(&spot.path, Access::Write).map_err(codes::of_library)
}

fn open_resource(spot: &Spot) -> Result<Resource, Code> {
    Resource::read(Arc::new(open_disk(spot)?), spot.offset).map_err(|it| codes::of_area(spot, it))
}

pub(crate) fn check_names(resource: &Resource, space: &Name, name: &Name) -> Result<(), Code> {
    match resource.area() {
        area if area.flags & CLEARED != 0 => Err(codes::BLANK),
        area if area.space != *space => Err(codes::OTHER_LOCKSPACE),
        area if area.name != *name => Err(codes::OTHER_RESOURCE),
        _ => Ok(()),
    }
}

/// With no size among the flags, the disk's sectors decide.
fn shape(flags: u32, disk: &Disk) -> Result<Shape, Code> {
    let (sector_size, mibs) = match (flags & flag::SECTORS, (flags & flag::ALIGNS) / flag::ALIGN1M)
    {
        (0, 0) if disk.sector_size().map_err(codes::of_library)? == 512 => (512, 1),
        (0, 0) => (4096, 8),
        (flag::SECTOR512, 1) => (512, 1),
        (flag::SECTOR4K, mibs @ (1 | 2 | 4 | 8)) => (4096, mibs),
        _ => return Err(codes::NOT_PERMITTED),
    };
    let slots = if sector_size == 512 { 2000 } else { 250 * mibs as u16 };
    Ok(Shape { sector_size, length: mibs * MIB, slots })
}

fn with_sizes(flags: u32, shape: Shape) -> u32 {
    let sector = if shape.sector_size == 512 { flag::SECTOR512 } else { flag::SECTOR4K };
    flags & !(flag::ALIGNS | flag::SECTORS) | sector | (flag::ALIGN1M * (shape.length / MIB))
}
