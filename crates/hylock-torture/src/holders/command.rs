//! `hylock run`, and the command under it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::SIGTERM;

use super::{LOCKS, any_mode, end_with_rig, letters, note_grant, tick, variable, writer};
use crate::dice::Dice;
use crate::record::{Event, Grant, Mode, Step, now};

/// It never asks whether it still holds the lock, so only hylock can stop it in time.
#[derive(clap::Args)]
pub struct Work {
    lock: String,
    mode: Mode,
    millis: u64,
    /// Works on through SIGTERM.
    #[arg(long)]
    stubborn: bool,
}

impl Work {
    pub fn run(self) -> Result<()> {
        rustix::thread::set_name(c"torture-work")?;
        if self.stubborn {
            signal_hook::flag::register(SIGTERM, Arc::default())?;
        }
        let (writer, from) = (writer()?, now());
        let grant = Grant {
            lock: self.lock,
            mode: self.mode,
            token: variable("HYLOCK_TOKEN")?.parse()?,
            abandoned: variable("HYLOCK_ABANDONED")? == "1",
            value: None,
            is_conversion: false,
        };
        let id = note_grant(&writer, from, grant);
        let span = Duration::from_millis(self.millis);
        while now() - from < span {
            sleep(tick(span));
            writer.write(Event::Did(id, Step::Working));
        }
        writer.write(Event::Did(id, Step::Finished));
        Ok(())
    }
}

fn hylock_run(options: &[&str], lock: &str, mode: Mode, span: Duration) -> Result<Command> {
    let mut run = Command::new(variable("TORTURE_HYLOCK")?);
    run.stdin(Stdio::null()).arg("run").args(options).args(["--mode", &letters(mode)]);
    run.args([&variable("TORTURE_SPACE")?, lock, "--"]).arg(std::env::current_exe()?);
    run.args(["holder", "work", lock, &letters(mode), &span.as_millis().to_string()]);
    Ok(run)
}

pub fn run_for_good(lock: &str) -> Result<()> {
    let longer_than_any_drill = Duration::from_secs(3600);
    let mut run = hylock_run(&["--verbose"], lock, Mode::Ex, longer_than_any_drill)?;
    Err(run.arg("--stubborn").exec().into())
}

pub fn run_at_random(seed: u64) -> Result<()> {
    end_with_rig();
    let (writer, mut dice) = (writer()?, Dice::new(seed));
    loop {
        let options = dice.pick(&[&[][..], &[], &[], &["-w", "2"], &["-n"]]);
        let span = if dice.one_in(10) { dice.millis(500..8000) } else { dice.millis(0..300) };
        let mut run = hylock_run(options, dice.pick(&LOCKS), any_mode(&mut dice), span)?;
        if dice.one_in(2) {
            run.arg("--stubborn");
        }
        // As a shell's job, and not as a line of a script.
        if dice.one_in(2) {
            run.process_group(0);
        }
        let status = run.status()?;
        if !status.success() {
            writer.write(Event::Failed(format!("run: {status}")));
        }
        sleep(dice.millis(100..600));
    }
}
