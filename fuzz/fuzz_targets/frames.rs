//! Any stream from a peer, in any pieces, is a hello and messages or an error. What is decoded
//! fits a frame again, and shows no control character in a log.

#![no_main]

use std::io;

use hylock_core::Message;
use serde::{Serialize, de::DeserializeOwned};
use wire::{FRAME_MAX, Frames, Hello};

/// The library keeps this module private.
#[path = "../../crates/hylock/src/links/wire.rs"]
#[allow(dead_code)]
mod wire;

fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [piece, stream @ ..] = bytes else { return };
    // A length that fits is as hard to keep right as a checksum.
    let framed = [&(stream.len() as u16).to_le_bytes(), stream].concat();
    for stream in [stream, &framed] {
        for is_dialler in [false, true] {
            let _ = read(stream.chunks(usize::from(*piece) + 1), is_dialler);
        }
    }
});

fn read<'a>(pieces: impl Iterator<Item = &'a [u8]>, mut has_greeted: bool) -> io::Result<()> {
    let mut frames = Frames::default();
    for piece in pieces {
        frames.extend(piece.len()).copy_from_slice(piece);
        if !has_greeted {
            has_greeted = frames.next::<Hello>()?.inspect(round_trip).is_some();
        }
        while has_greeted && let Some(message) = frames.next::<Message>()? {
            assert!(!message.to_string().contains(char::is_control));
            round_trip(&message);
        }
    }
    Ok(())
}

fn round_trip<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(value: &T) {
    let (mut buffer, mut frames) = ([0; FRAME_MAX], Frames::default());
    let frame = wire::encode(value, &mut buffer);
    frames.extend(frame.len()).copy_from_slice(frame);
    assert_eq!(frames.next::<T>().expect("it is sound").as_ref(), Some(value));
}
