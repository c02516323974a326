//! Bytes that other versions of hylock rely on. To change one is to change the format.

use std::fmt::Write;
use std::hash::Hasher;

use hylock_core::format::{Geometry, Knock, Superblock};
use hylock_core::{Beat, Facts, Instant, LockName, Message, Mode, Says, Stamp, Ticket, Value};

use crate::samples::{self, Kind};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Each line of 16 bytes that is not all zeros, after its offset.
fn dump(title: &str, bytes: &[u8]) -> String {
    let mut text = format!("{title}, {} bytes\n", bytes.len());
    for (number, line) in bytes.chunks(16).enumerate().filter(|(_, line)| *line != [0; 16]) {
        let words: Vec<_> = line.chunks(4).map(hex).collect();
        writeln!(text, "  {:04x}  {}", number * 16, words.join(" ")).unwrap();
    }
    text
}

#[test]
fn sectors_keep_their_bytes() {
    let superblock = samples::superblock();
    let mut text = dump("Superblock", &superblock.encode());
    for kind in Kind::ALL {
        text += &dump(&format!("{kind:?}"), &kind.sample(&superblock));
    }
    assert!(text == include_str!("sectors.txt"), "sectors.txt would now be:\n{text}");
}

#[test]
fn lock_messages_keep_their_bytes() {
    let ticket = Ticket { rank: hylock_core::Rank::New, time: 4, slot: 5 };
    let facts = Facts { value: Value::truncating("hi"), value_token: 7, dead: 8, clean: 9 };
    for (says, tail) in [
        (Says::Ask { mode: Mode::Shared, ticket, is_try: true }, "000302040501"),
        (Says::Cancel, "01"),
        (Says::Granted { clock: 6, facts: facts.into() }, "0206026869070809"),
        (Says::InUse, "03"),
        (Says::NotOwner, "04"),
    ] {
        let message = Message::Lock {
            name: b"vm"[..].into(),
            request: 300,
            time: 2,
            stamp: Stamp { pulse: 3, version: 4 },
            says,
        };
        assert_eq!(
            hex(&postcard::to_stdvec(&message).unwrap()),
            format!("0002766dac02020304{tail}")
        );
    }
    assert_eq!(postcard::to_stdvec(&Mode::ALL).unwrap(), [0, 1, 2, 3, 4, 5]);
    assert_eq!(LockName::for_breaking(0x0102).as_bytes(), [0xff, 2, 1]);
}

#[test]
fn beats_and_acknowledgements_keep_their_bytes() {
    let sent = Instant(300);
    let (is_overloaded, is_off_disk, is_leaving) = (true, false, true);
    let beat = Beat { sequence: 4, completed: 3, sent, is_overloaded, is_off_disk, is_leaving };
    assert_eq!(hex(&postcard::to_stdvec(&Message::Beat(beat)).unwrap()), "010403ac02010001");
    assert_eq!(hex(&postcard::to_stdvec(&Message::Ack { sent }).unwrap()), "02ac02");
}

/// A plain CRC-32C, with the usual check value, agrees with every seal.
#[test]
fn the_checksum_is_crc_32c() {
    let bit = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    let crc =
        |bytes: &[u8]| !bytes.iter().fold(!0, |crc, &it| (0..8).fold(crc ^ u32::from(it), bit));
    assert_eq!(crc(b"123456789"), 0xe306_9283);

    let superblock = samples::superblock();
    for sector in Kind::ALL.map(|kind| kind.sample(&superblock)) {
        assert_eq!(sector[..4], crc(&sector[4..]).to_le_bytes());
    }
    let copy = superblock.encode();
    assert_eq!(copy[12..16], crc(&[&copy[..12], &copy[16..512]].concat()).to_le_bytes());
}

/// The sample's UUID is the key of the SipHash paper's test vectors.
#[test]
fn names_hash_to_rows_by_siphash_2_4_keyed_with_the_uuid() {
    let small = samples::superblock();
    let layout =
        Superblock { geometry: Geometry { rows: 1_000_003, ..small.geometry }, ..small }.layout();
    let name: Vec<u8> = (0..15).collect();
    assert_eq!(u64::from(layout.row_of(&name)), 0xa129_ca61_49be_45e5 % 1_000_003);

    for name in ["a", "vm-42", "/srv/images/a rather longer name.img"] {
        #[expect(deprecated, reason = "it is a second SipHash-2-4")]
        let mut other =
            std::hash::SipHasher::new_with_keys(0x0706_0504_0302_0100, 0x0f0e_0d0c_0b0a_0908);
        other.write(name.as_bytes());
        assert_eq!(u64::from(layout.row_of(name.as_bytes())), other.finish() % 1_000_003);
    }
}

#[test]
fn the_default_lockspace_keeps_its_addresses() {
    let geometry = Geometry::table(512, 64).unwrap();
    let layout = Superblock { geometry, ..samples::superblock() }.layout();
    assert_eq!([layout.heartbeat(1), layout.verdict(1)], [0x2400, 0x2600]);
    assert_eq!(Knock::ALL.map(|it| layout.admission(1, it)), [0x12800, 0x12a00, 0x12c00, 0x12e00]);

    let row = layout.row(0);
    assert_eq!([row.sector(0, 0), row.sector(7, 1), row.sector(8, 0)], [0x32000, 0x39200, 0x3b000]);
    assert_eq!([0, 1, 2].map(|band| row.mark(band)), [0x3a000, 0x43000, 0x54000]);
    assert_eq!((row.length(), layout.length()), (67 * 4096, 0x32000 + 513 * 67 * 4096));
}
