//! What holders write down, a line of JSON at a time, in files that no fault touches.
//!
//! Every hold really covered the span from its `Granted` to its last `Working`: a holder reads the
//! clock after it is granted, and before it last makes sure that it still holds.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// A reading of the one monotonic clock that all the rig's machines share.
pub type Time = Duration;

pub fn now() -> Time {
    clock_gettime(ClockId::Monotonic).try_into().expect("the clock is not negative")
}

/// The lock modes, by their usual two letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Mode {
    Nl,
    Cr,
    Cw,
    Pr,
    Pw,
    Ex,
}

/// One grant, or one conversion: the thread that got it, and when in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HoldId(pub i32, pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub lock: String,
    pub mode: Mode,
    pub token: u64,
    pub abandoned: bool,
    /// A command under `hylock run` is not told it.
    pub value: Option<String>,
    pub is_conversion: bool,
}

/// What a holder did next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Working,
    /// It is about to set this value.
    Setting(String),
    /// That call succeeded.
    Set,
    /// Its work is whole, and it is about to release or has converted.
    Finished,
    /// The release succeeded.
    Released,
    /// It is about to abandon the lock on purpose.
    Abandoning,
    /// It was told that the lock is lost.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Granted(HoldId, Grant),
    Did(HoldId, Step),
    /// How many times a library host has written its heartbeat so far.
    Pulses(u64),
    /// An error or an exit status, which faults may well cause.
    Failed(String),
    /// The rig has begun a fault.
    Fault(String),
    /// The rig has ended every fault. These programs and locks must get going before the next.
    Healed {
        programs: Vec<String>,
        locks: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub at: Time,
    pub who: String,
    pub event: Event,
}

/// One program's file.
pub struct Writer {
    who: String,
    file: File,
}

impl Writer {
    pub fn open(folder: &Path, who: &str) -> Result<Writer> {
        let path = folder.join(format!("{who}.jsonl"));
        let file = File::options().create(true).append(true).open(&path);
        Ok(Writer { who: who.into(), file: file.with_context(|| format!("cannot open {path:?}"))? })
    }

    pub fn write(&self, event: Event) {
        self.write_at(now(), event);
    }

    pub fn write_at(&self, at: Time, event: Event) {
        let record = Record { at, who: self.who.clone(), event };
        let json = serde_json::to_string(&record).expect("records are plain data");
        // The first newline ends a line that a kill has cut short.
        if let Err(error) = (&self.file).write_all(format!("\n{json}\n").as_bytes()) {
            // A holder that went on unrecorded could hide an overlap.
            eprintln!("cannot write a record: {error}");
            std::process::abort();
        }
    }
}

/// Follows every file of a folder.
pub struct Reader {
    folder: PathBuf,
    files: BTreeMap<PathBuf, (File, Vec<u8>)>,
}

impl Reader {
    pub fn new(folder: &Path) -> Reader {
        Reader { folder: folder.into(), files: BTreeMap::new() }
    }

    /// The records written since the last call. Each file's are in order.
    pub fn read(&mut self) -> Result<Vec<Record>> {
        let folder = &self.folder;
        for entry in fs::read_dir(folder).with_context(|| format!("cannot read {folder:?}"))? {
            let path = entry?.path();
            if path.extension() == Some("jsonl".as_ref()) && !self.files.contains_key(&path) {
                self.files.insert(path.clone(), (File::open(path)?, Vec::new()));
            }
        }
        let mut records = Vec::new();
        for (path, (file, unread)) in &mut self.files {
            file.read_to_end(unread)?;
            let whole = unread.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
            for line in unread[..whole].split(|&byte| byte == b'\n').filter(|it| !it.is_empty()) {
                match serde_json::from_slice(line) {
                    Ok(record) => records.push(record),
                    Err(cut_short) if cut_short.is_eof() => {}
                    Err(error) => return Err(error).context(format!("bad record in {path:?}")),
                }
            }
            unread.drain(..whole);
        }
        Ok(records)
    }
}
