//! A node and its guard: what the library does with the core, and no more than it promises.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use hylock_core::format::{Contact, Profile};
use hylock_core::{
    Action, Bytes, Config, Handle, Host, HostId, Instant, IoFailed, JoinError, Lapse, Purpose,
    Report, Step, Stopper, Tenure, Uuid,
};

use crate::checker::Violation;
use crate::clients::ClientId;
use crate::inspect::Counts;
use crate::reloads::Reload;
use crate::world::{Event, Input, MachineId, Notice, Sim};

pub type NodeId = usize;

/// How far a node has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Joining,
    Member,
    Leaving,
    Lapsed,
    /// Its process is gone, and its guard is tidying up.
    Killed,
    /// It is gone with its guard, and nobody knows whether its writes have landed.
    Vanished,
    /// It and its guard have exited.
    Ended,
}

/// One run of the library: at most one membership.
pub struct Node {
    pub machine: MachineId,
    pub life: Life,
    pub lapse: Option<Lapse>,
    pub join_error: Option<JoinError>,
    pub has_cleared_marks: bool,
    pub counts: Counts,
    /// How often a new program has taken it over.
    pub reloads: u32,
    pub(crate) reload: Option<Reload>,
    /// What it has logged, and the true time of each line.
    pub reports: Vec<(Instant, Report)>,
    /// The last one that its guard was told, by its machine's clock.
    pub deadline: Option<Instant>,
    pub(crate) lease: Duration,
    pub(crate) host: Option<Box<Host>>,
    pub(crate) tenure: Option<Tenure>,
    pub(crate) has_pulsed: bool,
    pub(crate) paused_until: Instant,
    /// It is to vanish in a write, which lands this much later.
    pub(crate) strands_for: Option<Duration>,
    pub(crate) clients: BTreeMap<Handle, ClientId>,
    pub(crate) peers: BTreeSet<NodeId>,
    pub(crate) guard_has_fired: bool,
    pub(crate) profile: Profile,
    /// Its clock has stood still, so its lease proves nothing.
    pub(crate) is_frozen: bool,
    /// It was fenced while frozen, and its holders have not ended since.
    pub(crate) has_fenced_holders: bool,
    stopper: Option<Stopper>,
    timer: Instant,
    spins: u32,
}

impl Node {
    /// The host that it is, or is trying to become.
    pub fn id(&self) -> HostId {
        self.tenure.expect("it has tried a door").host
    }

    /// Its core, while its process runs.
    pub fn host(&self) -> Option<&Host> {
        self.host.as_deref()
    }
}

impl Sim {
    /// Starts a node, which begins to join.
    pub fn start(&mut self, machine: MachineId) -> NodeId {
        self.start_with(machine, |_| {})
    }

    pub fn start_with(&mut self, machine: MachineId, adjust: impl FnOnce(&mut Config)) -> NodeId {
        let (node, home) = (self.nodes.len(), &self.machines[machine]);
        let address = SocketAddr::from(([127, 0, 0, 1], 1));
        let addresses = home.has_network.then_some(address).into_iter().collect();
        let mut config = Config {
            profile: Profile {
                name: Bytes::truncating(&home.name),
                machine: machine as u64,
                contact: Contact { addresses, ..Contact::default() },
                journal: Bytes::truncating(if home.has_journal { &home.name } else { "" }),
                fencing: self.fencing_of(machine),
                ..Profile::default()
            },
            seed: Uuid(self.dice.bits().to_le_bytes()),
            former_owners: home.former_owners.clone(),
            stopped_owners: home.stopped_owners.clone(),
            wait_for_slot: true,
            only_slot: None,
            lease: None,
            overload: home.overload,
            can_replay: home.replay_time.is_some(),
            token_window: self.setup.token_window,
        };
        adjust(&mut config);
        let (profile, lease) =
            (config.profile.clone(), config.lease.unwrap_or(self.setup.timings.lease));
        let host = Host::new(home.clock(self.now), self.superblock, config, self.unix_ms(machine));
        self.nodes.push(Node {
            machine,
            life: Life::Joining,
            lapse: None,
            join_error: None,
            has_cleared_marks: false,
            counts: Counts::default(),
            reloads: 0,
            reload: None,
            reports: Vec::new(),
            deadline: None,
            lease,
            host: Some(Box::new(host)),
            tenure: None,
            has_pulsed: false,
            paused_until: Instant::default(),
            strands_for: None,
            clients: BTreeMap::new(),
            peers: BTreeSet::new(),
            guard_has_fired: false,
            profile,
            is_frozen: false,
            has_fenced_holders: false,
            stopper: None,
            timer: Instant::NEVER,
            spins: 0,
        });
        self.note(Some(node), format_args!("starts"));
        if self.register(node) {
            self.drive(node, |_, _| {});
        } else {
            self.nodes[node].join_error = Some(JoinError::Storage);
            self.exit(node);
        }
        node
    }

    /// Has the node leave, once its clients have released what they hold.
    pub fn leave(&mut self, node: NodeId) {
        self.input(node, Input::Leave);
    }

    pub fn clear_marks(&mut self, node: NodeId) {
        self.drive(node, |host, now| host.clear_marks(now));
    }

    pub(crate) fn unix_ms(&self, machine: MachineId) -> u64 {
        (1_800_000_000_000 + self.now.0 / 1_000_000)
            .saturating_add_signed(self.machines[machine].wall_error)
    }

    pub(crate) fn input(&mut self, node: NodeId, input: Input) {
        let paused_until = self.nodes[node].paused_until;
        if self.nodes[node].host.is_none() {
            return self.input_after_exit(node, input);
        }
        if matches!(input, Input::Message { .. }) && self.is_between_programs(node) {
            return;
        }
        if paused_until > self.now {
            // A process that wakes finds its events in any order, but each client's in sequence.
            let most = if matches!(input, Input::Call(..)) { 0 } else { 10 };
            let at = paused_until + self.dice.up_to(Duration::from_micros(most));
            return self.schedule(at, Event::Node(node, input));
        }
        match input {
            Input::Timer if self.nodes[node].timer > self.now => {}
            Input::Timer => {
                self.nodes[node].timer = Instant::NEVER;
                let machine = self.nodes[node].machine;
                let (unix_ms, load) =
                    (self.unix_ms(machine), self.machines[machine].load_at(self.now));
                self.drive(node, |host, now| {
                    host.set_wall_clock(now, unix_ms);
                    host.handle_load(now, load);
                });
                self.tend_fencing(node);
            }
            Input::IoEnded(id) => {
                let flight = self.disk.flights.remove(&id).expect("an I/O ends once");
                let (purpose, word) =
                    (flight.purpose, if flight.failed { "fails" } else { "ends" });
                self.note(Some(node), format_args!("{word} {purpose:?}"));
                let result = if flight.failed { Err(IoFailed) } else { Ok(&flight.bytes[..]) };
                self.drive(node, |host, now| host.handle_io(now, purpose, result));
            }
            Input::Message { from, message, tries } => {
                let roster = self.nodes[node].host().expect("it runs").roster();
                if roster.contact(from).is_some() {
                    self.note(Some(node), format_args!("hears {from}: {message}"));
                    self.drive(node, |host, now| host.handle_message(now, from, message));
                } else if !roster.has_ended(from) {
                    self.drive(node, |host, now| host.handle_stranger(now));
                    self.hold_for_scan(node, from, message, tries);
                }
            }
            Input::LinkClosed(peer) => {
                self.note(Some(node), format_args!("loses its link to {peer}"));
                self.drive(node, |host, now| host.handle_link_closed(now, peer));
            }
            Input::Call(client, call) => self.make_call(client, call),
            Input::ReplayEnded(dead, succeeded) => {
                self.drive(node, |host, now| host.replay_ended(now, dead, succeeded));
            }
            Input::ReloadDue => self.end_reload(node),
            Input::FenceEnded(dead, proof) => {
                self.drive(node, |host, now| host.fence_ended(now, dead, proof))
            }
            Input::Reserved(outcome) => {
                self.drive(node, |host, now| host.reserve_ended(now, outcome))
            }
            Input::Leave => {
                self.note(Some(node), format_args!("begins to leave"));
                if self.nodes[node].life != Life::Lapsed {
                    self.nodes[node].life = Life::Leaving;
                }
                self.drive(node, |host, now| host.leave(now));
            }
        }
    }

    /// Gives the core one event, and does what it asks.
    pub(crate) fn drive(&mut self, node: NodeId, event: impl FnOnce(&mut Host, Instant)) {
        let machine = self.nodes[node].machine;
        let now = self.machines[machine].clock(self.now);
        let Some(host) = &mut self.nodes[node].host else { return };
        event(host, now);
        self.act_on_all(node);
    }

    pub(crate) fn act_on_all(&mut self, node: NodeId) {
        while let Some(action) = self.nodes[node].host.as_mut().and_then(|it| it.poll_action()) {
            self.act(node, action);
        }
        let state = &mut self.nodes[node];
        let Some(host) = &state.host else { return };
        let at = self.machines[state.machine].when(host.next_timer());
        state.spins = if at <= self.now { state.spins + 1 } else { 0 };
        let is_spinning = state.spins > 100;
        if at < state.timer && host.next_timer() != Instant::NEVER {
            state.timer = at;
            self.schedule(at, Event::Node(node, Input::Timer));
        }
        self.require(if is_spinning { Err(Violation::Spin) } else { Ok(()) });
        self.hand_over_if_quiet(node);
    }

    fn act(&mut self, node: NodeId, action: Action) {
        self.tally_action(node, &action);
        if !matches!(action, Action::Io(..) | Action::Send(..) | Action::Deadline(_)) {
            self.note(Some(node), format_args!("{}", crate::inspect::Told(&action)));
        }
        let state = &mut self.nodes[node];
        match action {
            Action::Io(purpose, io) => {
                if purpose == Purpose::Pulse {
                    self.check_winner(node);
                }
                self.start_or_hold_back(node, purpose, io);
            }
            Action::Send(to, message) => self.send(node, to, message),
            Action::Tenure(tenure) => state.tenure = Some(tenure),
            Action::WaitingForSlot => {}
            Action::Detached(_) => {
                state.counts.detachments += 1;
                // A leaver that cannot withdraw a claim leaves it behind, like one that died.
                if state.life == Life::Leaving {
                    self.checker.something_died();
                }
            }
            Action::Deadline(deadline) => {
                if !state.guard_has_fired && state.deadline.replace(deadline).is_none() {
                    self.guard_wakes(node);
                }
            }
            Action::Joined(_) => {
                state.life = Life::Member;
                self.notices.push_back(Notice::Node(node));
            }
            Action::Granted(..)
            | Action::Refused(..)
            | Action::ValueSet(_)
            | Action::Released(_) => {
                self.answer_client(node, action);
            }
            Action::Report(Report::Wanted(handle, demand)) => {
                self.tell_client(node, handle, demand)
            }
            Action::Report(report) => state.reports.push((self.now, report)),
            Action::Replay(replay) => self.start_replay(node, replay.host),
            Action::Fence(fence) => self.start_fence(node, *fence),
            Action::Reserve(step) => self.start_reserve(node, step),
            Action::MarksCleared => state.has_cleared_marks = true,
            Action::Lapsed(why) => {
                (state.life, state.lapse) = (Life::Lapsed, Some(why));
                self.check_lapse(why);
                self.checker.something_died();
                self.stop_holders(node);
                self.notices.push_back(Notice::Node(node));
            }
            Action::Ended(result) => {
                state.join_error = result.err();
                self.exit(node);
            }
        }
    }

    /// The node's process is gone. Its guard ends its holders, and then frees its slot.
    pub(crate) fn exit(&mut self, node: NodeId) {
        (self.nodes[node].life, self.nodes[node].host) = (Life::Killed, None);
        self.close_links(node);
        self.stop_holders(node);
        self.notices.push_back(Notice::Node(node));
    }

    pub(crate) fn guard_wakes(&mut self, node: NodeId) {
        let state = &self.nodes[node];
        let is_awake = !state.is_frozen || state.life != Life::Vanished;
        let Some(deadline) = state.deadline.filter(|_| is_awake && !state.guard_has_fired) else {
            return;
        };
        match self.machines[state.machine].when(deadline) {
            at if at > self.now => self.schedule(at, Event::GuardWakes(node)),
            _ => {
                self.checker.something_died();
                self.stop_holders(node);
            }
        }
    }

    /// Holders often take all of the grace, since that is when a mistake would show.
    fn stop_holders(&mut self, node: NodeId) {
        let state = &mut self.nodes[node];
        state.guard_has_fired = true;
        let (machine, grace) = (&self.machines[state.machine], self.setup.timings.grace);
        let told_at = machine.clock(self.now).min(state.deadline.unwrap_or(Instant::NEVER));
        let has_holders = state.clients.values().any(|&it| self.clients[it].holds.is_some())
            || self.replays.is_running_on(node);
        let taken = match has_holders {
            true if self.dice.chance(0.5) => grace - Duration::from_micros(1),
            true => self.dice.span(Duration::from_millis(1), grace),
            false => Duration::ZERO,
        };
        self.schedule(machine.when(told_at + taken), Event::HoldersEnd(node));
    }

    pub(crate) fn end_holders(&mut self, node: NodeId) {
        self.nodes[node].has_fenced_holders = false;
        self.stop_fences(node);
        self.stop_replays(node);
        self.lose_clients(node);
        self.start_stopper(node);
    }

    fn start_stopper(&mut self, node: NodeId) {
        let state = &mut self.nodes[node];
        let is_quiet = state.clients.is_empty()
            && !self.replays.is_running_on(node)
            && !self.disk.is_writing(node);
        if state.life == Life::Killed && is_quiet && state.stopper.is_none() {
            let Some(tenure) = state.tenure else { return self.guard_exits(node) };
            let (deadline, grace) =
                (state.deadline.unwrap_or(Instant::NEVER), self.setup.timings.grace);
            let (stopper, io) = Stopper::start(self.superblock.layout(), tenure, deadline, grace);
            state.stopper = Some(stopper);
            self.machines[state.machine].stopped_owners.push(tenure.owner);
            self.release_reservation(node);
            self.disk.flights.retain(|_, flight| flight.node != node);
            self.start_io(node, Purpose::Membership, io);
        }
    }

    fn input_after_exit(&mut self, node: NodeId, input: Input) {
        let Input::IoEnded(id) = input else { return };
        let Some(flight) = self.disk.flights.remove(&id) else { return };
        let state = &mut self.nodes[node];
        let now = self.machines[state.machine].clock(self.now);
        let result = if flight.failed { Err(IoFailed) } else { Ok(&flight.bytes[..]) };
        match state
            .stopper
            .as_mut()
            .filter(|_| state.life == Life::Killed)
            .map(|it| it.resume(now, result))
        {
            Some(Step::Io(io)) => self.start_io(node, Purpose::Membership, io),
            Some(Step::Done(())) => self.guard_exits(node),
            None => self.start_stopper(node),
        }
    }

    pub(crate) fn guard_exits(&mut self, node: NodeId) {
        let state = &mut self.nodes[node];
        (state.life, state.has_fenced_holders) = (Life::Ended, false);
        self.machines[state.machine].former_owners.extend(state.tenure.map(|it| it.owner));
        self.notices.push_back(Notice::Node(node));
    }
}
