//! Input that cannot work gets an error with its cause and remedy, and changes nothing.

use std::fs;
use std::path::Path;

use hylock::Mode::Exclusive;
use hylock::{Error, FormatOptions, NAME_MAX, Options};
use hylock_core::format::{Primitive, Superblock};
use rustix::fs::{CWD, FileType, mknodat};

use crate::rig::*;

#[track_caller]
pub fn refusal(options: Options, path: &Path) -> Result<(), Error> {
    let contents = || path.is_file().then(|| fs::read(path).unwrap());
    let before = contents();
    let error = options.open_timeout(path, PATIENCE).unwrap_err();
    assert!(error.to_string().contains("\nhelp: "), "{error}");
    assert!(contents() == before, "{error}: the file changed");
    Err(error)
}

#[test]
fn a_missing_lockspace_is_not_created() {
    let rig = Rig::unformatted();
    for path in [&*rig.path, &rig.folder.join("unmounted/x.locks"), Path::new("")] {
        assert_fails!(refusal(rig.options("ada"), path), Error::NotFound { .. });
    }
    assert_eq!(rig.folder.read_dir().unwrap().count(), 0);
}

#[test]
fn pipes_folders_and_devices_are_refused_without_hanging() {
    let rig = Rig::unformatted();
    mknodat(CWD, &rig.path, FileType::Fifo, 0o600.into(), 0).unwrap();
    for path in [&*rig.path, &rig.folder, Path::new("/dev/null")] {
        assert_fails!(refusal(rig.options("ada"), path), Error::NotStorage { .. });
    }
}

#[test]
fn foreign_truncated_damaged_and_newer_files_are_told_apart() {
    let rig = Rig::new();
    let (sound, superblock) = (fs::read(&rig.path).unwrap(), rig.superblock());
    let open = |bytes: &[u8]| {
        fs::write(&rig.path, bytes).unwrap();
        refusal(rig.options("ada"), &rig.path)
    };
    let patched = |offsets: &[usize], byte| {
        let mut bytes = sound.clone();
        offsets.iter().for_each(|&offset| bytes[offset] ^= byte);
        bytes
    };
    for foreign in [&b""[..], b"#!/bin/sh\n", &[0; 20_000]] {
        assert_fails!(open(foreign), Error::Foreign { .. });
    }
    for length in [512, 9000, sound.len() - 1] {
        assert_fails!(open(&sound[..length]), Error::Truncated { .. });
    }
    assert_fails!(open(&patched(&[100, 4196], 1)), Error::Damaged { .. });
    assert_fails!(open(&patched(&[8, 4104], 8)), Error::NewerFormat { version: 9, .. });
    let reserving = Superblock { primitive: Primitive::Scsi3, ..superblock }.encode();
    assert_fails!(
        open(&[&reserving, &sound[reserving.len()..]].concat()),
        Error::Fence(_) | Error::Daemon { .. }
    );

    fs::write(&rig.path, patched(&[100], 1)).unwrap();
    assert!(rig.host("ada").lock("one sound copy is enough", Exclusive).is_ok());
}

#[test]
fn a_name_is_any_text_within_the_limit() {
    let rig = Rig::new();
    let [ada, bob] = rig.hosts(["ada", "bob"]);
    for name in ["x", "a/../b c", "\0\n\x1b[2J", &"鍵".repeat(NAME_MAX / 3)] {
        let lock = ada.lock(name, Exclusive).unwrap();
        assert_eq!(lock.name(), name);
        assert_fails!(bob.try_lock(name, Exclusive), Error::Busy);
    }
    assert_fails!(ada.lock("", Exclusive), Error::BadName { length: 0 });
    assert_fails!(ada.lock(&"x".repeat(NAME_MAX + 1), Exclusive), Error::BadName { length: 256 });
}

#[test]
fn a_full_row_is_an_error_until_something_is_released() {
    let rig = Rig::with(&FormatOptions { locks: Some(1), ..small(brisk()) });
    let space = rig.host("ada");
    let take = |number: usize| space.lock(&format!("\x1b{number:0200}"), Exclusive);
    let mut held: Vec<_> = (0..100).map_while(|number| take(number).ok()).collect();
    let error = take(100).unwrap_err();
    let message = error.to_string();
    assert!(matches!(error, Error::RowFull { .. }) && message.contains("--locks"), "{message}");
    assert!(!message.contains('\x1b'));
    held.pop().unwrap().release().unwrap();
    assert!(take(100).is_ok());
}

#[test]
fn keys_are_refused_where_a_quarantine_would_let_a_fenced_machine_back_in() {
    let rig = Rig::with(&small(hylock::Timings { quarantine: Some(PATIENCE), ..brisk() }));
    let fencing = hylock::Fencing { disks: vec![rig.path.clone()], ..Default::default() };
    let error = refusal(rig.own_options("ada").fencing(fencing), &rig.path).unwrap_err();
    assert!(error.to_string().contains("without --quarantine"), "{error}");
}
