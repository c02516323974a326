//! The real core, asked once for each state and input.
//!
//! The world has far more states than any one host has, so nearly every step is a look-up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use hylock_core::format::Superblock;
use hylock_core::{
    Action, Config, Ending, Handle, Holder, Host, HostId, Instant, Io, IoFailed, Lapse, Message,
    Mode, Purpose, Request, Value,
};
use rustc_hash::FxHashMap;

use crate::disk::{Access, Sectors};
use crate::ledger::Violation;
use crate::pool::{Id, Pool};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    Timer,
    Lock {
        mode: Mode,
        is_try: bool,
    },
    Convert(Handle, Mode),
    Set(Handle, u8),
    Cancel(Handle),
    Release(Handle, Ending),
    Leave,
    GiveUp,
    /// With this image.
    Read(Purpose, Id),
    Written(Purpose),
    Failed(Purpose),
    Message(HostId, Id),
    LinkClosed(HostId),
    Stranger,
}

/// An [`Action`], with its bytes pooled.
pub(crate) enum Effect {
    Io(Purpose, Access),
    Send(HostId, Id),
    Tell(Box<Action>),
}

#[derive(Clone)]
pub(crate) struct Reaction {
    pub core: Id,
    /// Of the request, if the input was one.
    pub handle: Option<Handle>,
    pub effects: Rc<[Effect]>,
}

#[derive(Default)]
pub(crate) struct Cores {
    pub hosts: Pool<Box<Host>>,
    pub messages: Pool<Message>,
    pub sectors: Sectors,
    /// Each host's next timer.
    timers: Vec<Instant>,
    reactions: FxHashMap<(Id, Instant, Input), Reaction>,
}

impl Cores {
    pub fn start(&mut self, now: Instant, superblock: Superblock, config: Config) -> Reaction {
        self.drain(Box::new(Host::new(now, superblock, config, 0)), None)
    }

    pub fn next_timer(&self, core: Id) -> Instant {
        self.timers[core as usize]
    }

    pub fn react(&mut self, core: Id, now: Instant, input: Input) -> Result<Reaction, Violation> {
        if let Some(known) = self.reactions.get(&(core, now, input)) {
            return Ok(known.clone());
        }
        let mut host = self.hosts[core].clone();
        let handle = catch_unwind(AssertUnwindSafe(|| self.feed(&mut host, now, input)));
        let handle = handle.map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Violation::Panic(text.or(panic.downcast_ref().copied()).unwrap_or_default().into())
        })?;
        let reaction = self.drain(host, handle);
        self.reactions.insert((core, now, input), reaction.clone());
        Ok(reaction)
    }

    fn feed(&self, host: &mut Host, now: Instant, input: Input) -> Option<Handle> {
        match input {
            Input::Timer => host.handle_timer(now),
            Input::Lock { mode, is_try } => {
                let request = Request { name: "vm", mode, is_try, holder: Holder::default() };
                return Some(host.lock(now, request));
            }
            Input::Convert(handle, mode) => host.convert(now, handle, mode, false),
            Input::Set(handle, byte) => {
                host.set_value(now, handle, Value::new(&[byte]).expect("one byte fits"));
            }
            Input::Cancel(handle) => host.cancel(now, handle),
            Input::Release(handle, ending) => host.release(now, handle, ending),
            Input::Leave => host.leave(now),
            Input::GiveUp => host.give_up(now, Lapse::GuardLost),
            Input::Read(purpose, image) => {
                host.handle_io(now, purpose, Ok(&self.sectors.bytes(image)));
            }
            Input::Written(purpose) => host.handle_io(now, purpose, Ok(&[])),
            Input::Failed(purpose) => host.handle_io(now, purpose, Err(IoFailed)),
            Input::Message(from, it) => host.handle_message(now, from, self.messages[it].clone()),
            Input::LinkClosed(peer) => host.handle_link_closed(now, peer),
            Input::Stranger => host.handle_stranger(now),
        }
        None
    }

    fn drain(&mut self, mut host: Box<Host>, handle: Option<Handle>) -> Reaction {
        let effect = |action| match action {
            Action::Io(purpose, Io::Read { offset, length }) => {
                Effect::Io(purpose, Access::read(offset, length))
            }
            Action::Io(purpose, Io::Write { offset, bytes }) => {
                Effect::Io(purpose, self.sectors.write(offset, bytes))
            }
            Action::Send(to, message) => Effect::Send(to, self.messages.add(message)),
            other => Effect::Tell(Box::new(other)),
        };
        let effects = std::iter::from_fn(|| host.poll_action()).map(effect).collect();
        let timer = host.next_timer();
        // A clone has no spare capacity, of which a queue of actions has much.
        let core = self.hosts.add(host.clone());
        self.timers.resize(self.hosts.len(), timer);
        Reaction { core, handle, effects }
    }
}
