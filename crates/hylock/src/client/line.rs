//! What a client's mutex protects, and how the daemon's messages are taken in.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::Waker;

use hylock_core::{HostId, Instant, Lapse};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};

use super::Client;
use super::calls::{Call, Reply};
use super::page::LeaseView;
use super::socket::unwell;
use super::wire::{self, Answer, Ask, EVERYTHING, Id, Tell};
use crate::{Error, Stats};

/// A daemon that is dying hangs up on those who connect. One that keeps doing so is broken.
const FAILURES_MAX: u32 = 5;

#[derive(Default)]
pub(super) struct State {
    inbox: Vec<u8>,
    pub outbox: Vec<u8>,
    passed: Vec<OwnedFd>,
    pub last_id: Id,
    pub calls: HashMap<Id, Call>,
    /// How many locks callers have.
    pub holds: usize,
    pub is_leaving: bool,
    /// Nothing more will come from the daemon.
    pub is_down: bool,
    /// A blocked caller reads the socket, which spares it a wake-up by the listener.
    pub has_reader: bool,
    /// The daemon did not read in time, so releases wait for it no more until it has.
    pub is_stalled: bool,
    /// The application has yet to be told so.
    pub is_waiting_for_slot: bool,
    /// How many waits for the join have ended since the daemon last said anything.
    pub silences: u32,
    /// The latest that the daemon gave.
    pub stats: Stats,
    /// What the listener waits for, if it has been changed.
    interest: Option<EventFlags>,
}

/// One turn under the mutex.
pub(super) struct Step<'a> {
    pub client: &'a Client,
    pub state: &'a mut State,
    pub wakers: Vec<Waker>,
    /// Wakers to drop, which like waking them can run any code.
    pub spent: Vec<Waker>,
}

impl<'a> Step<'a> {
    pub fn new(client: &'a Client, state: &'a mut State) -> Step<'a> {
        Step { client, state, wakers: Vec::new(), spent: Vec::new() }
    }

    pub fn ask(&mut self, ask: &Ask<'_>) {
        if !self.state.is_down {
            wire::put(&mut self.state.outbox, ask);
        }
    }

    pub fn open(&mut self, disk: BorrowedFd<'_>) {
        self.ask(&Ask::Hello { version: wire::VERSION });
        let settings = &self.client.site.settings;
        self.ask(&Ask::Open { wait_for_slot: settings.wait_for_slot, minder: settings.minder });
        match wire::send(self.client.socket.as_fd(), &mut self.state.outbox, Some(disk)) {
            // A daemon that has hung up may have said why.
            Ok(()) | Err(Errno::PIPE) => {}
            Err(errno) => self.lose(Error::io("pass the lockspace to the daemon", errno)),
        }
    }

    /// Takes in what has come, without waiting.
    pub fn read(&mut self) {
        if self.state.is_down {
            return;
        }
        let mut inbox = std::mem::take(&mut self.state.inbox);
        let is_open = wire::receive(self.client.socket.as_fd(), &mut inbox, &mut self.state.passed);
        let mut rest = &*inbox;
        loop {
            match wire::take(&mut rest, usize::MAX) {
                Ok(Some(tell)) => self.hear(tell),
                Ok(None) if is_open => break,
                Ok(None) => return self.go_down("it hung up"),
                Err(wire::Garbled) => return self.go_down("its answer makes no sense"),
            }
        }
        inbox.drain(..inbox.len() - rest.len());
        self.state.inbox = inbox;
    }

    fn hear(&mut self, tell: Tell) {
        let client = self.client;
        self.state.silences = 0;
        match tell {
            Tell::Failed { id, failure } => {
                let error = failure.into_error(&client.socket_path, &client.site.settings.path);
                match id {
                    EVERYTHING => {
                        self.lose(error);
                        self.go_down("it gave up");
                    }
                    _ => self.post(id, Reply::Failed(Box::new(error))),
                }
            }
            Tell::WaitingForSlot => {
                self.state.is_waiting_for_slot = true;
                // The listener passes it on, whoever has read it.
                client.set_alarm(Instant(0));
            }
            Tell::Joined(host) => self.joined(host),
            Tell::Answer { id, answer } => {
                if let Answer::Granted(_) = answer {
                    client.demands.renew(id);
                }
                self.post(id, Reply::Answer(answer));
            }
            Tell::Wanted { id, demand } => {
                if self.state.calls.get(&id).is_some_and(Call::may_hold) {
                    self.wakers.extend(client.demands.tell(id, demand));
                }
            }
            Tell::Lapsed(why) => self.lose(Error::Lost(why)),
            Tell::Synced { id } => self.post(id, Reply::Done),
            Tell::Peers { id, peers } => self.post(id, Reply::Peers(peers)),
            Tell::Stats { id, stats } => {
                self.state.stats = stats;
                self.post(id, Reply::Done);
            }
            Tell::Reply(_) => {}
        }
    }

    fn joined(&mut self, host: HostId) {
        // The kernel drops a descriptor for which this process has no room.
        let page = self.state.passed.pop().ok_or(Errno::MFILE.into());
        match page.and_then(|page| LeaseView::new(&page)) {
            Ok(view) => {
                let deadline = self.client.lease.get_or_init(|| view).deadline();
                self.client.set_alarm(deadline);
                self.state.is_waiting_for_slot = false;
                self.client.site.counters.joins.add_one();
                self.wakers.extend(self.client.joined.set(Ok(host)));
            }
            Err(error) => self.lose(Error::io("map the daemon's lease", error)),
        }
    }

    fn go_down(&mut self, symptom: &str) {
        self.state.is_down = true;
        self.state.outbox.clear();
        self.client.set_alarm(Instant(0));
        self.lose(match self.client.joined.get() {
            None if self.client.failures >= FAILURES_MAX => {
                unwell(&self.client.socket_path, symptom)
            }
            _ => Error::Lost(self.client.lapse().unwrap_or(Lapse::DaemonLost)),
        });
    }

    /// Ends the lease if the page says so and the listener has not got to it yet.
    pub fn catch_up(&mut self) {
        if let Some(why) = self.client.lapse() {
            self.lose(Error::Lost(why));
        }
    }

    /// Tells every holder and every waiter that this connection is of no more use.
    pub fn lose(&mut self, loss: Error) {
        // A connection that was left loses nothing by being shut.
        if self.client.ended.get().is_none() {
            self.wakers.extend(self.client.lost.set(loss.clone()));
        }
        self.wakers.extend(self.client.joined.set(Err(loss)));
        self.refuse(|_| true);
    }

    pub fn leave(&mut self) -> usize {
        self.state.is_leaving = true;
        self.wakers.extend(self.client.joined.set(Err(Error::Closed)));
        self.refuse(Call::is_request);
        self.state.holds
    }

    /// Gives whom to wake, and wakers to drop, once the mutex is free.
    pub fn finish(mut self) -> (Vec<Waker>, Vec<Waker>) {
        let (client, state) = (self.client, &mut *self.state);
        if !state.outbox.is_empty()
            && wire::send(client.socket.as_fd(), &mut state.outbox, None) == Err(Errno::PIPE)
        {
            state.outbox.clear();
        }
        state.is_stalled &= !state.outbox.is_empty();
        if state.is_leaving
            && state.holds == 0
            && state.outbox.is_empty()
            && !state.calls.values().any(Call::is_release)
        {
            // Unlike a close, it is not undone by a forked child's copy.
            let _ = shutdown(&client.socket, Shutdown::Both);
            self.wakers.extend(client.ended.set(Ok(())));
        }
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, !state.has_reader);
        interest.set(EventFlags::OUT, !state.outbox.is_empty());
        if state.interest.replace(interest).unwrap_or(EventFlags::IN) != interest {
            client.ears.turn_to(&client.socket, interest);
        }
        (self.wakers, self.spent)
    }
}
