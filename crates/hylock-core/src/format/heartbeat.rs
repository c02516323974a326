//! A slot's heartbeat. Only its host writes it, or that host's guard once the host has exited.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::fencing::{Fencing, RawFencing};
use super::sector::{HEADER_LENGTH, Kind, counter, split, variant};
use super::{Damage, Layout};
use crate::{Bytes, Channel, HostId, Io, Pace, Slot, Traffic, Uuid};

/// The longest name of a host, in bytes.
pub const HOST_NAME_MAX: usize = 64;
/// The most addresses that a host can publish.
pub const ADDRESSES_MAX: usize = 4;
/// The most witnesses that a host can name.
pub const WITNESSES_MAX: usize = 4;
/// The most accusations that a host can publish at once.
pub const ACCUSATIONS_MAX: usize = 6;

/// Where a host's journal is, in whatever form its replayers understand.
pub type Journal = Bytes<32>;

/// What the front end of a host with a fixed slot has to tell the others.
pub type Notice = Bytes<80>;

/// What a slot's latest host says of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SlotState {
    /// It left and withdrew its claims, or the slot has never been used.
    #[default]
    Clear,
    /// It is a member, unless it has died.
    InUse,
    /// It died, its holders are gone, and all its I/O has returned.
    Stopped,
}

/// How to reach a host and know that it is the one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Contact {
    /// Up to [`ADDRESSES_MAX`]. With none, the host does not use the network.
    pub addresses: Vec<SocketAddr>,
    /// Its Ed25519 public key.
    pub key: [u8; 32],
    /// Equal for hosts that seem to share a network namespace.
    pub network: u64,
}

/// The strongest means by which a host's own machine stops holders when its lease ends. For display:
/// no wait depends on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Enforcement {
    /// It has no guard, so holders must stop by themselves.
    #[default]
    None,
    /// A guard signals those that asked to be killed.
    Signals,
    /// And a watchdog resets the machine if one of those outlives its grace.
    Watchdog,
}

/// The part of a heartbeat that a host chooses when it joins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Profile {
    /// For display.
    pub name: Bytes<HOST_NAME_MAX>,
    /// For display: the node's process.
    pub pid: u32,
    /// Equal for hosts that seem to share a machine. Never trusted for safety.
    pub machine: u64,
    /// How to reach it.
    pub contact: Contact,
    /// Where its journal is. If set, its claims stand until a breaker has replayed it.
    pub journal: Journal,
    /// Whatever the application wants to say of its host.
    pub application: Bytes<16>,
    /// How it must be fenced.
    pub fencing: Fencing,
    /// Whether it is a daemon, which stays, and so may be a witness at once.
    pub is_daemon: bool,
    /// How its holders are stopped.
    pub enforcement: Enforcement,
}

/// A witness's word that it has seen a heartbeat stand still.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Accusation {
    /// Whose.
    pub host: HostId,
    /// At which pulse.
    pub pulse: u64,
}

/// The rows in which a host asks for something through the disk, modulo 256.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WantedRows([u8; 32]);

impl WantedRows {
    /// Whether `row`, or another with the same bit, is wanted.
    pub fn contains(&self, row: u32) -> bool {
        self.0[row as usize / 8 % 32] >> (row % 8) & 1 == 1
    }

    /// Whether no row is wanted.
    pub fn is_empty(&self) -> bool {
        *self == WantedRows::default()
    }

    pub(crate) fn insert(&mut self, row: u32) {
        self.0[row as usize / 8 % 32] |= 1 << (row % 8);
    }

    pub(crate) fn extend(&mut self, other: &WantedRows) {
        self.0.iter_mut().zip(other.0).for_each(|(mine, theirs)| *mine |= theirs);
    }
}

/// One slot's heartbeat. The default is what `format` writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The attempt that won the slot.
    pub owner: Uuid,
    /// One more with each host. 0 if the slot has never been used.
    pub generation: u64,
    /// What its host says of itself.
    pub state: SlotState,
    /// Higher in every write, retries included.
    pub pulse: u64,
    /// The host draws no token above this.
    pub ceiling: u64,
    /// At least every token drawn by an earlier host of this slot that died.
    pub dead_ceiling: u64,
    /// Whether the host is overloaded, and how it beats.
    pub pace: Pace,
    /// For display: how often its state or its channel has changed.
    pub switches: u32,
    /// For display: when one last did, as `written_at` counts, or 0.
    pub switched_at: u64,
    /// For display: what it has granted.
    pub traffic: Traffic,
    /// Others may name it as a witness.
    pub may_witness: bool,
    /// It has met damage in its wanted rows: every host should check its own cell there.
    pub wants_repair: bool,
    /// Up to [`WITNESSES_MAX`] hosts whose acknowledgements can extend its lease.
    pub witnesses: Vec<HostId>,
    /// Up to [`ACCUSATIONS_MAX`].
    pub accusations: Vec<Accusation>,
    /// Rows that other claimants should poll.
    pub wanted: WantedRows,
    /// For display: when this was written, in milliseconds since 1970 by the host's clock.
    pub written_at: u64,
    /// Who the host is.
    pub profile: Profile,
    /// In a fixed slot: its own lease and ride-through, which replace the lockspace's.
    pub lease: Option<Duration>,
    /// In a fixed slot: the last that it has posted.
    pub notice: Notice,
}

/// A slot and the low 48 bits of a generation, which is never 0; or zeros for nobody.
#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawHost(U64);

impl RawHost {
    fn new(host: HostId) -> RawHost {
        RawHost((host.generation << 16 | u64::from(host.slot)).into())
    }

    fn get(self) -> Option<HostId> {
        let host = HostId { slot: self.0.get() as Slot, generation: self.0.get() >> 16 };
        (host.generation != 0).then_some(host)
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawAccusation {
    host: RawHost,
    pulse: U64,
}

/// Fixed slots have no witnesses, and this stands where accusations would.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawPosting {
    /// In milliseconds, or 0.
    lease: U32,
    notice_length: u8,
    notice: [u8; 80],
    spare: [u8; 11],
}

/// IPv4 is mapped into IPv6. Port 0 means no address.
#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RawAddress {
    ip: [u8; 16],
    port: U16,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Raw {
    owner: [u8; 16],
    generation: U64,
    pulse: U64,
    ceiling: U64,
    dead_ceiling: U64,
    written_at: U64,
    machine: U64,
    network: U64,
    pid: U32,
    state: u8,
    flags: u8,
    name_length: u8,
    journal_length: u8,
    application_length: u8,
    switches: U32,
    switched_at: U64,
    enforcement: u8,
    fencing: RawFencing,
    grants: U32,
    hand_offs: U32,
    witnesses: [RawHost; WITNESSES_MAX],
    accusations: [RawAccusation; ACCUSATIONS_MAX],
    addresses: [RawAddress; ADDRESSES_MAX],
    key: [u8; 32],
    wanted: [u8; 32],
    name: [u8; HOST_NAME_MAX],
    journal: [u8; 32],
    application: [u8; 16],
}

const _: () = assert!(HEADER_LENGTH + size_of::<Raw>() == 512);

const OVERLOADED: u8 = 1;
const MAY_WITNESS: u8 = 2;
const WANTS_REPAIR: u8 = 4;
const SLOW: u8 = 8;
const OFF_DISK: u8 = 16;
const DAEMON: u8 = 32;

impl Heartbeat {
    /// The heartbeat of `slot`, out of the bytes read from an offset.
    pub fn decode(layout: &Layout, slot: Slot, read: (u64, &[u8])) -> Result<Heartbeat, Damage> {
        let body = layout.seal().open(Kind::Heartbeat, layout.heartbeat(slot), read)?;
        let (raw, _) = split::<Raw>(body)?;
        let address = |raw: &RawAddress| {
            let ip = Ipv6Addr::from(raw.ip).to_canonical();
            (raw.port.get() != 0).then(|| SocketAddr::new(ip, raw.port.get()))
        };
        let accusation = |raw: &RawAccusation| {
            Some(Accusation { host: raw.host.get()?, pulse: raw.pulse.get() })
        };
        let (accusations, posting) = match layout.is_fixed() {
            true => (&[][..], zerocopy::transmute!(raw.accusations)),
            false => (&raw.accusations[..], RawPosting::new_zeroed()),
        };
        let lease = Duration::from_millis(posting.lease.get().into());
        Ok(Heartbeat {
            lease: Some(lease).filter(|lease| !lease.is_zero()),
            notice: front(&posting.notice, posting.notice_length)?,
            owner: Uuid(raw.owner),
            generation: counter(raw.generation)?,
            state: variant(&[SlotState::Clear, SlotState::InUse, SlotState::Stopped], raw.state)?,
            pulse: counter(raw.pulse)?,
            ceiling: counter(raw.ceiling)?,
            dead_ceiling: counter(raw.dead_ceiling)?,
            pace: Pace {
                is_overloaded: raw.flags & OVERLOADED != 0,
                is_slow: raw.flags & SLOW != 0,
                channel: if raw.flags & OFF_DISK != 0 { Channel::Network } else { Channel::Disk },
            },
            switches: raw.switches.get(),
            switched_at: raw.switched_at.get(),
            traffic: Traffic { grants: raw.grants.get(), hand_offs: raw.hand_offs.get() },
            may_witness: raw.flags & MAY_WITNESS != 0,
            wants_repair: raw.flags & WANTS_REPAIR != 0,
            witnesses: raw.witnesses.iter().filter_map(|host| host.get()).collect(),
            accusations: accusations.iter().filter_map(accusation).collect(),
            wanted: WantedRows(raw.wanted),
            written_at: raw.written_at.get(),
            profile: Profile {
                name: front(&raw.name, raw.name_length)?,
                pid: raw.pid.get(),
                machine: raw.machine.get(),
                contact: Contact {
                    addresses: raw.addresses.iter().filter_map(address).collect(),
                    key: raw.key,
                    network: raw.network.get(),
                },
                journal: front(&raw.journal, raw.journal_length)?,
                application: front(&raw.application, raw.application_length)?,
                fencing: raw.fencing.get(),
                is_daemon: raw.flags & DAEMON != 0,
                enforcement: variant(
                    &[Enforcement::None, Enforcement::Signals, Enforcement::Watchdog],
                    raw.enforcement,
                )?,
            },
        })
    }

    /// The write that puts this in `slot`.
    pub fn write(&self, layout: &Layout, slot: Slot) -> Io {
        let mut raw = self.raw();
        if layout.is_fixed() {
            let lease = self.lease.unwrap_or_default().as_nanos().div_ceil(1_000_000);
            raw.accusations = zerocopy::transmute!(RawPosting {
                lease: u32::try_from(lease).unwrap_or(u32::MAX).into(),
                notice_length: self.notice.len() as u8,
                notice: self.notice.padded(),
                spare: [0; 11],
            });
        }
        layout.seal().write(Kind::Heartbeat, layout.heartbeat(slot), raw.as_bytes())
    }

    fn raw(&self) -> Raw {
        let profile = &self.profile;
        let mut raw = Raw {
            owner: self.owner.0,
            generation: self.generation.into(),
            pulse: self.pulse.into(),
            ceiling: self.ceiling.into(),
            dead_ceiling: self.dead_ceiling.into(),
            written_at: self.written_at.into(),
            machine: profile.machine.into(),
            network: profile.contact.network.into(),
            pid: profile.pid.into(),
            state: self.state as u8,
            switches: self.switches.into(),
            switched_at: self.switched_at.into(),
            grants: self.traffic.grants.into(),
            hand_offs: self.traffic.hand_offs.into(),
            flags: (u8::from(self.pace.is_overloaded) * OVERLOADED)
                | (u8::from(self.pace.is_slow) * SLOW)
                | (u8::from(self.pace.channel == Channel::Network) * OFF_DISK)
                | (u8::from(self.may_witness) * MAY_WITNESS)
                | (u8::from(self.wants_repair) * WANTS_REPAIR)
                | (u8::from(profile.is_daemon) * DAEMON),
            enforcement: profile.enforcement as u8,
            name_length: profile.name.len() as u8,
            journal_length: profile.journal.len() as u8,
            application_length: profile.application.len() as u8,
            key: profile.contact.key,
            wanted: self.wanted.0,
            name: profile.name.padded(),
            journal: profile.journal.padded(),
            application: profile.application.padded(),
            fencing: RawFencing::new(profile.fencing),
            ..Raw::new_zeroed()
        };
        for (raw, &host) in raw.witnesses.iter_mut().zip(&self.witnesses) {
            *raw = RawHost::new(host);
        }
        for (raw, it) in raw.accusations.iter_mut().zip(&self.accusations) {
            *raw = RawAccusation { host: RawHost::new(it.host), pulse: it.pulse.into() };
        }
        for (raw, address) in raw.addresses.iter_mut().zip(&profile.contact.addresses) {
            let ip = match address.ip() {
                IpAddr::V4(ip) => ip.to_ipv6_mapped(),
                IpAddr::V6(ip) => ip,
            };
            *raw = RawAddress { ip: ip.octets(), port: address.port().into() };
        }
        raw
    }

    /// Rises with every write to the slot.
    pub(crate) fn age(&self) -> (u64, bool, u64) {
        (self.generation, self.state != SlotState::InUse, self.pulse)
    }

    /// Differs after any write to the slot.
    pub(crate) fn version(&self) -> (Uuid, SlotState, u64) {
        (self.owner, self.state, self.pulse)
    }
}

pub(super) fn front<const N: usize>(padded: &[u8], length: u8) -> Result<Bytes<N>, Damage> {
    padded.get(..length.into()).and_then(Bytes::new).ok_or(Damage::Malformed)
}
