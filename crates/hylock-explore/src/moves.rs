//! What can happen next, within the scenario's bounds.

use hylock_core::Instant;

use crate::disk::{Access, Place};
use crate::scenario::{Cheat, Mishap, START, Step};
use crate::state::{Flight, Packet, Payload, State};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    Timer(usize),
    /// The step with this index.
    Call(usize, u8, Step),
    Land(Flight),
    LandStray(Flight),
    /// A write returns.
    Return(Flight),
    /// A read returns with this sample.
    Read(Flight, usize),
    Tear(Flight, Place),
    Fail(Flight),
    Arrive(Packet),
    /// It arrives, and stays on its way.
    Repeat(Packet),
    Lose {
        packet: Packet,
        closes_link: bool,
    },
    Suffer(usize, Mishap),
    /// The clock jumps, with nothing else to happen.
    Tick(Instant),
    Delay(Instant),
}

/// A move, and whether it uses up a detour.
pub(crate) type Choice = (Move, bool);

impl World<'_> {
    /// Empty once the run is over.
    pub fn choices(&self, state: &State) -> Vec<Choice> {
        let mut moves = self.ordinary_moves(state);
        let is_quiet = moves.is_empty();
        if is_quiet && state.now >= START && self.is_over(state) {
            return Vec::new();
        } else if is_quiet {
            moves.push(Move::Tick(self.next_moment(state)));
        }

        let is_free = self.is_every_order_tried(state);
        if is_free || (state.now >= START && state.budget.detours > 0) {
            self.add_faults(state, is_quiet, &mut moves);
        } else {
            moves.truncate(1);
        }
        let is_detour = |index| index > 0 && !is_free;
        let mut choices: Vec<_> = moves.into_iter().zip((0..).map(is_detour)).collect();
        if is_free || is_quiet {
            choices.extend(state.strays.iter().map(|&write| (Move::LandStray(write), false)));
        }
        choices
    }

    fn is_every_order_tried(&self, state: &State) -> bool {
        state.now >= START
            && self.scenario.every_order.iter().any(|span| span.contains(&(state.now - START)))
            && state.nodes.iter().all(|node| node.attempts <= self.scenario.attempts)
    }

    /// The first is the prompt one.
    fn ordinary_moves(&self, state: &State) -> Vec<Move> {
        let mut moves = Vec::with_capacity(16);
        for (index, node) in state.nodes.iter().enumerate() {
            let Some(core) = node.core.filter(|_| node.paused_until <= state.now) else { continue };
            if self.cores.next_timer(core) <= state.now {
                moves.push(Move::Timer(index));
            }
        }
        for &flight in &state.flights {
            let node = &state.nodes[usize::from(flight.node)];
            match flight.access {
                _ if node.stalled_until > state.now => {}
                Access::Write(..) => moves.push(Move::Land(flight)),
                _ if node.paused_until > state.now => {}
                Access::Landed => moves.push(Move::Return(flight)),
                Access::Read { .. } => {
                    moves.extend((0..state.samples(flight)).map(|it| Move::Read(flight, it)));
                }
            }
        }
        let can_arrive = |packet: &&Packet| {
            let is_held = matches!(packet.payload, Payload::Held(_));
            state.nodes[usize::from(packet.to)].paused_until <= state.now
                && !(is_held && self.is_from_stranger(state, **packet))
        };
        let queues = state.packets.chunk_by(|a, b| self.scenario.is_coarse && a.link() == b.link());
        moves.extend(queues.map(|queue| &queue[0]).filter(can_arrive).map(|&it| Move::Arrive(it)));
        moves.extend((0..self.scenario.roles.len()).filter_map(|it| self.next_call(state, it)));
        moves
    }

    fn add_faults(&self, state: &State, is_quiet: bool, moves: &mut Vec<Move>) {
        let budget = state.budget;
        for index in 0..moves.len() {
            let ordinary = moves[index];
            if let Move::Land(flight) | Move::Return(flight) | Move::Read(flight, 0) = ordinary
                && state.nodes[usize::from(flight.node)].paused_until <= state.now
            {
                moves.extend((budget.errors > 0).then_some(Move::Fail(flight)));
            }
            match ordinary {
                Move::Land(it)
                    if self.scenario.cheat == Some(Cheat::WritesReturnBeforeTheyLand)
                        && budget.errors > 0 =>
                {
                    // A host that finds its write missing makes it again, so lies need a bound.
                    moves.push(Move::Return(it));
                }
                Move::Read(read, 0) if budget.tears > 0 => {
                    moves.extend(state.tearable(read).map(|place| Move::Tear(read, place)));
                }
                Move::Arrive(packet) if packet.payload != Payload::LinkClosed => {
                    moves.extend((budget.repeats > 0).then_some(Move::Repeat(packet)));
                    if budget.losses > 0 {
                        moves
                            .extend([false, true].map(|it| Move::Lose { packet, closes_link: it }));
                    }
                }
                _ => {}
            }
        }
        if budget.delays > 0 && !is_quiet {
            let moment = Some(self.next_moment(state)).filter(|&it| it != Instant::NEVER);
            moves.extend(moment.map(Move::Delay));
        }
        for (index, (node, role)) in state.nodes.iter().zip(&self.scenario.roles).enumerate() {
            if node.core.is_some() && !node.has_had_mishap {
                moves.extend(role.mishaps.iter().map(|&mishap| Move::Suffer(index, mishap)));
            }
        }
    }

    /// The next time at which anything is due.
    fn next_moment(&self, state: &State) -> Instant {
        let of_node = |index: usize| {
            let node = &state.nodes[index];
            let timer = node.core.map_or(Instant::NEVER, |core| self.cores.next_timer(core));
            let (wakes, stops) =
                (self.sleeps_until(state, index), self.holder_stops_at(state, index));
            [timer, node.stalled_until, node.paused_until, wakes, stops]
        };
        let moments = (0..self.scenario.roles.len()).flat_map(of_node).chain([START]);
        moments.filter(|&it| it > state.now).min().unwrap_or(Instant::NEVER)
    }
}
