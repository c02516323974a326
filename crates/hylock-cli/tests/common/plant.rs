//! Writes sectors as hosts would, to set up what is slow or a matter of luck to reach for real.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use hylock::clock::unix_ms;
use hylock::disk::{Access, Buffer, Disk};
use hylock_core::format::{
    Admission, CellHeader, CellSector, Claim, ClaimState, Entry, Heartbeat, Knock, Layout, Profile,
    Release, SlotState, Stage, Verdict, Want,
};
use hylock_core::{Bytes, Holder, Io, Mode, Slot, Ticket, Uuid};

/// The token ceiling of every planted host.
pub const CEILING: u64 = 1000;

pub struct Planter {
    disk: Disk,
    pub layout: Layout,
}

impl Planter {
    pub fn open(path: impl AsRef<Path>) -> Planter {
        let disk = Disk::open(path, Access::Write).unwrap();
        Planter { layout: disk.superblock().unwrap().layout(), disk }
    }

    pub fn write(&self, io: Io) {
        self.disk.perform(&io, &mut Buffer::default()).unwrap();
    }

    /// The first host of `slot`, in use, with a heartbeat that was written just now.
    pub fn host(&self, slot: Slot, name: &str) -> Heartbeat {
        self.host_with(slot, name, |_| {})
    }

    pub fn host_with(&self, slot: Slot, name: &str, edit: impl Fn(&mut Heartbeat)) -> Heartbeat {
        let mut heartbeat = Heartbeat {
            owner: Uuid([slot as u8 + 1; 16]),
            generation: 1,
            state: SlotState::InUse,
            pulse: 1,
            ceiling: CEILING,
            written_at: unix_ms(),
            profile: Profile { name: Bytes::truncating(name), pid: 4000, ..Profile::default() },
            ..Heartbeat::default()
        };
        edit(&mut heartbeat);
        let door = Admission { owner: heartbeat.owner, generation: heartbeat.generation };
        self.write(door.write(&self.layout, slot, Knock::Y));
        self.write(heartbeat.write(&self.layout, slot));
        heartbeat
    }

    /// A host that crashed, and that another has broken.
    pub fn broken_host(&self, slot: Slot, name: &str) {
        self.host(slot, name);
        self.verdict(slot, Stage::Clear);
    }

    pub fn verdict(&self, slot: Slot, stage: Stage) {
        let verdict =
            Verdict { generation: 1, stage, release: Release::Withheld, ceiling: CEILING };
        self.write(verdict.write(&self.layout, slot));
    }

    /// What a race for an unused slot leaves when nobody wins.
    pub fn shut_door(&self, slot: Slot) {
        let loser = Admission { owner: Uuid([0xee; 16]), generation: 1 };
        self.write(loser.write(&self.layout, slot, Knock::Y));
    }

    /// Makes `entries` all that the first host of `slot` says in the row of `lock`.
    pub fn entries(&self, slot: Slot, lock: &str, clock: u64, entries: &[Entry]) {
        let row = self.layout.row(self.layout.row_of(lock.as_bytes()));
        let sector = CellSector {
            header: CellHeader { generation: 1, clock, version: 1, ..CellHeader::default() },
            entries: entries.iter().map(|&entry| (lock.as_bytes(), entry)).collect(),
        };
        self.write(sector.write(&row, slot, 0));
    }

    pub fn claim(&self, slot: Slot, lock: &str, clock: u64, claim: Claim) {
        self.entries(slot, lock, clock, &[Entry::Claim(claim)]);
    }

    /// Where the cell of `slot` starts in the row of `lock`.
    pub fn cell(&self, slot: Slot, lock: &str) -> u64 {
        self.layout.row(self.layout.row_of(lock.as_bytes())).sector(slot, 0)
    }

    /// Overwrites the sector at `offset` with garbage.
    pub fn damage(&self, offset: u64) {
        self.write(Io::Write { offset, bytes: vec![0x5a; self.layout.geometry().sector_size] });
    }

    /// A host that does nothing but pulse, until the result is dropped.
    pub fn pulsing_host(&self, slot: Slot, name: &str) -> Pulser {
        let mut heartbeat = self.host(slot, name);
        let planter = Planter::open(self.disk.path());
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                (heartbeat.pulse, heartbeat.written_at) = (heartbeat.pulse + 1, unix_ms());
                planter.write(heartbeat.write(&planter.layout, slot));
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        Pulser { stop, thread: Some(thread) }
    }
}

pub struct Pulser {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Pulser {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// A claim in `mode` by the process `pid`, whose label is `job PID`.
pub fn claim(state: ClaimState, mode: Mode, pid: u32) -> Claim {
    let holder = Holder { pid, label: Bytes::truncating(&format!("job {pid}")) };
    Claim { active: mode, held: mode, state, since: unix_ms(), holder, ..Claim::default() }
}

/// A wait for `mode`, with a ticket of this Lamport `time`.
pub fn want(mode: Mode, time: u64) -> Option<Want> {
    let ticket = Ticket { rank: hylock_core::Rank::New, time, slot: 0 };
    Some(Want { mode, ticket, by_disk: false, is_try: false })
}

/// Overwrites some bytes of a file.
pub fn patch(path: impl AsRef<Path>, offset: u64, bytes: &[u8]) {
    use std::os::unix::fs::FileExt;
    let file = std::fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(bytes, offset).unwrap();
    file.sync_all().unwrap();
}

/// Shortens or lengthens a file.
pub fn resize(path: impl AsRef<Path>, length: u64) {
    let mut options = std::fs::File::options();
    options.write(true).create(true).truncate(false).open(path).unwrap().set_len(length).unwrap();
}
