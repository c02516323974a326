//! A handover that a real daemon wrote, which this release and every later one must take over.

use std::fs::File;
use std::time::Duration;

use hylock_core::{Action, Holder, Message, Mode, Refusal, Request, Says, saved};
use hylock_daemon::handover::Parcel;

use crate::common::*;
use crate::scene::*;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reload/handover.msgpack");

const ADVICE: &str = "\
This build could not take over from a running daemon of the last release.
Give each new field of the saved state #[serde(default)], and keep old names as #[serde(alias)].
Only if no release has ever written this state, write it anew with:
    REWRITE=1 cargo test --workspace --test reload golden";

#[test]
fn the_golden_handover_is_taken_over() {
    if std::env::var_os("REWRITE").is_some() {
        rewrite();
    }
    let parcel: Parcel = saved::read(&std::fs::read(GOLDEN).unwrap())
        .unwrap_or_else(|error| panic!("{error}\n{ADVICE}"));
    let rig = Rig::empty();
    let mut probe = rig.hylock("ada", ["daemon"]);
    probe.env("HYLOCK_HANDOVER", "probe").stdin(File::open(GOLDEN).unwrap());
    assert_eq!(finish(&mut probe).succeeds().stdout, "hylock is ready to take over\n", "{ADVICE}");

    let live = parcel.live.unwrap();
    let mut host = live.server.cores().next().unwrap().clone();
    let now = live.paused_at + Duration::from_secs(2);
    host.resume(now);
    let [held, kept] = ["held", "kept"].map(|name| {
        let holder = Holder::default();
        host.lock(now, Request { name, mode: Mode::Exclusive, is_try: true, holder })
    });
    let actions: Vec<_> = std::iter::from_fn(|| host.poll_action()).collect();
    let has = |is_it: &dyn Fn(&Action) -> bool| {
        assert!(actions.iter().any(is_it), "{actions:?}\n{ADVICE}");
    };
    has(&|it| matches!(it, Action::Send(_, Message::Resumed)));
    has(&|it| {
        matches!(it, Action::Send(_, Message::Lock { name, says: Says::Ask { .. }, .. })
            if name.as_bytes() == b"bobs")
    });
    has(&|it| *it == Action::Refused(held, Refusal::Busy));
    // Its value is the token under which it was last held.
    has(&|it| {
        matches!(it, Action::Granted(handle, grant) if *handle == kept
            && grant.token > u64::from_le_bytes(grant.value[..].try_into().unwrap()))
    });
}

/// Saves a daemon with a lock held and wanted on both hosts, one kept, and one waited for.
fn rewrite() {
    // The handover has paths in it, so they say nothing of this machine.
    let rig = Rig::within("/var/tmp");
    let scene = Scene::in_rig(rig, "--hosts 2 --locks 10 --lease 60s --keep 1h");
    let (client, bob) = (scene.client(), scene.bob());
    let _locks = [take(&client, "held"), take(&bob, "bobs")];
    let mut kept = take(&client, "kept");
    kept.set_value(kept.token().to_le_bytes()).unwrap();
    kept.release().unwrap();
    let _waiters =
        [Asked::new(&bob, "held"), Asked::new(&client, "held"), Asked::new(&client, "bobs")];
    assert!(is_busy(&client, "bobs") && is_busy(&bob, "held"));
    scene.install_script(&format!("has_state && cat /dev/stdin > '{GOLDEN}'"));
    scene.reload().succeeds();
}
