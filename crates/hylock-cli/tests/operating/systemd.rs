//! The units, and the notices that they rely on.

use std::os::unix::net::UnixDatagram;

use rustix::process::Signal;

use crate::common::{HYLOCK, PATIENCE, Rig, finish, start, wait_for};
use crate::support::{DIST, daemon_command, send, try_reload};

#[test]
fn systemd_hears_of_readiness_once_clients_can_connect_and_of_reloads_and_the_stop() {
    let rig = Rig::new();
    let systemd = UnixDatagram::bind(rig.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let notice = || {
        let mut bytes = [0; 1024];
        let count = systemd.recv(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..count]).into_owned()
    };
    let daemon = start(daemon_command(&rig, "").env("NOTIFY_SOCKET", rig.path("notify")));
    assert!(notice().starts_with("READY=1\n"));
    std::os::unix::net::UnixStream::connect(rig.path("state-ada/hylock.sock")).unwrap();
    for (config, is_sound) in [("log = \"debug\"", true), ("nonsense", false)] {
        std::fs::write(rig.path("hylock.toml"), config).unwrap();
        let outcome = wait_for("a reload", || {
            let (outcome, first) = (try_reload(&rig), notice());
            assert!(first.starts_with("RELOADING=1\n"), "{first}");
            assert!(first.contains("MONOTONIC_USEC="), "{first}");
            assert!(notice().starts_with("READY=1\n"));
            outcome
        });
        assert_eq!(outcome.code == Some(0), is_sound);
    }
    send(&daemon, Signal::TERM);
    assert!(notice().starts_with("STOPPING=1\n"));
    daemon.finish().succeeds();
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_units_are_sound_and_never_signal_the_guard() {
    let rig = Rig::empty();
    let verify = |unit: &str| {
        let unit = unit.replace("/usr/local/bin/hylock", HYLOCK);
        std::fs::write(rig.path("hylock.service"), unit).unwrap();
        finish(rig.command("admin", "systemd-analyze").args(["verify", "./hylock.service"]))
    };
    for name in ["hylock.service", "user/hylock.service"] {
        let unit = std::fs::read_to_string(format!("{DIST}/{name}")).unwrap();
        assert!(unit.contains("\nKillMode=process\n") && unit.contains("\nOOMPolicy=continue\n"));
        let complaints = verify(&unit).succeeds().stderr;
        assert!(!complaints.contains("hylock.service"), "{complaints}");
        assert!(verify(&unit.replace("KillMode", "KilMode")).stderr.contains("hylock.service"));
    }
}
