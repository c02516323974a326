//! Lockspaces on loop devices and file systems that the tests make for themselves.

mod common;

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use common::plant::{patch, resize};
use common::{HYLOCK, Outcome, Rig, SMALL, SPACE, digest, finish, start, wait_until};
use serde_json::json;

const MIB: u64 = 1 << 20;

/// A new mount namespace copies every test's mounts, and keeps their devices busy until it ends.
static MOUNT_TABLE: Mutex<()> = Mutex::new(());

fn tool(rig: &Rig, line: &str) -> String {
    let mut words = line.split_whitespace();
    let mut command = rig.command("admin", words.next().unwrap());
    finish(command.args(words)).succeeds().stdout.trim().into()
}

fn format(rig: &Rig, space: &str, flags: &str) -> Outcome {
    let flags = SMALL.split(' ').chain(flags.split_whitespace());
    rig.run(["format", space].into_iter().chain(flags))
}

/// A loop device on the rig's file `image`.
struct Loop(String);

impl Loop {
    fn attach(rig: &Rig, length: u64, flags: &str) -> Loop {
        resize(rig.path("image"), length);
        Loop(tool(rig, &format!("losetup --find --show {flags} image")))
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        let _ = Command::new("losetup").args(["--detach", &self.0]).status();
    }
}

/// A file system on the rig's folder `mnt`.
struct Mount(std::path::PathBuf);

impl Mount {
    fn new(rig: &Rig, arguments: &str) -> Mount {
        std::fs::create_dir_all(rig.path("mnt")).unwrap();
        tool(rig, &format!("mount {arguments} mnt"));
        Mount(rig.path("mnt"))
    }

    fn files(&self) -> Vec<String> {
        let names = self.0.read_dir().unwrap().map(|it| it.unwrap().file_name());
        names.map(|it| it.into_string().unwrap()).filter(|it| it != "lost+found").collect()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs root"]
fn every_device_gets_large_sectors() {
    for size in [512, 4096] {
        let rig = Rig::empty();
        let device = Loop::attach(&rig, 16 * MIB, &format!("--sector-size {size}"));
        format(&rig, &device.0, "").succeeds();
        assert_eq!(rig.run(["status", &device.0, "--json"]).json()["space"]["sector_size"], 4096);
        rig.run(["value", "set", &device.0, "db", "v"]).succeeds();
        assert_eq!(rig.run(["value", "get", &device.0, "db"]).succeeds().stdout, "v");
        assert!(rig.run(["dump", &device.0]).succeeds().stdout.contains("value \"db\" \"v\""));
    }
}

#[test]
#[ignore = "needs root"]
fn sectors_smaller_than_the_devices_are_refused() {
    let rig = Rig::empty();
    let large = Loop::attach(&rig, 16 * MIB, "--sector-size 4096");
    let (before, cause) = (rig.fingerprint(), "cannot write less than 4096 bytes");
    format(&rig, &large.0, "--sector-size 512").fails(69, cause, "--sector-size 4096");
    assert_eq!(rig.fingerprint(), before);

    let small = Loop::attach(&rig, 16 * MIB, "--sector-size 512");
    format(&rig, &small.0, "--sector-size 512").succeeds();
    rig.run(["value", "get", &large.0, "db"]).fails(69, cause, "--sector-size 4096");
}

#[test]
#[ignore = "needs root"]
fn a_file_takes_the_sector_size_of_the_disk_under_it() {
    let rig = Rig::empty();
    let device = Loop::attach(&rig, 32 * MIB, "--sector-size 4096");
    tool(&rig, &format!("mkfs.ext4 -q {}", device.0));
    let _mount = Mount::new(&rig, &device.0);
    assert!(format(&rig, "mnt/jobs", "").succeeds().stdout.contains("4096-byte sectors"));
    rig.run(["value", "set", "mnt/jobs", "db", "v"]).succeeds();
}

#[test]
#[ignore = "needs root"]
fn two_paths_to_one_disk_are_one_lockspace() {
    let rig = Rig::empty();
    let [ours, theirs] = [(); 2].map(|()| Loop::attach(&rig, 16 * MIB, "--direct-io=on"));
    format(&rig, &ours.0, "").succeeds();
    let mut run = rig.hylock("ada", ["run", &ours.0, "db", "--", "cat"]);
    let holder = start(run.stdin(Stdio::piped()));
    let holders =
        || rig.run(["status", &theirs.0, "db", "--json"]).json()["locks"][0]["holders"].take();
    wait_until("the hold", || holders()[0]["host"] == "ada");

    rig.run(["value", "set", "-n", &theirs.0, "db", "v"]).exits(1);
    format(&rig, &theirs.0, "--force").fails(69, "has live hosts: \"ada\"", "stop them");
    holder.finish().succeeds();
    assert_eq!(holders(), json!([]));
    rig.run(["value", "set", &theirs.0, "db", "v"]).succeeds();
    assert_eq!(rig.run(["value", "get", &ours.0, "db"]).succeeds().stdout, "v");
}

#[test]
#[ignore = "needs root"]
fn a_device_with_data_needs_force_wherever_the_data_lies() {
    // In the lockspace's place, in a second LUKS header's, and in the second GPT's.
    for offset in [1080, 4 * MIB, 32 * MIB - 512] {
        let rig = Rig::empty();
        resize(rig.path("image"), 32 * MIB);
        patch(rig.path("image"), offset, b"signature");
        let (device, before) = (Loop::attach(&rig, 32 * MIB, ""), rig.fingerprint());
        format(&rig, &device.0, "").fails(73, "already holds data", "--force");
        assert_eq!(rig.fingerprint(), before);

        format(&rig, &device.0, "--force").succeeds();
        let image = std::fs::read(rig.path("image")).unwrap();
        assert!(!image[offset as usize..].starts_with(b"signature"));
    }
}

#[test]
#[ignore = "needs root"]
fn a_device_that_is_too_small_is_left_blank() {
    let rig = Rig::empty();
    let (device, before) = (Loop::attach(&rig, MIB, ""), rig.fingerprint());
    let cause = "is too small: it has 1.0 MiB, and the lockspace needs 135.8 MiB";
    rig.run(["format", &device.0, "--force"]).fails(73, cause, "--hosts and --locks");
    assert_eq!(rig.fingerprint(), before);
}

#[test]
#[ignore = "needs root"]
fn a_mounted_device_is_refused_even_with_force_and_so_is_its_image() {
    let _alone = MOUNT_TABLE.lock();
    let rig = Rig::empty();
    let device = Loop::attach(&rig, 32 * MIB, "");
    tool(&rig, &format!("mkfs.ext4 -q {}", device.0));
    let mount = Mount::new(&rig, &format!("-o ro {}", device.0));
    let before = digest(&rig.path("image"));
    for space in [&device.0, "image"] {
        format(&rig, space, "--force").fails(69, "is mounted", "must let go");
    }
    assert_eq!(digest(&rig.path("image")), before);
    drop(mount);
    format(&rig, &device.0, "--force").succeeds();
}

#[test]
#[ignore = "needs root"]
fn a_partition_can_be_formatted_but_not_the_disk_around_it() {
    let rig = Rig::empty();
    let disk = Loop::attach(&rig, 64 * MIB, "--partscan");
    tool(&rig, &format!("addpart {} 1 2048 32768", disk.0));
    tool(&rig, &format!("addpart {} 2 40960 65536", disk.0));
    let [first, second] = [1, 2].map(|number| format!("{}p{number}", disk.0));
    format(&rig, &disk.0, "--force").fails(73, "is divided into partitions", "format one of them");

    tool(&rig, &format!("mkfs.ext4 -q {second}"));
    let _mount = Mount::new(&rig, &second);
    format(&rig, &disk.0, "--force").fails(69, "a part of it is mounted", "must let go");
    format(&rig, &first, "").succeeds();
}

#[test]
#[ignore = "needs root"]
fn storage_without_direct_io_is_refused_and_left_empty() {
    let rig = Rig::new();
    let device = Loop::attach(&rig, 32 * MIB, "");
    tool(&rig, &format!("mkfs.ext4 -q {}", device.0));
    // The second accepts O_DIRECT, and then uses the cache.
    for file_system in ["-t ramfs none".into(), format!("-o data=journal {}", device.0)] {
        let mount = Mount::new(&rig, &file_system);
        let (cause, remedy) = ("mnt/jobs\" has no direct I/O", "O_DIRECT");
        format(&rig, "mnt/jobs", "").fails(69, cause, remedy);
        rig.run(["run", "--create", "mnt/jobs", "db", "--", "true"]).fails(69, cause, remedy);
        assert_eq!(mount.files(), [""; 0]);

        std::fs::copy(rig.path(SPACE), rig.path("mnt/jobs")).unwrap();
        rig.run(["status", "mnt/jobs"]).fails(69, cause, remedy);
        rig.run(["value", "set", "mnt/jobs", "db", "v"]).fails(69, cause, remedy);
        assert_eq!(digest(&rig.path("mnt/jobs")), digest(&rig.path(SPACE)));
    }
}

#[test]
#[ignore = "needs root"]
fn a_full_file_system_is_left_as_it_was() {
    let rig = Rig::empty();
    let device = Loop::attach(&rig, 32 * MIB, "");
    tool(&rig, &format!("mkfs.ext4 -q {}", device.0));
    let mount = Mount::new(&rig, &device.0);
    format(&rig, "mnt/old", "").succeeds();
    let before = digest(&rig.path("mnt/old"));
    for space in ["mnt/new", "mnt/old"] {
        rig.run(["format", space, "--force"]).fails(73, "needs 134.5 MiB", "free some space");
    }
    assert_eq!((mount.files(), digest(&rig.path("mnt/old"))), (vec!["old".into()], before));
}

#[test]
#[ignore = "needs root"]
fn a_missing_device_never_becomes_a_file() {
    let _alone = MOUNT_TABLE.lock();
    let rig = Rig::empty();
    let script = "mount -t tmpfs none /dev && \"$0\" format /dev/sdz; code=$?; ls /dev; exit $code";
    let mut private = rig.command("admin", "unshare");
    let outcome = finish(private.args(["--mount", "sh", "-c", script, HYLOCK]));
    assert_eq!(outcome.fails(73, "there is no such device", "check the path").stdout, "");
}

#[test]
#[ignore = "needs root"]
fn status_and_dump_need_only_permission_to_read() {
    let rig = Rig::new();
    rig.run(["value", "set", SPACE, "db", "v"]).succeeds();
    std::fs::set_permissions(rig.path(SPACE), PermissionsExt::from_mode(0o444)).unwrap();
    let unprivileged = |arguments: &[&str]| {
        let mut command = rig.command("admin", "setpriv");
        finish(command.args(["--bounding-set=-all", "--inh-caps=-all", HYLOCK]).args(arguments))
    };
    assert_eq!(unprivileged(&["status", SPACE, "--json"]).json()["locks"][0]["value"], "v");
    unprivileged(&["dump", SPACE]).succeeds();
    for command in
        [&["value", "get", SPACE, "db"][..], &["forget", SPACE, "0"], &["format", SPACE, "--force"]]
    {
        unprivileged(command).fails(77, "Permission denied", "owner and permissions");
    }
}
