//! A long-lived library host, with a thread for each order.

use std::sync::Arc;
use std::thread::{sleep, spawn};
use std::time::Duration;

use anyhow::{Result, bail};
use hylock::Space;

use super::held::{Held, in_hylock, kind};
use super::{LOCKS, any_mode, variable, writer};
use crate::dice::Dice;
use crate::record::{Event, Mode, Writer};

const PAUSE: Duration = Duration::from_millis(250);

struct Host {
    space: Space,
    writer: Writer,
}

pub fn serve() -> Result<()> {
    rustix::thread::set_name(c"torture-host")?;
    // The records' clock, so that a log can be read beside them.
    let clock: fn(&mut tracing_subscriber::fmt::format::Writer<'_>) -> std::fmt::Result =
        |line| write!(line, "{:.3?}", crate::record::now());
    tracing_subscriber::fmt().with_timer(clock).with_writer(std::io::stderr).init();
    let host =
        Arc::new(Host { space: Space::open(variable("TORTURE_SPACE")?)?, writer: writer()? });
    let watched = host.clone();
    spawn(move || watched.repeat(|| watched.note_pulses()));
    for order in std::io::stdin().lines() {
        let (order, host) = (order?, host.clone());
        match order.split_once(' ').map(|(verb, rest)| (verb, rest.to_owned())) {
            Some(("keep", lock)) => spawn(move || host.note(host.keep(&lock))),
            Some(("churn", lock)) => spawn(move || host.repeat(|| host.churn(&lock))),
            Some(("mix", seed)) => {
                let mut dice = Dice::new(seed.parse()?);
                spawn(move || host.repeat(|| host.mix(&mut dice)))
            }
            _ => bail!("unknown order {order:?}"),
        };
    }
    Ok(())
}

impl Host {
    fn repeat(&self, mut step: impl FnMut() -> hylock::Result<()>) {
        loop {
            self.note(step());
        }
    }

    fn note(&self, outcome: hylock::Result<()>) {
        if let Err(error) = outcome {
            self.writer.write(Event::Failed(format!("library: {}", kind(&error))));
            sleep(PAUSE);
        }
    }

    fn note_pulses(&self) -> hylock::Result<()> {
        self.writer.write(Event::Pulses(self.space.stats().pulses));
        sleep(PAUSE);
        Ok(())
    }

    fn take(&self, lock: &str) -> hylock::Result<Held<'_>> {
        Held::new(&self.writer, self.space.lock(lock, hylock::Mode::Exclusive)?, Mode::Ex)
    }

    fn keep(&self, lock: &str) -> hylock::Result<()> {
        self.take(lock)?.work(Duration::MAX)
    }

    fn churn(&self, lock: &str) -> hylock::Result<()> {
        let held = self.take(lock)?;
        held.work(Duration::from_millis(100))?;
        held.release()
    }

    fn mix(&self, dice: &mut Dice) -> hylock::Result<()> {
        sleep(dice.millis(0..150));
        let mode = any_mode(dice);
        let mut request = self.space.request(dice.pick(&LOCKS), in_hylock(mode));
        if dice.one_in(8) {
            request = request.no_wait();
        }
        if dice.one_in(8) {
            request = request.kill_on_loss();
        }
        let patience = if dice.one_in(6) { dice.millis(0..500) } else { Duration::MAX };
        let mut held = Held::new(&self.writer, request.wait_timeout(patience)?, mode)?;
        loop {
            if dice.one_in(3) {
                held.set_value()?;
            }
            // The long holds outlast ride-through, so that faults find holders to stop.
            held.work(if dice.one_in(50) { dice.millis(500..8000) } else { dice.millis(0..50) })?;
            if !dice.one_in(3) {
                return if dice.one_in(40) { held.abandon() } else { held.release() };
            }
            held = held.convert(any_mode(dice), dice.millis(0..2000))?;
        }
    }
}
