//! Programs that use locks. Each call and each answer passes the checker.

use hylock_core::{
    Action, Demand, Ending, Grant, Handle, Holder, Host, Instant, Label, Mode, Refusal, Request,
    Value,
};

use crate::node::NodeId;
use crate::world::{Input, Notice, Sim};

pub type ClientId = usize;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    Lock { mode: Mode, is_try: bool },
    Evict { mode: Mode },
    Convert { mode: Mode, is_try: bool },
    SetValue(Value),
    Cancel,
    Release(Ending),
}

/// One request for one lock, and the hold that it may become.
#[derive(Clone, Debug)]
pub struct Client {
    pub node: NodeId,
    pub name: String,
    /// The mode in which it believes that it may work.
    pub holds: Option<Mode>,
    /// Whether its last call is unanswered.
    pub is_waiting: bool,
    /// Its last grant, and the true time of that.
    pub grant: Option<(Grant, Instant)>,
    /// Why its last call failed.
    pub refusal: Option<Refusal>,
    /// What it has been told that others want of it.
    pub demands: Vec<Demand>,
    /// When it stopped working.
    pub stopped_at: Option<Instant>,
    /// It was stopped, or its host ended, before it let go.
    pub was_lost: bool,
    handle: Option<Handle>,
    setting: Option<Value>,
    is_releasing: bool,
}

impl Client {
    /// Whether it neither holds nor waits.
    pub fn is_done(&self) -> bool {
        self.holds.is_none() && !self.is_waiting
    }
}

impl Sim {
    /// Asks for a lock, and waits if it is in use.
    pub fn request(&mut self, node: NodeId, name: &str, mode: Mode) -> ClientId {
        self.new_client(node, name, Call::Lock { mode, is_try: false })
    }

    /// Asks for a lock, unless it is in use.
    pub fn request_try(&mut self, node: NodeId, name: &str, mode: Mode) -> ClientId {
        self.new_client(node, name, Call::Lock { mode, is_try: true })
    }

    /// Asks for a lock ahead of every waiter, and for its holders to be stopped.
    pub fn evict(&mut self, node: NodeId, name: &str, mode: Mode) -> ClientId {
        self.new_client(node, name, Call::Evict { mode })
    }

    pub fn convert(&mut self, client: ClientId, mode: Mode, is_try: bool) {
        // A client that converts down has stopped relying on the stronger mode already.
        if self.clients[client].holds.is_some_and(|held| held.covers(mode)) {
            self.checker.lowered(&self.clients[client].name, client, mode);
            self.clients[client].holds = Some(mode);
        }
        self.call(client, Call::Convert { mode, is_try });
    }

    pub fn set_value(&mut self, client: ClientId, value: &[u8]) {
        let value = Value::new(value).expect("a short value");
        self.clients[client].setting = Some(value);
        self.checker.setting(&self.clients[client].name, value);
        self.call(client, Call::SetValue(value));
    }

    pub fn cancel(&mut self, client: ClientId) {
        self.input(self.clients[client].node, Input::Call(client, Call::Cancel));
    }

    pub fn release(&mut self, client: ClientId) {
        self.end(client, Ending::Normal);
    }

    /// The client dies, and its host notices.
    pub fn kill_client(&mut self, client: ClientId) {
        // Even a waiter may be granted before its host notices.
        self.checker.something_died();
        self.end(client, Ending::Abandoned);
    }

    fn end(&mut self, client: ClientId, ending: Ending) {
        let state = &mut self.clients[client];
        if let Some(mode) = state.holds.take() {
            let node = &self.nodes[state.node];
            if ending == Ending::Abandoned
                && mode.writes()
                && self.machines[node.machine].has_journal
            {
                self.replays.owe(node.id(), &state.name, mode);
            }
            state.stopped_at = Some(self.now);
            self.checker.ended(&state.name, client, ending);
        }
        if !std::mem::replace(&mut state.is_releasing, true) {
            self.call(client, Call::Release(ending));
        }
    }

    /// The guard has ended every holder of `node`.
    pub(crate) fn lose_clients(&mut self, node: NodeId) {
        let runs = self.nodes[node].host.is_some();
        for client in self.nodes[node].clients.values().copied().collect::<Vec<_>>() {
            if self.clients[client].holds.is_some() {
                self.note(Some(node), format_args!("client {client} is stopped"));
                self.clients[client].was_lost = true;
                self.end(client, Ending::Abandoned);
            }
            self.notices.push_back(Notice::Client(client));
        }
        if !runs {
            self.nodes[node].clients.clear();
            for (id, client) in self.clients.iter_mut().enumerate() {
                if client.node == node && client.is_waiting {
                    (client.is_waiting, client.was_lost) = (false, true);
                    self.notices.push_back(Notice::Client(id));
                }
            }
        }
    }

    fn new_client(&mut self, node: NodeId, name: &str, call: Call) -> ClientId {
        self.clients.push(Client {
            node,
            name: name.into(),
            holds: None,
            is_waiting: false,
            grant: None,
            refusal: None,
            demands: Vec::new(),
            stopped_at: None,
            was_lost: false,
            handle: None,
            setting: None,
            is_releasing: false,
        });
        self.call(self.clients.len() - 1, call);
        self.clients.len() - 1
    }

    fn call(&mut self, client: ClientId, call: Call) {
        let state = &mut self.clients[client];
        let node = state.node;
        (state.is_waiting, state.refusal) = (self.nodes[node].host.is_some(), None);
        self.input(node, Input::Call(client, call));
    }

    pub(crate) fn make_call(&mut self, client: ClientId, call: Call) {
        let Client { node, handle, ref name, .. } = self.clients[client];
        let name = name.clone();
        self.note(Some(node), format_args!("client {client} on {name:?} calls {call:?}"));
        let now = self.machines[self.nodes[node].machine].clock(self.now);
        let beside = self.is_fixed().then(|| self.row_beside(&name));
        let state = &mut self.nodes[node];
        let host = state.host.as_mut().expect("it runs");
        match (call, handle.filter(|handle| state.clients.contains_key(handle))) {
            // A pause that is drawn out can let a client's release overtake its request.
            (Call::Lock { .. } | Call::Evict { .. }, _) if !self.clients[client].is_waiting => {}
            (Call::Lock { mode, .. } | Call::Evict { mode }, _) => {
                let is_try = matches!(call, Call::Lock { is_try: true, .. });
                let ask = if matches!(call, Call::Evict { .. }) { Host::evict } else { Host::lock };
                let label = Label::truncating(&"client-".repeat(client % 6));
                let holder = Holder { pid: client as u32, label };
                beside.and_then(|row| host.attach(now, &name, row));
                let handle = ask(host, now, Request { name: &name, mode, is_try, holder });
                state.clients.insert(handle, client);
                self.clients[client].handle = Some(handle);
            }
            (Call::Convert { mode, is_try }, Some(it)) => host.convert(now, it, mode, is_try),
            (Call::SetValue(value), Some(it)) => host.set_value(now, it, value),
            (Call::Cancel, Some(it)) => host.cancel(now, it),
            (Call::Release(ending), Some(it)) => host.release(now, it, ending),
            (_, None) => {
                self.clients[client].is_waiting = false;
                self.notices.push_back(Notice::Client(client));
            }
        }
        self.act_on_all(node);
    }

    pub(crate) fn tell_client(&mut self, node: NodeId, handle: Handle, demand: Demand) {
        let client = *self.nodes[node].clients.get(&handle).expect("a dead handle was wanted");
        self.clients[client].demands.push(demand);
    }

    pub(crate) fn answer_client(&mut self, node: NodeId, answer: Action) {
        let (Action::Granted(handle, _)
        | Action::Refused(handle, _)
        | Action::ValueSet(handle)
        | Action::Released(handle)) = answer
        else {
            return;
        };
        let client = *self.nodes[node].clients.get(&handle).expect("a dead handle was answered");
        let state = &mut self.clients[client];
        let mut is_over = false;
        let mut check = Ok(());
        match answer {
            Action::Granted(_, grant) => {
                state.grant = Some((grant, self.now));
                if !state.is_releasing {
                    state.holds = Some(grant.mode);
                    check = self
                        .checker
                        .granted(&state.name, client, grant)
                        .and(self.replays.check_grant(&state.name, grant.mode));
                } else {
                    self.checker.granted_too_late(&state.name, grant);
                }
            }
            Action::Refused(_, refusal) => {
                state.refusal = Some(refusal);
                is_over = state.grant.is_none();
            }
            Action::ValueSet(_) => {
                self.checker.value_set(&state.name, state.setting.take().expect("it was setting"));
            }
            _ => is_over = true,
        }
        state.is_waiting = state.is_releasing && !is_over;
        if is_over {
            self.nodes[node].clients.remove(&handle);
        }
        self.notices.push_back(Notice::Client(client));
        self.require(check);
    }
}
