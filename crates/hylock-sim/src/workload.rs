//! Clients that take, convert, write to and release locks at random.

use std::collections::BTreeMap;
use std::time::Duration;

use hylock_core::{Instant, Mode};

use crate::clients::ClientId;
use crate::dice::Dice;
use crate::node::NodeId;
use crate::world::{MachineId, Sim};

/// A program that uses one lock at a time, so that only conversions can deadlock.
struct Agent {
    machine: MachineId,
    client: Option<ClientId>,
    /// The one alarm that it will heed.
    alarm: usize,
}

pub(crate) struct Workload {
    pub names: Vec<String>,
    modes: Vec<Mode>,
    /// The longest that an agent works or rests.
    pace: Duration,
    try_odds: f64,
    cancel_odds: f64,
    convert_odds: f64,
    value_odds: f64,
    death_odds: f64,
    agents: Vec<Agent>,
    by_client: BTreeMap<ClientId, usize>,
    alarms: usize,
    values: u64,
    /// How many more requests the agents will make.
    pub requests_left: u32,
    pub starts_at: Instant,
}

impl Workload {
    /// Alarms are tagged from here up, in steps of the number of agents.
    pub const FIRST_ALARM: usize = 1 << 32;

    pub fn new(dice: &mut Dice, machines: &[MachineId], beat: Duration) -> Workload {
        let length = dice.pick(&[1, 1, 1, 60, 255]);
        let names = (0..dice.pick(&[1, 1, 1, 2, 3, 8])).map(|n| format!("{n:->length$}")).collect();
        let modes = match dice.below(4) {
            0 => vec![Mode::Exclusive],
            1 => vec![Mode::Exclusive, Mode::Shared],
            _ => Mode::ALL.to_vec(),
        };
        let each = dice.pick(&[1, 1, 2, 3]);
        let agent = |&machine| (0..each).map(move |_| Agent { machine, client: None, alarm: 0 });
        Workload {
            names,
            modes,
            pace: dice.pick(&[beat / 1000, beat / 10, beat, beat * 4, beat * 10]),
            try_odds: dice.pick(&[0.0, 0.2, 0.8]),
            cancel_odds: dice.pick(&[0.0, 0.2]),
            convert_odds: dice.pick(&[0.0, 0.3]),
            value_odds: dice.pick(&[0.0, 0.4, 0.4]),
            death_odds: dice.pick(&[0.0, 0.0, 0.15]),
            agents: machines.iter().flat_map(agent).collect(),
            by_client: BTreeMap::new(),
            alarms: 0,
            values: 0,
            starts_at: Instant::default(),
            requests_left: dice.pick(&[15, 40, 100]),
        }
    }

    pub fn is_idle(&self, sim: &Sim) -> bool {
        self.agents.iter().all(|agent| agent.client.is_none_or(|it| sim.clients[it].is_done()))
    }

    /// A machine has a new node.
    pub fn joined(&mut self, sim: &mut Sim, machine: MachineId) {
        for agent in 0..self.agents.len() {
            if self.agents[agent].machine == machine && self.agents[agent].client.is_none() {
                self.set_alarm(sim, agent);
            }
        }
    }

    pub fn answered(&mut self, sim: &mut Sim, client: ClientId) {
        if let Some(&agent) =
            self.by_client.get(&client).filter(|_| !sim.clients[client].is_waiting)
        {
            if sim.clients[client].is_done() {
                self.by_client.remove(&client);
                self.agents[agent].client = None;
            }
            self.set_alarm(sim, agent);
        }
    }

    /// `member` gives a machine's node, if it has joined.
    pub fn alarm(
        &mut self,
        sim: &mut Sim,
        tag: usize,
        member: impl Fn(&Sim, MachineId) -> Option<NodeId>,
    ) {
        let agent = (tag - Workload::FIRST_ALARM) % self.agents.len();
        let Agent { machine, client, alarm } = self.agents[agent];
        let mode = sim.dice.pick(&self.modes);
        let is_try = sim.dice.chance(self.try_odds);
        match client {
            _ if alarm != tag => return,
            Some(client) if sim.clients[client].is_waiting => return self.give_up(sim, client),
            Some(client) if sim.clients[client].holds.is_some() => {
                self.work(sim, client, mode, is_try)
            }
            _ => {
                self.agents[agent].client = None;
                client.and_then(|client| self.by_client.remove(&client));
                let Some(node) = member(sim, machine).filter(|_| self.requests_left > 0) else {
                    return;
                };
                self.requests_left -= 1;
                let name = &self.names[sim.dice.below(self.names.len())];
                let request = match is_try {
                    true => Sim::request_try,
                    false if sim.dice.chance(self.convert_odds / 4.0) => Sim::evict,
                    false => Sim::request,
                };
                let client = request(sim, node, name, mode);
                self.by_client.insert(client, agent);
                self.agents[agent].client = Some(client);
            }
        }
        if sim.dice.chance(self.cancel_odds) {
            self.set_alarm(sim, agent);
        }
    }

    fn give_up(&mut self, sim: &mut Sim, client: ClientId) {
        match sim.dice.chance(self.death_odds) {
            true => sim.kill_client(client),
            false => sim.cancel(client),
        }
    }

    fn work(&mut self, sim: &mut Sim, client: ClientId, mode: Mode, is_try: bool) {
        let may_go_on = sim.clients[client].refusal.is_none();
        let is_sole_writer = sim.clients[client].holds.is_some_and(Mode::is_sole_writer);
        if may_go_on && is_sole_writer && sim.dice.chance(self.value_odds) {
            self.values += 1;
            let value = if sim.dice.chance(0.25) { String::new() } else { self.values.to_string() };
            sim.set_value(client, value.as_bytes());
        } else if may_go_on && sim.dice.chance(self.convert_odds) {
            sim.convert(client, mode, is_try);
        } else if sim.dice.chance(self.death_odds) {
            sim.kill_client(client);
        } else {
            sim.release(client);
        }
    }

    fn set_alarm(&mut self, sim: &mut Sim, agent: usize) {
        self.alarms += 1;
        let tag = Workload::FIRST_ALARM + self.alarms * self.agents.len() + agent;
        self.agents[agent].alarm = tag;
        let pause = sim.dice.span(Duration::from_micros(20), self.pace);
        sim.alarm((self.starts_at - sim.now) + pause, tag);
    }
}
