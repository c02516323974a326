//! Clients that lack the right, talk nonsense or do not listen.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use hylock::Error;
use hylock::Mode::Exclusive;
use hylock::client::wire::{self, ASK_MAX, Ask, Tell, VERSION};
use hylock_core::Ending;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;

use crate::raw::*;
use crate::rig::*;

#[test]
fn only_a_descriptor_that_can_read_and_write_opens_a_lockspace() {
    let rig = Rig::new();
    let (daemon, _member) = (rig.machines.start("ada", ""), rig.host("ada"));
    for flags in [OFlags::RDONLY, OFlags::WRONLY, OFlags::PATH | OFlags::RDWR] {
        let disk = rustix::fs::open(&rig.path, flags | OFlags::CLOEXEC, 0.into()).unwrap();
        assert_refused(Raw::connect(&daemon).open(disk), "for reading and writing");
    }
    assert_refused(Raw::connect(&daemon).open(writable("/dev/null".as_ref())), "character device");
    let text = rig.folder.join("text");
    std::fs::write(&text, "mine").unwrap();
    assert_refused(Raw::connect(&daemon).open(writable(&text)), "is not a lockspace");

    let raw = Raw::connect(&daemon);
    raw.say(&[Ask::Hello { version: VERSION }, Ask::Open { wait_for_slot: false, minder: None }]);
    assert_refused(raw.hear(), "no descriptor");
}

#[test]
fn a_client_cannot_change_the_daemons_file_or_its_lease() {
    let rig = Rig::new();
    let daemon = rig.machines.start("ada", "");
    let (raw, disk) = (Raw::connect(&daemon), writable(&rig.path));
    let mut bytes = frames(&[
        Ask::Hello { version: VERSION },
        Ask::Open { wait_for_slot: false, minder: None },
    ]);
    wire::send(raw.0.as_fd(), &mut bytes, Some(disk.as_fd())).unwrap();
    let page = eventually("the page", || {
        let mut passed = Vec::new();
        wire::receive(raw.0.as_fd(), &mut Vec::new(), &mut passed);
        passed.pop().map(File::from)
    });
    assert!(page.write_at(&[0; 8], 0).is_err() && page.set_len(0).is_err());

    // On a shared description, this would send every write to the end of the file.
    rustix::fs::fcntl_setfl(&disk, OFlags::APPEND).unwrap();
    rig.host("ada").lock("job", Exclusive).unwrap().set_value("in place").unwrap();
    assert_eq!(disk.metadata().unwrap().len(), rig.superblock().layout().length());
}

#[test]
fn a_client_that_talks_nonsense_is_told_so_and_keeps_its_locks_until_it_hangs_up() {
    let rig = Rig::new();
    let (daemon, space) = (rig.machines.start("ada", ""), rig.host("ada"));
    let bystander = space.lock("bystander", Exclusive).unwrap();
    for (bytes, passes_file, cause) in [
        ((ASK_MAX as u32 + 1).to_le_bytes().to_vec(), false, "too long"),
        (vec![2, 0, 0, 0, 0xff, 0xff], false, "garbled"),
        (frames(&[request(1, "again", Exclusive)]), false, "one number"),
        (frames(&[Ask::Hello { version: VERSION }]), false, "twice"),
        (frames(&[Ask::Sync { id: 2 }]), true, "descriptors"),
    ] {
        let (raw, mut bytes, file) = (Raw::joined(&daemon, &rig.path), bytes, writable(&rig.path));
        raw.hold(1, "job");
        wire::send(raw.0.as_fd(), &mut bytes, passes_file.then(|| file.as_fd())).unwrap();
        assert_refused(raw.hear(), cause);
        assert_fails!(space.try_lock("job", Exclusive), Error::Busy);
        drop(raw);
        assert!(space.lock_timeout("job", Exclusive, PATIENCE).unwrap().was_abandoned());
    }
    bystander.release().unwrap();
}

#[test]
fn a_client_must_greet_in_a_known_version_and_join_before_it_asks() {
    let rig = Rig::new();
    let daemon = rig.machines.start("ada", "");
    for (asks, cause) in [
        (vec![Ask::Hello { version: VERSION + 1 }], "version"),
        (vec![Ask::Sync { id: 1 }], "greeting"),
        (
            vec![Ask::Hello { version: VERSION }, request(1, "job", Exclusive)],
            "before it had joined",
        ),
    ] {
        let raw = Raw::connect(&daemon);
        raw.say(&asks);
        assert_refused(raw.hear(), cause);
    }
}

#[test]
fn no_number_of_one_clients_reaches_anothers_lock() {
    let rig = Rig::new();
    let (daemon, space) = (rig.machines.start("ada", ""), rig.host("ada"));
    let lock = space.lock("job", Exclusive).unwrap();
    let raw = Raw::joined(&daemon, &rig.path);
    raw.say(&[request(1, "job", Exclusive)]);
    for id in 0..8 {
        let release = Ask::Release { id, ending: Ending::Abandoned, wants_answer: false };
        raw.say(&[release, Ask::Cancel { id }, Ask::Withdraw { id }]);
    }
    raw.say(&[Ask::Replaced, Ask::Sync { id: 9 }]);
    while raw.hear() != (Tell::Synced { id: 9 }) {}
    assert_fails!(space.try_lock("job", Exclusive), Error::Busy);
    lock.release().unwrap();
}

#[test]
fn a_client_that_never_reads_is_not_read_and_delays_nobody() {
    let rig = Rig::new();
    let (daemon, space) = (rig.machines.start("ada", ""), rig.host("ada"));
    let (deaf, slow) = (Raw::joined(&daemon, &rig.path), Raw::joined(&daemon, &rig.path));
    let question = frames(&[Ask::Stats { id: 1 }]);
    (&slow.0).write_all(&question[..3]).unwrap();

    // Until the daemon has served a hundred of another's requests, and none of these.
    let (mut sent, mut unsent) = (0, Vec::new());
    deaf.0.set_nonblocking(true).unwrap();
    while poll(&mut [PollFd::new(&deaf.0, PollFlags::OUT)], Some(&Default::default())) == Ok(1) {
        while wire::send(deaf.0.as_fd(), &mut unsent, None).is_ok() {
            if unsent.is_empty() {
                unsent = question.repeat(1000);
                sent += unsent.len();
                assert!(sent < 8 << 20, "the daemon reads on, and so hoards its answers");
            }
        }
        (0..100).for_each(|_| drop(space.lock_timeout("job", Exclusive, PATIENCE).unwrap()));
    }
    assert!(sent > 0);
    (&slow.0).write_all(&question[3..]).unwrap();
    assert!(matches!(slow.hear(), Tell::Stats { id: 1, .. }));
}
