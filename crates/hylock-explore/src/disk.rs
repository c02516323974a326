//! The shared disk, as badly behaved as hylock's assumptions allow.
//!
//! A write lands whole, once or never, before it returns. A read takes each sector at a moment of
//! its own. Those moments are not steps: a read remembers what was overwritten while it ran, and
//! returns with any choice of old and new, which gives the same results from far fewer states.

use std::convert::Infallible;

use hylock_core::format::{Heartbeat, SlotState, Stage, Superblock, Verdict, write_blank};
use hylock_core::{HostId, Purpose};

use crate::cores::Input;
use crate::ledger::{Checked, Violation};
use crate::pool::{Id, Pool};
use crate::scenario::Landmark;
use crate::state::{Flight, Life, State};
use crate::world::World;

pub(crate) const SECTOR_SIZE: usize = 512;

/// A sector's number on the disk.
pub(crate) type Place = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Access {
    Read { first: Place, end: Place },
    Write(Place, Id),
    Landed,
}

impl Access {
    pub fn read(offset: u64, length: usize) -> Access {
        Access::Read { first: place(offset), end: place(offset + length as u64) }
    }

    fn reads(self, place: Place) -> bool {
        matches!(self, Access::Read { first, end } if (first..end).contains(&place))
    }
}

fn place(offset: u64) -> Place {
    (offset / SECTOR_SIZE as u64).try_into().expect("the lockspace is tiny")
}

#[derive(Default)]
pub(crate) struct Sectors {
    contents: Pool<Vec<u8>>,
    /// Runs of sectors: whole disks, and what reads returned.
    images: Pool<Vec<Id>>,
}

impl Sectors {
    pub fn blank(&mut self, superblock: &Superblock) -> Id {
        let mut bytes = vec![0; superblock.layout().length() as usize];
        let Ok(()) = write_blank(superblock, |offset, chunk| {
            bytes[offset as usize..][..chunk.len()].copy_from_slice(chunk);
            Ok::<(), Infallible>(())
        });
        let image = bytes.chunks(SECTOR_SIZE).map(|it| self.contents.add(it.to_vec())).collect();
        self.images.add(image)
    }

    pub fn write(&mut self, offset: u64, bytes: Vec<u8>) -> Access {
        Access::Write(place(offset), self.contents.add(bytes))
    }

    pub fn bytes(&self, image: Id) -> Vec<u8> {
        self.images[image].iter().map(|&it| &self.contents[it][..]).collect::<Vec<_>>().concat()
    }
}

impl State {
    /// What `read` may still show of each sector that was overwritten under it.
    fn past_of(&self, read: Flight) -> impl Iterator<Item = &[(Flight, Place, Id)]> {
        let sectors = self.past.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1));
        sectors.filter(move |versions| versions[0].0 == read)
    }

    /// How many different things `read` can return. The first is the disk as it is now.
    pub fn samples(&self, read: Flight) -> usize {
        self.past_of(read).map(|versions| versions.len() + 1).product()
    }

    /// The sectors whose writes `read` has met.
    pub fn tearable(&self, read: Flight) -> impl Iterator<Item = Place> {
        let writes =
            self.flights.iter().chain(&self.strays).filter_map(move |it| match it.access {
                Access::Write(place, _) if read.access.reads(place) => Some(place),
                _ => None,
            });
        self.past_of(read).map(|versions| versions[0].1).chain(writes)
    }

    pub fn end_flight(&mut self, flight: Flight) {
        self.flights.retain(|it| *it != flight);
        self.past.retain(|(read, ..)| *read != flight);
    }
}

impl World<'_> {
    pub fn end_read(
        &mut self,
        state: &mut State,
        read: Flight,
        mut sample: usize,
        torn: Option<Place>,
    ) -> Checked {
        let Access::Read { first, end } = read.access else { unreachable!("it is a read") };
        let mut image = self.cores.sectors.images[state.disk][first.into()..end.into()].to_vec();
        for versions in state.past_of(read) {
            if let Some(older) = (sample % (versions.len() + 1)).checked_sub(1) {
                let (_, place, content) = versions[older];
                image[usize::from(place - first)] = content;
                self.note(|| format!("    it shows sector {place} as {content}, since replaced"));
            }
            sample /= versions.len() + 1;
        }
        let sectors = &mut self.cores.sectors;
        if let Some(place) = torn {
            image[usize::from(place - first)] = sectors.contents.add(vec![0xee; SECTOR_SIZE]);
        }
        let input = Input::Read(read.purpose, sectors.images.add(image));
        state.end_flight(read);
        self.drive(state, read.node.into(), input)
    }

    pub fn land(&mut self, state: &mut State, write: Flight) -> Checked {
        let Access::Write(place, content) = write.access else { unreachable!("it is a write") };
        let images = &mut self.cores.sectors.images;
        let mut disk = images[state.disk].clone();
        let old = std::mem::replace(&mut disk[usize::from(place)], content);
        state.disk = images.add(disk);
        let reads = state.flights.iter().filter(|it| it.access.reads(place) && old != content);
        state.past.extend(reads.map(|&read| (read, place, old)));
        match self.given_up_by(state, write.purpose, place, content) {
            Some(host) if state.could_have_holders(host) => Err(Violation::EarlyDeath(host)),
            _ => Ok(()),
        }
    }

    pub fn land_stray(&mut self, state: &mut State, write: Flight) -> Checked {
        let index = state.strays.iter().position(|it| *it == write).expect("it is astray");
        state.strays.remove(index);
        let (node, layout) = (state.nodes[usize::from(write.node)], self.superblock.layout());
        if let (Some(host), Life::Vanished) = (node.id, node.life) {
            let (offset, sectors) = (layout.verdict(host.slot), &self.cores.sectors);
            let content = sectors.images[state.disk][usize::from(place(offset))];
            let verdict = Verdict::decode(&layout, host.slot, (offset, &sectors.contents[content]));
            if verdict.is_ok_and(|it| (it.generation, it.stage) == (host.generation, Stage::Clear))
            {
                self.reached.insert(Landmark::LateWrite);
            }
        }
        self.land(state, write)
    }

    /// The host that this sector says can have no holders.
    fn given_up_by(
        &self,
        state: &State,
        purpose: Purpose,
        at: Place,
        content: Id,
    ) -> Option<HostId> {
        let layout = self.superblock.layout();
        let read = (u64::from(at) * SECTOR_SIZE as u64, &self.cores.sectors.contents[content][..]);
        if let Purpose::Verdict(slot) = purpose {
            let generation = Verdict::decode(&layout, slot, read).ok()?.generation;
            return Some(HostId { slot, generation });
        }
        let mut slots = state.nodes.iter().filter_map(|node| Some(node.id?.slot));
        let slot = slots.find(|&slot| layout.heartbeat(slot) == read.0)?;
        let heartbeat = Heartbeat::decode(&layout, slot, read).ok()?;
        // A host in a slot gives up the one before.
        let generation = heartbeat.generation - u64::from(heartbeat.state == SlotState::InUse);
        Some(HostId { slot, generation })
    }
}
