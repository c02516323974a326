//! The network, which loses, delays, repeats and reorders messages, and can be cut one way.

use std::time::Duration;

use hylock_core::{HostId, Message};

use crate::node::{Life, NodeId};
use crate::world::{Event, Input, MachineId, Sim};

/// How many times a link waits for its far end to find the sender's heartbeat.
const HELLO_TRIES: u8 = 4;

/// What happens to every message.
#[derive(Clone, Copy, Debug)]
pub struct Weather {
    /// The usual time on the way, at most.
    pub latency: Duration,
    pub loss_odds: f64,
    pub repeat_odds: f64,
    /// The odds that a message takes up to `straggle` instead.
    pub straggle_odds: f64,
    pub straggle: Duration,
    /// The odds that a lost message is reported as a closed link.
    pub reset_odds: f64,
}

impl Default for Weather {
    fn default() -> Weather {
        Weather {
            latency: Duration::from_micros(50),
            loss_odds: 0.0,
            repeat_odds: 0.0,
            straggle_odds: 0.0,
            straggle: Duration::ZERO,
            reset_odds: 0.0,
        }
    }
}

impl Sim {
    pub(crate) fn send(&mut self, sender: NodeId, to: HostId, message: Message) {
        self.note(Some(sender), format_args!("tells {to}: {message}"));
        self.nodes[sender].counts.add_message(&message);
        let from = self.nodes[sender].id();
        let Some(&receiver) = self.by_host.get(&to) else { return };
        self.check_crossing(sender, receiver, &message);
        self.nodes[sender].peers.insert(receiver);
        let is_cut = self.is_cut(self.nodes[sender].machine, self.nodes[receiver].machine);
        let is_lost = is_cut || self.dice.chance(self.weather.loss_odds);
        let is_refused = !is_cut && matches!(self.nodes[receiver].life, Life::Killed | Life::Ended);
        if is_refused || (is_lost && self.dice.chance(self.weather.reset_odds)) {
            self.deliver(sender, Input::LinkClosed(to));
        } else if !is_lost {
            self.nodes[receiver].peers.insert(sender);
            if self.dice.chance(self.weather.repeat_odds) {
                self.deliver(receiver, Input::Message { from, message: message.clone(), tries: 0 });
            }
            self.deliver(receiver, Input::Message { from, message, tries: 0 });
        }
    }

    /// The node's process has exited, and its kernel closes its links.
    pub(crate) fn close_links(&mut self, node: NodeId) {
        for peer in std::mem::take(&mut self.nodes[node].peers) {
            if !self.is_cut(self.nodes[node].machine, self.nodes[peer].machine) {
                self.deliver(peer, Input::LinkClosed(self.nodes[node].id()));
            }
        }
    }

    /// A real link holds a stranger's messages until a scan has shown its key.
    pub(crate) fn hold_for_scan(
        &mut self,
        node: NodeId,
        from: HostId,
        message: Message,
        tries: u8,
    ) {
        if tries < HELLO_TRIES {
            let wait = self.machines[self.nodes[node].machine].storage.latency * (2 << tries);
            let input = Input::Message { from, message, tries: tries + 1 };
            self.schedule(self.now + wait, Event::Node(node, input));
        }
    }

    fn is_cut(&self, from: MachineId, to: MachineId) -> bool {
        let (sender, receiver) = (&self.machines[from], &self.machines[to]);
        let cut_until = sender.cut_until.get(&to).copied().unwrap_or_default();
        from != to && cut_until.max(sender.isolated_until).max(receiver.isolated_until) > self.now
    }

    fn deliver(&mut self, node: NodeId, input: Input) {
        let weather = self.weather;
        let delay = match self.dice.chance(weather.straggle_odds) {
            true => self.dice.span(weather.latency, weather.straggle),
            false => weather.latency,
        };
        self.schedule(self.now + delay, Event::Node(node, input));
    }
}
