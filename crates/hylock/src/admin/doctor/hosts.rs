//! What the other hosts show: that their writes arrive, that they can be reached, and the room left.

use std::time::Duration;

use hylock_core::{Channel, HostId, Slot, Standing};

use super::super::watch::Watch;
use super::super::{HostState, HostStatus, Occupant};
use super::{Check, Exam, Finding};
use crate::{Error, Result, clock, links};

pub(super) const VISIBILITY: Check = Check("visibility");
const PEERS: Check = Check("peers");

const POLL: Duration = Duration::from_millis(50);
/// The longest that a doctor is busy with anything but the storage: one round of calls to peers.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const CALLS_AT_ONCE: usize = 128;

/// Gives the number of free slots.
pub(super) fn examine(exam: &Exam, watch: &mut Watch<'_>) -> Result<usize> {
    let members = with_standing(watch, &[Standing::Unproven, Standing::Pulsing]);
    let members: Vec<_> = members.into_iter().filter_map(|slot| host_in(watch, slot)).collect();
    watch_pulses(exam, watch, &members)?;
    let moving = with_standing(watch, &[Standing::Pulsing]);
    let mut still = unmoved(watch, &members);
    // Leaving is a write too.
    let has_seen_writes = still.len() < members.len();
    still.retain(|&slot| !has_seen_writes || !is_off_disk(watch, slot));
    let list = |slots: &[Slot]| Occupant::list(&watch.occupants(slots.iter().copied()));
    if !moving.is_empty() {
        exam.say(VISIBILITY.ok(format!("this machine sees the writes of {}", list(&moving))));
    } else if still.is_empty() && !exam.options.pair {
        exam.say(VISIBILITY.note(
            "no other host is running, so nothing shows that this storage is shared",
            "run `hylock doctor --pair` on two machines",
        ));
    }
    if !still.is_empty() {
        let text = format!("no heartbeat comes from {}", list(&still));
        let if_dead = "if it is down, `hylock forget` frees its slot";
        exam.say(match has_seen_writes {
            true => VISIBILITY.warning(text, if_dead),
            false => VISIBILITY.failure(
                text,
                format!("if it is running, this path is a copy or has a cache; {if_dead}"),
            ),
        });
    }
    call_peers(exam, watch, &moving)?;
    let hosts: Vec<_> = watch.slots().map(|slot| HostStatus::of(watch, slot)).collect();
    let free = hosts.iter().filter(|host| host.is_slot_free()).count();
    let crashed = hosts.iter().filter(|host| host.state == HostState::Broken).count();
    exam.say(slots(hosts.len(), free, crashed));
    Ok(free)
}

fn with_standing(watch: &Watch<'_>, standings: &[Standing]) -> Vec<Slot> {
    watch.slots().filter(|&slot| standings.contains(&watch.roster.standing(slot))).collect()
}

fn host_in(watch: &Watch<'_>, slot: Slot) -> Option<HostId> {
    Some(HostId { slot, generation: watch.roster.heartbeat(slot)?.generation })
}

/// The slots of those of `members` that have been seen neither to pulse nor to go.
fn unmoved(watch: &Watch<'_>, members: &[HostId]) -> Vec<Slot> {
    let is_unmoved = |host: &&HostId| {
        matches!(watch.roster.standing(host.slot), Standing::Unproven | Standing::Dead)
            && host_in(watch, host.slot) == Some(**host)
    };
    members.iter().filter(is_unmoved).map(|host| host.slot).collect()
}

fn is_off_disk(watch: &Watch<'_>, slot: Slot) -> bool {
    watch.roster.heartbeat(slot).is_some_and(|it| it.pace.channel == Channel::Network)
}

/// Watches until each of `members` has written, or should have. One that beats over the network
/// seldom writes, and is waited for only while there is no other sign.
fn watch_pulses(exam: &Exam, watch: &mut Watch<'_>, members: &[HostId]) -> Result<()> {
    let (timings, began) = (watch.superblock.timings, clock::now());
    loop {
        let unseen = unmoved(watch, members);
        let limit = |&slot: &Slot| match is_off_disk(watch, slot) {
            false => timings.lease,
            true if unseen.len() == members.len() => timings.longest_pulse_gap() + timings.lease,
            true => Duration::ZERO,
        };
        if clock::now() - began >= unseen.iter().map(limit).max().unwrap_or_default() {
            return Ok(());
        }
        look_again(exam, watch)?;
    }
}

pub(super) fn look_again(exam: &Exam, watch: &mut Watch<'_>) -> Result<()> {
    exam.go_on()?;
    std::thread::sleep((watch.superblock.timings.beat / 4).clamp(POLL, POLL * 10));
    watch.look()
}

pub(super) fn call_peers(exam: &Exam, watch: &mut Watch<'_>, slots: &[Slot]) -> Result<()> {
    let (mut reached, mut missed) = (Vec::new(), Vec::new());
    for round in slots.chunks(CALLS_AT_ONCE) {
        exam.go_on()?;
        let peers = round.iter().filter_map(|&slot| Some((slot, watch.roster.heartbeat(slot)?)));
        let contacts: Vec<_> = peers.map(|(slot, it)| (slot, it.profile.contact.clone())).collect();
        let answers = std::thread::scope(|scope| {
            let calls = contacts.iter().map(|(_, contact)| {
                std::thread::Builder::new()
                    .spawn_scoped(scope, || links::probe(contact, LONGEST_PAUSE))
            });
            let calls = calls.collect::<std::io::Result<Vec<_>>>()?;
            Ok(Vec::from_iter(calls.into_iter().map(|call| call.join().expect("a probe ends"))))
        });
        let answers =
            answers.map_err(|cause: std::io::Error| Error::io("start a thread", cause))?;
        for ((slot, contact), answer) in contacts.into_iter().zip(answers) {
            match answer {
                Ok(()) => reached.push(slot),
                Err(why) => missed.push((slot, contact, why)),
            }
        }
    }
    if !reached.is_empty() {
        exam.say(PEERS.ok(format!("reached {}", Occupant::list(&watch.occupants(reached)))));
    }
    watch.look()?;
    for (slot, contact, why) in missed {
        let host = watch.occupant(slot);
        let is_same = watch.roster.heartbeat(slot).is_some_and(|it| it.profile.contact == contact);
        if !is_same || watch.roster.standing(slot) != Standing::Pulsing {
            continue;
        }
        let cost = "locks pass to and from it slowly, and it cannot be a witness";
        exam.say(match contact.addresses.is_empty() {
            true => PEERS.note(format!("{host} does without the network"), cost),
            false => PEERS.warning(
                format!("cannot reach {host} ({why}): {cost}"),
                "give it a reachable address and a fixed port with --listen, and open that port",
            ),
        });
    }
    Ok(())
}

fn slots(all: usize, free: usize, crashed: usize) -> Finding {
    let check = Check("slots");
    let mut text = format!("{free} of {all} are free");
    let mut help = "stop the hosts, and format again with more --hosts";
    if crashed > 0 {
        text += &format!(", and crashed hosts hold back {crashed}");
        help = "once a crashed machine is off or has restarted, `hylock forget` frees its slot";
    }
    match free {
        0 => check.failure(text, help),
        _ if free == 1 || free * 8 < all => check.warning(text, help),
        _ if crashed > 0 => check.note(text, help),
        _ => check.ok(text),
    }
}
