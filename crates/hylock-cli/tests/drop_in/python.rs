//! Debian's unchanged python3-sanlock, used as vdsm uses it.

use crate::common::finish;
use crate::site::{Kind, Site};

const SCRIPT: &str = r#"
import errno, os, sanlock

ids, disks = os.path.abspath("ids"), [(os.path.abspath("leases"), 3 << 20)]
sanlock.write_lockspace(b"domain", ids, iotimeout=10, align=1 << 20, sector=512)
assert sanlock.read_lockspace(ids) == {"lockspace": b"domain", "iotimeout": 10}
sanlock.add_lockspace(b"domain", 7, ids, iotimeout=10, wait=False)
assert sanlock.inq_lockspace(b"domain", 7, ids, wait=True)
assert [it["host_id"] for it in sanlock.get_lockspaces()] == [7]

sanlock.write_resource(b"domain", b"volume", disks)
assert sanlock.read_resource(*disks[0])["version"] == 0
fd = sanlock.register()
sanlock.acquire(b"domain", b"volume", disks, slkfd=fd, lvb=True)
[owner] = sanlock.read_resource_owners(b"domain", b"volume", disks)
[host] = sanlock.get_hosts(b"domain", owner["host_id"])
assert (host["host_id"], host["generation"], host["flags"]) == (7, owner["generation"], sanlock.HOST_LIVE)
[held] = sanlock.inquire(slkfd=fd)
assert held["version"] == sanlock.read_resource(*disks[0])["version"] > 0
sanlock.set_lvb(b"domain", b"volume", disks, b"job".ljust(512, b"."))
sanlock.release(b"domain", b"volume", disks, slkfd=fd)
assert sanlock.read_resource_owners(b"domain", b"volume", disks) == []

sanlock.acquire(b"domain", b"volume", disks, slkfd=fd, lvb=True)
assert sanlock.get_lvb(b"domain", b"volume", disks, 512) == b"job".ljust(512, b".")
try:
    sanlock.rem_lockspace(b"domain", 7, ids, unused=True)
except sanlock.SanlockException as error:
    assert error.errno == errno.EBUSY
sanlock.release(b"domain", b"volume", disks, slkfd=fd)
sanlock.rem_lockspace(b"domain", 7, ids, unused=True)
print(sanlock.get_lockspaces())
"#;

#[test]
#[ignore = "needs python3-sanlock"]
fn the_python_binding_works_unchanged() {
    let site = Site::new(Kind::Hylock);
    let outcome = finish(site.command("1", "/usr/bin/python3").args(["-c", SCRIPT])).succeeds();
    assert_eq!(outcome.stdout, "[]\n");
}
