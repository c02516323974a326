//! Retells a run: a line for each move, and under it what the host then does.

use hylock_core::Action;

use crate::cores::{Cores, Effect};
use crate::disk::Access;
use crate::ledger::value_of;
use crate::moves::Move;
use crate::scenario::START;
use crate::state::{Flight, NAMES, Packet, Payload};
use crate::world::World;

impl World<'_> {
    /// `path` has the index of each choice made. What came before the scripts is left out.
    pub fn retell(&mut self, path: &[usize]) -> Vec<String> {
        let mut state = self.first_state();
        for &index in path {
            let choice = self.choices(&state)[index];
            if state.now >= START {
                let line = format!("{:?}: {}", state.now - START, self.cores.tell(choice.0));
                self.trace.get_or_insert_default().push(line);
            }
            if self.make(&mut state, choice).is_err() {
                break;
            }
        }
        self.trace.take().unwrap_or_default()
    }
}

impl Cores {
    pub fn describe(&self, effect: &Effect) -> String {
        match effect {
            Effect::Io(purpose, Access::Write(place, content)) => {
                format!("starts {purpose:?}: sector {place} as {content}")
            }
            Effect::Io(purpose, _) => format!("starts {purpose:?}"),
            Effect::Send(to, message) => format!("tells {to}: {}", self.messages[*message]),
            Effect::Tell(action) => match **action {
                Action::Granted(_, ref grant) => {
                    let (mode, token, value) = (grant.mode, grant.token, value_of(grant));
                    let abandoned = if grant.abandoned { ", abandoned" } else { "" };
                    format!("grants {mode}: token {token}, value {value}{abandoned}")
                }
                Action::Refused(_, refusal) => format!("refuses: {refusal:?}"),
                Action::ValueSet(_) => "has set the value".into(),
                Action::Released(_) => "has released".into(),
                Action::Tenure(tenure) => format!("tries the door as {}", tenure.host),
                Action::Deadline(at) => format!("has a lease until {:?}", at - START),
                Action::Report(ref report) => format!("logs: {report}"),
                ref other => format!("says {other:?}"),
            },
        }
    }

    fn tell(&self, made: Move) -> String {
        let io = |it: Flight| format!("{}'s {:?}", NAMES[usize::from(it.node)], it.purpose);
        let packet = |Packet { from, to, payload }| {
            let (from, to) = (NAMES[usize::from(from)], NAMES[usize::from(to)]);
            match payload {
                Payload::Message(it) | Payload::Held(it) => {
                    format!("{from}'s {} to {to}", self.messages[it])
                }
                Payload::LinkClosed => format!("the closing of {to}'s link to {from}"),
            }
        };
        match made {
            Move::Timer(index) => format!("{}'s timer fires", NAMES[index]),
            Move::Call(index, _, step) => format!("{}'s client calls {step:?}", NAMES[index]),
            Move::Land(it) => format!("{} lands", io(it)),
            Move::LandStray(it) => format!("{} lands late", io(it)),
            Move::Return(it) if it.access != Access::Landed => {
                format!("{} returns, and has not landed", io(it))
            }
            Move::Return(it) | Move::Read(it, _) => format!("{} returns", io(it)),
            Move::Tear(it, place) => format!("{} returns with sector {place} torn", io(it)),
            Move::Fail(it) => format!("{} fails", io(it)),
            Move::Arrive(it) => format!("{} arrives", packet(it)),
            Move::Repeat(it) => format!("{} arrives, and will again", packet(it)),
            Move::Lose { packet: it, .. } => format!("{} is lost", packet(it)),
            Move::Suffer(index, mishap) => format!("{} suffers {mishap:?}", NAMES[index]),
            Move::Tick(_) | Move::Delay(_) => "time passes".into(),
        }
    }
}
