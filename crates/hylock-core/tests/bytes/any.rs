//! Strategies for every value that can be encoded.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hylock_core::format::Enforcement;
use hylock_core::format::*;
use hylock_core::{
    Beat, Bytes, Channel, Facts, Holder, HostId, Instant, Message, Mode, NAME_MAX, Pace, Says,
    Slot, Ticket, Timings, Uuid,
};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// No counter is believed from here up.
pub const COUNTER_MAX: u64 = 1 << 60;

/// The same cases in every run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` give others.
pub fn cases(count: u32) -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::with_cases(count) }
}

pub fn counter() -> impl Strategy<Value = u64> {
    prop_oneof![0..4u64, 0..COUNTER_MAX, Just(COUNTER_MAX - 1)]
}

/// Any number, and often one at an edge.
pub fn number() -> impl Strategy<Value = u64> + Clone {
    prop_oneof![6 => 0..8u64, 1 => any::<u64>(), 1 => select(&[COUNTER_MAX - 1, u64::MAX][..])]
}

pub fn bytes<const N: usize>() -> impl Strategy<Value = Bytes<N>> {
    vec(any::<u8>(), 0..=N).prop_map(|bytes| Bytes::new(&bytes).unwrap())
}

pub fn name() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(any::<u8>(), 1..20), vec(any::<u8>(), 1..=NAME_MAX)]
}

pub fn mode() -> impl Strategy<Value = Mode> {
    select(Mode::ALL.to_vec())
}

fn host() -> impl Strategy<Value = HostId> {
    (any::<Slot>(), 1..1u64 << 48).prop_map(|(slot, generation)| HostId { slot, generation })
}

prop_compose! {
    pub fn geometry(most_slots: Slot, most_rows: u32)(
        is_table in prop::bool::weighted(0.8),
        sector_size in select(&[512usize, 4096][..]),
        slots in prop_oneof![1..=most_slots.min(20), 1..=most_slots, Just(most_slots)],
        rows in prop_oneof![1..=most_rows.min(4), 1..=most_rows],
        cell_sectors in 1..=8usize,
    ) -> Geometry {
        let arrangement = Arrangement::Table;
        let table = Geometry { arrangement, sector_size, slots, rows, cell_sectors };
        let fixed = Geometry { arrangement: Arrangement::Fixed, rows: 0, cell_sectors: 1, ..table };
        if is_table { table } else { fixed }
    }
}

prop_compose! {
    pub fn superblock(most_slots: Slot, most_rows: u32)(
        uuid in any::<[u8; 16]>(),
        mebibytes in prop_oneof![Just(0), 0..1u64 << 30],
        geometry in geometry(most_slots, most_rows),
        [beat, lease, grace, ride_through, keep] in [const { 10_000_000..1u64 << 40 }; 5],
        quarantine in option::of(10_000_000..1u64 << 40),
        primitive in select(&[Primitive::Stake, Primitive::Scsi2, Primitive::Scsi3][..]),
    ) -> Superblock {
        let timings = Timings {
            beat: Duration::from_nanos(beat),
            lease: Duration::from_nanos(beat * 3 + lease),
            grace: Duration::from_nanos(grace),
            ride_through: Duration::from_nanos(beat * 3 + lease + ride_through),
            keep: Duration::from_nanos(keep),
            quarantine: quarantine.map(Duration::from_nanos),
        };
        Superblock { uuid: Uuid(uuid), start: mebibytes << 20, geometry, timings, primitive }
    }
}

/// A table, and one of its slots.
pub fn place() -> impl Strategy<Value = (Layout, Slot)> {
    let is_table = |it: &Superblock| it.geometry.arrangement == Arrangement::Table;
    (superblock(64, 1000).prop_filter("a table", is_table), any::<Slot>())
        .prop_map(|(it, slot)| (it.layout(), slot % it.geometry.slots))
}

prop_compose! {
    fn profile()(
        (name, journal, application) in (bytes(), bytes(), bytes()),
        (pid, machine, key, network) in any::<(u32, u64, [u8; 32], u64)>(),
        addresses in vec((any::<IpAddr>(), 1..=u16::MAX), 0..=ADDRESSES_MAX),
        (boot, disks, by_command) in (any::<[u8; 6]>(), 0..=Fencing::DISKS_MAX, any::<bool>()),
        is_daemon in any::<bool>(),
        enforcement in proptest::sample::select(
            &[Enforcement::None, Enforcement::Signals, Enforcement::Watchdog][..]
        ),
    ) -> Profile {
        let address = |(ip, port): (IpAddr, u16)| SocketAddr::new(ip.to_canonical(), port);
        let addresses = addresses.into_iter().map(address).collect();
        let contact = Contact { addresses, key, network };
        let fencing = Fencing { boot, disks, by_command };
        Profile { name, pid, machine, contact, journal, application, fencing, is_daemon, enforcement }
    }
}

prop_compose! {
    pub fn heartbeat()(
        (owner, written_at) in any::<([u8; 16], u64)>(),
        (generation, pulse, ceiling, dead_ceiling) in (counter(), counter(), counter(), counter()),
        state in select(&[SlotState::Clear, SlotState::InUse, SlotState::Stopped][..]),
        [is_overloaded, is_slow, may_witness, wants_repair] in any::<[bool; 4]>(),
        channel in select(&[Channel::Disk, Channel::Network][..]),
        (switches, switched_at, grants, hand_offs) in any::<(u32, u64, u32, u32)>(),
        witnesses in vec(host(), 0..=WITNESSES_MAX),
        accusations in vec((host(), any::<u64>()), 0..=ACCUSATIONS_MAX),
        profile in profile(),
    ) -> Heartbeat {
        let accusation = |(host, pulse)| Accusation { host, pulse };
        Heartbeat {
            owner: Uuid(owner),
            generation,
            state,
            pulse,
            ceiling,
            dead_ceiling,
            pace: Pace { is_overloaded, is_slow, channel },
            switches,
            switched_at,
            traffic: hylock_core::Traffic { grants, hand_offs },
            may_witness,
            wants_repair,
            witnesses,
            accusations: accusations.into_iter().map(accusation).collect(),
            written_at,
            profile,
            ..Heartbeat::default()
        }
    }
}

prop_compose! {
    pub fn verdict()(
        (generation, ceiling) in (counter(), counter()),
        stage in select(&[Stage::Breaking, Stage::Fenced, Stage::Clear][..]),
        release in select(&[
            Release::Withheld,
            Release::Quarantined,
            Release::Fenced,
            Release::Forgotten,
        ][..]),
    ) -> Verdict {
        Verdict { generation, stage, release, ceiling }
    }
}

prop_compose! {
    /// A claim as it could stand in the cell of `slot`.
    fn claim(slot: Slot)(
        (active, held) in (mode(), mode()),
        want in option::of((mode(), any::<[bool; 4]>())),
        refuses in option::of((1..COUNTER_MAX, any::<Slot>())),
        (dead, time, since) in (counter(), counter(), any::<u64>()),
        state in select(&[
            ClaimState::Free,
            ClaimState::Requested,
            ClaimState::Locked,
            ClaimState::Managed,
            ClaimState::HandedOn,
        ][..]),
        (pid, label) in (any::<u32>(), bytes()),
    ) -> Claim {
        let want = want.map(|(mode, [is_new, evicts, by_disk, is_try])| {
let rank = rank_of(is_new, evicts);
            Want { mode, ticket: Ticket { rank, time, slot }, by_disk, is_try }
        });
        let holder = Holder { pid, label };
        Claim { active, want, refuses, dead, time, state, held, since, holder }
    }
}

pub fn entry(slot: Slot) -> impl Strategy<Value = Entry> {
    let value = (bytes(), counter(), counter())
        .prop_map(|(value, token, clean)| Entry::Value(StoredValue { value, token, clean }));
    prop_oneof![claim(slot).prop_map(Entry::Claim), value]
}

prop_compose! {
    pub fn cell_header()(
        (generation, clock, version, dead) in (counter(), counter(), counter(), counter()),
        follows in any::<u64>(),
    ) -> CellHeader {
        CellHeader { generation, clock, version, follows, dead }
    }
}

fn rank_of(is_new: bool, evicts: bool) -> hylock_core::Rank {
    use hylock_core::Rank::{Conversion, Eviction, New};
    if is_new {
        New
    } else if evicts {
        Eviction
    } else {
        Conversion
    }
}

fn says() -> impl Strategy<Value = Says> {
    let ask = (mode(), number(), any::<(bool, bool, bool, Slot)>()).prop_map(
        |(mode, time, (is_new, evicts, is_try, slot))| Says::Ask {
            mode,
            ticket: Ticket { rank: rank_of(is_new, evicts), time, slot },
            is_try,
        },
    );
    let granted = (bytes(), number(), number(), number(), number()).prop_map(
        |(value, value_token, dead, clean, clock)| Says::Granted {
            clock,
            facts: Facts { value, value_token, dead, clean }.into(),
        },
    );
    prop_oneof![ask, granted, select(vec![Says::Cancel, Says::InUse, Says::NotOwner])]
}

pub fn message(name: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Message> {
    let lock = (name, number(), number(), says()).prop_map(|(name, request, time, says)| {
        let stamp = hylock_core::Stamp { pulse: time, version: request };
        Message::Lock { name: name[..].into(), request, time, stamp, says }
    });
    let beat = (number(), number(), number(), any::<[bool; 3]>()).prop_map(
        |(sequence, completed, sent, [is_overloaded, is_off_disk, is_leaving])| {
            let sent = Instant(sent);
            Message::Beat(Beat {
                sequence,
                completed,
                sent,
                is_overloaded,
                is_off_disk,
                is_leaving,
            })
        },
    );
    let ack = number().prop_map(|sent| Message::Ack { sent: Instant(sent) });
    prop_oneof![4 => lock, 1 => beat, 1 => ack]
}

/// Changes to a sector: where, modulo its length, and the bytes to put there. Most fall near its
/// front, where the fields are, and many are the small numbers that make valid codes.
pub fn scribbles() -> impl Strategy<Value = Vec<(usize, Vec<u8>)>> {
    let bytes = prop_oneof![
        4 => vec(0..8u8, 1),
        2 => number().prop_map(|number| number.to_le_bytes().to_vec()),
        2 => vec(any::<u8>(), 1..4),
        1 => vec(any::<u8>(), 512),
    ];
    vec((prop_oneof![(0..8usize).prop_map(|word| word * 8), 0..128usize, 0..512usize], bytes), 0..5)
}
