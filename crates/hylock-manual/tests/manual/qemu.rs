//! The recipe for a virtual machine that cannot be started twice.

use std::process::Command;

use hylock_manual::{Machine, Site, checkout};

use crate::{Locking, recipe};

/// Debian's QEMU, which the guests' rig has unpacked. Its monitor says when the guest runs.
fn qemu() -> String {
    let rig = Command::new(checkout().join("crates/hylock-guests/guest.sh")).arg("-p").output();
    let root = String::from_utf8(rig.unwrap().stdout).unwrap();
    let root = root.trim_end();
    assert!(!root.is_empty(), "guest.sh -p failed");
    format!(
        "#!/bin/bash
        export QEMU_MODULE_DIR={root}/usr/lib/x86_64-linux-gnu/qemu
        echo $$ >/run/qemu.pid
        exec {root}/usr/bin/qemu-system-x86_64 -L {root}/usr/share/qemu -L {root}/usr/share/seabios \
            -nic none -vga none -monitor stdio \"$@\" <<<'info status'"
    )
}

fn hypervisors(site: &Site, locking: Locking) -> [Machine<'_>; 2] {
    let machines = ["hv-1", "hv-2"].map(|name| site.machine(name));
    for machine in &machines {
        machine.attach("locks");
        machine.attach("web");
        machine.install("/usr/local/bin/qemu-system-x86_64", &qemu());
        locking.set_up(machine, "/usr/local/bin/start-vm");
    }
    machines[0].run("hylock format /dev/mapper/locks --hosts 4 --locks 10 --lease 1m");
    machines
}

fn start_guest(machine: &Machine<'_>) {
    machine.start(&recipe("On any host"));
    machine.wait_until("grep -q 'VM status: running' /shared/$(uname -n).log");
}

#[test]
#[ignore = "needs root"]
fn a_second_start_is_refused_until_the_first_guest_is_gone() {
    let site = Site::default();
    let [first, second] = hypervisors(&site, Locking::Real);
    start_guest(&first);
    let (status, printed) = second.attempt(&recipe("On any host"));
    assert!(status == 1 && printed.contains("it is in use"), "{status}: {printed}");
    assert_eq!(second.attempt("start-vm ./web").0, 64, "one disk went by two names");
    second.run("test ! -e /run/qemu.pid");

    first.run("kill -KILL $(</run/qemu.pid)");
    second.run("hylock run /dev/mapper/locks web -- true");
    start_guest(&second);
    assert_eq!(first.attempt(&recipe("On any host")).0, 1);
}

#[test]
#[ignore = "needs root"]
fn without_hylock_qemus_own_lock_stops_a_second_start_on_one_host_but_not_on_two() {
    let site = Site::default();
    let [first, second] = hypervisors(&site, Locking::Missing);
    start_guest(&first);
    let guest = first.run("cat /run/qemu.pid");
    let (_, printed) = first.attempt(&recipe("On any host"));
    assert!(printed.contains("Failed to get \"write\" lock"), "{printed}");
    start_guest(&second);
    first.run(&format!("kill -0 {guest}"));
}
