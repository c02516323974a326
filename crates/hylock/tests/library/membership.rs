//! A host of one's own: its slot, settings and the state folder.

use std::fs;

use hylock::Mode::Exclusive;
use hylock::{Error, Options, Space};
use hylock_core::format::SlotState;

use crate::bad_input::refusal;
use crate::rig::*;

#[test]
fn a_host_leaves_when_its_last_clone_and_lock_are_gone() {
    let rig = Rig::with_one_slot();
    let space = rig.host("ada");
    let (clone, lock) = (space.clone(), space.lock("job", Exclusive).unwrap());
    drop((space, clone));
    assert_eq!(rig.heartbeat(0).state, SlotState::InUse);
    drop(lock);
    assert_eq!(rig.heartbeat(0).state, SlotState::Clear);
}

#[test]
fn the_heartbeat_says_who_the_host_is() {
    let rig = Rig::new();
    let profile = |options: Options| {
        let space = options.open(&rig.path).unwrap();
        rig.heartbeat(space.host_id().unwrap().slot).profile
    };
    let ada = profile(rig.options("ada").application(*b"epoch 7"));
    assert_eq!((&*ada.name, &*ada.application), (&b"ada"[..], &b"epoch 7"[..]));
    assert_eq!(ada.pid, std::process::id());
    assert_eq!(profile(rig.options("ada").host("twin")).machine, ada.machine);
    assert_ne!(profile(rig.options("bob")).machine, ada.machine);
}

#[test]
fn a_machine_returns_to_its_slot_and_its_state_folder_stays_small() {
    // In a process of its own, where no other test's fork can keep a record locked.
    let Some(rig) = Rig::of_parent() else { return Rig::new().child().succeeds() };
    let options = rig.options("ada").without_guard();
    let slots = [(); 12].map(|()| options.open(&rig.path).unwrap().host_id().unwrap().slot);
    assert_eq!(slots, [slots[0]; 12]);
    assert_eq!(files_in(&rig.state_dir("ada")).len(), 1);
}

#[test]
fn variables_are_honoured_and_options_override_them() {
    if let Some(rig) = Rig::of_parent() {
        for space in [Space::open(&rig.path), rig.options("chosen").open(&rig.path)] {
            match space {
                Ok(space) => {
                    let profile = rig.heartbeat(space.host_id().unwrap().slot).profile;
                    let ips: Vec<_> = profile.contact.addresses.iter().map(|it| it.ip()).collect();
                    say(format!("{:?} {ips:?}", profile.name));
                }
                Err(error) => say(error.to_string().lines().next().unwrap()),
            }
        }
        return;
    }
    let rig = Rig::new();
    let state_dir = rig.state_dir("variable");
    for (listen, no_network, expected) in [
        ("127.0.0.2:0", "0", "\"named\" [127.0.0.2]"),
        ("127.0.0.2", "", "\"named\" [127.0.0.2]"),
        ("127.0.0.2:0", "1", "\"named\" []"),
        ("127.0.0.2:0", "maybe", "HYLOCK_NO_NETWORK cannot be \"maybe\""),
        ("here\n", "0", "HYLOCK_LISTEN cannot be \"here\\n\""),
    ] {
        let child = rig.child_with(&[
            ("HYLOCK_HOST", "named"),
            ("HYLOCK_STATE_DIR", state_dir.to_str().unwrap()),
            ("HYLOCK_LISTEN", listen),
            ("HYLOCK_NO_NETWORK", no_network),
        ]);
        assert_eq!([child.hear(), child.hear()], [expected, "\"chosen\" [127.0.0.1]"]);
        child.succeeds();
    }
    assert!(!files_in(&state_dir).is_empty());
}

#[test]
fn its_threads_take_no_signals_and_nothing_outlives_a_close() {
    if let Some(rig) = Rig::of_parent() {
        let count = |what: &str| fs::read_dir(format!("/proc/self/{what}")).unwrap().count();
        let before = (count("task"), count("fd"));
        let space = rig.host("ada");
        drop(space.lock("job", Exclusive).unwrap());
        let mask_of = |task: std::io::Result<fs::DirEntry>| {
            let status = fs::read_to_string(task.unwrap().path().join("status")).unwrap();
            let mask = status.split_once("SigBlk:\t")?.1.lines().next()?;
            u64::from_str_radix(mask, 16).ok()
        };
        let masks = || fs::read_dir("/proc/self/task").unwrap().filter_map(mask_of);
        let takes_sigterm = |mask: &u64| mask & 1 << (libc::SIGTERM - 1) == 0;
        // The main thread blocks every signal while it starts this one.
        wait_until("only ours take it", || masks().filter(takes_sigterm).count() == before.0);
        space.close().unwrap();
        return wait_until("all is freed", || (count("task"), count("fd")) == before);
    }
    let rig = Rig::new();
    rig.child().succeeds();
}

#[test]
fn bad_options_are_refused_before_joining() {
    let rig = Rig::new();
    let open = |options| refusal(options, &rig.path);
    assert_fails!(open(rig.options("ada").host("x".repeat(65))), Error::TooLong { limit: 64, .. });
    assert_fails!(open(rig.options("ada").host("")), Error::BadSetting { .. });
    assert_fails!(open(rig.options("ada").application([0; 17])), Error::TooLong { limit: 16, .. });
    assert_fails!(open(rig.options("ada").state_dir(rig.path.join("state"))), Error::Io { .. });
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    assert_fails!(open(rig.options("ada").listen(taken.local_addr().unwrap())), Error::Io { .. });

    let unguarded = rig.options("ada").without_guard().open(&rig.path).unwrap();
    assert_fails!(
        unguarded.request("job", Exclusive).kill_on_loss().wait(),
        Error::BadSetting { .. }
    );
}
