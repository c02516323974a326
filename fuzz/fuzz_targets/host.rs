//! A member never panics, and can still leave, whatever it reads and hears.

#![no_main]

use std::time::Duration;

use arbitrary::Arbitrary;
use hylock_core::format::{CellHeader, CellSector};
use hylock_core::{Action, Ending, HostId, Message, Mode, Says, Slot, Value};
use hylock_fuzz::samples::{self, land};
use hylock_fuzz::solo::{PEERS, Solo, host_with_peers};
use hylock_fuzz::{Spoil, pick};

/// The sample cell speaks of the first.
const NAMES: [&str; 2] = ["vm", "other"];
const SLOTS: [Slot; 4] = [PEERS[0], PEERS[1], 0, 2];

#[derive(Arbitrary, Debug)]
enum Event<'a> {
    Lock { name: u8, mode: u8, is_try: bool },
    Convert { handle: u8, mode: u8, is_try: bool },
    SetValue { handle: u8 },
    Cancel { handle: u8 },
    Release { handle: u8, abandons: bool },
    Hear { slot: u8, message: &'a [u8] },
    // Under the name and the number of the last request sent.
    Answer { time: u64, says: &'a [u8] },
    CloseLink { slot: u8 },
    // A whole cell with a claim and a value.
    Stake { slot: u8 },
    Cell { slot: u8, is_second: bool, spoil: Spoil },
    Mark(Spoil),
    Heartbeat { slot: u8, spoil: Spoil },
    Verdict { slot: u8, spoil: Spoil },
    EndIo { fails: bool },
    Wait(u8),
}

libfuzzer_sys::fuzz_target!(|events: Vec<Event<'_>>| {
    let (mut solo, layout) = (host_with_peers(), samples::superblock().layout());
    let mut handles = vec![solo.lock(NAMES[0], Mode::Null, false)];
    let row = layout.row(0);
    for event in events {
        let Solo { host, disk, now, .. } = &mut solo;
        let (now, mode_of) = (*now, |mode| pick(&Mode::ALL, mode));
        let peer = |slot| HostId { slot: pick(&SLOTS, slot), generation: 1 };
        match event {
            Event::Lock { name, mode, is_try } => {
                handles.push(solo.lock(pick(&NAMES, name), mode_of(mode), is_try));
            }
            Event::Convert { handle, mode, is_try } => {
                host.convert(now, pick(&handles, handle), mode_of(mode), is_try);
            }
            Event::SetValue { handle } => {
                host.set_value(now, pick(&handles, handle), Value::truncating("v"));
            }
            Event::Cancel { handle } => host.cancel(now, pick(&handles, handle)),
            Event::Release { handle, abandons } => {
                let ending = if abandons { Ending::Abandoned } else { Ending::Normal };
                host.release(now, pick(&handles, handle), ending);
            }
            Event::Hear { slot, message } => {
                if let Ok(message) = postcard::from_bytes(message) {
                    host.handle_message(now, peer(slot), message);
                }
            }
            Event::Answer { time, says } => {
                if let Ok(says) = postcard::from_bytes(says) {
                    answer(&mut solo, time, says);
                }
            }
            Event::CloseLink { slot } => host.handle_link_closed(now, peer(slot)),
            Event::Stake { slot } => {
                let sample = samples::cell_sector();
                let header = CellHeader { follows: 0, ..sample.header };
                land(disk, CellSector { header, ..sample }.write(&row, peer(slot).slot, 0));
            }
            Event::Cell { slot, is_second, spoil } => {
                spoil.apply_at(disk, row.sector(peer(slot).slot, is_second.into()));
            }
            Event::Mark(spoil) => spoil.apply_at(disk, row.mark(0)),
            Event::Heartbeat { slot, spoil } => {
                spoil.apply_at(disk, layout.heartbeat(peer(slot).slot));
            }
            Event::Verdict { slot, spoil } => spoil.apply_at(disk, layout.verdict(peer(slot).slot)),
            Event::EndIo { fails } => drop(solo.end_io(!fails)),
            Event::Wait(it) => solo.wait(Duration::from_millis(pick(&[0, 1, 100, 1000, 5000], it))),
        }
    }

    handles.into_iter().for_each(|handle| solo.host.release(solo.now, handle, Ending::Normal));
    solo.host.leave(solo.now);
    (0..20).for_each(|_| solo.wait(Duration::from_millis(500)));
    assert!(solo.said.contains(&Action::Ended(Ok(()))), "{:?}", solo.said);
});

fn answer(solo: &mut Solo, time: u64, says: Says) {
    if let Some((from, name, request)) = solo.last_request() {
        let stamp = hylock_core::Stamp { pulse: time, version: time };
        solo.host.handle_message(solo.now, from, Message::Lock { name, request, time, stamp, says });
    }
}
