//! This machine's memory of the slots that it has held.
//!
//! Each attempt to join leaves an empty file, `<lockspace>/<owner>.<origin>`, which its node and guard
//! keep flocked. A file that nobody has locked therefore proves that both have exited, so that the
//! slot may be reused once their writes have been outwaited, even after a crash. Losing a file is
//! always safe: at worst, a crashed host's slot then needs `hylock forget`.
//!
//! Nothing is locked in a copy of the folder either. So the *origin* ties a record to its inode and
//! to the machine's hardware, and a record from elsewhere proves nothing.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use hylock_core::Uuid;
use rustix::fs::{Access, FlockOperation, OFlags, flock};
use serde::{Deserialize, Serialize};

use crate::options::variable;
use crate::{Error, Result};

/// How many lockspaces that are not in use a machine remembers.
const SPACES_MAX: usize = 256;
/// Ends the name of a record that is not locked yet.
const DRAFT: &str = "new";
/// A draft this old was left by a process that died making it.
const DRAFT_LIFE: Duration = Duration::from_secs(3600);

/// One lockspace's part of the state folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StateFolder {
    #[serde(with = "hylock_core::saved::path")]
    root: PathBuf,
    #[serde(with = "hylock_core::saved::path")]
    records: PathBuf,
    is_new: bool,
}

impl StateFolder {
    /// Makes the folder if need be. A chosen one must work; a default one that does not is done
    /// without, so that an account with no home can still take locks.
    pub fn open(chosen: Option<&Path>, space: Uuid) -> Result<Option<StateFolder>> {
        const HELP: &str = "set HYLOCK_STATE_DIR to a local folder that this user can write";
        let Some(root) = chosen.map(PathBuf::from).or_else(default_root) else { return Ok(None) };
        match StateFolder::at(&root, space) {
            Ok(folder) => Ok(Some(folder)),
            Err(error) if chosen.is_some() => {
                Err(Error::io_with_help(format!("use the state folder {root:?}"), error, HELP))
            }
            Err(error) => {
                tracing::info!(
                    "cannot use the state folder {root:?} ({error}), so after a crash of this \
                     machine its slot will need `hylock forget`; {HELP}"
                );
                Ok(None)
            }
        }
    }

    fn at(root: &Path, space: Uuid) -> io::Result<StateFolder> {
        if root.as_os_str().is_empty() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let records = root.join(space.to_string());
        let folder = StateFolder { root: root.into(), is_new: !records.exists(), records };
        folder.make()?;
        rustix::fs::access(&folder.records, Access::WRITE_OK)?;
        Ok(folder)
    }

    fn make(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.records)
    }

    /// Equal for hosts that use one folder during one boot.
    pub fn machine(folder: Option<&StateFolder>) -> u64 {
        let mut hasher = DefaultHasher::new();
        fs::read("/proc/sys/kernel/random/boot_id").ok().hash(&mut hasher);
        let root = folder.and_then(|folder| folder.root.metadata().ok());
        root.map(|root| (root.dev(), root.ino())).hash(&mut hasher);
        hasher.finish()
    }

    /// The owners whose node and guard have both exited.
    pub fn former_owners(&self) -> Vec<Uuid> {
        let records = entries(&self.records).filter_map(|path| Some((owner_of(&path)?, path)));
        let is_former = |path: &Path| {
            let is_from_here =
                path.metadata().is_ok_and(|it| path.with_extension(origin(&it)) == path);
            is_from_here && is_unlocked(path)
        };
        records.filter(|(_, path)| is_former(path)).map(|(owner, _)| owner).collect()
    }

    /// Those of `former` whose records say that their holders were seen to end.
    pub fn stopped_among(&self, former: &[Uuid]) -> Vec<Uuid> {
        let is_marked = |path: &PathBuf| path.metadata().is_ok_and(|it| it.len() > 0);
        let marked = entries(&self.records).filter(is_marked).filter_map(|path| owner_of(&path));
        marked.filter(|owner| former.contains(owner)).collect()
    }

    /// Notes in its record that an owner's holders are gone, for when its slot cannot be told so. Without
    /// the note, it would only be fenced.
    pub fn mark_stopped(record: impl AsFd) {
        let _ = rustix::fs::ftruncate(record, 1);
    }

    /// Notes an attempt to join. The owner counts as running while any copy of the file is open.
    pub fn record(&self, owner: Uuid) -> io::Result<File> {
        let path = self.records.join(owner.to_string());
        // Seen before it was locked, it would pass for an owner that has exited.
        let draft = path.with_extension(DRAFT);
        let file = File::create_new(&draft).or_else(|_| {
            self.make()?;
            File::create_new(&draft)
        })?;
        flock(&file, FlockOperation::NonBlockingLockExclusive)?;
        fs::rename(draft, path.with_extension(origin(&file.metadata()?)))?;
        Ok(file)
    }

    /// Makes the records survive a power cut.
    pub fn sync(&self) -> io::Result<()> {
        [&self.records, &self.root]
            .into_iter()
            .try_for_each(|folder| File::open(folder)?.sync_all())
    }

    /// Removes the records of former owners that no slot names, and whatever else is stale.
    pub fn prune(&self, unnamed: &[Uuid]) {
        // Another process may be doing the same, so failures mean nothing.
        let is_unnamed = |path: &Path| owner_of(path).is_some_and(|owner| unnamed.contains(&owner));
        for path in entries(&self.records).filter(|path| is_unnamed(path) || is_stale_draft(path)) {
            let _ = fs::remove_file(path);
        }
        if self.is_new {
            self.forget_oldest_spaces();
        }
    }

    /// Nothing tells a machine that a lockspace has been removed.
    fn forget_oldest_spaces(&self) {
        let mut spaces: Vec<_> =
            entries(&self.root).filter(|path| uuid_of(path).is_some()).collect();
        let Some(excess) = spaces.len().checked_sub(SPACES_MAX) else { return };
        spaces.sort_by_cached_key(|path| path.metadata().and_then(|it| it.modified()).ok());
        for space in &spaces[..excess] {
            let is_spent = |path: &PathBuf| {
                owner_of(path).is_some() && is_unlocked(path) || is_stale_draft(path)
            };
            for record in entries(space).filter(is_spent) {
                let _ = fs::remove_file(record);
            }
            let _ = fs::remove_dir(space);
        }
    }
}

fn default_root() -> Option<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Some("/var/lib/hylock".into());
    }
    let uname = rustix::system::uname();
    let machine_id = fs::read("/etc/machine-id").unwrap_or_default();
    let identity = [uname.nodename().to_bytes(), &machine_id].join(&0);
    // Under cron there may be no HOME, and `home_dir` then asks the user database.
    users_root(variable("XDG_STATE_HOME").map(PathBuf::from), std::env::home_dir(), &identity)
}

/// Machines may share a home, where a flock says nothing sure of another machine. So each has a
/// folder of its own there.
fn users_root(xdg: Option<PathBuf>, home: Option<PathBuf>, identity: &[u8]) -> Option<PathBuf> {
    let candidates = [xdg, home.map(|home| home.join(".local/state"))];
    let state = candidates.into_iter().flatten().find(|path| path.is_absolute())?;
    Some(state.join(format!("hylock/machine-{}", digest(identity))))
}

/// Copying a folder changes the inode, and cloning a virtual machine changes its hardware's UUID,
/// which only root can read.
fn origin(record: &fs::Metadata) -> String {
    static HARDWARE: LazyLock<Vec<u8>> =
        LazyLock::new(|| fs::read("/sys/class/dmi/id/product_uuid").unwrap_or_default());
    digest(&[&record.ino().to_le_bytes()[..], &HARDWARE].concat())
}

fn digest(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    format!("{:016x}", u64::from_be_bytes(*digest.as_ref().first_chunk().expect("32 bytes")))
}

fn owner_of(record: &Path) -> Option<Uuid> {
    record.extension().filter(|&extension| extension != DRAFT)?;
    uuid_of(&record.with_extension(""))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn uuid_of(path: &Path) -> Option<Uuid> {
    let name = path.file_name()?.to_str()?;
    let uuid = Uuid(u128::from_str_radix(name, 16).ok()?.to_be_bytes());
    (uuid.to_string() == name).then_some(uuid)
}

/// A shared lock, so that processes that look at the same time all get the true answer.
fn is_unlocked(record: &Path) -> bool {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    rustix::fs::open(record, flags, rustix::fs::Mode::empty())
        .and_then(|fd| flock(fd, FlockOperation::NonBlockingLockShared))
        .is_ok()
}

fn is_stale_draft(path: &Path) -> bool {
    let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
    path.extension().is_some_and(|extension| extension == DRAFT)
        && uuid_of(&path.with_extension("")).is_some()
        && age().is_some_and(|age| age > DRAFT_LIFE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uuid(number: usize) -> Uuid {
        Uuid((number as u128).to_be_bytes())
    }

    /// Closing would not unlock it while another test's fork has a copy.
    fn record_former(folder: &StateFolder, owner: Uuid) {
        flock(folder.record(owner).unwrap(), FlockOperation::Unlock).unwrap();
    }

    #[test]
    fn machines_that_share_a_home_do_not_share_a_state_folder() {
        let root = |xdg: &str, home: &str, identity| {
            users_root(Some(xdg.into()), Some(home.into()), identity)
        };
        assert!(root("/xdg", "/home", b"ada").unwrap().starts_with("/xdg/hylock"));
        assert!(root("xdg", "/home", b"ada").unwrap().starts_with("/home/.local/state/hylock"));
        assert_eq!(root("", "", b"ada"), None);
        assert_ne!(root("", "/home", b"ada"), root("", "/home", b"bob"));
    }

    #[test]
    fn an_owner_is_not_former_while_any_copy_of_its_record_is_open() {
        let root = tempfile::tempdir().unwrap();
        let folder = StateFolder::at(root.path(), uuid(1)).unwrap();
        let nodes = folder.record(uuid(2)).unwrap();
        let _guards = nodes.try_clone().unwrap();
        drop(nodes);
        record_former(&folder, uuid(3));
        assert_eq!(folder.former_owners(), [uuid(3)]);
    }

    #[test]
    fn a_copy_of_a_record_proves_nothing() {
        let roots = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [original, copy] =
            roots.each_ref().map(|it| StateFolder::at(it.path(), uuid(1)).unwrap());
        record_former(&original, uuid(2));
        for record in entries(&original.records) {
            fs::copy(&record, copy.records.join(record.file_name().unwrap())).unwrap();
        }
        assert_eq!((original.former_owners(), copy.former_owners()), (vec![uuid(2)], vec![]));
    }

    #[test]
    fn a_record_that_is_not_locked_yet_is_neither_former_nor_pruned() {
        let root = tempfile::tempdir().unwrap();
        let folder = StateFolder::at(root.path(), uuid(1)).unwrap();
        let draft = folder.records.join(uuid(2).to_string()).with_extension(DRAFT);
        let file = File::create(&draft).unwrap();
        folder.prune(&[]);
        assert!(folder.former_owners().is_empty() && draft.exists());
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        folder.prune(&[]);
        assert!(!draft.exists());
    }

    #[test]
    fn only_the_oldest_idle_lockspaces_are_forgotten() {
        let root = tempfile::tempdir().unwrap();
        let folders: Vec<_> =
            (0..SPACES_MAX + 2).map(|n| StateFolder::at(root.path(), uuid(n)).unwrap()).collect();
        let _running = folders[0].record(uuid(7)).unwrap();
        record_former(&folders[1], uuid(8));
        fs::write(root.path().join("notes"), "not hylock's").unwrap();
        for old in &folders[..2] {
            File::open(&old.records).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        folders[SPACES_MAX].prune(&[]);
        let gone = (0..folders.len()).filter(|&n| !folders[n].records.exists());
        assert_eq!(gone.collect::<Vec<_>>(), [1]);
        assert!(root.path().join("notes").exists());
    }
}
