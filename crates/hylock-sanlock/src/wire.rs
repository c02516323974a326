//! What sanlock's client library sends and expects: C structures in this machine's byte order.
//!
//! A message is a [`Header`] and a body. A reply echoes the header, with its result in `data`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use hylock::areas::Name;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::codes::{self, Code};

pub const SOCKET: &str = "sanlock.sock";
pub const MAGIC: u32 = 0x0428_2010;
pub const PROTOCOL: u32 = 1;
/// The release of sanlock that clients are told of. A later one would promise leases that never
/// time out.
pub const RELEASE: [u8; 4] = [3, 8, 5, 0];
/// In `data2`, in place of a process id: the client that registered this very socket.
pub const THIS_CLIENT: u32 = u32::MAX;
pub const RESOURCES_MAX: u32 = 8;
pub const DISKS_MAX: u32 = 4;

pub mod command {
    pub const REGISTER: u32 = 1;
    pub const ADD_LOCKSPACE: u32 = 2;
    pub const REM_LOCKSPACE: u32 = 3;
    pub const STATUS: u32 = 5;
    pub const ACQUIRE: u32 = 7;
    pub const RELEASE: u32 = 8;
    pub const INQUIRE: u32 = 9;
    pub const RESTRICT: u32 = 10;
    pub const REQUEST: u32 = 11;
    pub const ALIGN: u32 = 12;
    pub const HOST_STATUS: u32 = 15;
    pub const INQ_LOCKSPACE: u32 = 16;
    pub const KILLPATH: u32 = 17;
    pub const WRITE_LOCKSPACE: u32 = 18;
    pub const WRITE_RESOURCE: u32 = 19;
    pub const READ_LOCKSPACE: u32 = 20;
    pub const READ_RESOURCE: u32 = 21;
    pub const GET_LOCKSPACES: u32 = 22;
    pub const GET_HOSTS: u32 = 23;
    pub const READ_RESOURCE_OWNERS: u32 = 24;
    pub const SET_LVB: u32 = 25;
    pub const GET_LVB: u32 = 26;
    pub const CONVERT: u32 = 27;
    pub const VERSION: u32 = 28;
    pub const REG_EVENT: u32 = 30;
    pub const END_EVENT: u32 = 31;
    pub const SET_EVENT: u32 = 32;
    pub const SET_CONFIG: u32 = 33;
    pub const RENEWAL: u32 = 34;
    pub const ACQUIRE2: u32 = 41;
    pub const READ_LOCKSPACE_HOST: u32 = 42;
    pub const INIT_LOCKSPACE_HOST: u32 = 43;
    pub const SET_HOST: u32 = 44;
}

/// Bits and small numbers, named as in sanlock's headers.
pub mod flag {
    pub const ADD_ASYNC: u32 = 1;
    pub const REM_ASYNC: u32 = 1;
    pub const REM_UNUSED: u32 = 2;
    pub const INQ_WAIT: u32 = 1;
    pub const WRITE_CLEAR: u32 = 1;
    pub const WRITE_LS_FLAGS: u32 = 1;
    pub const GET_HOST_LOCAL: u32 = 1;
    pub const SET_HOST_DEAD_EXT: u32 = 1;
    pub const KILLPATH_PID: u32 = 1;

    pub const LSF_ADD: u32 = 1;
    pub const LSF_REM: u32 = 2;
    pub const LSF_NO_TIMEOUT: u32 = 4;

    pub const RES_LVER: u32 = 1;
    pub const RES_SHARED: u32 = 4;
    pub const RES_PERSISTENT: u32 = 8;

    /// The next three bits are for 2, 4 and 8 MiB.
    pub const ALIGN1M: u32 = 0x10;
    pub const ALIGNS: u32 = 0xf0;
    pub const SECTOR512: u32 = 0x100;
    pub const SECTOR4K: u32 = 0x200;
    pub const SECTORS: u32 = SECTOR512 | SECTOR4K;

    pub const RESTRICT_ALL: u32 = 1;
    pub const RESTRICT_SIGKILL: u32 = 2;
    pub const RESTRICT_SIGTERM: u32 = 4;

    pub const ACQUIRE_LVB: u32 = 1;
    pub const ACQUIRE_ORPHAN: u32 = 2;
    pub const ACQUIRE_ORPHAN_ONLY: u32 = 4;
    pub const OWNER_NOWAIT: u32 = 8;

    pub const REL_ALL: u32 = 1;
    pub const REL_RENAME: u32 = 2;
    pub const REL_ORPHAN: u32 = 4;

    pub const REQUEST_NEXT_LVER: u32 = 1;
    pub const REQ_FORCE: u32 = 1;
    pub const REQ_GRACEFUL: u32 = 2;

    pub const CONFIG_USED: u32 = 1;
    pub const CONFIG_UNUSED: u32 = 2;
    pub const CONFIG_USED_BY_ORPHANS: u32 = 4;
    pub const CONFIG_UNUSED_BY_ORPHANS: u32 = 8;

    pub const SETEV_CUR_GENERATION: u32 = 1;
    pub const SETEV_CLEAR_HOSTID: u32 = 2;
    pub const SETEV_CLEAR_EVENT: u32 = 4;
    pub const SETEV_REPLACE_EVENT: u32 = 8;
    pub const SETEV_ALL_HOSTS: u32 = 0x10;

    pub const HOST_UNKNOWN: u32 = 1;
    pub const HOST_FREE: u32 = 2;
    pub const HOST_LIVE: u32 = 3;
    pub const HOST_FAIL: u32 = 4;
    pub const HOST_DEAD: u32 = 5;
}

/// Ends at its first zero, if it has one.
pub type RawName = [u8; 48];

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, Serialize, Deserialize)]
#[repr(C)]
pub struct Header {
    pub magic: u32,
    pub version: u32,
    pub command: u32,
    pub flags: u32,
    /// With this header.
    pub length: u32,
    pub sequence: u32,
    pub data: u32,
    pub data2: u32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Disk {
    pub path: [u8; 1024],
    pub offset: u64,
    pub padding: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Lockspace {
    pub name: RawName,
    pub host_id: u64,
    pub flags: u32,
    pub padding: u32,
    pub disk: Disk,
}

/// Its disks follow, in the calls that need them.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Resource {
    pub lockspace: RawName,
    pub name: RawName,
    pub version: u64,
    pub unused: [u32; 4],
    pub flags: u32,
    pub disks: u32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Options {
    pub owner_name: RawName,
    pub unused: [u32; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Host {
    pub host_id: u64,
    pub generation: u64,
    pub timestamp: u64,
    pub io_timeout: u32,
    pub state: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Event {
    pub host_id: u64,
    pub generation: u64,
    pub event: u64,
    pub data: u64,
}

/// What a socket that has registered for events is sent.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Delivery {
    pub header: Header,
    pub event: Event,
    pub from_host_id: u64,
    pub from_generation: u64,
}

/// One item of a status. Its text follows, and then its lockspace or its resource.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Item {
    pub kind: u32,
    pub flags: u32,
    pub data32: u32,
    pub padding: u32,
    pub data64: u64,
    pub name: RawName,
    pub text_length: u32,
    pub end_padding: u32,
}

const _: () = assert!(size_of::<Header>() == 32 && size_of::<Disk>() == 1040);
const _: () = assert!(size_of::<Lockspace>() == 1104 && size_of::<Resource>() == 128);
const _: () = assert!(size_of::<Options>() == 56 && size_of::<Host>() == 32);
const _: () = assert!(size_of::<Delivery>() == 80 && size_of::<Item>() == 80);

impl Header {
    /// For a body of `length` bytes.
    pub fn new(command: u32, length: usize) -> Header {
        let length = (size_of::<Header>() + length) as u32;
        Header { magic: MAGIC, version: PROTOCOL, command, length, ..Header::default() }
    }

    /// How many bytes its whole message has. `None` if it is no header of this protocol.
    pub fn message_length(&self) -> Option<usize> {
        let is_known = self.version >> 16 == 0 || self.command == command::VERSION;
        let length = match self.command {
            // sanlock's own program leaves the body out of the count.
            command::HOST_STATUS | command::RENEWAL => size_of::<Header>() + size_of::<Lockspace>(),
            _ => self.length as usize,
        };
        (self.magic == MAGIC && is_known && length >= size_of::<Header>()).then_some(length)
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

/// Where an area lies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spot {
    #[serde(with = "hylock_core::saved::path")]
    pub path: PathBuf,
    pub offset: u64,
}

impl Spot {
    pub fn bytes(&self) -> &[u8] {
        self.path.as_os_str().as_bytes()
    }
}

impl From<&Disk> for Spot {
    fn from(disk: &Disk) -> Spot {
        Spot { path: OsStr::from_bytes(text(&disk.path)).into(), offset: disk.offset }
    }
}

impl From<&Spot> for Disk {
    fn from(spot: &Spot) -> Disk {
        Disk { path: padded(spot.bytes()), offset: spot.offset, padding: 0 }
    }
}

impl Lockspace {
    pub fn new(name: &[u8], host_id: u64, spot: &Spot) -> Lockspace {
        Lockspace { name: padded(name), host_id, flags: 0, padding: 0, disk: spot.into() }
    }
}

impl Resource {
    /// With one disk.
    pub fn new(lockspace: &[u8], name: &[u8], flags: u32) -> Resource {
        let (lockspace, name) = (padded(lockspace), padded(name));
        Resource { lockspace, name, flags, disks: 1, ..Resource::new_zeroed() }
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

/// What is left of a message.
pub struct Body<'a>(pub &'a [u8]);

impl Body<'_> {
    pub fn take<T: FromBytes>(&mut self) -> Result<T, Code> {
        let (part, rest) = T::read_from_prefix(self.0).or(Err(codes::CUT_SHORT))?;
        self.0 = rest;
        Ok(part)
    }

    /// A resource and its disk.
    pub fn take_placed(&mut self) -> Result<(Resource, Spot), Code> {
        let resource: Resource = self.take()?;
        match resource.disks {
            1 => Ok((resource, Spot::from(&self.take::<Disk>()?))),
            2..=DISKS_MAX => Err(codes::unsupported("a lease on several disks")),
            _ => Err(codes::OUT_OF_RANGE),
        }
    }
}

/// A C string's bytes.
pub fn text(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or_default()
}

pub fn name(field: &RawName) -> Name {
    Name::new(text(field)).expect("both have the same room")
}

/// As much of `bytes` as fits, and then zeros.
pub fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let (mut field, length) = ([0; N], bytes.len().min(N));
    field[..length].copy_from_slice(&bytes[..length]);
    field
}
