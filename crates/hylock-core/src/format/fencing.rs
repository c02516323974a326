//! What a host publishes about the fence that must come before its locks pass on.

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// How a host must be fenced if it dies and its machine does not mark it STOPPED. It fences others
/// by the same means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fencing {
    /// Names one boot of one machine, and makes its reservation key.
    pub boot: [u8; 6],
    /// A digest, up to [`Fencing::DISKS_MAX`], of the disks on which that key must be preempted.
    /// 0 if there are none.
    pub disks: u32,
    /// A fence command must succeed for its name.
    pub by_command: bool,
}

impl Fencing {
    /// The highest digest of disks.
    pub const DISKS_MAX: u32 = BY_COMMAND - 1;

    /// Whether the host relies on any fence.
    pub fn is_required(&self) -> bool {
        self.disks != 0 || self.by_command
    }

    /// The persistent-reservation key of its machine: `hy`, and then the boot.
    pub fn key(&self) -> u64 {
        let [a, b, c, d, e, f] = self.boot;
        u64::from_be_bytes([b'h', b'y', a, b, c, d, e, f])
    }

    /// Whether `key` is one of [`Fencing::key`], and not another program's.
    pub fn is_key(key: u64) -> bool {
        key.to_be_bytes().starts_with(b"hy")
    }
}

const BY_COMMAND: u32 = 1 << 31;

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct RawFencing {
    boot: [u8; 6],
    means: U32,
}

impl RawFencing {
    pub fn new(Fencing { boot, disks, by_command }: Fencing) -> RawFencing {
        RawFencing { boot, means: (disks | (u32::from(by_command) * BY_COMMAND)).into() }
    }

    pub fn get(self) -> Fencing {
        let (boot, means) = (self.boot, self.means.get());
        Fencing { boot, disks: means & Fencing::DISKS_MAX, by_command: means & BY_COMMAND != 0 }
    }
}
