//! The shared disk, as badly behaved as hylock's assumptions allow.
//!
//! A write lands once or never, at any time before it returns, even if its process is gone. A read
//! takes its sectors at different times, in any order, and may tear one that is being written.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use hylock_core::format::{Superblock, write_blank};
use hylock_core::{Instant, Io, Purpose};

use crate::harm::Replica;
use crate::node::NodeId;
use crate::rare::Rare;
use crate::world::{Event, Input, Sim};

/// One machine's path to the disk.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    /// The usual time of an I/O, at most.
    pub latency: Duration,
    /// The odds that an I/O takes up to `straggle` instead.
    pub straggle_odds: f64,
    pub straggle: Duration,
    /// The odds that an I/O fails.
    pub error_odds: f64,
    /// The odds that a read takes its sectors in several goes, and tears those being written.
    pub tear_odds: f64,
    pub writes_held_until: Instant,
    pub reads_held_until: Instant,
    /// I/O is done, but its host is not told.
    pub answers_held_until: Instant,
    pub failing_until: Instant,
    /// Reads take the bytes between these offsets last, and not while this is set.
    pub held_back: Option<(u64, u64)>,
}

impl Default for Storage {
    fn default() -> Storage {
        Storage {
            latency: Duration::from_micros(200),
            straggle_odds: 0.0,
            straggle: Duration::ZERO,
            error_odds: 0.0,
            tear_odds: 0.0,
            writes_held_until: Instant::default(),
            reads_held_until: Instant::default(),
            answers_held_until: Instant::default(),
            failing_until: Instant::default(),
            held_back: None,
        }
    }
}

pub(crate) struct Flight {
    pub node: NodeId,
    pub purpose: Purpose,
    pub io: Io,
    pub failed: bool,
    /// What a read has taken so far.
    pub bytes: Vec<u8>,
    /// The byte ranges that the device has yet to do, the next last.
    parts: Vec<(usize, usize)>,
    may_tear: bool,
    started: Instant,
    /// The library repeats an I/O that meets a reservation conflict until then.
    patient_until: Instant,

    /// The device is at work on it. One that hangs on its way there tears nothing.
    is_moving: bool,
}

pub(crate) struct Disk {
    pub bytes: Vec<u8>,
    pub replica: Option<Replica>,
    pub flights: BTreeMap<u64, Box<Flight>>,
    started: u64,
}

impl Disk {
    pub fn formatted(superblock: &Superblock) -> Disk {
        let mut bytes = vec![0; superblock.layout().length() as usize];
        let Ok(()) = write_blank(superblock, |offset, chunk| {
            bytes[offset as usize..][..chunk.len()].copy_from_slice(chunk);
            Ok::<(), Infallible>(())
        });
        Disk { bytes, replica: None, flights: BTreeMap::new(), started: 0 }
    }

    fn swap_if(&mut self, is_on_replica: bool) {
        if let Some(replica) = self.replica.as_mut().filter(|_| is_on_replica) {
            std::mem::swap(&mut self.bytes, &mut replica.bytes);
        }
    }

    /// Whether a write of `node` has yet to return.
    pub fn is_writing(&self, node: NodeId) -> bool {
        self.flights.values().any(|it| it.node == node && matches!(it.io, Io::Write { .. }))
    }
}

impl Sim {
    pub(crate) fn start_io(&mut self, node: NodeId, purpose: Purpose, io: Io) {
        self.note(Some(node), format_args!("starts {purpose:?}: {io}"));
        self.nodes[node].counts.add_io(purpose, &io);
        let sector = self.setup.geometry.sector_size;
        let held_back = self.storage(node).held_back;
        let may_tear = self.dice.chance(self.storage(node).tear_odds);
        let is_split = may_tear || held_back.is_some();
        let (mut parts, bytes) = match io {
            Io::Read { length, .. } => {
                (vec![(0, length)], vec![0; if is_split { length } else { 0 }])
            }
            Io::Write { .. } => (vec![(0, sector)], Vec::new()),
        };
        for _ in 0..if may_tear { 3 } else { 0 } {
            let (start, end) = parts.swap_remove(self.dice.below(parts.len()));
            let cut = start + self.dice.below((end - start) / sector) * sector;
            parts.extend([(start, cut), (cut, end)].into_iter().filter(|(from, to)| from < to));
            let last = parts.len() - 1;
            parts.swap(self.dice.below(last + 1), last);
        }
        if let (Some((from, to)), &Io::Read { offset, length }) = (held_back, &io) {
            let [from, to] = [from, to].map(|it| length.min(it.saturating_sub(offset) as usize));
            parts = vec![(from, to), (0, from), (to, length)];
            parts.retain(|(from, to)| from < to);
        }
        self.disk.started += 1;
        let patient_until = self.now + self.setup.timings.beat / 4;
        let flight = Flight {
            node,
            purpose,
            io,
            failed: false,
            bytes,
            parts,
            may_tear,
            started: self.now,
            patient_until,
            is_moving: false,
        };
        self.disk.flights.insert(self.disk.started, Box::new(flight));
        if let Some(span) = self.strands_breaker.take_if(|_| matches!(purpose, Purpose::Verdict(_)))
        {
            self.strand(node, span);
        }
        let odds = match purpose {
            Purpose::Verdict(_) => 1.0,
            Purpose::RowWrite(_) => 0.4,
            Purpose::Pulse => 0.05,
            _ => 0.0,
        };
        match self.nodes[node].strands_for.take_if(|_| self.dice.chance(odds)) {
            Some(span) => {
                self.stranded_until =
                    self.stranded_until.max(self.now + span + self.setup.timings.beat);
                self.schedule(self.now + span, Event::Device(self.disk.started));
                self.vanish(node);
            }
            None => self.device_waits(self.disk.started, node),
        }
    }

    fn storage(&self, node: NodeId) -> Storage {
        self.machines[self.nodes[node].machine].storage
    }

    fn device_waits(&mut self, id: u64, node: NodeId) {
        let storage = self.storage(node);
        let straggles = self.dice.chance(storage.straggle_odds);
        if let Some(flight) = self.disk.flights.get_mut(&id) {
            flight.is_moving = !straggles;
        }
        let delay = match straggles {
            true => self.dice.span(storage.latency, storage.straggle),
            false => storage.latency / 4 + self.dice.up_to(storage.latency / 4),
        };
        self.schedule(self.now + delay, Event::Device(id));
    }

    pub(crate) fn device_works(&mut self, id: u64) {
        let Some(mut flight) = self.disk.flights.remove(&id) else { return };
        let (node, storage) = (flight.node, self.storage(flight.node));
        let held_until = match flight.io {
            _ if flight.parts.is_empty() => storage.answers_held_until,
            Io::Read { offset, .. } => {
                let next = flight.parts.last().map(|(start, _)| offset + *start as u64);
                let is_held_back = storage.held_back.is_some_and(|(from, _)| next == Some(from));
                if is_held_back { self.now + storage.latency * 5 } else { storage.reads_held_until }
            }
            Io::Write { .. } => storage.writes_held_until,
        };
        if held_until > self.now {
            flight.is_moving = false;
            // The stall may be cut short.
            let at = held_until.min(self.now + self.setup.timings.beat);
            let at = at + self.dice.up_to(storage.latency);
            self.schedule(at, Event::Device(id));
        } else if !flight.parts.is_empty() && self.is_shut_out(node) {
            flight.is_moving = false;
            if self.now >= flight.patient_until {
                self.tally.count_if(flight.purpose == Purpose::Pulse, Rare::PulseShutOut);
                (flight.failed, flight.parts) = (true, Vec::new());
            }
            let pause = self.dice.span(storage.latency, self.setup.timings.beat / 50);
            self.schedule(self.now + pause, Event::Device(id));
        } else if let Some(part) = flight.parts.pop() {
            flight.failed |=
                storage.failing_until > self.now || self.dice.chance(storage.error_odds);
            self.transfer(&mut flight, part);
            self.device_waits(id, node);
        } else {
            self.disk.flights.insert(id, flight);
            return self.input(node, Input::IoEnded(id));
        }
        self.disk.flights.insert(id, flight);
    }

    fn transfer(&mut self, flight: &mut Flight, (start, end): (usize, usize)) {
        let is_on_replica = self.is_on_replica(self.nodes[flight.node].machine);
        self.disk.swap_if(is_on_replica);
        self.transfer_here(flight, (start, end));
        self.disk.swap_if(is_on_replica);
    }

    fn transfer_here(&mut self, flight: &mut Flight, (start, end): (usize, usize)) {
        match flight.io {
            Io::Write { .. } if self.is_too_late_to_land(flight.node, flight.started) => {
                flight.failed = true
            }
            Io::Write { offset, ref bytes } => {
                if !flight.failed || self.dice.chance(0.5) {
                    self.note(Some(flight.node), format_args!("lands {:?}", flight.purpose));
                    self.tally.count_if(flight.failed, Rare::FailedWriteLanded);
                    self.land(flight.node, flight.purpose, offset, bytes);
                    self.check_landing(flight.node, flight.purpose, offset);
                }
            }
            Io::Read { offset, .. } => {
                let on_disk = offset as usize + start..offset as usize + end;
                if flight.bytes.is_empty() {
                    return flight.bytes = self.disk.bytes[on_disk].to_vec();
                }
                flight.bytes[start..end].copy_from_slice(&self.disk.bytes[on_disk.clone()]);
                for other in self.disk.flights.values().filter(|_| flight.may_tear) {
                    if let Io::Write { offset: at, bytes } = &other.io
                        && on_disk.contains(&(*at as usize))
                        && !other.parts.is_empty()
                        && other.is_moving
                    {
                        let torn = 1 + self.dice.below(63);
                        let sector = &mut flight.bytes[(at - offset) as usize..][..bytes.len()];
                        sector[..torn].copy_from_slice(&bytes[..torn]);
                        // A write that can be read whole has landed, and this one has not.
                        sector[0] ^= u8::from(sector == bytes);
                        self.tally.count_if(true, Rare::TornRead);
                    }
                }
            }
        }
    }
}
