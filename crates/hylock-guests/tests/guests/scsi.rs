//! Reservations and storage fencing, against the kernel's own SCSI target.

use std::net::TcpListener;

use hylock_guests::Lab;

const LIO: &str = include_str!("scsi/lio.sh");
const INITIATORS: &str = include_str!("scsi/initiators.sh");

#[test]
#[ignore = "needs root"]
fn a_paused_machine_that_resumes_after_the_takeover_cannot_write() {
    let lab = Lab::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let nic = format!("user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:3260");
    let mut target = lab
        .guest("target")
        .options(&["-q", "-global", "-q", "virtio-net-pci.romfile=", "-q", "-nic", "-q", &nic])
        .start(&[LIO, include_str!("scsi/target.sh")].concat());
    for image in ["locks", "unfenced", "other-locks"] {
        lab.image(image, 16);
    }
    target.wait_for("serving");

    let data = format!("iscsi://127.0.0.1:{port}/iqn.2000-01.test:data/0");
    let host = |name, script| {
        let plan = lab.guest(name).disk("locks").iscsi(&data).disk("unfenced").disk("other-locks");
        plan.start(&[include_str!("scsi/hosts.sh"), script].concat())
    };
    let mut ada = host("ada", include_str!("scsi/ada.sh"));
    let mut bob = host("bob", include_str!("scsi/bob.sh"));
    ada.wait_for("held");
    ada.pause();
    lab.announce("paused");
    bob.wait_for("taken");
    ada.resume();
    ada.passes();
    bob.passes();
    lab.announce("finished");
    target.passes();
}

#[test]
#[ignore = "needs root"]
fn the_primitives_exclude_outlive_a_dead_holder_and_refuse_unfit_disks() {
    let lab = Lab::new();
    lab.install("reservation-costs");
    lab.guest("hosts")
        .start(&[LIO, INITIATORS, include_str!("scsi/primitives.sh")].concat())
        .passes();
}
