//! What the stories share: casts of hosts, and short words for what they do and see.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

pub use hylock_core::Mode::{self, Exclusive, Shared};
use hylock_core::format::{Claim, ClaimState, Heartbeat};
use hylock_core::{Grant, Io, Refusal, Slot};
use hylock_sim::{ClientId, Life, MachineId, NodeId, Setup, Sim};

// The default timings.
pub const BEAT: Duration = Duration::from_secs(1);
pub const LEASE: Duration = Duration::from_secs(10);
pub const GRACE: Duration = Duration::from_secs(4);
pub const KEEP: Duration = LEASE;
pub const RIDE_THROUGH: Duration = Duration::from_secs(120);

/// Time for a few I/Os and messages, and for no timer.
pub const MOMENT: Duration = Duration::from_millis(10);
pub const FOR_GOOD: Duration = Duration::from_secs(1_000_000);

const NAMES: [&str; 5] = ["ada", "bob", "cy", "di", "ed"];

/// A simulation that shows the end of its trace if the test fails.
pub struct Story {
    sim: Sim,
    has_network: bool,
}

/// How hosts ask each other for locks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Links,
    Disk,
}

pub const BOTH_WAYS: [Way; 2] = [Way::Links, Way::Disk];

pub fn hosts<const N: usize>() -> (Story, [NodeId; N]) {
    hosts_in(Setup::default(), Way::Links)
}

pub fn hosts_by<const N: usize>(way: Way) -> (Story, [NodeId; N]) {
    hosts_in(Setup::default(), way)
}

/// Hosts that have seen each other, each on the machine with its own number.
pub fn hosts_in<const N: usize>(setup: Setup, way: Way) -> (Story, [NodeId; N]) {
    let mut story = Story::new(setup, way, 0);
    let nodes = std::array::from_fn(|index| story.newcomer(NAMES[index]));
    story.run_for(BEAT * 5 / 2);
    (story, nodes)
}

pub fn with_slots(slots: Slot) -> Setup {
    let mut setup = Setup::default();
    setup.geometry.slots = slots;
    setup
}

/// Every name falls in the same row.
pub fn one_row(mut setup: Setup) -> Setup {
    setup.geometry.rows = 1;
    setup
}

pub fn seed() -> u64 {
    std::env::var("STORY_SEED").map_or(0, |it| it.parse().expect("a number"))
}

impl Story {
    /// An empty lockspace. Each `take` of a story has other luck.
    pub fn new(setup: Setup, way: Way, take: u64) -> Story {
        let mut sim = Sim::new(setup, take << 32 | seed());
        sim.keep_trace(20_000);
        Story { sim, has_network: way == Way::Links }
    }

    pub fn machine(&mut self, name: &str) -> MachineId {
        let machine = self.add_machine(name);
        self.sim.machines[machine].has_network = self.has_network;
        machine
    }

    /// A member on a machine of its own.
    pub fn newcomer(&mut self, name: &str) -> NodeId {
        let machine = self.machine(name);
        self.join(machine)
    }

    pub fn newcomer_in(&mut self, name: &str, slot: Slot) -> NodeId {
        let machine = self.machine(name);
        let node = self.start_with(machine, |config| config.only_slot = Some(slot));
        self.until_life(node, Life::Member);
        node
    }

    pub fn until_life(&mut self, node: NodeId, life: Life) {
        self.run_until(&format!("node {node} was {life:?}"), |sim| sim.nodes[node].life == life);
    }

    pub fn depart(&mut self, node: NodeId) {
        self.leave(node);
        self.until_life(node, Life::Ended);
    }

    pub fn take_steps(&mut self, steps: usize) {
        let mut left = (0..steps).rev();
        self.run_until("some steps passed", |_| left.next().is_none());
    }

    /// Releases, and waits until the hold is over.
    pub fn finish(&mut self, client: ClientId) {
        self.release(client);
        self.wait(client);
    }

    /// Why the client's last call fails, if it does.
    pub fn refusal(&mut self, client: ClientId) -> Option<Refusal> {
        self.wait(client);
        self.clients[client].refusal
    }

    /// Whether a try succeeds. If so it is released; if not, it must be because the lock is busy.
    pub fn can_take(&mut self, node: NodeId, name: &str, mode: Mode) -> bool {
        let client = self.request_try(node, name, mode);
        if let Some(refusal) = self.refusal(client) {
            assert_eq!(refusal, Refusal::Busy);
            return false;
        }
        self.granted(client);
        self.finish(client);
        true
    }

    pub fn still_waits_after(&mut self, client: ClientId, span: Duration) -> bool {
        self.run_for(span);
        self.clients[client].is_waiting
    }

    /// Takes a lock and releases it, and says how long the grant took.
    pub fn timed_touch(&mut self, node: NodeId, name: &str) -> (Grant, Duration) {
        let (asked_at, client) = (self.now(), self.request(node, name, Exclusive));
        let granted = (self.granted(client), self.now() - asked_at);
        self.finish(client);
        granted
    }

    /// Takes a lock, sets its value and releases it.
    pub fn store(&mut self, node: NodeId, name: &str, value: &[u8]) {
        let client = self.acquire(node, name, Exclusive);
        self.set_value(client, value);
        assert_eq!(self.refusal(client), None);
        self.finish(client);
    }

    /// The order in which the clients are granted, if each releases at once.
    pub fn order_of_grants(&mut self, clients: &[ClientId]) -> Vec<ClientId> {
        let holder =
            |sim: &Sim| clients.iter().copied().find(|&it| sim.clients[it].holds.is_some());
        let next = |_| {
            self.run_until("a waiter was granted", |sim| holder(sim).is_some());
            let client = holder(self).expect("it was granted");
            self.release(client);
            client
        };
        clients.iter().map(next).collect()
    }

    /// Makes the node's writes hang, but not its reads.
    pub fn hold_writes(&mut self, node: NodeId, span: Duration) {
        let (machine, until) = (self.nodes[node].machine, self.now() + span);
        self.machines[machine].storage.writes_held_until = until;
    }

    /// Lands a write that no host made.
    pub fn plant(&mut self, write: Io) {
        let Io::Write { offset, bytes } = write else { panic!("{write} is no write") };
        self.overwrite(offset, &bytes);
    }

    pub fn slot(&self, node: NodeId) -> Slot {
        self.nodes[node].id().slot
    }

    pub fn heartbeat_of(&self, node: NodeId) -> Heartbeat {
        self.heartbeat(self.slot(node))
    }

    pub fn claim(&self, node: NodeId, name: &str) -> Option<Claim> {
        let host = self.nodes[node].id();
        self.claims(name).into_iter().find(|(owner, _)| *owner == host).map(|(_, claim)| claim)
    }

    /// What the disk shows the node to be doing with a lock.
    pub fn shown(&self, node: NodeId, name: &str) -> ClaimState {
        self.claim(node, name).map_or(ClaimState::Free, |claim| claim.state)
    }

    /// The row writes, row reads and lock messages of every node while `scene` plays.
    pub fn cost_of(&mut self, scene: impl FnOnce(&mut Story)) -> Cost {
        let before = self.cost();
        scene(self);
        let after = self.cost();
        Cost {
            writes: after.writes - before.writes,
            reads: after.reads - before.reads,
            messages: after.messages - before.messages,
        }
    }

    fn cost(&self) -> Cost {
        let counts = || self.nodes.iter().map(|node| node.counts);
        Cost {
            writes: counts().map(|it| it.row_writes).sum(),
            reads: counts().map(|it| it.row_reads).sum(),
            messages: counts().map(|it| it.lock_messages).sum(),
        }
    }

    /// The messages with `word` in them that the node has sent.
    pub fn sent(&self, node: NodeId, word: &str) -> Vec<String> {
        self.messages(node, "tells", word)
    }

    /// The messages with `word` in them that have reached the node.
    pub fn heard(&self, node: NodeId, word: &str) -> Vec<String> {
        self.messages(node, "hears", word)
    }

    fn messages(&self, node: NodeId, verb: &str, word: &str) -> Vec<String> {
        let state = &self.nodes[node];
        let who = format!("{}/{}", self.machines[state.machine].name, state.id());
        let message = |line: &String| {
            let (head, message) = line.split_once(": ")?;
            let is_its = head.split_whitespace().skip(1).take(2).eq([&who, verb]);
            (is_its && message.contains(word)).then(|| message.to_owned())
        };
        self.trace().iter().filter_map(message).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub writes: u64,
    pub reads: u64,
    pub messages: u64,
}

pub const NOTHING: Cost = Cost { writes: 0, reads: 0, messages: 0 };

impl Deref for Story {
    type Target = Sim;

    fn deref(&self) -> &Sim {
        &self.sim
    }
}

impl DerefMut for Story {
    fn deref_mut(&mut self) -> &mut Sim {
        &mut self.sim
    }
}

impl Drop for Story {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let trace = self.trace();
            trace[trace.len().saturating_sub(100)..].iter().for_each(|line| println!("{line}"));
        }
    }
}
