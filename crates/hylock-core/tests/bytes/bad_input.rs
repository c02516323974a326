//! Bytes from a disk or a peer earn an error, never a panic, even under a sound checksum.

use std::time::Duration;

use hylock_core::format::*;
use hylock_core::{
    Action, Ending, HostId, Instant, Io, Lapse, Message, Mode, Refusal, Roster, Slot, Standing,
    Step, Stopper, Value, forget,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::any;
use crate::samples::{self, Kind, blank, land, scribble};
use crate::solo::{PEERS, Solo, host_with_peers};

type Scribbles = Vec<(usize, Vec<u8>)>;

const NAMES: [&str; 2] = ["a", "b"];

fn noise() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(any::<u8>(), 0..64), vec(any::<u8>(), 512), vec(0..4u8, 0..64)]
}

/// Scribbles on the sector at `offset`, which stays sound unless it is to be torn.
fn spoil(disk: &mut [u8], offset: u64, scribbles: &Scribbles, is_torn: bool) {
    let sector = &mut disk[offset as usize..][..512];
    scribble(sector, scribbles);
    sector[0] ^= u8::from(is_torn);
}

/// A host has joined slot 0, and then `spoils` have befallen the sectors of the first two slots.
fn spoilt(spoils: &[(Index, Scribbles, bool)]) -> Solo {
    let (mut solo, layout) = (Solo::joined(samples::superblock()), samples::superblock().layout());
    let of_slot = |slot| {
        let admissions = Knock::ALL.map(|knock| layout.admission(slot, knock));
        [layout.heartbeat(slot), layout.heartbeat(slot), layout.verdict(slot)]
            .into_iter()
            .chain(admissions)
    };
    let sectors: Vec<_> = (0..2).flat_map(of_slot).collect();
    for (index, scribbles, is_torn) in spoils {
        spoil(&mut solo.disk, *index.get(&sectors), scribbles, *is_torn);
    }
    solo
}

fn spoils() -> impl Strategy<Value = Vec<(Index, Scribbles, bool)>> {
    vec((any::<Index>(), any::scribbles(), prop::bool::weighted(0.2)), 0..8)
}

#[derive(Clone, Debug)]
enum Event {
    Lock(&'static str, Mode, bool),
    Convert(Index, Mode, bool),
    SetValue(Index),
    Release(Index, Ending),
    Hear(HostId, Message),
    /// A peer echoes the number of the last request sent to it.
    Answer(Message),
    Cell(Slot, usize, CellHeader, Vec<(&'static str, Entry)>, Scribbles),
    Heartbeat(Slot, Scribbles),
    Verdict(Slot, Verdict),
    Spoil(Index, Scribbles, bool),
    EndIo(bool),
    Wait(u64),
}

fn event() -> impl Strategy<Value = Event> {
    let (name, slot) = (|| select(&NAMES[..]), || select(&[0, 1, 1, 1, 2, 9][..]));
    let message = || any::message(prop_oneof![9 => name().prop_map(Vec::from), 1 => noise()]);
    let from = (
        prop_oneof![9 => slot(), 1 => any::<Slot>()],
        prop_oneof![9 => Just(1), 1 => any::number()],
    );
    // Mostly a peer's own generation, and the one version of a cell that is whole.
    let whole =
        (any::counter(), any::counter(), any::counter()).prop_map(|(clock, version, dead)| {
            CellHeader { generation: 1, clock, version, follows: 0, dead }
        });
    let header = prop_oneof![3 => whole, 1 => any::cell_header()];
    let scribbles = prop_oneof![3 => Just(Vec::new()), 1 => any::scribbles()];
    let cell =
        (slot(), select(&[0, 0, 0, 1][..]), header, vec((name(), any::entry(1)), 0..5), scribbles);
    prop_oneof![
        4 => (name(), any::mode(), any::<bool>()).prop_map(|(a, b, c)| Event::Lock(a, b, c)),
        1 => (any::<Index>(), any::mode(), any::<bool>())
            .prop_map(|(a, b, c)| Event::Convert(a, b, c)),
        1 => any::<Index>().prop_map(Event::SetValue),
        2 => (any::<Index>(), select(&[Ending::Normal, Ending::Abandoned][..]))
            .prop_map(|(index, ending)| Event::Release(index, ending)),
        4 => (from, message())
            .prop_map(|((slot, generation), it)| Event::Hear(HostId { slot, generation }, it)),
        2 => message().prop_map(Event::Answer),
        3 => cell.prop_map(|(a, b, c, d, e)| Event::Cell(a, b, c, d, e)),
        1 => (select(&PEERS[..]), any::scribbles()).prop_map(|(a, b)| Event::Heartbeat(a, b)),
        1 => (select(&PEERS[..]), any::verdict()).prop_map(|(a, b)| Event::Verdict(a, b)),
        1 => (any::<Index>(), any::scribbles(), any::<bool>())
            .prop_map(|(a, b, c)| Event::Spoil(a, b, c)),
        4 => prop::bool::weighted(0.9).prop_map(Event::EndIo),
        4 => select(&[0, 1, 100, 1000, 5000][..]).prop_map(Event::Wait),
    ]
}

/// Plays the events to a member, and then has it leave. Returns all that it said.
fn play(events: Vec<Event>) -> Vec<Action> {
    let (mut solo, layout) = (host_with_peers(), samples::superblock().layout());
    let mut handles = vec![solo.lock("a", Mode::Null, false)];
    for event in events {
        let now = solo.now;
        match event {
            Event::Lock(name, mode, is_try) => handles.push(solo.lock(name, mode, is_try)),
            Event::Convert(it, mode, is_try) => {
                solo.host.convert(now, *it.get(&handles), mode, is_try)
            }
            Event::SetValue(it) => {
                solo.host.set_value(now, *it.get(&handles), Value::truncating("v"))
            }
            Event::Release(it, ending) => solo.host.release(now, *it.get(&handles), ending),
            Event::Hear(from, message) => solo.host.handle_message(now, from, message),
            Event::Answer(message) => answer(&mut solo, message),
            Event::Cell(slot, index, header, entries, scribbles) => {
                let entries =
                    entries.iter().map(|(name, entry)| (name.as_bytes(), *entry)).collect();
                land(
                    &mut solo.disk,
                    CellSector { header, entries }.write(&layout.row(0), slot, index),
                );
                spoil(&mut solo.disk, layout.row(0).sector(slot, index), &scribbles, false);
            }
            Event::Heartbeat(slot, it) => spoil(&mut solo.disk, layout.heartbeat(slot), &it, false),
            Event::Verdict(slot, verdict) => land(&mut solo.disk, verdict.write(&layout, slot)),
            Event::Spoil(index, scribbles, is_torn) => {
                let sector = index.index(solo.disk.len() / 512) as u64;
                spoil(&mut solo.disk, sector * 512, &scribbles, is_torn);
            }
            Event::EndIo(succeeds) => drop(solo.end_io(succeeds)),
            Event::Wait(milliseconds) => solo.wait(Duration::from_millis(milliseconds)),
        }
    }
    handles.into_iter().for_each(|handle| solo.host.release(solo.now, handle, Ending::Normal));
    solo.host.leave(solo.now);
    (0..20).for_each(|_| solo.wait(Duration::from_millis(500)));
    solo.said
}

fn answer(solo: &mut Solo, message: Message) {
    let asked = solo.last_request();
    if let (Some((from, name, request)), Message::Lock { time, stamp, says, .. }) = (asked, message)
    {
        solo.host.handle_message(
            solo.now,
            from,
            Message::Lock { name, request, time, stamp, says },
        );
    }
}

proptest! {
    #![proptest_config(any::cases(256))]

    #[test]
    fn noise_is_never_a_sector(bytes in noise(), start: u64) {
        let layout = samples::superblock().layout();
        prop_assert!(Kind::ALL.iter().all(|kind| kind.decode(&layout, &bytes).is_err()));
        prop_assert!(Heartbeat::decode(&layout, 0, (start, &bytes)).is_err());
        prop_assert!(Superblock::decode(&bytes).is_err());
        prop_assert!(forget(&layout, 0, &bytes).is_err());
        let (now, mut roster) = (Instant::default(), Roster::new(samples::superblock()));
        prop_assert!(roster.observe(now, now, &bytes).is_err());

        let image = RowImage { layout: layout.row(0), band: 0, bytes: &bytes };
        prop_assert!(!image.is_whole() && image.cells().all(|cell| cell.damage().is_some()));
    }

    #[test]
    fn a_sound_sector_with_any_body_is_read_or_malformed(scribbles in any::scribbles()) {
        let superblock = samples::superblock();
        for kind in Kind::ALL {
            let mut sector = kind.sample(&superblock);
            scribble(&mut sector, &scribbles);
            let decoded = kind.decode(&superblock.layout(), &sector);
            prop_assert!(matches!(decoded, Ok(()) | Err(Damage::Malformed)), "{kind:?}");
        }
    }

    #[test]
    fn a_superblock_that_is_believed_can_be_used(scribbles in any::scribbles()) {
        let mut bytes = samples::superblock().encode()[..512].to_vec();
        scribble(&mut bytes, &scribbles);
        bytes[..4].copy_from_slice(b"hylo");
        let checksum = crc32c::crc32c(&[&bytes[..12], &bytes[16..]].concat());
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());

        if let Ok(superblock) = Superblock::decode(&bytes) {
            let layout = superblock.layout();
            prop_assert!(layout.length() > SUPERBLOCKS_LENGTH as u64);
            prop_assert!(layout.row_of(b"vm") <= layout.row_count());
            prop_assert!(superblock.timings.death() > superblock.timings.lease);
            prop_assert_eq!(Superblock::decode(&superblock.encode()), Ok(superblock));
        } else {
            prop_assert!(!scribbles.is_empty());
        }
    }

    #[test]
    fn any_bytes_from_a_peer_are_a_message_or_an_error(
        message in any::message(any::name()),
        (at, junk) in (any::<Index>(), noise()),
    ) {
        let mut bytes = postcard::to_stdvec(&message).unwrap();
        let at = at.index(bytes.len());
        bytes[at..].iter_mut().zip(&junk).for_each(|(old, new)| *old = *new);
        for message in [bytes, junk].iter().flat_map(|it| postcard::from_bytes::<Message>(it)) {
            prop_assert!(!message.to_string().contains(char::is_control));
            let mut solo = host_with_peers();
            solo.host.handle_message(solo.now, HostId { slot: 1, generation: 1 }, message);
            solo.settle();
            prop_assert_eq!(solo.grants().count(), 0);
        }
    }

    #[test]
    fn a_roster_never_forgets_that_a_host_has_ended(
        scans in vec((spoils(), any::<Index>()), 1..4),
    ) {
        let mut roster = Roster::new(samples::superblock());
        let hosts = [0, 1, Slot::MAX].map(|slot| HostId { slot, generation: 1 });
        for (count, (spoils, cut)) in (0..).zip(scans) {
            let had_ended = hosts.map(|host| roster.has_ended(host));
            let (now, disk) = (Instant(count * 100_000_000_000), spoilt(&spoils).disk);
            prop_assert_eq!(roster.observe(now, now, &disk), Ok(()));
            prop_assert_eq!(roster.standing(2), Standing::Unused);
            prop_assert_eq!(roster.mark_of_damage(0) > 0, roster.latest(0).generation > 0);
            prop_assert_eq!(roster.observe(now, now, &disk[..512 + cut.index(20_000)]), Ok(()));
            for (host, had_ended) in hosts.into_iter().zip(had_ended) {
                prop_assert!(!had_ended || roster.has_ended(host));
            }
        }
    }

    #[test]
    fn forgetting_any_slot_is_done_in_one_go(spoils in spoils(), slot in 0..2u16) {
        let (layout, mut disk) = (samples::superblock().layout(), spoilt(&spoils).disk);
        match forget(&layout, slot, &disk) {
            Ok(writes) => {
                writes.into_iter().for_each(|write| land(&mut disk, write));
                prop_assert_eq!(forget(&layout, slot, &disk), Ok(Vec::new()));
            }
            Err(why) => prop_assert_eq!(Heartbeat::decode(&layout, slot, (0, &disk)), Err(why)),
        }
    }

    #[test]
    fn a_stopper_ends_and_writes_only_over_its_own_heartbeat(spoils in spoils()) {
        let (layout, solo) = (samples::superblock().layout(), spoilt(&spoils));
        let (mut stopper, first) = Stopper::start(layout, solo.tenure(), Instant::NEVER, Default::default());
        let (mut step, mut steps, mut writes) = (Step::Io(first), 0, Vec::new());
        while let Step::Io(io) = step {
            step = stopper.resume(Instant(0), Ok(match io {
                Io::Read { offset, length } => &solo.disk[offset as usize..][..length],
                Io::Write { offset, .. } => {
                    writes.push(offset);
                    &[]
                }
            }));
            steps += 1;
            prop_assert!(steps < 10);
        }
        let owner = solo.tenure().owner;
        let is_its = |it: Heartbeat| it.owner == owner && it.state == SlotState::InUse;
        let expected = match Heartbeat::decode(&layout, 0, (0, &solo.disk)).is_ok_and(is_its) {
            true => vec![layout.admission(0, Knock::Y), layout.heartbeat(0)],
            false => Vec::new(),
        };
        prop_assert_eq!(writes, expected);
    }

    #[test]
    fn a_joiner_gets_in_or_gives_up_whatever_the_slots_hold(spoils in spoils()) {
        let superblock = samples::superblock();
        let (layout, mut disk) = (superblock.layout(), blank(&superblock));
        let mut sectors = vec![layout.heartbeat(0), layout.verdict(0)];
        sectors.extend(Knock::ALL.map(|knock| layout.admission(0, knock)));
        for (index, scribbles, is_torn) in &spoils {
            spoil(&mut disk, *index.get(&sectors), scribbles, *is_torn);
        }
        let mut solo = Solo::new(superblock, disk);
        (0..10).for_each(|_| solo.wait(Duration::from_secs(1)));
        let is_outcome = |it: &Action| matches!(it, Action::Joined(_) | Action::Ended(Err(_)));
        prop_assert!(solo.said.iter().any(is_outcome), "{:?}", solo.said);
    }

    #[test]
    fn a_member_can_leave_whatever_it_reads_and_hears(events in vec(event(), 0..60)) {
        let said = play(events);
        prop_assert!(said.contains(&Action::Ended(Ok(()))), "{said:?}");
    }
}

#[test]
fn a_host_whose_guard_is_lost_stops_once_its_holder_is_gone() {
    let (mut solo, layout) = (Solo::joined(samples::superblock()), samples::superblock().layout());
    let state = |solo: &Solo| Heartbeat::decode(&layout, 0, (0, &solo.disk)).unwrap().state;
    let [holder, waiter] = [(); 2].map(|()| solo.lock("vm", Mode::Exclusive, false));
    solo.settle();
    solo.host.give_up(solo.now, Lapse::GuardLost);
    solo.wait(Duration::from_secs(1));
    let told = [Action::Refused(waiter, Refusal::NoLease), Action::Lapsed(Lapse::GuardLost)];
    assert!(solo.said.ends_with(&told), "{:?}", solo.said);
    assert_eq!(state(&solo), SlotState::InUse);

    solo.host.release(solo.now, holder, Ending::Abandoned);
    solo.settle();
    assert!(solo.said.ends_with(&[Action::Released(holder), Action::Ended(Ok(()))]));
    assert_eq!(state(&solo), SlotState::Stopped);
}
