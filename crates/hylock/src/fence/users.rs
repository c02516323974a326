//! The hosts of this machine whose holders write under its key, in whichever lockspace.
//!
//! A key belongs to a whole machine. Registering it again after a fence would let the holders that
//! were fenced write again, so that waits until none can be left. Each host has a file here until
//! it ends in good order, and a restart clears them all.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use hylock_core::{Slot, Tenure, Uuid, may_have_holders};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use crate::disk::{Access, Buffer, Disk};
use crate::{Error, Result};

/// Not in the daemon's folder, which systemd removes when the daemon stops.
const FOLDER: &str = "/run/hylock-keys";

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Record {
    wwids: Vec<String>,
    space: Vec<u8>,
    uuid: Uuid,
    /// Its latest attempt to join.
    tenure: Option<(Slot, Uuid)>,
}

impl Record {
    fn space(&self) -> PathBuf {
        std::ffi::OsString::from_vec(self.space.clone()).into()
    }

    /// For a host whose node has exited. A lockspace that cannot be read proves nothing.
    fn may_have_holders(&self, stopped: &[Uuid]) -> bool {
        let Some((slot, owner)) = self.tenure.filter(|(_, it)| !stopped.contains(it)) else {
            return false;
        };
        let ask = || {
            let disk = Disk::open(self.space(), Access::Read).ok()?;
            let (superblock, mut buffer) = (disk.superblock().ok()?, Buffer::default());
            let scan = disk.perform(&superblock.layout().scan(), &mut buffer).ok()?;
            Some(
                superblock.uuid == self.uuid
                    && may_have_holders(&superblock.layout(), slot, owner, scan),
            )
        };
        ask().unwrap_or(true)
    }
}

/// Those that may have holders. Nobody is added or tries a slot while this exists.
pub(super) struct Users {
    _lock: File,
    records: Vec<Record>,
}

impl Users {
    pub fn lock(stopped: &[Uuid]) -> Result<Users> {
        Users::read(stopped).map_err(unusable)
    }

    fn read(stopped: &[Uuid]) -> io::Result<Users> {
        DirBuilder::new().recursive(true).mode(0o700).create(FOLDER)?;
        let mut users = Users { _lock: lock_folder()?, records: Vec::new() };
        for entry in fs::read_dir(FOLDER)? {
            let path = entry?.path();
            let (file, bytes) = match (File::open(&path), fs::read(&path)) {
                (Ok(file), Ok(bytes)) => (file, bytes),
                // Its host has just ended.
                (Err(error), _) | (_, Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                    continue;
                }
                (Err(error), _) | (_, Err(error)) => return Err(error),
            };
            let is_running = flock(&file, FlockOperation::NonBlockingLockShared).is_err();
            let record: Option<Record> = (!bytes.is_empty())
                .then(|| postcard::from_bytes(&bytes))
                .transpose()
                .map_err(io::Error::other)?;
            match record {
                Some(it) if is_running || it.may_have_holders(stopped) => users.records.push(it),
                None if is_running => {}
                _ => fs::remove_file(path)?,
            }
        }
        Ok(users)
    }

    /// The lockspace and the slot of one that uses this disk.
    pub fn of(&self, wwid: &str) -> Option<(PathBuf, Slot)> {
        let mut users = self.records.iter().filter(|it| it.wwids.iter().any(|it| it == wwid));
        users.find_map(|it| Some((it.space(), it.tenure?.0)))
    }

    pub fn add(self, wwids: Vec<String>, space: &Path, uuid: Uuid) -> Result<User> {
        let path =
            Path::new(FOLDER).join(format!("{}-{}", std::process::id(), crate::clock::now().0));
        let file = File::create_new(&path).map_err(unusable)?;
        flock(&file, FlockOperation::NonBlockingLockExclusive).map_err(|it| unusable(it.into()))?;
        let record =
            Record { wwids, space: space.as_os_str().as_bytes().into(), uuid, tenure: None };
        Ok(User { path, file, record })
    }
}

/// One host's own file, flocked while its node runs. It is empty until the host tries a slot.
#[derive(Debug)]
pub(super) struct User {
    path: PathBuf,
    file: File,
    record: Record,
}

impl User {
    pub fn record(&self, tenure: &Tenure) -> Result<()> {
        let record =
            Record { tenure: Some((tenure.host.slot, tenure.owner)), ..self.record.clone() };
        // A registration that began without seeing this host must land before it has holders.
        let _lock = lock_folder().map_err(unusable)?;
        self.file
            .write_all_at(&postcard::to_stdvec(&record).expect("plain data"), 0)
            .map_err(unusable)
    }

    /// One that stays behind is judged by its lockspace.
    pub fn retire(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn lock_folder() -> io::Result<File> {
    let folder = File::open(FOLDER)?;
    rustix::io::retry_on_intr(|| flock(&folder, FlockOperation::LockExclusive))?;
    Ok(folder)
}

fn unusable(error: io::Error) -> Error {
    Error::io_with_help(
        format!("use {FOLDER}"),
        error,
        "fence disks need root, and a writable /run",
    )
}
