//! The forked guard, with a fork of the test as the program that it guards.

use std::fs;
use std::io::{BufRead, BufReader, PipeWriter, Write, pipe};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::time::Duration;

use hylock_core::Timings;
use hylock_sys::signal::Mask;
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, set_child_subreaper, wait, waitpid,
};

use super::{Leash, Member, Tree};
use crate::disk::{Access, Disk};
use crate::{FormatOptions, clock};

const SOON: Duration = Duration::from_millis(300);
const LATE: Duration = Duration::from_secs(600);

/// Runs `program` in a process of its own. It gets a way to start a guard, and a pipe on which to
/// name processes. Returns how it ended, once all of those are gone too.
fn run(grace: Duration, program: impl FnOnce(&dyn Fn() -> Leash, &mut PipeWriter)) -> WaitStatus {
    let build_folder = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let folder = tempfile::tempdir_in(build_folder).unwrap();
    let path = folder.path().join("locks");
    let timings = Timings { beat: Duration::from_millis(20), grace, ..Timings::default() };
    let options = FormatOptions { hosts: 2, locks: Some(1), timings, ..FormatOptions::default() };
    let superblock = crate::admin::format(&path, &options).unwrap();
    let disk = Disk::open(&path, Access::Write).unwrap();
    let (reader, mut writer) = pipe().unwrap();
    let pid = hylock_sys::fork(move || {
        hylock_sys::close_all_except(&[disk.as_fd(), writer.as_fd()]).unwrap();
        program(&|| Leash::spawn(&disk, &superblock).unwrap(), &mut writer);
        0
    });
    // The pipe ends with the program, so its guard does not hold it.
    let named: Vec<_> = BufReader::new(reader).lines().map(Result::unwrap).collect();
    let status = waitpid(pid.ok(), WaitOptions::empty()).unwrap().unwrap().1;
    for process in named.iter().filter_map(|id| Member::read(Pid::from_raw(id.parse().ok()?)?)) {
        wait_until(|| Tree::new(process).is_gone());
    }
    status
}

fn wait_until(mut check: impl FnMut() -> bool) {
    let until = clock::now() + Duration::from_secs(60);
    while !check() {
        assert!(clock::now() < until, "gave up waiting");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn guard_of(leash: &Leash) -> Member {
    Member::read(leash.guard_pid()).unwrap()
}

#[allow(clippy::zombie_processes, reason = "the guard is to end it, along with its parent")]
fn start_child(names: &mut PipeWriter) {
    let mut command = Command::new("sleep");
    let child = command.arg("600").stdout(Stdio::null()).spawn().unwrap();
    writeln!(names, "{}", child.id()).unwrap();
}

#[test]
fn a_holder_that_opted_in_is_ended_at_the_deadline_with_its_children() {
    let status = run(LATE, |spawn, names| {
        let leash = spawn();
        writeln!(names, "{}", guard_of(&leash).pid).unwrap();
        start_child(names);
        leash.kill_holder(true);
        leash.deadline(clock::now() + SOON);
        std::thread::sleep(LATE);
    });
    assert_eq!(status.terminating_signal(), Some(15));
}

#[test]
fn a_holder_that_ignores_the_warning_is_killed_with_its_children() {
    // Only a guard that looks before the kernel kills the holder learns whose the child is.
    let status = run(Duration::from_secs(3), |spawn, names| {
        let leash = spawn();
        Mask::block_all();
        start_child(names);
        leash.kill_holder(true);
        leash.deadline(clock::now() + SOON);
        std::thread::sleep(LATE);
    });
    assert_eq!(status.terminating_signal(), Some(9));
}

#[test]
fn a_holder_is_killed_even_if_its_guard_is_frozen() {
    let status = run(SOON, |spawn, _| {
        let leash = spawn();
        let guard = guard_of(&leash);
        guard.signal(Signal::STOP);
        // A shell that outlives this process, to clear the guard away.
        let line = format!("read _; kill -9 {}", guard.pid);
        let _shell = Command::new("sh").args(["-c", &line]).stdin(Stdio::piped()).spawn();
        leash.deadline(clock::now() + SOON);
        leash.kill_holder(true);
        std::thread::sleep(LATE);
    });
    assert_eq!(status.terminating_signal(), Some(9));
}

#[test]
fn a_holder_that_did_not_opt_in_is_only_told_and_the_next_host_reuses_the_guard() {
    let status = run(SOON, |spawn, _| {
        let leash = spawn();
        leash.deadline(clock::now() + SOON);
        wait_until(|| leash.is_lost());
        leash.deadline(clock::now() + LATE);
        assert!(leash.is_lost());
        leash.ended();
        assert!(!leash.is_lost());
    });
    assert_eq!(status.exit_status(), Some(0));
}

#[test]
fn the_guard_is_apart_from_the_program_and_deaf_to_all_but_sigkill() {
    let status = run(SOON, |spawn, _| {
        let leash = spawn();
        let guard = guard_of(&leash);
        assert_ne!(guard.group, Member::this_process().unwrap().group);
        assert_eq!(wait(WaitOptions::NOHANG).err(), Some(Errno::CHILD));
        assert_eq!(fs::read_link(format!("/proc/{}/cwd", guard.pid)).unwrap().as_os_str(), "/");

        for signal in [Signal::INT, Signal::HUP, Signal::TERM, Signal::TSTP] {
            guard.signal(signal);
        }
        leash.deadline(clock::now());
        wait_until(|| leash.is_lost());
        leash.ended();
        assert!(!leash.is_lost(), "it fired, so it still runs");
        kill_process(guard.pid, Signal::KILL).unwrap();
        wait_until(|| leash.is_lost());
    });
    assert_eq!(status.exit_status(), Some(0));
}

#[test]
fn a_program_that_inherits_its_own_guard_is_left_no_zombie() {
    let status = run(SOON, |spawn, _| {
        set_child_subreaper(Some(getpid())).unwrap();
        drop(spawn());
        assert_eq!(wait(WaitOptions::NOHANG).err(), Some(Errno::CHILD));
    });
    assert_eq!(status.exit_status(), Some(0));
}
