//! A node hands its core to a new program, as the daemon does, through the real bytes.

use std::time::Duration;

use hylock_core::{Host, Instant, Io, Purpose, saved};

use crate::node::NodeId;
use crate::rare::Rare;
use crate::world::{Event, Input, Sim};

/// A reload that has begun.
pub(crate) struct Reload {
    /// I/O that the core has asked for since. To the core it is only slow.
    held_back: Vec<(Purpose, Io)>,
    /// How long no program will run.
    gap: Duration,
    /// Until then it waits for I/O in flight. `None` once the old program is gone.
    patient_until: Option<Instant>,
}

impl Sim {
    /// Has the node let its I/O return, lose its links, and resume `gap` later. If the I/O takes
    /// over half a beat, it carries on instead.
    pub fn reload(&mut self, node: NodeId, gap: Duration) {
        let state = &mut self.nodes[node];
        if state.host.is_none() || state.reload.is_some() || state.paused_until > self.now {
            return;
        }
        let until = self.now + self.setup.timings.beat / 2;
        state.reload = Some(Reload { held_back: Vec::new(), gap, patient_until: Some(until) });
        self.note(Some(node), format_args!("FAULT: is to reload, with a gap of {gap:?}"));
        self.schedule(until, Event::Node(node, Input::ReloadDue));
        self.hand_over_if_quiet(node);
    }

    pub(crate) fn start_or_hold_back(&mut self, node: NodeId, purpose: Purpose, io: Io) {
        match &mut self.nodes[node].reload {
            Some(reload) => reload.held_back.push((purpose, io)),
            None => self.start_io(node, purpose, io),
        }
    }

    /// Whether what reaches the node now goes to a link that ends with the old program.
    pub(crate) fn is_between_programs(&self, node: NodeId) -> bool {
        self.nodes[node].reload.as_ref().is_some_and(|it| it.patient_until.is_none())
    }

    pub(crate) fn hand_over_if_quiet(&mut self, node: NodeId) {
        let state = &mut self.nodes[node];
        let (Some(reload), Some(host)) = (&mut state.reload, &mut state.host) else { return };
        let is_busy = self.disk.flights.values().any(|it| it.node == node)
            || self.replays.is_running_on(node);
        if is_busy || reload.patient_until.take().is_none() {
            return;
        }
        let mut bytes = Vec::new();
        saved::write(&(&host, &reload.held_back), &mut bytes).expect("a host can be saved");
        let read: (Box<Host>, Vec<(Purpose, Io)>) = saved::read(&bytes)
            .expect("a host can be read; a map with compound keys needs `saved::pairs`");
        assert!((&read.0, &read.1) == (host, &reload.held_back), "a reload changed a host");
        (*host, reload.held_back) = read;

        self.tally.count_if(!reload.held_back.is_empty(), Rare::IoHandedOver);
        state.paused_until = self.now + reload.gap;
        let resumes_at = state.paused_until;
        self.note(Some(node), format_args!("hands {} bytes over", bytes.len()));
        self.close_links(node);
        self.schedule(resumes_at, Event::Node(node, Input::ReloadDue));
    }

    /// The new program starts, or the old one has waited long enough.
    pub(crate) fn end_reload(&mut self, node: NodeId) {
        let is_due = |it: &mut Reload| it.patient_until.is_none_or(|until| until <= self.now);
        let Some(reload) = self.nodes[node].reload.take_if(is_due) else { return };
        for (purpose, io) in reload.held_back {
            self.start_io(node, purpose, io);
        }
        if reload.patient_until.is_some() {
            self.tally.count_if(true, Rare::ReloadRefused);
            return self.note(Some(node), format_args!("gives up its reload"));
        }
        self.note(Some(node), format_args!("resumes"));
        self.nodes[node].reloads += 1;
        self.drive(node, Host::resume);
    }
}
