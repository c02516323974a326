//! Storage that hangs, or cannot serve a lockspace. It takes root to make such storage.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use hylock::Mode::Exclusive;
use hylock::{Cancel, Error, FormatOptions, Lapse, Space, Timings};

use crate::rig::*;

fn run(words: &str, paths: &[&dyn AsRef<OsStr>]) -> String {
    let mut words = words.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).args(paths).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// A private file system in a rig's folder.
pub struct Mount(pub PathBuf);

impl Mount {
    fn new(rig: &Rig, command: &str, source: &dyn AsRef<OsStr>) -> Mount {
        let point = rig.folder.join("mount");
        fs::create_dir(&point).unwrap();
        run(command, &[source, &point]);
        Mount(point)
    }

    pub fn ext4(rig: &Rig, command: &str) -> Mount {
        let image = rig.folder.join("image");
        File::create(&image).unwrap().set_len(32 << 20).unwrap();
        run("mkfs.ext4 -q", &[&image]);
        Mount::new(rig, command, &image)
    }

    /// Every write hangs until the result is dropped.
    pub fn freeze(&self) -> Frozen<'_> {
        run("fsfreeze --freeze", &[&self.0]);
        Frozen(self)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        run("umount --lazy", &[&self.0]);
    }
}

pub struct Frozen<'a>(&'a Mount);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        run("fsfreeze --unfreeze", &[&self.0.0]);
    }
}

#[test]
#[ignore = "needs root"]
fn storage_without_direct_io_is_refused() {
    for is_ramfs in [true, false] {
        let rig = Rig::new();
        let mount = match is_ramfs {
            true => Mount::new(&rig, "mount -t ramfs", &"none"),
            false => Mount::ext4(&rig, "mount -o loop,data=journal"),
        };
        let path = mount.0.join("x.locks");
        fs::copy(&rig.path, &path).unwrap();
        assert_fails!(rig.options("ada").open(&path), Error::NoDirectIo { .. });
    }
}

#[test]
#[ignore = "needs root"]
fn a_block_device_serves_a_lockspace_whose_sectors_it_can_write() {
    for sector_size in [512, 4096] {
        let rig = Rig::with(&FormatOptions { sector_size: Some(sector_size), ..small(brisk()) });
        let device = run("losetup --find --show --sector-size 4096", &[&rig.path]);
        let opened = ["ada", "bob"].map(|name| rig.options(name).open(&device));
        // It goes once nobody has it open.
        run("losetup --detach", &[&device]);
        match opened {
            [Ok(ada), Ok(bob)] if sector_size == 4096 => {
                ada.lock("job", Exclusive).unwrap().set_value("on a device").unwrap();
                assert_eq!(bob.lock("job", Exclusive).unwrap().value(), b"on a device");
            }
            [first, _] => assert_fails!(first, Error::SectorSize { space: 512, storage: 4096, .. }),
        }
    }
}

#[test]
#[ignore = "needs root"]
fn while_storage_hangs_every_wait_can_end_and_other_lockspaces_go_on() {
    let rig = Rig::new();
    let mount = Mount::ext4(&rig, "mount -o loop");
    let path = mount.0.join("x.locks");
    // The loss has another reason if the timer is a beat late, if a witness is slow, or if a daemon
    // does not give one early in the grace.
    let [beat, lease] = [1, 3].map(Duration::from_secs);
    let timings = Timings { beat, lease, ride_through: lease, grace: PATIENCE, ..brisk() };
    hylock::format(&path, &small(timings)).unwrap();
    let [ada, bob] = ["ada", "bob"].map(|name| rig.options(name).open(&path).unwrap());
    let held = ada.lock("held", Exclusive).unwrap();

    let frozen = mount.freeze();
    assert_fails!(ada.lock_timeout("free", Exclusive, MOMENT), Error::TimedOut);
    let cancel = Cancel::new();
    let waiting = Waiting::on(ada.request("other", Exclusive).cancel_on(&cancel).wait_async());
    cancel.cancel();
    assert_fails!(waiting.finish(), Error::Cancelled);
    assert_fails!(rig.options("cy").open_timeout(&path, MOMENT), Error::TimedOut);
    rig.host("di").lock("elsewhere", Exclusive).unwrap().set_value("fine").unwrap();
    assert!(matches!(held.wait_lost_timeout(PATIENCE), Some(Error::Lost(Lapse::StorageLost))));
    // A client leaves the writing to its daemon.
    assert!(matches!(bob.close(), Err(Error::Storage { .. })) != rig.machines.have_daemons());
    drop(held);
    let waiting = Waiting::on(ada.lock_async("held", Exclusive));

    drop(frozen);
    assert!(waiting.finish().unwrap().was_abandoned());
}

#[test]
#[ignore = "needs root"]
fn locks_are_reused_and_handed_on_while_storage_hangs() {
    let rig = Rig::new();
    let mount = Mount::ext4(&rig, "mount -o loop");
    let path = mount.0.join("x.locks");
    // A request that is not answered within a beat goes by the disk.
    hylock::format(&path, &small(Timings { beat: Duration::from_secs(1), ..brisk() })).unwrap();
    let hosts = ["ada", "bob"].map(|name| rig.options(name).open(&path).unwrap());
    let take =
        |turn: usize| hosts[turn / 2 % 2].lock_timeout("job", Exclusive, PATIENCE).unwrap().token();
    let mut tokens: Vec<_> = (0..8).map(take).collect();
    let _frozen = mount.freeze();
    let sees_a_stall = |host: &Space| host.peers().iter().any(|peer| peer.is_overloaded);
    wait_until("their pulses hang", || hosts.iter().all(sees_a_stall));
    tokens.extend((0..40).map(take));
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later));
}
