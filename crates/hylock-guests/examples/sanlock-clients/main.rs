//! Debian's unchanged libvirt and lvmlockd, on two emulated machines that share a disk. Each story
//! takes minutes, so they are not among the tests. As root, after `cargo build`:
//!
//! ```text
//! cargo run -p hylock-guests --example sanlock-clients -- libvirt|lvm [sanlock]
//! ```
//!
//! With `sanlock`, the same story is told with sanlock's own daemon.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use hylock_guests::{Guest, Lab};

const PACKAGES: &str =
    "sanlock lvm2-lockd libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients libvirt-sanlock";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (story, daemon) = match &arguments[..] {
        [story] => (story.as_str(), "hylock"),
        [story, daemon] if daemon == "sanlock" => (story.as_str(), "sanlock"),
        _ => ("", ""),
    };
    let (tell, program): (fn(&Lab, &str), _) = match story {
        "libvirt" => (libvirt, "/usr/lib/libvirt/libvirt_sanlock_helper"),
        "lvm" => (lvm, "/sbin/lvmlockd"),
        _ => {
            eprintln!("usage: sanlock-clients libvirt|lvm [sanlock]");
            return ExitCode::FAILURE;
        }
    };
    if !Path::new(program).exists() {
        eprintln!("{program} is missing\nhelp: apt-get install --no-install-recommends {PACKAGES}");
        return ExitCode::FAILURE;
    }
    tell(&Lab::new(), daemon);
    println!("{story} works with {daemon}");
    ExitCode::SUCCESS
}

fn libvirt(lab: &Lab, daemon: &str) {
    lab.image("vm.img", 1);
    let [mut ada, bob] = hosts(lab, daemon, include_str!("libvirt.sh"));
    ada.wait_for("doomed");
    drop(ada);
    lab.announce("ada-died");
    bob.passes();
}

fn lvm(lab: &Lab, daemon: &str) {
    for host in hosts(lab, daemon, include_str!("lvm.sh")) {
        host.passes();
    }
}

/// Each runs the function of `script` that has its name.
fn hosts<'lab>(lab: &'lab Lab, daemon: &str, script: &str) -> [Guest<'lab>; 2] {
    // On an image that starts with a hole, QEMU writes 512 bytes by rewriting 4096, and so undoes
    // the other host's writes.
    let lun = File::options().write(true).open(lab.image("lun", 1024));
    lun.and_then(|mut lun| lun.write_all(&[0; 4096]).and_then(|()| lun.sync_all())).unwrap();
    [("ada", 1), ("bob", 2)].map(|(name, id)| {
        let plan = lab.guest(name).disk("lun").cable(id).options(&["-m", "1024", "-t", "1500"]);
        let common = include_str!("daemon.sh");
        plan.start(&format!("daemon={daemon} id={id}\n{common}\n{script}\n{name}"))
    })
}
