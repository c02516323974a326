//! The watchdog resets a machine whose holder cannot be killed, and no other.

use hylock_guests::{Lab, RESET};

const COMMON: &str = include_str!("watchdog/common.sh");

#[test]
#[ignore = "needs root"]
fn a_holder_that_cannot_be_killed_has_its_machine_reset_before_the_takeover() {
    let lab = Lab::new();
    lab.image("lun", 16);
    let start = |name, script| lab.guest(name).disk("lun").start(&[COMMON, script].concat());
    let stuck = start("stuck", include_str!("watchdog/stuck.sh"));
    let heir = start("heir", include_str!("watchdog/heir.sh"));
    heir.passes();
    assert_eq!(stuck.finish().status, RESET);
}

#[test]
#[ignore = "needs root"]
fn nothing_else_resets_it_and_unfit_devices_are_refused() {
    let lab = Lab::new();
    lab.image("lun", 16);
    lab.image("own", 16);
    let script = [COMMON, include_str!("watchdog/spared.sh")].concat();
    lab.guest("spared").disk("lun").disk("own").start(&script).passes();
}

#[test]
#[ignore = "needs root and sanlock"]
fn sanlocks_clients_need_the_watchdog_and_an_orphan_in_use_has_its_machine_reset() {
    let lab = Lab::new();
    lab.image("lun", 16);
    let outcome =
        lab.guest("orphan").disk("lun").start(include_str!("watchdog/orphan.sh")).finish();
    println!("{}", outcome.output);
    assert!(lab.has_happened("orphaned"));
    assert_eq!(outcome.status, RESET);
}
