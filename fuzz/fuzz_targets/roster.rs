//! Whatever the slots hold, a roster never forgets that a host has ended, `forget` is done in one
//! go, and a joiner gets in or gives up.

#![no_main]

use std::time::Duration;

use hylock_core::format::Knock;
use hylock_core::{Action, HostId, Instant, Roster, forget};
use hylock_fuzz::samples::{self, blank, land};
use hylock_fuzz::solo::Solo;
use hylock_fuzz::{Spoil, cut, pick};

/// What befalls which sector, the seconds until the scan, and how much of it comes back.
type Scan = (Vec<(u8, Spoil)>, u8, Option<u16>);

libfuzzer_sys::fuzz_target!(|scans: Vec<Scan>| {
    let superblock = samples::superblock();
    let (layout, mut disk) = (superblock.layout(), blank(&superblock));
    // The sample in slot 0 has its witness in slot 5, and accuses slot 7.
    let hosts = [0, 5, 7].map(|slot| HostId { slot, generation: 1 });
    let mut sectors = Knock::ALL.map(|knock| layout.admission(0, knock)).to_vec();
    for HostId { slot, .. } in hosts {
        land(&mut disk, samples::heartbeat().write(&layout, slot));
        sectors.extend([layout.heartbeat(slot), layout.verdict(slot)]);
    }

    let (mut roster, mut now) = (Roster::new(superblock), Instant::default());
    for (spoils, seconds, length) in scans {
        spoils.iter().for_each(|(at, spoil)| spoil.apply_at(&mut disk, pick(&sectors, *at)));
        now = now + Duration::from_secs(seconds.into());
        let (had_ended, scan) = (hosts.map(|host| roster.has_ended(host)), cut(&disk, length));
        assert_eq!(roster.observe(now, now, scan).is_ok(), scan.len() >= 512);
        for (host, had_ended) in hosts.into_iter().zip(had_ended) {
            assert!(!had_ended || roster.has_ended(host));
            std::hint::black_box(roster.mark_of_damage(host.slot));
            std::hint::black_box(roster.standing(host.slot));
        }
    }

    if let Ok(writes) = forget(&layout, 0, &disk) {
        let mut disk = disk.clone();
        writes.into_iter().for_each(|write| land(&mut disk, write));
        assert_eq!(forget(&layout, 0, &disk), Ok(Vec::new()));
    }
    let mut solo = Solo::new(superblock, disk);
    let is_outcome = |it: &Action| matches!(it, Action::Joined(_) | Action::Ended(Err(_)));
    let has_outcome = (0..10).any(|_| {
        solo.wait(Duration::from_secs(1));
        solo.said.iter().any(is_outcome)
    });
    assert!(has_outcome, "{:?}", solo.said);
});
