//! What every part of a host shares: the time, the roster, its clocks and the way out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::attachments::Attachments;
use crate::format::{Heartbeat, Layout, RowLayout, Superblock};
use crate::membership::Home;
use crate::reservation::Reservation;
use crate::scans::Scans;
use crate::tokens::Tokens;
use crate::{
    Action, Config, Handle, HostId, Instant, Io, Lapse, Message, Purpose, Report, Roster, Timings,
    Traffic,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Context {
    pub now: Instant,
    pub layout: Layout,
    pub attachments: Attachments,
    pub timings: Timings,
    /// Generation 0 until a door is won.
    pub me: HostId,
    pub machine: u64,
    pub can_replay: bool,
    pub home: Home,
    pub reservation: Reservation,
    /// The dead mark for damage in a cell that this slot's earlier hosts wrote.
    pub inherited_mark: u64,
    pub roster: Roster,
    pub scans: Scans,
    pub tokens: Tokens,
    pub lamport: u64,
    pub is_leaving: bool,
    /// The heartbeat has something new to say.
    pub wants_pulse: bool,
    /// Rows to flag in the heartbeat, each until when.
    pub wanted_rows: BTreeMap<u32, Instant>,
    pub wants_repair_until: Instant,
    /// The longest pause between reads of a row that is being polled.
    pub poll_period: Duration,
    /// Peers that did not answer, and have said nothing since.
    pub unlinked: BTreeSet<HostId>,
    /// Peers whose pulses do not show on this host's disk.
    pub estranged: BTreeSet<HostId>,
    /// The number of the last completed pulse.
    pub completed_pulse: u64,
    /// The storage has gone back somewhere, so every claim should be read back at once.
    pub wants_sweep: bool,
    /// When the lease is to end, whatever its deadline.
    pub doom: Option<(Instant, Lapse)>,
    pub traffic: Traffic,
    /// For display: how many locks clients hold.
    pub holds: usize,
    /// Whether to report what happens to every lock.
    #[serde(skip)]
    pub is_watched: bool,
    pub actions: VecDeque<Action>,
    /// Answers on reserved locks, which are the breaker's and not the driver's.
    pub breaker_answers: VecDeque<Action>,
    /// Each I/O in flight, and whether it is a write.
    #[serde(with = "crate::saved::pairs")]
    in_flight: BTreeMap<Purpose, bool>,
    is_networked: bool,
    serial: u64,
    wall_clock: (Instant, u64),
}

impl Context {
    pub fn new(now: Instant, superblock: Superblock, config: &Config, unix_ms: u64) -> Context {
        Context {
            now,
            layout: superblock.layout(),
            attachments: Attachments::default(),
            timings: superblock.timings.with_lease(config.lease),
            me: HostId { slot: 0, generation: 0 },
            machine: config.profile.machine,
            can_replay: config.can_replay,
            home: Home::new(config),
            reservation: Reservation::new(superblock.primitive, &superblock.timings),
            inherited_mark: 0,
            roster: Roster::new(superblock),
            scans: Scans::default(),
            tokens: Tokens::new(config.token_window),
            lamport: 0,
            is_leaving: false,
            wants_pulse: false,
            wanted_rows: BTreeMap::new(),
            wants_repair_until: Instant::default(),
            poll_period: superblock.timings.beat / 10,
            unlinked: BTreeSet::new(),
            estranged: BTreeSet::new(),
            completed_pulse: 0,
            wants_sweep: false,
            doom: None,
            traffic: Traffic::default(),
            holds: 0,
            is_watched: false,
            actions: VecDeque::new(),
            breaker_answers: VecDeque::new(),
            in_flight: BTreeMap::new(),
            is_networked: !config.profile.contact.addresses.is_empty(),
            serial: 0,
            wall_clock: (now, unix_ms),
        }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn set_wall_clock(&mut self, unix_ms: u64) {
        self.wall_clock = (self.now, unix_ms);
    }

    /// For display: milliseconds since 1970.
    pub fn unix_ms(&self, at: Instant) -> u64 {
        let (then, unix_ms) = self.wall_clock;
        let (ahead, behind) = ((at - then).as_millis() as u64, (then - at).as_millis() as u64);
        unix_ms.saturating_add(ahead).saturating_sub(behind)
    }

    /// When to repeat an I/O that has just failed.
    pub fn retry_at(&self) -> Instant {
        self.now + self.timings.beat / 10
    }

    pub fn lapse_by(&mut self, at: Instant, why: Lapse) {
        if self.doom.is_none_or(|(earlier, _)| at < earlier) {
            self.doom = Some((at, why));
        }
    }

    pub fn start_io(&mut self, purpose: Purpose, io: Io) {
        let earlier = self.in_flight.insert(purpose, matches!(io, Io::Write { .. }));
        assert!(earlier.is_none(), "two I/Os in flight for {purpose:?}");
        self.actions.push_back(Action::Io(purpose, io));
    }

    pub fn end_io(&mut self, purpose: Purpose, succeeded: bool) {
        let is_write = self.in_flight.remove(&purpose);
        assert!(is_write.is_some(), "no I/O in flight for {purpose:?}");
        self.reservation.io_ended(is_write == Some(true), succeeded);
    }

    pub fn is_in_flight(&self, purpose: Purpose) -> bool {
        self.in_flight.contains_key(&purpose)
    }

    pub fn writes_in_flight(&self) -> impl Iterator<Item = Purpose> {
        self.in_flight.iter().filter(|(_, is_write)| **is_write).map(|(purpose, _)| *purpose)
    }

    /// The row of a lock. One that lies beside its resource has none until it is attached.
    #[inline]
    pub fn row_of(&self, name: &[u8]) -> Option<u32> {
        if self.layout.is_fixed() {
            self.attachments.number(name)
        } else {
            Some(self.layout.row_of(name))
        }
    }

    pub fn row(&self, number: u32) -> RowLayout {
        self.attachments.get(number).map_or_else(|| self.layout.row(number), |it| it.layout)
    }

    pub fn is_breakers_row(&self, row: u32) -> bool {
        row == self.layout.geometry().rows
    }

    /// Answers a call that was made on `handle`.
    pub fn answer(&mut self, handle: Handle, action: Action) {
        if self.is_breakers_row(handle.row) {
            self.breaker_answers.push_back(action);
        } else {
            self.actions.push_back(action);
        }
    }

    pub fn send(&mut self, to: HostId, message: Message) {
        let is_withheld = self.estranged.contains(&to) && !matches!(message, Message::Beat(_));
        if self.can_dial(to) && !is_withheld {
            self.actions.push_back(Action::Send(to, message));
        }
    }

    /// Says whether there were any.
    pub fn report_peer_switches(&mut self) -> bool {
        let count = self.actions.len();
        let of_peers = self.roster.take_switches().into_iter().filter(|(host, _)| *host != self.me);
        self.actions
            .extend(of_peers.map(|(host, pace)| Action::Report(Report::PeerSwitched(host, pace))));
        self.actions.len() > count
    }

    /// Whether `host` is BREAKING, with a journal that this host can do nothing about.
    pub fn awaits_replay_elsewhere(&self, host: HostId) -> bool {
        let has_journal = |heartbeat: &Heartbeat| !heartbeat.profile.journal.is_empty();
        !self.can_replay
            && self.roster.verdict(host.slot).generation >= host.generation
            && !self.roster.has_ended(host)
            && self.roster.heartbeat(host.slot).is_some_and(has_journal)
    }

    pub fn can_dial(&self, peer: HostId) -> bool {
        self.is_networked && self.roster.contact(peer).is_some_and(|it| !it.addresses.is_empty())
    }

    /// Whether only the disk can be trusted to carry a request to `peer`.
    pub fn lacks_link(&self, peer: HostId) -> bool {
        let is_member = self.roster.contact(peer).is_some();
        is_member && (!self.can_dial(peer) || self.unlinked.contains(&peer))
    }

    /// Has other claimants poll `row`. The flag outlasts the need, so that hosts that take turns
    /// through the disk do not wait for a heartbeat each time.
    pub fn flag_row(&mut self, row: u32) {
        self.wants_pulse |= self.wanted_rows.insert(row, self.flag_expiry()).is_none();
    }

    /// Has every host check its own cell in `row`.
    pub fn flag_damage(&mut self, row: u32) {
        self.wants_pulse |= self.wants_repair_until <= self.now;
        self.wants_repair_until = self.flag_expiry();
        self.flag_row(row);
    }

    fn flag_expiry(&self) -> Instant {
        self.now + self.timings.beat * 2
    }
}
