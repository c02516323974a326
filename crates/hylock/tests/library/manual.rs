//! The examples of the manual's page on the library, which must have these very lines.

use std::cell::RefCell;
use std::sync::mpsc;

use hylock::{Mode, ReplayError, Result};

use crate::rig::*;

#[derive(Default)]
struct Store(RefCell<Vec<u64>>);

impl Store {
    fn write(&self, _batch: u8, token: u64) {
        self.0.borrow_mut().push(token);
    }
}

#[test]
fn the_first_example_repairs_writes_and_releases() -> Result<()> {
    struct Space;
    impl Space {
        fn open(rig: &Rig) -> Result<hylock::Space> {
            rig.options("ada").open(&rig.path)
        }
    }
    let (rig, store, batches) = (Rig::new(), Store::default(), [1, 2]);
    let (path, bob) = (&rig, rig.host("bob"));
    let mut unfinished = bob.lock("ledger", Mode::Exclusive)?;
    unfinished.set_value("half")?;
    unfinished.abandon()?;
    let mut repaired = Vec::new();
    let mut repair = |value: &[u8]| repaired = value.into();

    let space = Space::open(path)?;
    let mut lock = space.lock("ledger", Mode::Exclusive)?;
    if lock.was_abandoned() {
        repair(lock.value());
    }
    for batch in batches {
        lock.check()?;
        store.write(batch, lock.token());
    }
    lock.set_value("complete")?;
    lock.release()?;

    let next = bob.lock("ledger", Mode::Exclusive)?;
    assert_eq!((&*repaired, next.value()), (&b"half"[..], &b"complete"[..]));
    assert!(!next.was_abandoned());
    assert_eq!(store.0.take().iter().filter(|&&token| token < next.token()).count(), 2);
    Ok(())
}

#[test]
fn the_example_of_a_journal_has_it_replayed() -> Result<()> {
    thread_local!(static RIG: Rig = Rig::new());
    struct Options;
    impl Options {
        #[allow(clippy::new_ret_no_self, reason = "it stands in for the real one")]
        fn new() -> hylock::Options {
            RIG.with(|rig| rig.options("ada"))
        }
    }
    let (path, (replays, replayed)) = (&RIG.with(|rig| rig.path.clone()), mpsc::channel());
    let mut intents = Vec::new();
    let mut log_intent = |journal: &[u8]| intents.push(journal.to_vec());
    let mut example = || -> Result<_> {
        let replays = replays.clone();
        let redo =
            move |journal: &[u8], check: &dyn Fn() -> Result<()>| -> Result<(), ReplayError> {
                check()?;
                Ok(replays.send(journal.to_vec())?)
            };

        let space = Options::new()
            .journal("wal/{id}")
            .replayer(move |replay| redo(replay.journal(), &|| replay.check()))
            .open(path)?;
        let lock = space.lock("account 7", Mode::Exclusive)?;
        log_intent(&lock.journal()); // wal/3.17
        Ok(lock)
    };
    // It ends the lease, which is what a journal is for.
    let _ = example()?.abandon();
    drop(example()?);
    assert_eq!(replayed.try_recv().as_ref(), Ok(&intents[0]));
    Ok(())
}
