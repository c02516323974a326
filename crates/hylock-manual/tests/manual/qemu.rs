//! The recipe for a virtual machine that cannot be started twice.

use std::process::Command;

use hylock_manual::{Machine, Site, checkout};

use crate::{Locking, recipe};

/// Where the guests' rig has unpacked Debian's QEMU.
fn unpacked() -> String {
    let rig = Command::new(checkout().join("crates/hylock-guests/guest.sh")).arg("-p").output();
    let root = String::from_utf8(rig.unwrap().stdout).unwrap();
    root.lines().last().expect("guest.sh -p failed").into()
}

/// That QEMU, whose monitor says when the guest runs.
fn qemu(root: &str) -> String {
    format!(
        "#!/bin/bash
        export QEMU_MODULE_DIR={root}/usr/lib/x86_64-linux-gnu/qemu
        echo $$ >/run/qemu.pid
        exec {root}/usr/bin/qemu-system-x86_64 -L {root}/usr/share/qemu -L {root}/usr/share/seabios \
            -nic none -vga none -monitor stdio \"$@\" <<<'info status'"
    )
}

fn hypervisors(site: &Site, locking: Locking) -> [Machine<'_>; 2] {
    let root = unpacked();
    let machines = ["hv-1", "hv-2"].map(|name| site.machine_with(name, &[&root]));
    for machine in &machines {
        machine.attach("locks");
        machine.attach("web");
        machine.install("/usr/local/bin/qemu-system-x86_64", &qemu(&root));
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
