//! One lockspace with real daemons, in which everything is timed in turn.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hylock::Mode::{Exclusive, Shared};
use hylock::{Error, FormatOptions, Lock, Space};
use serde::{Deserialize, Serialize};

use super::{Figures, holder, terminal};
use crate::process::{self, Process};
use crate::report::median;
use crate::site::Site;
use crate::slow_disk::SlowDisk;
use crate::systems::hylock::{Machine, Way, stop_daemon};

/// How many times a call is timed, unless that takes longer than [`ENOUGH`].
const CALLS: usize = 2000;
const COMMANDS: usize = 20;
const UNLINKED_TURNS: usize = 40;
const ENOUGH: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Shape {
    pub hosts: usize,
    pub slots: usize,
    /// By the first host, throughout.
    pub held: usize,
    pub name_length: usize,
    pub sector_size: Option<usize>,
    pub is_slow: bool,
}

impl Shape {
    pub fn name(&self, kind: char, number: usize) -> String {
        format!("{kind}{number:0digits$}", digits = self.name_length - 1)
    }
}

impl Default for Shape {
    fn default() -> Shape {
        Shape { hosts: 2, slots: 8, held: 100, name_length: 36, sector_size: None, is_slow: false }
    }
}

struct Scene<'a> {
    site: &'a Site,
    shape: Shape,
    figures: Figures,
}

struct Host {
    space: Space,
    daemon: Process,
    machine: Machine,
}

pub fn play(site: &Site, shape: Shape) -> Result<Figures> {
    let mut scene = Scene { site, shape, figures: Figures::new() };
    scene.format()?;
    let _slow = shape.is_slow.then(|| SlowDisk::cover(&site.disk(), &site.local)).transpose()?;
    let mut hosts = scene.join()?;
    // The last to join has the highest slot, and so reads the most.
    let (first, last) = (hosts.swap_remove(0), hosts.swap_remove(0));
    let (holder, each) = holder::start(site, shape)?;
    scene.note("take the held locks, us each", each);
    scene.idle(&first.space)?;
    scene.calls(&first.space, &last.space)?;
    scene.commands(&first.machine)?;
    scene.take_over(first, holder, last)?;
    for host in hosts {
        host.space.close()?;
        stop_daemon(host.daemon)?;
    }
    Ok(scene.figures)
}

impl Scene<'_> {
    /// Notes a time in the unit that `what` names.
    fn note(&mut self, what: &'static str, seconds: f64) {
        self.figures.push((what, seconds * if what.contains(", us") { 1e6 } else { 1e3 }));
    }

    /// Notes the median time of `work`.
    fn time(
        &mut self,
        what: &'static str,
        most: usize,
        mut work: impl FnMut(&Self, usize) -> Result<()>,
    ) -> Result<()> {
        let (began, mut times) = (Instant::now(), Vec::new());
        while times.len() < most && began.elapsed() < ENOUGH {
            process::check_interrupt()?;
            let started = Instant::now();
            work(self, times.len()).context(what)?;
            times.push(started.elapsed().as_secs_f64());
        }
        self.note(what, median(times).unwrap_or_default());
        Ok(())
    }

    fn format(&mut self) -> Result<()> {
        let Shape { slots, held, name_length, sector_size, .. } = self.shape;
        // With room to spare for the other locks that are timed.
        let locks = Some(held as u64 + 1000);
        let options =
            FormatOptions { hosts: slots, locks, name_length, sector_size, ..Default::default() };
        self.time("format, ms", 1, |scene, _| {
            Ok(hylock::format(scene.site.disk(), &options).map(drop)?)
        })?;
        self.figures
            .push(("size, MiB", self.site.disk().metadata()?.len() as f64 / f64::from(1 << 20)));
        Ok(())
    }

    fn join(&mut self) -> Result<Vec<Host>> {
        let (mut hosts, mut times) = (Vec::new(), Vec::new());
        for index in 0..self.shape.hosts {
            let machine = Machine::new(self.site, index, Way::Daemon);
            let (daemon, started) = (machine.start_daemon()?, Instant::now());
            hosts.push(Host { space: machine.open()?, daemon, machine });
            times.push(started.elapsed().as_secs_f64());
        }
        self.note("join, ms", median(times).unwrap_or_default());
        Ok(hosts)
    }

    /// What the host that holds all those locks does when nothing happens.
    fn idle(&mut self, space: &Space) -> Result<()> {
        let beat = space.timings().beat;
        let during_a_beat = || {
            let before = space.stats();
            std::thread::sleep(beat);
            space.stats() - before
        };
        // First, what `status` shows has to reach the disk.
        let stats = process::wait_for("the host to fall idle", || {
            Some(during_a_beat()).filter(|it| it.lock_writes == 0).context("it still writes")
        })?;
        let ios = stats.lock_reads + stats.pulses + stats.scans + stats.membership_io;
        self.figures.push(("idle: I/Os a beat", ios as f64));
        Ok(())
    }

    fn calls(&mut self, holder: &Space, other: &Space) -> Result<()> {
        let touch = |space: &Space, name: &str| Ok(space.lock(name, Exclusive).map(drop)?);
        let fresh =
            |kind| move |scene: &Self, number| touch(other, &scene.shape.name(kind, number));
        // A host's first lock in a row can cost more.
        self.time("a host's first fresh locks, us", 20, fresh('e'))?;
        self.time("a fresh lock, us", CALLS, fresh('f'))?;

        let name = &self.shape.name('a', 0);
        self.time("the same lock again, us", CALLS, |_, _| touch(holder, name))?;
        self.time("a hand-off, us", CALLS, |_, turn| touch([other, holder][turn % 2], name))?;
        self.time("a try that fails, us", CALLS, |scene, _| {
            let outcome = other.try_lock(&scene.shape.name('h', 0), Exclusive);
            ensure!(
                matches!(outcome, Err(Error::Busy)),
                "EXCLUSION BROKEN: a try gave {outcome:?}"
            );
            Ok(())
        })?;
        let mut lock = holder.lock(name, Exclusive)?;
        self.time("set a value, us", CALLS, |_, number| Ok(lock.set_value(number.to_string())?))?;
        self.time(
            "convert, us",
            CALLS,
            |_, turn| Ok(lock.convert([Shared, Exclusive][turn % 2])?),
        )?;
        drop(lock);

        let unlinked = &Machine::new(self.site, self.shape.hosts, Way::NoNetwork).open()?;
        let name = &self.shape.name('d', 0);
        [holder, unlinked, holder].into_iter().try_for_each(|space| touch(space, name))?;
        // Some take a few I/Os and some wait for a poll, so a median would show only one kind.
        let started = Instant::now();
        (0..UNLINKED_TURNS).try_for_each(|turn| touch([unlinked, holder][turn % 2], name))?;
        let each = started.elapsed().as_secs_f64() / UNLINKED_TURNS as f64;
        self.note("a hand-off with no network, ms each", each);
        Ok(())
    }

    fn commands(&mut self, machine: &Machine) -> Result<()> {
        let (disk, free, held) =
            (self.site.disk(), self.shape.name('a', 0), self.shape.name('h', 0));
        let space = disk.to_str().context("the folder's name is not text")?;
        let commands: &[(_, &[&str])] = &[
            ("`run`, ms", &["run", space, &free, "/bin/true"]),
            ("`value get`, ms", &["value", "get", space, &free]),
            ("`status` of one lock, ms", &["status", space, &held]),
            ("`status`, ms", &["status", space]),
            ("`dump`, ms", &["dump", space]),
            ("`check`, ms", &["check", space]),
            ("`reload`, ms", &["reload"]),
        ];
        self.time("`top`, until it shows locks, ms", COMMANDS, |_, _| {
            terminal::run_until_shown(machine.command().args(["top", space]), "h00")
        })?;
        commands.iter().try_for_each(|(what, words)| {
            self.time(what, COMMANDS, |_, _| {
                process::run(machine.command().args(*words).stdout(Stdio::null()))
            })
        })
    }

    /// Kills the holder and its daemon. The heir takes all its locks, repairs them and leaves.
    fn take_over(&mut self, host: Host, holder: Process, heir: Host) -> Result<()> {
        let started = Instant::now();
        // In this order, or the daemon would release them.
        drop((host.daemon, holder));
        heir.space.lock(&self.shape.name('h', 0), Exclusive)?.give_back()?;
        self.note(
            "kill the holder and its daemon: first takeover, ms",
            started.elapsed().as_secs_f64(),
        );

        let (inherited, each) = holder::take_all(&heir.space, self.shape)?;
        self.note("take over all, us each", each);
        ensure!(inherited.iter().all(Lock::was_abandoned), "a dead host's lock was not abandoned");
        let started = Instant::now();
        drop(inherited);
        self.time("a fresh lock behind all their releases, ms", 1, |scene, _| {
            Ok(heir.space.lock(&scene.shape.name('g', 0), Exclusive).map(drop)?)
        })?;
        heir.space.close()?;
        stop_daemon(heir.daemon)?;
        let each = started.elapsed().as_secs_f64() / self.shape.held as f64;
        self.note("release all and leave, us each", each);
        Ok(())
    }
}
