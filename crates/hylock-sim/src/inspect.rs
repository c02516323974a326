//! Looks at the disk and at what nodes have done, for the checker and for tests.

use std::fmt;

use hylock_core::format::{
    Admission, Claim, Entry, Heartbeat, Knock, SlotState, StoredValue, Verdict,
};
use hylock_core::{Action, HostId, Io, Message, Purpose, Slot};

use crate::checker::Violation;
use crate::node::{Life, NodeId};
use crate::world::Sim;

/// What one node has asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub row_reads: u64,
    pub row_writes: u64,
    pub row_bytes_read: u64,
    /// Rows read back, which are not among `row_reads`.
    pub patrols: u64,
    pub pulses: u64,
    pub scans: u64,
    pub verdicts: u64,
    /// How often it got the reservation.
    pub reservations: u64,
    /// I/Os to join, leave or stop.
    pub membership: u64,
    pub lock_messages: u64,
    pub beats: u64,
    pub acks: u64,
    /// Rows beside resources that it has let go of.
    pub detachments: u64,
}

impl Counts {
    pub(crate) fn add_io(&mut self, purpose: Purpose, io: &Io) {
        *match purpose {
            Purpose::Membership => &mut self.membership,
            Purpose::Pulse => &mut self.pulses,
            Purpose::Scan => &mut self.scans,
            Purpose::Patrol(_) => &mut self.patrols,
            Purpose::Verdict(_) => &mut self.verdicts,
            Purpose::RowRead(_) => &mut self.row_reads,
            Purpose::RowWrite(_) => &mut self.row_writes,
        } += 1;
        if let (Purpose::RowRead(_), Io::Read { length, .. }) = (purpose, io) {
            self.row_bytes_read += *length as u64;
        }
    }

    pub(crate) fn add_message(&mut self, message: &Message) {
        *match message {
            Message::Lock { .. } | Message::Peek { .. } | Message::Held { .. } => {
                &mut self.lock_messages
            }
            Message::Beat(_) => &mut self.beats,
            Message::Ack { .. } | Message::Resumed => &mut self.acks,
        } += 1;
    }
}

/// An action as a line of the trace.
pub(crate) struct Told<'a>(pub &'a Action);

impl fmt::Display for Told<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Action::Tenure(tenure) => write!(f, "tries to become {}", tenure.host),
            Action::Report(report) => write!(f, "logs: {report}"),
            other => write!(f, "{other:?}"),
        }
    }
}

impl Sim {
    /// Every byte of the lockspace.
    pub fn disk_bytes(&self) -> &[u8] {
        &self.disk.bytes
    }

    /// The heartbeat of `slot`, which must be sound.
    pub fn heartbeat(&self, slot: Slot) -> Heartbeat {
        self.legible_heartbeat(slot).expect("a sound heartbeat")
    }

    pub fn legible_heartbeat(&self, slot: Slot) -> Option<Heartbeat> {
        Heartbeat::decode(&self.layout(), slot, (0, &self.disk.bytes)).ok()
    }

    /// The verdict of `slot`. Hosts take a damaged one for none.
    pub fn verdict(&self, slot: Slot) -> Verdict {
        Verdict::decode(&self.layout(), slot, (0, &self.disk.bytes)).unwrap_or_default()
    }

    /// Whether only `forget` could let anyone into `slot`, were it free.
    pub fn has_shut_door(&self, slot: Slot) -> bool {
        let door = Admission::decode(&self.layout(), slot, Knock::Y, (0, &self.disk.bytes));
        !door.is_ok_and(|door| door.owner == self.heartbeat(slot).owner)
    }

    /// The claims on a lock that stand on the disk, void or not.
    pub fn claims(&self, name: &str) -> Vec<(HostId, Claim)> {
        let claim =
            |(host, entry)| if let Entry::Claim(it) = entry { Some((host, it)) } else { None };
        self.entries(name).into_iter().filter_map(claim).collect()
    }

    /// The copies of a lock's value that stand on the disk.
    pub fn values(&self, name: &str) -> Vec<(HostId, StoredValue)> {
        let value =
            |(host, entry)| if let Entry::Value(it) = entry { Some((host, it)) } else { None };
        self.entries(name).into_iter().filter_map(value).collect()
    }

    fn entries(&self, name: &str) -> Vec<(HostId, Entry)> {
        let mut found = Vec::new();
        let image = match self.resources.get(name) {
            Some(&row) => self.image_of(row),
            None if self.is_fixed() => return found,
            None => self.row_image(self.layout().row_of(name.as_bytes())),
        };
        for cell in image.cells() {
            for sector in cell.sound_sectors() {
                let host = HostId { slot: cell.slot, generation: sector.header.generation };
                let entries = sector.entries.iter().filter(|(other, _)| *other == name.as_bytes());
                found.extend(entries.map(|(_, entry)| (host, *entry)));
            }
        }
        found
    }

    /// A generation is won again only if its first winner is gone without a trace.
    pub(crate) fn check_winner(&mut self, node: NodeId) {
        let host = self.nodes[node].id();
        if let Some(other) = self.by_host.insert(host, node).filter(|&other| other != node) {
            let is_gone = self.nodes[other].host().is_none() && !self.disk.is_writing(other);
            if self.nodes[other].has_pulsed || !is_gone {
                self.require(Err(Violation::SharedGeneration(host)));
            }
        }
    }

    /// Catches the writes that would lead to two holders, even if no client happens to be hurt.
    pub(crate) fn check_landing(&mut self, node: NodeId, purpose: Purpose, offset: u64) {
        let writer = self.nodes[node].id();
        let is_heartbeat = offset == self.layout().heartbeat(writer.slot);
        // The claim to a fixed slot may come from a loser, at any time.
        let is_claim = is_heartbeat && self.is_fixed() && self.heartbeat(writer.slot).pulse == 0;
        self.nodes[node].has_pulsed |= is_heartbeat && !is_claim;
        let later = HostId { generation: writer.generation + 1, ..writer };
        let successor = self.by_host.range(later..).next().map(|(host, _)| *host);
        if let Some(successor) = successor.filter(|it| it.slot == writer.slot)
            && (is_heartbeat && !is_claim || matches!(purpose, Purpose::RowWrite(_)))
        {
            self.require(Err(Violation::LateWrite(writer, successor)));
        }
        let given_up = match purpose {
            Purpose::Verdict(slot) => {
                Some(HostId { slot, generation: self.verdict(slot).generation })
            }
            _ if !is_heartbeat => None,
            _ if self.heartbeat(writer.slot).state != SlotState::InUse => Some(writer),
            // A new host in a slot gives up the one before.
            _ => Some(HostId { generation: writer.generation - 1, ..writer }),
        };
        if let Some(host) = given_up.filter(|&host| {
            self.could_have_holders(host)
                && !(matches!(purpose, Purpose::Verdict(_)) && self.awaits_fence(host))
        }) {
            self.require(Err(Violation::EarlyDeath(host)));
        }
    }

    pub(crate) fn could_have_holders(&self, host: HostId) -> bool {
        let Some(node) = self.by_host.get(&host).map(|&node| &self.nodes[node]) else {
            return false;
        };
        if node.has_fenced_holders {
            return false;
        }
        let clock = self.machines[node.machine].clock(self.now);
        let has_lease = node.deadline.is_some_and(|it| clock < it + self.setup.timings.grace);
        (node.life == Life::Member && has_lease)
            || (node.is_frozen && node.life == Life::Vanished && !node.guard_has_fired)
            || self.replays.is_running_on(self.by_host[&host])
            || node.clients.values().any(|&client| self.clients[client].holds.is_some())
    }
}
