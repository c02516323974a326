//! What the hosts do in a round. Every system runs this same code.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::host::Host;
use crate::process;
use crate::systems::{Access, Feature, Locker, Name, System};

/// How many locks `many` holds at once, and with how many clients.
pub const BURST: u64 = 1000;
const CLIENTS: usize = 16;

/// sanlock releases a command's lock only after the command has gone, so `cli` goes round these.
const COMMAND_NAMES: std::ops::Range<Name> = 1..17;

pub struct Workload {
    pub name: &'static str,
    /// Called on every host that takes part.
    pub run: fn(&mut Host) -> Result<()>,
    pub needs: Option<Feature>,
    /// Whether four hosts work at once, and not two in turn.
    pub is_race: bool,
    /// Whether challenges go on during the round, and do not only come before it.
    pub is_challenged: bool,
    /// How many times longer than usual its rounds are.
    pub stretch: u32,
}

impl Workload {
    pub fn suits(&self, system: &System) -> bool {
        self.needs.is_none_or(|feature| system.features.contains(&feature))
    }

    pub fn is_slow(&self) -> bool {
        self.needs == Some(Feature::SharedDisk)
    }

    /// How it mostly holds its locks.
    pub fn access(&self) -> Access {
        if self.needs == Some(Feature::SharedMode) { Access::Shared } else { Access::Exclusive }
    }
}

const SAME: Workload = Workload {
    name: "same",
    run: same,
    needs: None,
    is_race: false,
    is_challenged: true,
    stretch: 1,
};
const TURNS: Workload = Workload { name: "turns", run: turns::<1>, ..SAME };
/// By default it outlasts hylock's `keep`, and fills its table.
const FRESH: Workload = Workload { name: "fresh", run: fresh, stretch: 6, ..SAME };
const JOIN: Workload =
    Workload { name: "join", run: join, needs: Some(Feature::Membership), ..SAME };
const MIX: Workload = Workload { is_challenged: false, ..SAME };
const CONTEND: Workload = Workload { name: "contend", run: contend, is_race: true, ..MIX };
const READERS: Workload =
    Workload { name: "readers", run: readers, needs: Some(Feature::SharedMode), ..CONTEND };

pub const PEERS: &[Workload] = &[
    SAME,
    TURNS,
    Workload { name: "turns-slow", needs: Some(Feature::SharedDisk), ..TURNS },
    FRESH,
    CONTEND,
    READERS,
    Workload { name: "readers-1%", run: readers_and_writers, ..READERS },
    Workload { name: "many", run: many, ..SAME },
    Workload { name: "cli", run: cli, needs: Some(Feature::Command), ..SAME },
    JOIN,
];

/// What hylock in sanlock's place has targets for.
pub const DROP_IN: &[Workload] = &[SAME, TURNS, FRESH, JOIN];

/// Reuse and hand-off, mixed.
pub const MANAGED: &[Workload] = &[
    Workload { name: "hand-off-0%", ..MIX },
    Workload { name: "hand-off-1%", run: turns::<100>, ..MIX },
    Workload { name: "hand-off-10%", run: turns::<10>, ..MIX },
    Workload { name: "hand-off-100%", run: turns::<1>, ..MIX },
];

pub fn all() -> impl Iterator<Item = &'static Workload> {
    PEERS.iter().chain(MANAGED)
}

fn repeat(host: &mut Host, mut operation: impl FnMut(&mut Host) -> Result<()>) -> Result<()> {
    while !host.meter.is_over() {
        operation(host)?;
    }
    Ok(())
}

/// One host takes one lock again and again.
fn same(host: &mut Host) -> Result<()> {
    host.lead(|host| repeat(host, |host| host.cycle(0, Access::Exclusive)))
}

/// Two hosts take one lock in strict turns, so many times in each.
fn turns<const EACH: usize>(host: &mut Host) -> Result<()> {
    let take_turn = |host: &mut Host| {
        (0..EACH).try_for_each(|_| host.cycle(0, Access::Exclusive))?;
        host.pass_turn()
    };
    if host.index == 0 {
        return host.lead(|host| {
            repeat(host, |host| take_turn(host).and_then(|()| host.await_turn()).map(drop))
        });
    }
    while host.await_turn()? {
        take_turn(host)?;
    }
    Ok(())
}

/// One host takes a different free lock each time, and leaves them all free.
fn fresh(host: &mut Host) -> Result<()> {
    host.lead(|host| {
        repeat(host, |host| {
            host.fresh_names(1).try_for_each(|it| host.cycle(it, Access::Exclusive))
        })?;
        host.settle()
    })
}

/// All want one lock all the time. Only changes of owner count.
fn contend(host: &mut Host) -> Result<()> {
    repeat(host, |host| host.cycle_if(0, Access::Exclusive, |has_changed_hands| has_changed_hands))
}

fn readers(host: &mut Host) -> Result<()> {
    repeat(host, |host| host.cycle(0, Access::Shared))
}

fn readers_and_writers(host: &mut Host) -> Result<()> {
    let mut count = host.index * 25;
    repeat(host, |host| {
        count += 1;
        host.cycle(0, if count.is_multiple_of(100) { Access::Exclusive } else { Access::Shared })
    })
}

/// The clients of one host take a burst of new locks between them, and then release them all.
fn many(host: &mut Host) -> Result<()> {
    host.lead(|host| {
        let mut clients = host.off_the_clock(|host| {
            let mut clients: Vec<_> =
                (0..CLIENTS).map(|_| host.locker.another()).collect::<Result<_>>()?;
            // Each has then started.
            for client in &mut clients {
                client.lock(0, Access::Exclusive).and_then(|_| client.unlock())?;
                client.take_overhead();
            }
            Ok(clients)
        })?;
        repeat(host, |host| {
            let names = host.fresh_names(BURST);
            let lock =
                |client: &mut dyn Locker, name| client.lock(name, Access::Exclusive).map(drop);
            let takings = share_out(&mut clients, names.clone(), lock)?;
            host.off_the_clock(|host| host.challenge(names.start))?;
            let releases = share_out(&mut clients, names, |client, _| client.unlock())?;
            let mut overhead = Duration::ZERO;
            for (taking, release) in takings.into_iter().zip(releases) {
                host.meter.count(taking.0 + release.0);
                overhead += taking.1 + release.1;
            }
            host.meter.pass(overhead / CLIENTS as u32);
            Ok(())
        })?;
        let started = Instant::now();
        drop(clients);
        host.meter.discount(started);
        host.settle()
    })
}

/// Has each client, on a thread of its own, do `call` for its share of the names. Returns each
/// call's latency and overhead.
fn share_out(
    clients: &mut [Box<dyn Locker>],
    names: std::ops::Range<Name>,
    call: fn(&mut dyn Locker, Name) -> Result<()>,
) -> Result<Vec<(Duration, Duration)>> {
    let work = |index: usize, client: &mut dyn Locker| -> Result<Vec<_>> {
        let time = |name| {
            let started = Instant::now();
            call(client, name)?;
            let overhead = client.take_overhead();
            Ok((started.elapsed().saturating_sub(overhead), overhead))
        };
        names.clone().skip(index).step_by(CLIENTS).map(time).collect()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (clients.iter_mut().enumerate())
            .map(|(index, client)| scope.spawn(move || work(index, &mut **client)))
            .collect();
        let shares = threads.into_iter().map(|thread| thread.join().expect("it does not panic"));
        Ok(shares.collect::<Result<Vec<_>>>()?.concat())
    })
}

/// One host runs `true` under a lock, with the system's own command.
fn cli(host: &mut Host) -> Result<()> {
    host.lead(|host| {
        host.off_the_clock(challenge_command)?;
        let mut names = COMMAND_NAMES.cycle();
        repeat(host, |host| {
            let mut command =
                host.off_the_clock(|host| host.locker.command(names.next().unwrap_or(1)))?;
            command.arg("/bin/true").stdin(Stdio::null()).stdout(Stdio::null());
            let started = Instant::now();
            let status = command.status()?;
            host.meter.record(started, Duration::ZERO);
            ensure!(status.success(), "{command:?}: {status}");
            Ok(())
        })
    })
}

/// Shows that the system's command holds its lock while it runs.
fn challenge_command(host: &mut Host) -> Result<()> {
    const SCRIPT: &str = r#": >"$0"; while [ -e "$0" ]; do /bin/sleep 0.01; done"#;
    let (name, flag) = (COMMAND_NAMES.end, host.folder.join("running"));
    let mut command = host.locker.command(name)?;
    command.args(["/bin/sh", "-c", SCRIPT]).arg(&flag).stdin(Stdio::null()).stdout(Stdio::null());
    let mut child = command.spawn()?;
    process::wait_for("the command", || Ok(std::fs::metadata(&flag)?))?;
    let verdict = host.challenge(name);
    std::fs::remove_file(&flag)?;
    child.wait()?;
    verdict
}

/// One host joins the others. Its leaving is off the clock.
fn join(host: &mut Host) -> Result<()> {
    host.lead(|host| {
        repeat(host, |host| {
            host.off_the_clock(|host| host.locker.leave())?;
            let started = Instant::now();
            host.locker.join()?;
            host.meter.record(started, host.locker.take_overhead());
            Ok(())
        })
    })
}
