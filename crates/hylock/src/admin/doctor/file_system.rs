//! The checks of a lockspace in a file.

use std::time::Duration;

use hylock_core::Timings;
use rustix::fs::Stat;

use super::system::attribute;
use super::{Check, Exam, Finding, block};
use crate::disk::{Disk, Mount};

const CHECK: Check = Check("file-system");
const NFS: Check = Check("nfs");
pub(super) const ALLOCATION: Check = Check("allocation");

const IN_MEMORY: [&str; 3] = ["tmpfs", "ramfs", "devtmpfs"];
const ON_ONE_MACHINE: [&str; 9] =
    ["ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "overlay"];

pub(super) fn is_local(mount: &Mount) -> bool {
    IN_MEMORY.contains(&&*mount.kind) || ON_ONE_MACHINE.contains(&&*mount.kind)
}

pub(super) fn examine(exam: &Exam, disk: &Disk, stat: &Stat, timings: &Timings) {
    match Mount::of(disk) {
        Ok(mount) => {
            let statistics = attribute("/proc/self/mountstats").unwrap_or_default();
            judge(&mount, &statistics, timings).into_iter().for_each(|it| exam.say(it));
        }
        Err(error) => exam.say(CHECK.warning(format!("it is unknown: {error}"), "mount /proc")),
    }
    block::examine_caches(exam, stat.st_dev);
    let (length, allocated) = (stat.st_size as u64, stat.st_blocks as u64 * 512);
    exam.say(if allocated >= length {
        ALLOCATION.ok("the file has all its space")
    } else {
        ALLOCATION.warning(
            format!(
                "only {allocated} of the file's {length} bytes take space, so a full file \
                     system could stop every heartbeat"
            ),
            "keep it from being sparse or compressed, or reserve space for it",
        )
    });
}

pub(super) fn judge(mount: &Mount, statistics: &str, timings: &Timings) -> Vec<Finding> {
    let (kind, point) = (mount.kind.escape_debug(), &mount.point);
    let is_nfs = matches!(&*mount.kind, "nfs" | "nfs4");
    let mut findings = vec![if is_nfs {
        CHECK.ok(format!("NFS, from {:?}", mount.source))
    } else if IN_MEMORY.contains(&&*mount.kind) {
        CHECK.warning(
            format!("{kind} is in this machine's memory: a restart loses every value and token"),
            "put the lockspace on storage that lasts, and that every host shares",
        )
    } else if is_local(mount) {
        CHECK.warning(
            format!("{kind} at {point:?} is local: other machines share these locks only over NFS"),
            "if they should, check that the shared storage is mounted; never mount it on two",
        )
    } else {
        CHECK.warning(
            format!("hylock has not been tested on {kind}, which may cache in spite of direct I/O"),
            "run `hylock doctor --pair` on two machines",
        )
    }];
    if mount.is_soft() {
        findings.push((if is_nfs { NFS } else { CHECK }).failure(
            "it is mounted soft, so a write can fail and still land, over a later one",
            "mount it with -o hard; the ride-through already bounds a stall",
        ));
    } else if is_nfs {
        findings.push(NFS.note(
            "it is mounted hard, as it must be; a client cannot see how it is exported",
            "check that the export is sync, or a crash of the server takes the locks back in time",
        ));
    }
    if is_nfs && mount.has("nosharecache") {
        findings.push(NFS.warning(
            "with nosharecache, a killed host's last write cannot be awaited from another mount",
            "drop that option, or have every host of this machine use this one mount",
        ));
    }
    if let Some(lease) = server_lease(statistics, point).filter(|&it| it >= timings.ride_through) {
        findings.push(NFS.warning(
            format!(
                "a restarted server may hold I/O back for its lease of {lease:?}, and holders are \
                 stopped after the ride-through of {:?}",
                timings.ride_through
            ),
            "format with a longer --ride-through, or shorten the server's lease and grace times",
        ));
    }
    if mount.has("nobarrier") || mount.has("barrier=0") {
        findings.push(block::CACHE.warning(
            "the file system sends no flushes, so a power cut can take the locks back in time",
            "mount it without nobarrier, unless the disk's cache has a battery",
        ));
    }
    findings
}

/// The NFS 4 lease of the last mount at `point`. A server's grace period lasts at least as long.
fn server_lease(statistics: &str, point: &str) -> Option<Duration> {
    let heading = format!(" mounted on {point} with ");
    let (_, rest) = statistics.rsplit_once(&heading)?;
    let (_, rest) = rest.split("\ndevice ").next()?.split_once("lease_time=")?;
    rest.split([',', '\n']).next()?.parse().ok().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::super::Severity::*;
    use super::*;

    #[test]
    fn each_kind_of_mount_gets_its_verdict() {
        let statistics = "device nas:/ mounted on /m with fstype nfs4 statvers=1.1\n\
                          device nas:/ mounted on /slow with fstype nfs4 statvers=1.1\n\
                          \tnfsv4:\tbm0=0x1,lease_time=120,lease_expired=0\n";
        for (point, system, expected) in [
            ("/m", "nfs4 nas:/ rw,hard", &[Ok, Note][..]),
            ("/slow", "nfs4 nas:/ rw,hard", &[Ok, Note, Warning]),
            ("/m", "nfs nas:/ rw,soft", &[Ok, Failure]),
            ("/m", "nfs nas:/ rw,hard,nosharecache", &[Ok, Note, Warning]),
            ("/m", "cifs //nas/m rw,soft", &[Warning, Failure]),
            ("/m", "tmpfs none rw", &[Warning]),
            ("/m", "ext4 /dev/sda rw,nobarrier", &[Warning, Warning]),
        ] {
            let mount = Mount::find(&format!("1 1 0:1 / {point} rw - {system}"), 1).unwrap();
            let findings = judge(&mount, statistics, &Timings::default());
            let severities: Vec<_> = findings.iter().map(|it| it.severity).collect();
            assert_eq!(severities, expected, "{system}");
        }
    }
}
