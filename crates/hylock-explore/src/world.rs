//! Makes a move: gives a core its input, and does what it asks.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use hylock_core::format::{Arrangement, Contact, Geometry, Primitive, Profile, Superblock};
use hylock_core::{
    Action, Config, HostId, Instant, Purpose, Report, TOKEN_WINDOW, Thresholds, Uuid,
};

use crate::cores::{Cores, Effect, Input, Reaction};
use crate::disk::{Access, SECTOR_SIZE};
use crate::ledger::{Checked, Violation};
use crate::moves::{Choice, Move};
use crate::pool::Id;
use crate::scenario::{Landmark, Mishap, PATIENCE, START, Scenario, TIMINGS};
use crate::state::{Flight, Life, NAMES, Packet, Payload, State};

/// What all the states of one search share.
pub(crate) struct World<'a> {
    pub scenario: &'a Scenario,
    pub superblock: Superblock,
    pub cores: Cores,
    pub reached: BTreeSet<Landmark>,
    /// Kept only while a violation is being retold.
    pub trace: Option<Vec<String>>,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> World<'a> {
        let geometry = Geometry {
            arrangement: Arrangement::Table,
            sector_size: SECTOR_SIZE,
            slots: scenario.roles.iter().map(|role| role.slot + 1).max().unwrap_or(1),
            rows: 1,
            cell_sectors: 1,
        };
        let (uuid, primitive) = (Uuid([7; 16]), Primitive::Stake);
        let superblock = Superblock { uuid, start: 0, geometry, timings: TIMINGS, primitive };
        let (cores, reached, trace) = Default::default();
        World { scenario, superblock, cores, reached, trace }
    }

    /// A blank disk, which the members have begun to join.
    pub fn first_state(&mut self) -> State {
        let disk = self.cores.sectors.blank(&self.superblock);
        let mut state = State { disk, budget: self.scenario.budget, ..State::default() };
        self.start_hosts(&mut state, false).expect("a host begins with a read");
        state
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(line());
        }
    }

    pub fn make(&mut self, state: &mut State, (chosen, is_detour): Choice) -> Checked {
        let budget = &mut state.budget;
        budget.detours -= u8::from(is_detour);
        match chosen {
            Move::Fail(_) => budget.errors -= 1,
            Move::Return(write) if write.access != Access::Landed => budget.errors -= 1,
            Move::Tear(..) => budget.tears -= 1,
            Move::Lose { .. } => budget.losses -= 1,
            Move::Repeat(_) => budget.repeats -= 1,
            Move::Delay(_) => budget.delays -= 1,
            _ => {}
        }
        self.happen(state, chosen)?;
        (0..self.scenario.roles.len()).try_for_each(|index| self.guard(state, index))?;
        state.tidy(self.scenario.is_coarse);
        Ok(())
    }

    /// Judges a run that is over.
    pub fn check_end(&self, state: &State) -> Checked {
        let is_free = state.ledger.holds.iter().all(Option::is_none);
        if self.scenario.ends_held && is_free { Err(Violation::NoWinner) } else { Ok(()) }
    }

    fn happen(&mut self, state: &mut State, chosen: Move) -> Checked {
        match chosen {
            Move::Timer(index) => self.drive(state, index, Input::Timer),
            Move::Call(index, number, step) => self.call(state, index, number, step),
            Move::Land(write) if self.scenario.is_coarse => {
                state.end_flight(write);
                self.land(state, write)?;
                self.drive(state, write.node.into(), Input::Written(write.purpose))
            }
            Move::Land(write) => {
                state.end_flight(write);
                state.flights.push(Flight { access: Access::Landed, ..write });
                self.land(state, write)
            }
            Move::LandStray(write) => self.land_stray(state, write),
            Move::Return(write) => {
                state.end_flight(write);
                state.strays.extend(Some(write).filter(|it| it.access != Access::Landed));
                self.drive(state, write.node.into(), Input::Written(write.purpose))
            }
            Move::Read(read, sample) => self.end_read(state, read, sample, None),
            Move::Tear(read, place) => self.end_read(state, read, 0, Some(place)),
            Move::Fail(flight) => {
                state.end_flight(flight);
                self.drive(state, flight.node.into(), Input::Failed(flight.purpose))
            }
            Move::Arrive(packet) => {
                take(state, packet);
                self.deliver(state, packet)
            }
            Move::Repeat(packet) => self.deliver(state, packet),
            Move::Lose { packet, closes_link } => {
                take(state, packet);
                state.packets.extend(closes_link.then_some(closing(packet.to, packet.from)));
                Ok(())
            }
            Move::Suffer(index, mishap) => self.suffer(state, index, mishap),
            Move::Tick(moment) | Move::Delay(moment) => self.jump(state, moment),
        }
    }

    fn jump(&mut self, state: &mut State, moment: Instant) -> Checked {
        state.now = moment;
        if moment > START + PATIENCE {
            return Err(Violation::Stranded);
        } else if moment == START {
            state.nodes.iter_mut().for_each(|node| node.attempts = 0);
            self.start_hosts(state, true)?;
        }
        Ok(())
    }

    fn start_hosts(&mut self, state: &mut State, are_newcomers: bool) -> Checked {
        let roles = self.scenario.roles.iter().enumerate();
        for (index, role) in roles.filter(|(_, role)| role.is_newcomer == are_newcomers) {
            let address = self.scenario.has_links.then_some(SocketAddr::from(([127, 0, 0, 1], 1)));
            let contact = Contact { addresses: Vec::from_iter(address), ..Contact::default() };
            let config = Config {
                profile: Profile { machine: index as u64, contact, ..Profile::default() },
                seed: Uuid([index as u8 + 1; 16]),
                former_owners: Vec::new(),
                stopped_owners: Vec::new(),
                wait_for_slot: role.waits_for_slot,
                only_slot: Some(role.slot),
                lease: None,
                overload: Thresholds::usual(&TIMINGS),
                can_replay: false,
                token_window: TOKEN_WINDOW,
            };
            state.nodes[index].life = Life::Joining;
            let reaction = self.cores.start(state.now, self.superblock, config);
            self.follow(state, index, reaction)?;
        }
        Ok(())
    }

    fn suffer(&mut self, state: &mut State, index: usize, mishap: Mishap) -> Checked {
        let (node, now) = (&mut state.nodes[index], state.now);
        node.has_had_mishap = true;
        match mishap {
            Mishap::Vanish => {
                (node.life, node.core) = (Life::Vanished, None);
                state.ledger.has_anything_died = true;
                let is_its = |flight: &Flight| usize::from(flight.node) == index;
                let flights = state.flights.extract_if(.., |it| is_its(it));
                state.strays.extend(flights.filter(|it| matches!(it.access, Access::Write(..))));
                state.past.retain(|(read, ..)| !is_its(read));
            }
            Mishap::Kill => {
                state.ledger.died(index);
                return self.drive(state, index, Input::GiveUp);
            }
            Mishap::Stall(span) => node.stalled_until = now + span,
            Mishap::Isolate(span) => {
                (node.stalled_until, node.cut_until) = (now + span, now + span)
            }
            Mishap::Pause(span) => node.paused_until = now + span,
        }
        Ok(())
    }

    pub fn is_from_stranger(&self, state: &State, packet: Packet) -> bool {
        let (core, from) = ends_of(state, packet);
        let roster = self.cores.hosts[core].roster();
        roster.contact(from).is_none() && !roster.has_ended(from)
    }

    fn deliver(&mut self, state: &mut State, packet: Packet) -> Checked {
        let from = ends_of(state, packet).1;
        let input = match packet.payload {
            Payload::Message(message) if self.is_from_stranger(state, packet) => {
                state.packets.push(Packet { payload: Payload::Held(message), ..packet });
                Input::Stranger
            }
            Payload::Message(message) | Payload::Held(message) => Input::Message(from, message),
            Payload::LinkClosed => Input::LinkClosed(from),
        };
        self.drive(state, packet.to.into(), input)
    }

    pub fn drive(&mut self, state: &mut State, index: usize, input: Input) -> Checked {
        let core = state.nodes[index].core.expect("it runs");
        let reaction = self.cores.react(core, state.now, input)?;
        self.follow(state, index, reaction)
    }

    fn follow(&mut self, state: &mut State, index: usize, reaction: Reaction) -> Checked {
        let node = &mut state.nodes[index];
        (node.core, node.handle) = (Some(reaction.core), reaction.handle.or(node.handle));
        for effect in reaction.effects.iter() {
            if let Some(trace) = &mut self.trace {
                trace.push(format!("    {} {}", NAMES[index], self.cores.describe(effect)));
            }
            match *effect {
                Effect::Io(purpose, access) => {
                    state.flights.push(Flight { node: index as u8, purpose, access });
                    if purpose == Purpose::Pulse && state.nodes[index].id.is_none() {
                        win_door(state, index)?;
                    }
                }
                Effect::Send(to, message) => send(state, index, to, Payload::Message(message)),
                Effect::Tell(ref action) => self.hear(state, index, action)?,
            }
        }
        Ok(())
    }

    fn hear(&mut self, state: &mut State, index: usize, action: &Action) -> Checked {
        let node = &mut state.nodes[index];
        match action {
            Action::Tenure(tenure) => {
                (node.aims_at, node.attempts) =
                    (Some(tenure.host), node.attempts.saturating_add(1));
            }
            Action::Deadline(deadline) => node.deadline = *deadline,
            Action::Joined(_) => {
                node.life = Life::Member;
                self.reached.insert(Landmark::Joins(index));
            }
            Action::Granted(..)
            | Action::Refused(..)
            | Action::ValueSet(_)
            | Action::Released(_) => {
                return self.answer(state, index, action);
            }
            Action::Report(report) => self.reached.extend(match report {
                Report::Accusing(_) => Some(Landmark::Accused),
                Report::Cleared(_) => Some(Landmark::Broken),
                Report::RodeThrough(_) => Some(Landmark::RodeThrough),
                _ => None,
            }),
            Action::Lapsed(why) if !self.scenario.roles[index].may_lapse => {
                return Err(Violation::NeedlessLapse(*why));
            }
            Action::Lapsed(_) => {
                (node.life, node.deadline) = (Life::Lapsed, node.deadline.min(state.now));
                state.ledger.has_anything_died = true;
                self.reached.insert(Landmark::Lapsed);
            }
            Action::Ended(result) => {
                (node.life, node.core) = (Life::Ended, None);
                self.reached.extend(result.is_err().then_some(Landmark::NoSlot));
                state.flights.retain(|flight| usize::from(flight.node) != index);
                state.past.retain(|(read, ..)| usize::from(read.node) != index);
                if self.scenario.has_links && state.nodes[index].id.is_some() {
                    for peer in state.nodes.map(|node| node.id).into_iter().flatten() {
                        send(state, index, peer, Payload::LinkClosed);
                    }
                }
            }
            Action::WaitingForSlot => {}
            other => unreachable!("nothing asked for {other:?}"),
        }
        Ok(())
    }
}

fn win_door(state: &mut State, index: usize) -> Checked {
    let host = state.nodes[index].aims_at.expect("it has tried a door");
    if state.nodes.iter().any(|other| other.id == Some(host)) {
        return Err(Violation::SharedGeneration(host));
    }
    state.nodes[index].id = Some(host);
    Ok(())
}

fn send(state: &mut State, sender: usize, to: HostId, payload: Payload) {
    let receiver = state.nodes.iter().position(|node| node.id == Some(to)).expect("it was seen");
    let (from, to) = (sender as u8, receiver as u8);
    if state.nodes[sender].cut_until.max(state.nodes[receiver].cut_until) <= state.now {
        let is_refused = state.nodes[receiver].life == Life::Ended;
        state.packets.push(if is_refused {
            closing(to, from)
        } else {
            Packet { from, to, payload }
        });
    }
}

fn closing(from: u8, to: u8) -> Packet {
    Packet { from, to, payload: Payload::LinkClosed }
}

fn take(state: &mut State, packet: Packet) {
    let index = state.packets.iter().position(|it| *it == packet).expect("it is on its way");
    state.packets.remove(index);
}

/// The receiver's core, and the sender.
fn ends_of(state: &State, packet: Packet) -> (Id, HostId) {
    let (to, from) = (state.nodes[usize::from(packet.to)], state.nodes[usize::from(packet.from)]);
    (to.core.expect("it runs"), from.id.expect("it has joined"))
}
