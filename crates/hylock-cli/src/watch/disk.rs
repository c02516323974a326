//! Events with no daemon: the differences between one look at the disk and the next.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Instant, SystemTime};

use hylock::admin::{self, Claimant, HostStatus, LockStatus, Status};
use hylock_daemon::observatory::Event;

use crate::lookout;

/// Each lockspace has a thread, so that one that hangs silences no other. While the output is
/// slow they wait, and the next look shows what has changed meanwhile.
pub fn changes(spaces: Vec<PathBuf>) -> io::Result<Receiver<Vec<Event>>> {
    let (sender, receiver) = sync_channel(0);
    for space in spaces {
        let (space, sender) = (std::path::absolute(space)?, sender.clone());
        std::thread::Builder::new().spawn(move || follow(&space, &sender))?;
    }
    Ok(receiver)
}

fn follow(space: &Path, sender: &SyncSender<Vec<Event>>) {
    let (mut last, mut is_failing): (Option<Status>, _) = (None, false);
    loop {
        let began = Instant::now();
        let look = admin::status(space);
        let took = began.elapsed();
        let was_failing = std::mem::replace(&mut is_failing, look.is_err());
        let mut events = Vec::new();
        match look {
            Ok(now) => {
                if last.is_none() || was_failing {
                    let source = "the disk, which shows no hold much shorter than a beat";
                    events.push(Event::saying("watching", source));
                }
                events.extend(last.iter().flat_map(|before| differences(before, &now)));
                last = Some(now);
            }
            Err(_) if was_failing => {}
            Err(error) => events.push(Event::saying("disconnected", error.to_string())),
        }
        events.iter_mut().for_each(|it| it.space = Some(space.to_string_lossy().into()));
        if sender.send(events).is_err() {
            return;
        }
        let timings = last.as_ref().map(|it| it.superblock.timings).unwrap_or_default();
        std::thread::sleep(lookout::rest(timings.beat, took));
    }
}

fn differences(before: &Status, after: &Status) -> Vec<Event> {
    let now = SystemTime::now();
    let mut events = Vec::new();
    // A slot that is being joined for the first time is listed, and has no host yet.
    for host in after.hosts.iter().filter(|it| it.state != admin::HostState::Unused) {
        let was = before.hosts.binary_search_by_key(&host.slot, |it| it.slot).ok();
        let summary = |it: &HostStatus| (it.generation, state(it));
        if was.map(|at| summary(&before.hosts[at])) != Some(summary(host)) {
            let (slot, state) = (Some(host.slot), Some(state(host).into()));
            events.push(Event {
                host: Some(host.name.clone()),
                slot,
                state,
                ..Event::at(now, "host")
            });
        }
    }
    let names: BTreeSet<_> = before.locks.iter().chain(&after.locks).map(|it| &it.name).collect();
    for name in names {
        let [was, is] = [before, after].map(|status| {
            let at = status.locks.binary_search_by(|it| it.name.cmp(name));
            at.ok().map(|at| &status.locks[at])
        });
        let [held, holds] = [was, is].map(|it| it.map_or(&[][..], |it| &it.holders));
        let [waited, waits] = [was, is].map(|it| it.map_or(&[][..], |it| &it.waiters));
        let abandoned = Some(is.is_some_and(|it: &LockStatus| it.is_abandoned));
        let event = |kind, it: &Claimant| Event {
            lock: Some(name.clone()),
            mode: Some(it.mode.to_string()),
            host: Some(it.host.clone()),
            slot: Some(it.slot),
            pid: it.pid,
            command: it.pid.map(|_| it.label.clone()),
            ..Event::at(now, kind)
        };
        events.extend(without(held, holds).map(|it| Event { abandoned, ..event("released", it) }));
        events.extend(without(holds, held).map(|it| Event { abandoned, ..event("granted", it) }));
        events.extend(without(waits, waited).map(|it| event("requested", it)));
    }
    events
}

fn state(host: &HostStatus) -> &'static str {
    match host.state {
        admin::HostState::Live if host.is_overloaded => "overloaded",
        state => state.name(),
    }
}

fn without<'a>(these: &'a [Claimant], those: &'a [Claimant]) -> impl Iterator<Item = &'a Claimant> {
    let key = |it: &Claimant| (it.slot, it.mode, it.pid);
    these.iter().filter(move |this| !those.iter().any(|that| key(this) == key(that)))
}
