//! What travels inside TLS: frames, each a little-endian `u16` length and that many bytes of
//! postcard. The dialler's first frame is a [`Hello`]. Every other frame is a `Message`.

use std::io;

use hylock_core::{HostId, Uuid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::invalid;

/// Postcard has no field tags, so any change to a frame's encoding needs a new version.
pub(super) const VERSION: u16 = 1;

/// The longest frame, with its length.
pub(super) const FRAME_MAX: usize = 1024;

const LENGTH_SIZE: usize = size_of::<u16>();

/// Who calls whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Hello {
    /// Comes first in every version.
    pub version: u16,
    pub space: Uuid,
    pub from: HostId,
    pub to: HostId,
}

pub(super) fn encode<'a>(value: &impl Serialize, buffer: &'a mut [u8; FRAME_MAX]) -> &'a [u8] {
    let (head, body) = buffer.split_at_mut(LENGTH_SIZE);
    let length = postcard::to_slice(value, body).expect("every message fits a frame").len();
    head.copy_from_slice(&(length as u16).to_le_bytes());
    &buffer[..LENGTH_SIZE + length]
}

/// Bytes that have arrived, and are not yet decoded.
#[derive(Default)]
pub(super) struct Frames {
    bytes: Vec<u8>,
    taken: usize,
}

impl Frames {
    /// Room for `length` more bytes, which the caller must fill.
    pub fn extend(&mut self, length: usize) -> &mut [u8] {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        let end = self.bytes.len();
        self.bytes.resize(end + length, 0);
        &mut self.bytes[end..]
    }

    /// The next frame, if all of it is here.
    pub fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((head, rest)) = self.bytes[self.taken..].split_first_chunk() else {
            return Ok(None);
        };
        let length = usize::from(u16::from_le_bytes(*head));
        if LENGTH_SIZE + length > FRAME_MAX {
            return Err(invalid("a frame is too long"));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.taken += LENGTH_SIZE + length;
        match postcard::take_from_bytes(body) {
            Ok((value, [])) => Ok(Some(value)),
            _ => Err(invalid("a frame is malformed, or is from another version of hylock")),
        }
    }
}
