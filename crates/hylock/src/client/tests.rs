//! Clients outlive an upgrade of the daemon, so these bytes never change.

use std::fmt::Debug;
use std::time::Duration;

use hylock_core::{
    Channel, Demand, Ending, Grant, Holder, HostId, Label, Lapse, Mode, Refusal, Value,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::wire::{self, ASK_MAX, Answer, Ask, Failure, Garbled, Order, Tell};
use crate::guard::Minder;
use crate::{Error, Peer, Stats};

fn asks() -> Vec<Ask<'static>> {
    let holder = Holder { pid: 7, label: Label::truncating("me") };
    let (name, mode) = ("job", Mode::Shared);
    let order = Order { name, mode, is_try: true, evicts: false, is_deadly: true, holder };
    let release = |ending| Ask::Release { id: 9, ending, wants_answer: true };
    let convert = |mode| Ask::Convert { id: 9, mode, is_try: false };
    let mut asks = vec![
        Ask::Hello { version: 1 },
        Ask::Open { wait_for_slot: true, minder: Some(Minder { pid: 7, parent: 8 }) },
        Ask::Lock { id: 300, order },
        Ask::SetValue { id: 9, value: Value::truncating("v") },
        Ask::Cancel { id: 9 },
        Ask::Withdraw { id: 9 },
        Ask::Sync { id: 9 },
        Ask::Peers { id: 9 },
        Ask::Stats { id: 9 },
        Ask::Replaced,
        Ask::Operate { verb: "go", body: b"on" },
    ];
    asks.extend([Ending::Normal, Ending::Abandoned, Ending::Unrepaired].map(release));
    asks.extend(Mode::ALL.map(convert));
    asks
}

fn tells() -> Vec<Tell> {
    use {Lapse::*, Refusal::*};
    let id = HostId { slot: 3, generation: 17 };
    let (mode, value) = (Mode::Exclusive, Value::truncating("v"));
    let grant = Grant { mode, token: 500, abandoned: true, value, ..Grant::default() };
    let peer = Peer {
        id,
        name: "ada".into(),
        is_online: true,
        sequence: 5,
        silence: Duration::new(1, 2),
        channel: Channel::Network,
        is_overloaded: false,
        application: vec![6],
    };
    let mut tells = vec![
        Tell::WaitingForSlot,
        Tell::Joined(id),
        Tell::Wanted { id: 9, demand: Demand::Waiting },
        Tell::Wanted { id: 9, demand: Demand::Eviction },
        Tell::Synced { id: 9 },
        Tell::Peers { id: 9, peers: vec![peer] },
        Tell::Stats { id: 9, stats: Stats { lock_reads: 1, joins: 2, ..Stats::default() } },
        Tell::Reply(Ok(vec![1])),
        Tell::Reply(Err("no".into())),
    ];
    let failures = [
        Failure::Other("no".into()),
        Failure::Limit { what: "locks".into(), limit: 4 },
        Failure::Lost(Paused),
        Failure::NoSlot { live: 1, crashed: vec![(2, "bob".into())], damaged: vec![3] },
        Failure::Storage("no".into()),
        Failure::Replaced,
    ];
    tells.extend(failures.map(|failure| Tell::Failed { id: 9, failure }));
    let refusals = [Busy, Deadlock, RowFull, Cancelled, BadName, NotSoleWriter, BadHandle, NoLease];
    let answers = [Answer::Granted(grant), Answer::ValueSet, Answer::Released].into_iter();
    let answers = answers.chain(refusals.map(Answer::Refused));
    tells.extend(answers.map(|answer| Tell::Answer { id: 9, answer }));
    let lapses = [Paused, StorageLost, Unwitnessed, JournalUnfinished, SlotTaken, RolledBack];
    let lapses = lapses.into_iter().chain([Broken, SpaceReplaced, GuardLost, DaemonLost, Evicted]);
    tells.extend(lapses.map(Tell::Lapsed));
    tells
}

fn framed(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::put(&mut bytes, message);
    bytes
}

fn line<T: Serialize + Deserialize<'static> + PartialEq + Debug>(message: &T) -> String {
    let mut bytes = &*framed(message).leak();
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(wire::take::<T>(&mut bytes, ASK_MAX).unwrap().as_ref(), Some(message));
    let text = format!("{message:?}");
    format!("{hex} {}\n", &text[..text.len().min(60)].trim_end())
}

#[test]
fn every_message_has_its_golden_bytes() {
    let lines: String = asks().iter().map(line).chain(tells().iter().map(line)).collect();
    let bytes = |text: &str| -> Vec<String> {
        text.lines().map(|line| line.split(' ').next().unwrap().into()).collect()
    };
    assert!(bytes(&lines) == bytes(include_str!("golden.txt")), "now they are:\n{lines}");
}

#[test]
fn a_frame_is_taken_only_when_whole_exact_and_within_the_limit() {
    fn take(mut bytes: &[u8], limit: usize) -> Result<Option<Ask<'_>>, Garbled> {
        wire::take(&mut bytes, limit)
    }
    for ask in asks() {
        let mut bytes = framed(&ask);
        assert!((0..bytes.len()).all(|cut| take(&bytes[..cut], ASK_MAX) == Ok(None)));
        assert_eq!(take(&bytes[..4], bytes.len() - 5), Err(Garbled));
        bytes[0] += 1;
        bytes.push(0);
        assert_eq!(take(&bytes, ASK_MAX), Err(Garbled));
    }
}

#[test]
fn a_read_that_fails_in_the_daemon_is_blamed_on_the_storage() {
    let told = |errno| {
        Failure::from(Error::io("read it", errno)).into_error("socket".as_ref(), "space".as_ref())
    };
    assert!(matches!(told(Errno::IO), Error::Storage { .. }));
    assert!(matches!(told(Errno::MFILE), Error::Daemon { .. }));
}
