//! The simulated world: true time, the queue of things about to happen, and the machines.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::Duration;

use hylock_core::format::{Arrangement, Geometry, Layout, Primitive, RowLayout, Superblock};
use hylock_core::{
    HostId, Instant, Load, Message, Proof, Reserve, Reserved, TOKEN_WINDOW, Thresholds, Timings,
    Uuid,
};

use crate::agenda::Agenda;
use crate::checker::{Checker, Violation};
use crate::clients::{Call, Client, ClientId};
use crate::dice::Dice;
use crate::disk::{Disk, Storage};
use crate::fences::{Fences, Means};
use crate::network::Weather;
use crate::node::{Node, NodeId};
use crate::rare::Tally;
use crate::replays::Replays;

/// The lockspace and the physics of a run.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub geometry: Geometry,
    pub timings: Timings,
    pub primitive: Primitive,
    pub token_window: u64,
    /// How far, in parts per million, a machine's clock may run fast or slow.
    pub drift: u32,
}

impl Default for Setup {
    /// The default timings on a small table.
    fn default() -> Setup {
        let arrangement = Arrangement::Table;
        Setup {
            geometry: Geometry {
                arrangement,
                sector_size: 512,
                slots: 8,
                rows: 4,
                cell_sectors: 8,
            },
            timings: Timings::default(),
            primitive: Primitive::Stake,
            token_window: TOKEN_WINDOW,
            drift: 4900,
        }
    }
}

/// Every clock starts above this, and so can stand still for as long.
const UPTIME: Duration = Duration::from_secs(1_000_000);

pub type MachineId = usize;

/// What outlives a node: the clock, the state folder, and the paths to the disk and the network.
#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub storage: Storage,
    pub has_network: bool,
    /// When its nodes count as overloaded.
    pub overload: Thresholds,
    /// What its kernel reports.
    pub load: Load,
    /// Whether its nodes publish a journal pointer.
    pub has_journal: bool,
    /// The longest that its replayer takes, if it has one.
    pub replay_time: Option<Duration>,
    pub replay_failure_odds: f64,
    pub means: Means,
    /// Different after each restart, and on each machine.
    pub(crate) boots: u16,
    /// Every signal is at its highest until then.
    pub(crate) saturated_until: Instant,
    /// Milliseconds by which its time of day is wrong.
    pub wall_error: i64,
    pub(crate) isolated_until: Instant,
    /// Its messages to each of these machines are lost until then.
    pub(crate) cut_until: BTreeMap<MachineId, Instant>,
    pub(crate) former_owners: Vec<Uuid>,
    pub(crate) stopped_owners: Vec<Uuid>,
    /// Its clock's nanoseconds to a million true ones.
    rate: u64,
    boot: u64,
}

impl Machine {
    pub(crate) fn load_at(&self, now: Instant) -> Load {
        let full = Some(10_000);
        let saturated = Load { cpu: full, memory: full, io: full, average: full };
        if now < self.saturated_until { saturated } else { self.load }
    }

    pub(crate) fn lose_time(&mut self, span: Duration) {
        self.boot -= (span.as_nanos() * u128::from(self.rate) / 1_000_000) as u64;
    }

    pub(crate) fn clock(&self, now: Instant) -> Instant {
        Instant(self.boot + (u128::from(now.0) * u128::from(self.rate) / 1_000_000) as u64)
    }

    /// The first true time at which its clock shows `reading`.
    pub(crate) fn when(&self, reading: Instant) -> Instant {
        let since_boot = u128::from(reading.0.saturating_sub(self.boot));
        Instant((since_boot * 1_000_000).div_ceil(self.rate.into()).try_into().unwrap_or(u64::MAX))
    }
}

pub(crate) enum Event {
    /// The device does the next part of this I/O.
    Device(u64),
    /// The node, if it runs, or else when it next does.
    Node(NodeId, Input),
    GuardWakes(NodeId),
    HoldersEnd(NodeId),
    /// The replay with this number.
    ReplayEnds(usize),
    FenceEnds(usize),
    /// The device does this for the node.
    Reserve(NodeId, Reserve),
    Alarm(usize),
}

pub(crate) enum Input {
    Timer,
    IoEnded(u64),
    Message { from: HostId, message: Message, tries: u8 },
    LinkClosed(HostId),
    Call(ClientId, Call),
    ReplayEnded(HostId, bool),
    FenceEnded(HostId, Option<Proof>),
    Reserved(Reserved),
    Leave,
    ReloadDue,
}

/// Something that the teller of a story may want to act on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Notice {
    Client(ClientId),
    Node(NodeId),
    Alarm(usize),
}

/// A lockspace, its machines and a checker. Every method panics on a [`Violation`].
pub struct Sim {
    pub setup: Setup,
    pub weather: Weather,
    pub machines: Vec<Machine>,
    pub nodes: Vec<Node>,
    pub clients: Vec<Client>,
    pub replays: Replays,
    pub fences: Fences,
    /// Which machine has reserved the device.
    pub reserved_by: Option<MachineId>,
    pub(crate) now: Instant,
    pub(crate) superblock: Superblock,
    pub(crate) dice: Dice,
    pub(crate) disk: Disk,
    pub(crate) resources: BTreeMap<String, RowLayout>,
    pub(crate) checker: Checker,
    pub(crate) notices: VecDeque<Notice>,
    pub(crate) by_host: BTreeMap<HostId, NodeId>,
    /// No fault of this run may cost a lease.
    pub(crate) is_gentle: bool,
    /// The storage may have broken an assumption.
    pub(crate) is_excused: bool,
    pub(crate) cloned_at: Instant,
    /// When a sector was last destroyed.
    pub(crate) harmed_at: Option<Instant>,
    /// Whoever next writes a verdict is to vanish in that write, which lands this much later.
    pub(crate) strands_breaker: Option<Duration>,
    /// When the last stranded write will have landed.
    pub(crate) stranded_until: Instant,
    pub(crate) steps: u64,
    pub(crate) tally: Tally,
    events: Agenda<Event>,
    trace: Option<VecDeque<String>>,
    trace_limit: usize,
}

impl Sim {
    pub fn new(setup: Setup, seed: u64) -> Sim {
        let mut dice = Dice::new(seed);
        let superblock = Superblock {
            uuid: Uuid(dice.bits().to_le_bytes()),
            start: 0,
            geometry: setup.geometry,
            timings: setup.timings,
            primitive: setup.primitive,
        };
        Sim {
            setup,
            weather: Weather::default(),
            machines: Vec::new(),
            nodes: Vec::new(),
            clients: Vec::new(),
            replays: Replays::default(),
            fences: Fences::default(),
            reserved_by: None,
            now: Instant::default(),
            superblock,
            dice,
            disk: Disk::formatted(&superblock),
            resources: BTreeMap::new(),
            checker: Checker::default(),
            notices: VecDeque::new(),
            by_host: BTreeMap::new(),
            is_gentle: false,
            is_excused: false,
            cloned_at: Instant::NEVER,
            harmed_at: None,
            strands_breaker: None,
            stranded_until: Instant::default(),
            steps: 0,
            tally: Tally::default(),
            events: Agenda::default(),
            trace: None,
            trace_limit: 0,
        }
    }

    /// True time.
    pub fn now(&self) -> Instant {
        self.now
    }

    pub fn layout(&self) -> Layout {
        self.superblock.layout()
    }

    pub fn add_machine(&mut self, name: &str) -> MachineId {
        let drift = u64::from(self.setup.drift);
        self.machines.push(Machine {
            name: name.into(),
            storage: Storage::default(),
            has_network: true,
            overload: Thresholds::usual(&self.setup.timings),
            load: Load::default(),
            has_journal: false,
            replay_time: None,
            replay_failure_odds: 0.0,
            means: Means::default(),
            boots: 0,
            saturated_until: Instant::default(),
            wall_error: 0,
            isolated_until: Instant::default(),
            cut_until: BTreeMap::new(),
            former_owners: Vec::new(),
            stopped_owners: Vec::new(),
            rate: self.dice.pick(&[1_000_000 - drift, 1_000_000, 1_000_000 + drift]),
            boot: (UPTIME + self.dice.up_to(UPTIME)).as_nanos() as u64,
        });
        self.new_boot(self.machines.len() - 1);
        self.machines.len() - 1
    }

    /// Remembers the last `lines` things that happen.
    pub fn keep_trace(&mut self, lines: usize) {
        (self.trace, self.trace_limit) = (Some(VecDeque::new()), lines);
    }

    pub fn trace(&self) -> Vec<String> {
        self.trace.iter().flatten().cloned().collect()
    }

    pub(crate) fn note(&mut self, who: Option<NodeId>, what: fmt::Arguments<'_>) {
        let Some(trace) = &mut self.trace else { return };
        let who = who.map_or(String::new(), |id| {
            let node = &self.nodes[id];
            let host = node.tenure.map_or("-".into(), |tenure| tenure.host.to_string());
            format!("{}/{host}", self.machines[node.machine].name)
        });
        trace.push_back(format!("{:>11} {who:<10} {what}", self.now.to_string()));
        if trace.len() > self.trace_limit {
            trace.pop_front();
        }
    }

    pub(crate) fn require(&mut self, check: Result<(), Violation>) {
        if let Some(violation) = check.err().filter(|it| !(self.is_excused && it.is_excusable())) {
            self.note(None, format_args!("VIOLATION: {violation}"));
            panic!("{violation}");
        }
    }

    pub(crate) fn schedule(&mut self, at: Instant, event: Event) {
        self.events.add(at.max(self.now), event);
    }

    pub(crate) fn alarm(&mut self, after: Duration, tag: usize) {
        self.schedule(self.now + after, Event::Alarm(tag));
    }

    /// Does the next thing, unless that is after `limit`: then time moves on to there.
    pub(crate) fn step(&mut self, limit: Instant) -> bool {
        let Some((at, event)) = self.events.take_next(limit) else {
            self.now = self.now.max(limit);
            return false;
        };
        self.now = at;
        self.steps += 1;
        if self.steps.is_multiple_of(4096)
            && self.events.len() > 20_000 + self.machines.len().pow(2) * 8
        {
            self.require(Err(Violation::Flood));
        }
        match event {
            Event::Device(io) => self.device_works(io),
            Event::Node(node, input) => self.input(node, input),
            Event::GuardWakes(node) => self.guard_wakes(node),
            Event::HoldersEnd(node) => self.end_holders(node),
            Event::ReplayEnds(replay) => self.finish_replay(replay),
            Event::FenceEnds(fence) => self.finish_fence(fence),
            Event::Reserve(node, step) => self.device_reserves(node, step),
            Event::Alarm(tag) => self.notices.push_back(Notice::Alarm(tag)),
        }
        true
    }
}
