//! Whatever may hang on a file, each on a thread of its own: opening it, and even closing it.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;

use hylock::client::wire::Failure;
use hylock::disk::{Access, Disk, Identity};
use hylock::hosting::{Place, Sink, spawn};
use hylock::{Error, Options, Result};
use rustix::fs::{OFlags, fcntl_getfl};

use super::limits::Item;
use super::{Key, Mail, State, User};
use crate::config::Lockspace;

/// The user whom the daemon's own errands are charged to.
pub(super) const DAEMON: User = 0;

pub(super) type Opened = Result<(Identity, Place)>;

/// A lockspace that is configured with a fence, and what its path led to, if it is open.
type Fenced = (Lockspace, Option<Identity>);

pub(super) struct Report {
    user: User,
    outcome: Outcome,
}

enum Outcome {
    Done,
    Opened(Key, Opened),
    Pinned(PathBuf, Opened),
}

impl State {
    fn send_errand(
        &mut self,
        user: User,
        errand: impl FnOnce() -> Outcome + Send + 'static,
    ) -> Result<(), Failure> {
        self.ledger.charge(user, Item::Errand)?;
        let office = self.office.clone();
        let spawned = spawn("hylock-errand", move || {
            office.post(Mail::Errand(Report { user, outcome: errand() }));
            office.flush();
        });
        match spawned {
            Ok(()) => self.errands += 1,
            Err(_) => self.ledger.refund(user, Item::Errand),
        }
        Ok(spawned?)
    }

    /// Drops something whose close may hang.
    pub(super) fn dispose(&mut self, user: User, thing: impl Send + 'static) {
        // With no thread to be had, it is dropped here after all.
        let _ = self.send_errand(user, move || {
            drop(thing);
            Outcome::Done
        });
    }

    fn list_fenced(&self) -> Vec<Fenced> {
        let known = |path| Some(self.spaces.get(&self.pins.get(path)?.space?)?.identity);
        self.fenced.iter().map(|space| (space.clone(), known(&space.path))).collect()
    }

    pub(super) fn open_passed(&mut self, key: Key, user: User, fd: OwnedFd) -> Result<(), Failure> {
        let (options, fenced) = (self.options.clone(), self.list_fenced());
        self.send_errand(user, move || Outcome::Opened(key, reopen(&options, &fenced, &fd.into())))
    }

    pub(super) fn open_pin(&mut self, path: PathBuf) -> Result<(), Failure> {
        let (options, fenced) = (self.options.clone(), self.list_fenced());
        self.send_errand(DAEMON, move || {
            let opened =
                Disk::open(&path, Access::Write).and_then(|disk| place(&options, &fenced, disk));
            Outcome::Pinned(path, opened)
        })
    }

    pub(super) fn hear_errand(&mut self, Report { user, outcome }: Report) {
        self.errands -= 1;
        self.ledger.refund(user, Item::Errand);
        match outcome {
            Outcome::Done => {}
            Outcome::Opened(key, opened) => self.opened(key, user, opened),
            Outcome::Pinned(path, opened) => self.pinned(&path, opened),
        }
    }
}

/// Opens anew what a client has open, so that the client cannot change the daemon's flags.
fn reopen(options: &Options, fenced: &[Fenced], passed: &File) -> Opened {
    let flags = fcntl_getfl(passed).map_err(|errno| Error::io("examine a descriptor", errno))?;
    // One that only names a file shows no access mode.
    if flags & OFlags::ACCMODE != OFlags::RDWR {
        let action = "use a lockspace that the client has not opened for reading and writing";
        return Err(Error::io(action, rustix::io::Errno::ACCESS));
    }
    let disk = Disk::open(link_to(passed), Access::Write)?;
    // This names it by the path that the kernel has, which no change of a symbolic link affects.
    let fd = disk.as_fd().try_clone_to_owned().map_err(|error| Error::io("open a file", error))?;
    place(options, fenced, Disk::from(fd))
}

fn place(options: &Options, fenced: &[Fenced], disk: Disk) -> Opened {
    let identity =
        Identity::of(disk.as_fd()).map_err(|error| Error::io("examine a file", error))?;
    // By whatever path a client has come, and even if it is here before the daemon itself.
    let listed = suspects(fenced, identity).find(|it| disk.is_at(&it.path).unwrap_or(false));
    let fencing = listed.map(|space| space.fence.clone()).unwrap_or_default();
    Ok((identity, Place::new(&options.clone().fencing(fencing), disk)?))
}

/// Those that a disk may be. A look at a path on another file system would hang along with that.
fn suspects(fenced: &[Fenced], disk: Identity) -> impl Iterator<Item = &Lockspace> {
    let may_be = move |known: Option<Identity>| match (known, disk) {
        (Some(Identity::File(there, _)), Identity::File(here, _)) => there == here,
        (Some(Identity::File(..)), Identity::Device(_)) => false,
        (Some(Identity::Device(_)) | None, _) => true,
    };
    fenced.iter().filter(move |(_, known)| may_be(*known)).map(|(space, _)| space)
}

fn link_to(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opening_a_lockspace_looks_at_no_open_one_on_another_file_system() {
        let fenced = [
            (Lockspace::at("same"), Some(Identity::File(1, 7))),
            (Lockspace::at("other"), Some(Identity::File(2, 7))),
            (Lockspace::at("unopened"), None),
        ];
        let paths = |disk| -> Vec<_> {
            suspects(&fenced, disk).map(|space| space.path.to_str().unwrap()).collect()
        };
        assert_eq!(paths(Identity::File(1, 8)), ["same", "unopened"]);
        assert_eq!(paths(Identity::Device(1)), ["unopened"]);
    }
}
