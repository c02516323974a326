//! Two doctors test what every lock rests on: of two hosts that each write and then read, at least
//! one sees the other's write.
//!
//! Each counts up in the value of its own lock, and reads the other's after every write. With each
//! count it publishes what the read after the last one showed. That is enough for either to find two
//! writes that missed each other, with no clock and no network, and sound storage never shows any.

use std::time::Duration;

use hylock_core::format::Heartbeat;
use hylock_core::{HostId, Slot, Standing};
use serde::{Deserialize, Serialize};

use super::super::reader::Reader;
use super::super::rows::Row;
use super::super::watch::Watch;
use super::{Check, Exam, hosts, lock_name};
use crate::disk::Disk;
use crate::{Lock, Result, clock};

pub(super) const CHECK: Check = Check("pair");
/// In the heartbeat of a doctor that waits for another.
pub(super) const BADGE: &[u8] = b"hylock doctor 1";

/// How many of the other's writes each must see arrive.
const ROUNDS: u32 = 50;
/// Leaves the storage to its hosts most of the time.
const PAUSE: Duration = Duration::from_millis(1);
const HELP: &str = "the two paths lead to different copies of the lockspace, or one has a cache: \
                    use neither until this test passes";

/// One doctor's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Card {
    from: HostId,
    to: HostId,
    count: u32,
    /// The other's count, as read after the write before this one.
    seen: u32,
    /// Once it is sure.
    is_sound: Option<bool>,
    /// Whether it has read the other's conclusion.
    has_heard: bool,
}

/// One doctor's side of the test.
struct Side {
    card: Card,
    /// The other's count, as read after each of this side's writes.
    seen: Vec<u32>,
    arrivals: u32,
    /// The other's conclusion.
    heard: Option<bool>,
}

impl Side {
    fn new(from: HostId, to: HostId) -> Side {
        let card = Card { from, to, count: 1, seen: 0, is_sound: None, has_heard: false };
        Side { card, seen: Vec::new(), arrivals: 0, heard: None }
    }

    /// Takes what a read showed after `card` had been written, and makes the next card. Gives the
    /// result once neither side needs any more from the other.
    fn observe(&mut self, other: Option<Card>) -> Option<bool> {
        let result = self.card.is_sound.zip(self.heard).map(|(mine, theirs)| mine && theirs);
        if result.is_some() && other.is_none_or(|other| other.has_heard) {
            return result;
        }
        // Once the other has come, only a torn read shows nothing, and that proves nothing.
        let count = other.map_or(if self.arrivals == 0 { 0 } else { u32::MAX }, |it| it.count);
        self.arrivals += u32::from(other.is_some() && self.seen.last() != Some(&count));
        self.seen.push(count);
        self.card = Card { count: self.card.count + 1, seen: count, ..self.card };
        let other = other?;
        // Its read after its previous write missed this side's write number `other.seen + 1`. So
        // the read after that one must have shown its previous write.
        let previous = other.count.saturating_sub(1);
        let is_crossed = self.seen.get(other.seen as usize).is_some_and(|&seen| seen < previous);
        if is_crossed || other.is_sound == Some(false) {
            self.card.is_sound = Some(false);
        } else if self.arrivals >= ROUNDS {
            self.card.is_sound.get_or_insert(true);
        }
        self.heard = other.is_sound;
        self.card.has_heard = self.heard.is_some();
        None
    }
}

pub(super) fn examine(
    exam: &Exam,
    disk: &Disk,
    watch: &mut Watch<'_>,
    me: HostId,
    lock: &mut Lock,
) -> Result<()> {
    let wait = exam.options.wait;
    let Some((slot, heartbeat)) = meet(exam, watch, me)? else {
        let text = format!("no other doctor appeared in {wait:?}");
        exam.say(CHECK.failure(text, format!("if one was running with --pair, {HELP}")));
        return Ok(());
    };
    let (other, name) = (HostId { slot, generation: heartbeat.generation }, watch.occupant(slot));
    let (layout, others_lock) = (watch.superblock.layout(), lock_name(slot).into_bytes());
    let (mut reader, mut side) = (Reader::new(disk)?, Side::new(me, other));
    let mut last_arrival = (0, clock::now());
    let is_sound = loop {
        exam.go_on()?;
        lock.set_value(postcard::to_stdvec(&side.card).expect("a card is plain data"))?;
        let row = Row::read(&mut reader, &layout, layout.row_of(&others_lock))?;
        let value = row.locks.get(&others_lock).map(|entries| &entries.facts.value);
        let card = value.and_then(|value| postcard::from_bytes::<Card>(value).ok());
        if let Some(is_sound) = side.observe(card.filter(|it| (it.from, it.to) == (other, me))) {
            break is_sound;
        }
        if side.arrivals != last_arrival.0 {
            last_arrival = (side.arrivals, clock::now());
        } else if clock::now() - last_arrival.1 > wait {
            let text = format!("the doctor {name} has not answered for {wait:?}");
            exam.say(CHECK.failure(text, format!("if it ran on, and with no third, {HELP}")));
            return Ok(());
        }
        std::thread::sleep(PAUSE);
    };
    let (mine, theirs) =
        (watch.roster.heartbeat(me.slot).map(|it| &it.profile), &heartbeat.profile);
    let is_neighbour = mine.is_some_and(|mine| {
        let network = mine.contact.network;
        mine.machine == theirs.machine || (network != 0 && network == theirs.contact.network)
    });
    let text = format!("this doctor and {name} saw each other's writes at once, {ROUNDS} times");
    exam.say(match (is_sound, is_neighbour) {
        (false, _) => CHECK.failure(
            format!("this doctor and {name} each missed a write that the other had finished"),
            HELP,
        ),
        (true, true) => CHECK.warning(format!("{text}, but on one machine"), "run it on two"),
        (true, false) => CHECK.ok(text),
    });
    Ok(())
}

fn meet(exam: &Exam, watch: &mut Watch<'_>, me: HostId) -> Result<Option<(Slot, Heartbeat)>> {
    let began = clock::now();
    let known: Vec<_> = watch.slots().map(|slot| watch.roster.standing(slot)).collect();
    exam.say(CHECK.note(
        format!("waiting up to {:?} for another doctor", exam.options.wait),
        "run `hylock doctor --pair` on one other machine now",
    ));
    while clock::now() - began < exam.options.wait {
        hosts::look_again(exam, watch)?;
        let is_running = |&slot: &Slot| watch.roster.standing(slot) == Standing::Pulsing;
        let others = watch.slots().filter(|&slot| slot != me.slot).filter(is_running);
        let mut others = others.filter_map(|slot| Some((slot, watch.roster.heartbeat(slot)?)));
        if let Some((slot, heartbeat)) = others.find(|(_, it)| *it.profile.application == *BADGE) {
            let heartbeat = heartbeat.clone();
            if known[usize::from(slot)] != Standing::Pulsing {
                hosts::call_peers(exam, watch, &[slot])?;
            }
            return Ok(Some((slot, heartbeat)));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Interleaves the writes and reads of two sides by `seed`. Each reads the disk as it was its
    /// `lag` of steps ago.
    fn results(mut seed: u64, lags: [usize; 2]) -> [bool; 2] {
        let [a, b] = [0, 1].map(|slot| HostId { slot, generation: 1 });
        let (mut sides, mut results) = ([Side::new(a, b), Side::new(b, a)], [None; 2]);
        let (mut history, mut has_written) = (vec![[None; 2]], [false; 2]);
        while results.contains(&None) {
            assert!(history.len() < 100_000, "the test does not end");
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let (me, mut disk) = ((seed >> 63) as usize, history[history.len() - 1]);
            if results[me].is_some() {
                disk[me] = None;
            } else if has_written[me] {
                let view = history[(history.len() - 1).saturating_sub(lags[me])];
                results[me] = sides[me].observe(view[1 - me]);
            } else {
                disk[me] = Some(sides[me].card);
            }
            has_written[me] ^= true;
            history.push(disk);
        }
        results.map(Option::unwrap)
    }

    #[test]
    fn both_pass_on_sound_storage_and_both_fail_if_either_reads_late() {
        for seed in 0..300 {
            assert_eq!(results(seed, [0, 0]), [true; 2], "seed {seed}");
            for lags in [[8, 0], [0, 100], [8, 8]] {
                assert_eq!(results(seed, lags), [false; 2], "seed {seed}, lags {lags:?}");
            }
        }
    }
}
