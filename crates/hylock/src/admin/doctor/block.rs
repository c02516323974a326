//! The checks of a block device, and of every device under it.

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use hylock_core::Timings;
use rustix::fs::{self, Dev, Mode, OFlags};

use super::file_system::{self, ALLOCATION};
use super::system::{ask, attribute, entries};
use super::{Check, Exam, Finding, multipath};
use crate::disk::Mount;

pub(super) const CHECK: Check = Check("device");
pub(super) const CACHE: Check = Check("write-cache");
const SECTOR_SIZE: Check = Check("sector-size");

/// Device-mapper targets that only pass I/O on, and remember nothing of it.
const STATELESS: [&str; 6] = ["linear", "striped", "multipath", "crypt", "delay", "flakey"];
const USE_PLAIN: &str = "use a LUN, a partition or a linear volume with no snapshot";

/// A folder of sysfs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Device(PathBuf);

impl Device {
    fn numbered(number: Dev) -> Option<Device> {
        Device::at(format!("/sys/dev/block/{}:{}", fs::major(number), fs::minor(number)))
    }

    fn at(link: impl AsRef<Path>) -> Option<Device> {
        link.as_ref().canonicalize().ok().map(Device)
    }

    fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into()
    }

    fn get(&self, name: &str) -> Option<String> {
        attribute(self.0.join(name))
    }

    fn get_scsi(&self, name: &str) -> Option<String> {
        attribute(entries(self.0.join("device/scsi_disk")).first()?.join(name))
    }

    fn linked(&self, folder: &str) -> impl Iterator<Item = Device> + use<> {
        entries(self.0.join(folder)).into_iter().filter_map(Device::at)
    }

    fn is_multipath(&self) -> bool {
        self.get("dm/uuid").is_some_and(|uuid| uuid.starts_with("mpath-"))
    }

    /// The file or device that a loop device shows.
    fn backing(&self) -> Option<String> {
        self.get("loop/backing_file")
    }

    fn below(&self) -> Vec<Device> {
        let whole = self.get("partition").and(self.0.parent()).and_then(Device::at);
        let backing = self.backing().and_then(|path| std::fs::metadata(path).ok());
        let backing = backing.filter(|it| it.file_type().is_block_device());
        let backing = backing.and_then(|it| Device::numbered(it.rdev()));
        self.linked("slaves").chain(whole).chain(backing).collect()
    }

    /// It and all that it stands on, from the top.
    fn stack(self) -> Vec<Device> {
        let (mut stack, mut seen, mut next) = (vec![self], BTreeSet::new(), 0);
        while let Some(device) = stack.get(next) {
            stack.extend(device.below().into_iter().filter(|it| seen.insert(it.clone())));
            next += 1;
        }
        stack
    }
}

/// A size below what the storage demands has been refused by now.
pub(super) fn sector_size(size: usize, is_device: bool) -> Finding {
    if size > 512 || !is_device {
        return SECTOR_SIZE.ok(format!("{size} bytes, which the storage accepts"));
    }
    SECTOR_SIZE.warning(
        "512 bytes, which a disk or hypervisor may write by rewriting 4096, and so undo another \
         host's write",
        "unless you know that none does, stop the hosts and format again with --sector-size 4096",
    )
}

pub(super) fn examine(exam: &Exam, number: Dev, timings: &Timings) {
    let Some(top) = Device::numbered(number) else {
        return exam.say(CHECK.warning("what it is made of is unknown", "mount /sys"));
    };
    let stack = top.stack();
    let names: Vec<_> = stack.iter().map(Device::name).collect();
    let faults: Vec<_> = stack.iter().flat_map(|it| layer(it, &stack, timings)).collect();
    if faults.iter().all(|finding| finding.check != CHECK.0) {
        exam.say(CHECK.ok(format!("{}: no layer keeps data on this machine", names.join(", "))));
    }
    faults.into_iter().for_each(|finding| exam.say(finding));
    if exam.path.starts_with("/dev") && exam.path.ends_with(&names[0]) {
        exam.say(Check("path").note(
            format!("{} may be another disk after a restart", names[0]),
            "use a name in /dev/disk/by-id or /dev/mapper",
        ));
    }
    examine_caches(exam, number);
    if stack.iter().any(|it| it.get_scsi("thin_provisioning").is_some_and(|it| it == "1")) {
        exam.say(ALLOCATION.note(
            "the LUN is thin, so a full pool could stop every heartbeat",
            "reserve its space on the array",
        ));
    }
}

/// Says nothing of a file system that is on no block device.
pub(super) fn examine_caches(exam: &Exam, number: Dev) {
    let Some(top) = Device::numbered(number) else { return };
    // Writing to queue/write_cache changes the kernel's view, and leaves the disk's cache on.
    let is_unflushed = |device: &Device| {
        device.get("queue/write_cache").is_some_and(|it| it == "write through")
            && device.get_scsi("cache_type").is_some_and(|it| it.starts_with("write back"))
    };
    exam.say(match top.stack().into_iter().find(is_unflushed).map(|it| it.name()) {
        None => CACHE.ok("each write is flushed through any cache that the disk admits to"),
        Some(name) => CACHE.warning(
            format!(
                "{name} has a cache that the kernel was told not to flush, so a power cut \
                     can take the locks back in time"
            ),
            format!("echo 'write back' >/sys/block/{name}/queue/write_cache"),
        ),
    });
}

fn layer(device: &Device, stack: &[Device], timings: &Timings) -> Vec<Finding> {
    let name = device.name();
    let bypassed = device.linked("holders").find(|it| it.is_multipath() && !stack.contains(it));
    let mut findings = Vec::from_iter(bypassed.map(|map| {
        multipath::CHECK.warning(
            format!("{name} is only one path of a multipath device, and has no failover"),
            format!("use {:?}", format!("/dev/mapper/{}", map.get("dm/name").unwrap_or_default())),
        )
    }));
    let level = device.get("md/level").filter(|it| !matches!(&**it, "raid0" | "linear"));
    if device.get("dm/name").is_some() {
        findings.extend(mapped(device, timings));
    } else if let Some(backing) = device.backing() {
        findings.extend(looped(device, &backing, timings));
    } else if device.get("start").and_then(|it| it.parse::<u64>().ok()).is_some_and(|it| it % 8 > 0)
    {
        findings.push(SECTOR_SIZE.warning(
            format!("{name} is not aligned to 4096 bytes, so one host's write may undo another's"),
            "make the partition start at a multiple of 1 MiB",
        ));
    } else if let Some(level) = level {
        let text = format!("{name} is a software {level}, whose disks two machines can set apart");
        findings.push(CHECK.failure(text, USE_PLAIN));
    } else if ["bcache", "zram", "ram"].iter().any(|driver| name.starts_with(driver)) {
        findings.push(CHECK.failure(format!("{name} keeps data on this machine"), USE_PLAIN));
    } else if name.starts_with("drbd") {
        findings.push(CHECK.warning(
            format!("{name} is a replica, which becomes a second copy if its link is cut"),
            "export it from one primary, over iSCSI or NFS",
        ));
    }
    findings
}

fn mapped(device: &Device, timings: &Timings) -> Vec<Finding> {
    let (name, number) = (device.name(), device.get("dev").unwrap_or_default());
    let (major, minor) = number.split_once(':').unwrap_or_default();
    let Some(table) = ask("dmsetup", &["table", "--major", major, "--minor", minor]) else {
        let text =
            format!("the table of {name} cannot be read, so it may be thin, cached or mirrored");
        return vec![CHECK.warning(text, "run this as root, with dmsetup installed")];
    };
    let targets: BTreeSet<_> = table.lines().filter_map(|line| line.split(' ').nth(2)).collect();
    let stateful = targets.iter().filter(|target| !STATELESS.contains(target));
    let mut findings = Vec::from_iter(stateful.map(|target| {
        let text = format!("{name} is a {target} device, which only one machine can use at a time");
        CHECK.failure(text, USE_PLAIN)
    }));
    if targets.contains("multipath") {
        findings.extend(multipath::examine(&name, [major, minor], &table, timings));
    }
    findings
}

/// Without direct I/O of its own, a loop device reads from this machine's page cache.
fn looped(device: &Device, backing: &str, timings: &Timings) -> Vec<Finding> {
    let name = device.name();
    let file = fs::open(backing, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    let file = file.filter(|_| Path::new(backing).is_file());
    let mount = file.and_then(|file| Mount::of(file).ok());
    let mut findings =
        Vec::from_iter(mount.iter().flat_map(|it| file_system::judge(it, "", timings)));
    let is_buffered = device.get("loop/dio").is_none_or(|it| it == "0");
    if is_buffered && !mount.is_some_and(|it| file_system::is_local(&it)) {
        findings.push(CHECK.failure(
            format!("{name} reads {backing:?} through this machine's cache"),
            "use that directly, or attach it with losetup --direct-io=on",
        ));
    }
    findings
}
