//! One host on a disk in memory, whose I/O ends only when the test says so.

use std::collections::VecDeque;
use std::time::Duration;

use hylock_core::format::{Contact, Heartbeat, Profile, SlotState, Superblock};
use hylock_core::{
    Action, Bytes, Config, Grant, Handle, Holder, Host, HostId, Instant, Io, IoFailed, LockName,
    Message, Mode, Purpose, Request, Slot, TOKEN_WINDOW, Tenure, Uuid,
};

use crate::samples::{self, blank, land};

pub const PEERS: [Slot; 2] = [1, 9];

pub struct Solo {
    pub host: Host,
    pub now: Instant,
    pub disk: Vec<u8>,
    /// Every action but I/O.
    pub said: Vec<Action>,
    pending: VecDeque<(Purpose, Io)>,
}

/// A profile with an address, to which nothing is ever sent.
fn networked() -> Profile {
    let addresses = vec!["192.0.2.1:1".parse().unwrap()];
    Profile { contact: Contact { addresses, ..Contact::default() }, ..Profile::default() }
}

/// A member whose roster shows two peers.
pub fn host_with_peers() -> Solo {
    let (mut solo, layout) = (Solo::joined(samples::superblock()), samples::superblock().layout());
    for slot in PEERS {
        let (owner, state, profile) = (Uuid([slot as u8; 16]), SlotState::InUse, networked());
        let member = Heartbeat { owner, generation: 1, state, profile, ..Heartbeat::default() };
        let heartbeat = Heartbeat { may_witness: true, ..member };
        land(&mut solo.disk, heartbeat.write(&layout, slot));
    }
    solo.wait(Duration::from_secs(1));
    solo
}

impl Solo {
    /// A host that has begun to join slot 0.
    pub fn new(superblock: Superblock, disk: Vec<u8>) -> Solo {
        let config = Config {
            profile: networked(),
            seed: Uuid([1; 16]),
            former_owners: Vec::new(),
            stopped_owners: Vec::new(),
            wait_for_slot: false,
            only_slot: Some(0),
            lease: None,
            token_window: TOKEN_WINDOW,
            overload: Default::default(),
            can_replay: false,
        };
        let (now, said, pending) = Default::default();
        Solo { host: Host::new(now, superblock, config, 0), now, disk, said, pending }
    }

    pub fn joined(superblock: Superblock) -> Solo {
        let mut solo = Solo::new(superblock, blank(&superblock));
        solo.settle();
        // A joiner with few slots to choose from pauses after ringing.
        solo.wait(Duration::from_millis(10));
        assert!(matches!(solo.said.last(), Some(Action::Joined(_))), "{:?}", solo.said);
        solo
    }

    /// Asks under the longest label, which takes the most room.
    pub fn lock(&mut self, name: &str, mode: Mode, is_try: bool) -> Handle {
        let holder = Holder { pid: 1, label: Bytes::truncating(&"x".repeat(100)) };
        self.host.lock(self.now, Request { name, mode, is_try, holder })
    }

    /// Ends the oldest I/O in flight, and says whether there was one.
    pub fn end_io(&mut self, succeeds: bool) -> bool {
        self.drain();
        let Some((purpose, io)) = self.pending.pop_front() else { return false };
        self.now = self.now + Duration::from_micros(100);
        let result = match io {
            _ if !succeeds => Err(IoFailed),
            Io::Read { offset, length } => Ok(&self.disk[offset as usize..][..length]),
            Io::Write { .. } => {
                land(&mut self.disk, io);
                Ok(&[][..])
            }
        };
        self.host.handle_io(self.now, purpose, result);
        self.drain();
        true
    }

    /// Ends I/Os until there are none, or the host seems to be polling.
    pub fn settle(&mut self) {
        for _ in 0..50 {
            if !self.end_io(true) {
                return;
            }
        }
    }

    pub fn wait(&mut self, span: Duration) {
        self.now = self.now + span;
        self.host.handle_timer(self.now);
        self.settle();
    }

    pub fn grants(&self) -> impl Iterator<Item = Grant> {
        self.said
            .iter()
            .filter_map(|it| if let Action::Granted(_, it) = it { Some(*it) } else { None })
    }

    /// To whom the last message about a lock went, and its name and number.
    pub fn last_request(&self) -> Option<(HostId, LockName, u64)> {
        self.said.iter().rev().find_map(|action| match action {
            Action::Send(to, Message::Lock { name, request, .. }) => {
                Some((*to, name.clone(), *request))
            }
            _ => None,
        })
    }

    pub fn tenure(&self) -> Tenure {
        let Some(Action::Tenure(tenure)) = self.said.first() else { panic!("it tried no door") };
        *tenure
    }

    fn drain(&mut self) {
        while let Some(action) = self.host.poll_action() {
            match action {
                Action::Io(purpose, io) => self.pending.push_back((purpose, io)),
                other => self.said.push(other),
            }
        }
    }
}
