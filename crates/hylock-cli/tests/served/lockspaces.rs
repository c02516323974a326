//! Many lockspaces in one daemon: when it joins and leaves them, and how it tells them apart.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use hylock::Mode::Exclusive;
use hylock::disk::{Access, Buffer, Disk};
use hylock::{Error, FormatOptions, Lapse};
use hylock_core::format::SlotState;

use crate::library::storage::Mount;
use crate::rig::*;

#[test]
fn fifty_lockspaces_are_joined_side_by_side() {
    let rig = Rig::with(&FormatOptions { hosts: 1, ..small(still()) });
    // Whoever joined one at a time would never get past this one.
    let paths: Vec<_> = (0..50).map(|n| rig.folder.join(format!("{n}.locks"))).collect();
    let (_occupant, options) = (rig.host("bob"), rig.options("ada").wait_for_slot(true));
    let mut stuck = Waiting::on(options.open_async(&rig.path));
    for path in &paths {
        hylock::format(path, &FormatOptions { hosts: 1, ..small(still()) }).unwrap();
    }
    // So that none is joined before the last is asked for.
    let paused = rig.machines.start("ada", "").pause();
    let opens: Vec<_> = paths.iter().map(|path| Waiting::on(options.open_async(path))).collect();
    drop(paused);
    let take = |open: Waiting<'_, hylock::Result<hylock::Space>>| {
        open.finish().unwrap().try_lock("same", Exclusive).unwrap()
    };
    assert_eq!(opens.into_iter().map(take).collect::<Vec<_>>().len(), 50);
    assert!(stuck.poll().is_pending());
}

#[test]
fn a_lockspace_is_known_by_its_file_and_not_by_its_path_or_uuid() {
    let rig = Rig::new();
    let [link, copy] = ["link", "copy"].map(|name| rig.folder.join(name));
    symlink(&rig.path, &link).unwrap();
    fs::copy(&rig.path, &copy).unwrap();
    let open = |path| rig.options("ada").open(path).unwrap();
    let (linked, direct, copied) = (open(&link), open(&rig.path), open(&copy));
    assert_eq!(linked.host_id(), direct.host_id());
    let [kept, _same] = [&direct, &copied].map(|it| it.try_lock("job", Exclusive).unwrap());

    // Only the client that came by the link has lost its lockspace.
    let lost = linked.lock("other", Exclusive).unwrap();
    fs::remove_file(&link).unwrap();
    assert!(matches!(lost.wait_lost_timeout(PATIENCE), Some(Error::Lost(Lapse::SpaceReplaced))));
    assert_fails!(direct.try_lock("other", Exclusive), Error::Busy);
    drop(lost);
    assert!(direct.lock_timeout("other", Exclusive, PATIENCE).unwrap().was_abandoned());
    kept.release().unwrap();
}

#[test]
fn the_daemon_stays_in_a_lockspace_between_clients_for_as_long_as_it_is_told() {
    for (linger, stays) in [("1h", true), ("20ms", false)] {
        let rig = Rig::with_one_slot();
        rig.machines.start("ada", &format!("linger = '{linger}'"));
        let first = rig.host("ada").host_id();
        if !stays {
            wait_until("it has left", || rig.heartbeat(0).state == SlotState::Clear);
        }
        assert_eq!(rig.host("ada").host_id() == first, stays);
    }
}

#[test]
fn a_configured_lockspace_is_joined_once_it_is_there_and_again_after_a_lapse() {
    let rig = Rig::unformatted();
    rig.machines.start("ada", &format!("[[lockspace]]\npath = {:?}", rig.path));
    hylock::format(&rig.path, &FormatOptions { hosts: 1, ..small(brisk()) }).unwrap();
    let is_member = |generation| {
        let heartbeat = rig.heartbeat(0);
        (heartbeat.state, heartbeat.generation) == (SlotState::InUse, generation)
    };
    wait_until("it has joined", || is_member(1));
    rig.condemn(&rig.host("ada"));
    wait_until("it has joined again", || is_member(2));
}

#[test]
fn a_daemon_that_has_found_two_copies_stays_out_until_it_is_restarted() {
    let (rig, copy) = (Rig::new(), Rig::unformatted());
    let listing = |rig: &Rig| format!("[[lockspace]]\npath = {:?}", rig.path);
    let ada = rig.machines.start("ada", &listing(&rig));
    let adas = rig.host("ada").lock("job", Exclusive).unwrap();
    let paused = ada.pause();
    fs::copy(&rig.path, &copy.path).unwrap();
    drop(paused);
    let bob = copy.machines.start("bob", &listing(&copy));
    let space = copy.host("bob");
    let bobs = space.lock("other", Exclusive).unwrap();

    // Now each disk has both keys, as if it had been copied while both ran.
    let slot = space.host_id().unwrap().slot;
    let write = copy.heartbeat(slot).write(&rig.superblock().layout(), slot);
    let disk = Disk::open(&rig.path, Access::Write).unwrap();
    disk.perform(&write, &mut Buffer::default()).unwrap();
    let (name, side, daemon, loss) = eventually("one of them stops", || {
        drop(space.lock_timeout("job", Exclusive, MOMENT));
        let sides = [("ada", &rig, &ada, &adas), ("bob", &copy, &bob, &bobs)];
        let mut sides = sides.into_iter();
        sides.find_map(|(name, side, daemon, lock)| Some((name, side, daemon, lock.check().err()?)))
    });
    assert!(matches!(loss, Error::Lost(Lapse::Diverged)), "{loss}");
    let open = || side.options(name).open(&side.path);
    assert_fails!(open(), Error::Daemon { cause, .. } if cause.contains("different copies"));

    drop((adas, bobs));
    eventually("a reload", || {
        let mut reload = Command::new(env!("CARGO_BIN_EXE_hylock"));
        reload.args(["reload", "--socket"]).arg(daemon.socket());
        reload.output().unwrap().status.success().then_some(())
    });
    assert_fails!(open(), Error::Daemon { cause, .. } if cause.contains("different copies"));
    daemon.kill();
    daemon.restart();
    open().unwrap();
}

#[test]
fn a_lapse_in_one_lockspace_touches_no_other() {
    let (rig, other) = (Rig::new(), Rig::new());
    let spaces = [&rig.path, &other.path].map(|path| rig.options("ada").open(path).unwrap());
    let [lost, mut kept] = spaces.each_ref().map(|space| space.lock("job", Exclusive).unwrap());
    rig.condemn(&spaces[0]);
    lost.wait_lost();
    kept.set_value("fine").unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_hung_lockspace_touches_no_other_and_the_daemon_still_answers() {
    let rig = Rig::new();
    let mount = Mount::ext4(&rig, "mount -o loop");
    let [path, unjoined] = ["x.locks", "y.locks"].map(|name| mount.0.join(name));
    hylock::format(&path, &small(mortal())).unwrap();
    hylock::format(&unjoined, &small(mortal())).unwrap();
    let hung = rig.options("ada").open(&path).unwrap();
    let held = hung.lock("held", Exclusive).unwrap();

    // A write that shows the holder may be the one that hangs, with any other to its row behind it.
    let before = hung.stats();
    let _frozen = mount.freeze();
    assert_fails!(hung.lock_timeout("free", Exclusive, MOMENT), Error::TimedOut);
    assert_fails!(rig.options("ada").open_timeout(&unjoined, MOMENT), Error::TimedOut);
    wait_until("it tells of a write", || hung.stats().lock_writes > before.lock_writes);
    let mut elsewhere = rig.host("ada").lock("elsewhere", Exclusive).unwrap();
    assert!(held.wait_lost_timeout(PATIENCE).is_some());
    elsewhere.set_value("fine").unwrap();
}
