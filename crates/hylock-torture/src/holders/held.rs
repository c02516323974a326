//! A library lock whose every step is recorded.

use std::time::Duration;

use hylock::{Error, Lock, Result};

use super::{letters, note_grant, tick};
use crate::record::{Event, Grant, HoldId, Mode, Step, Writer, now};

pub fn in_hylock(mode: Mode) -> hylock::Mode {
    letters(mode).parse().expect("hylock knows the modes by their letters")
}

pub struct Held<'a> {
    writer: &'a Writer,
    lock: Lock,
    id: HoldId,
}

impl<'a> Held<'a> {
    pub fn new(writer: &'a Writer, lock: Lock, mode: Mode) -> Result<Held<'a>> {
        Ok(Held { id: granted(writer, &lock, mode, false)?, writer, lock })
    }

    fn did(&self, step: Step) {
        self.writer.write(Event::Did(self.id, step));
    }

    /// Records that the lock is still held, if it is.
    fn vouch(&self) -> Result<()> {
        let at = now();
        self.lock.check().inspect_err(|_| self.did(Step::Lost))?;
        self.writer.write_at(at, Event::Did(self.id, Step::Working));
        Ok(())
    }

    pub fn work(&self, span: Duration) -> Result<()> {
        let from = now();
        while let Some(left) = span.checked_sub(now() - from) {
            std::thread::sleep(left.min(tick(span)));
            self.vouch()?;
        }
        Ok(())
    }

    /// Sets a value that was never set before, if the mode allows.
    pub fn set_value(&mut self) -> Result<()> {
        if self.lock.mode().is_sole_writer() {
            let value = format!("{}@{}", self.id.0, now().as_nanos());
            self.did(Step::Setting(value.clone()));
            match self.lock.set_value(value) {
                Ok(()) => self.did(Step::Set),
                Err(error) => self.writer.write(Event::Failed(format!("set: {}", kind(&error)))),
            }
        }
        self.vouch()
    }

    /// On failure the lock is released.
    pub fn convert(mut self, mode: Mode, patience: Duration) -> Result<Held<'a>> {
        // Going up, the old mode is held all through the wait.
        let is_up = in_hylock(mode).covers(self.lock.mode());
        if !is_up {
            self.did(Step::Finished);
        }
        let outcome = self.lock.convert_timeout(in_hylock(mode), patience);
        if is_up {
            self.vouch()?;
            self.did(Step::Finished);
        }
        outcome?;
        self.id = granted(self.writer, &self.lock, mode, true)?;
        Ok(self)
    }

    pub fn release(self) -> Result<()> {
        self.did(Step::Finished);
        self.lock.release()?;
        self.writer.write(Event::Did(self.id, Step::Released));
        Ok(())
    }

    pub fn abandon(self) -> Result<()> {
        self.did(Step::Abandoning);
        self.lock.abandon()
    }
}

fn granted(writer: &Writer, lock: &Lock, mode: Mode, is_conversion: bool) -> Result<HoldId> {
    let at = now();
    lock.check()?;
    let grant = Grant {
        lock: lock.name().into(),
        mode,
        token: lock.token(),
        abandoned: lock.was_abandoned(),
        value: Some(String::from_utf8_lossy(lock.value()).into()),
        is_conversion,
    };
    Ok(note_grant(writer, at, grant))
}

/// The error's variant, without the details that would keep like from being counted with like.
pub fn kind(error: &Error) -> String {
    format!("{error:?}").split(" {").next().unwrap_or_default().into()
}
