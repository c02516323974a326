//! What the guard assumes of the kernel.

use std::io::{Read, Write, pipe};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::atomic::Ordering::SeqCst;

use hylock_sys::{Fuse, SharedWords, Target, Tripwire, close_all_except, fork};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, waitpid};
use rustix::time::{ClockId, Timespec, clock_gettime};

fn sleeper(group: i32) -> Child {
    Command::new("sleep").arg("60").process_group(group).spawn().unwrap()
}

fn status_of(pid: Pid) -> WaitStatus {
    waitpid(Some(pid), WaitOptions::empty()).unwrap().unwrap().1
}

fn signal_self(signal: Signal) -> u8 {
    kill_process(getpid(), signal).unwrap();
    0
}

#[test]
fn a_tripwire_kills_a_whole_group_when_its_owner_is_killed() {
    let mut leader = sleeper(0);
    let group = Pid::from_child(&leader);
    let mut member = sleeper(group.as_raw_pid());
    let owner = fork(|| {
        let _wire = Tripwire::new(Target::Group(group), Signal::KILL).unwrap();
        signal_self(Signal::KILL)
    });
    status_of(owner.unwrap());
    assert_eq!(leader.wait().unwrap().signal(), Some(9));
    assert_eq!(member.wait().unwrap().signal(), Some(9));
}

#[test]
fn a_dropped_tripwire_sends_nothing() {
    let mut target = sleeper(0);
    let pid = Pid::from_child(&target);
    let owner = fork(|| {
        drop(Tripwire::new(Target::Process(pid), Signal::KILL).unwrap());
        0
    });
    assert_eq!(status_of(owner.unwrap()).exit_status(), Some(0));
    kill_process(pid, Signal::TERM).unwrap();
    assert_eq!(target.wait().unwrap().signal(), Some(15));
}

#[test]
fn a_fuse_kills_a_stopped_process_and_so_trips_its_wire() {
    let mut target = sleeper(0);
    let pid = Pid::from_child(&target);
    let owner = fork(|| {
        let _wire = Tripwire::new(Target::Process(pid), Signal::KILL).unwrap();
        let fuse = Fuse::new().unwrap();
        let soon = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
        fuse.set(Some(clock_gettime(ClockId::Boottime) + soon));
        signal_self(Signal::STOP)
    });
    assert_eq!(status_of(owner.unwrap()).terminating_signal(), Some(9));
    assert_eq!(target.wait().unwrap().signal(), Some(9));
}

#[test]
fn a_fork_shares_words_and_keeps_only_the_descriptors_that_it_names() {
    let words = SharedWords::<1>::new().unwrap();
    let (mut dropped, dropped_writer) = pipe().unwrap();
    let (mut kept, mut kept_writer) = pipe().unwrap();
    let child = fork(|| {
        close_all_except(&[kept.as_fd()]).unwrap();
        let mut byte = [0];
        kept.read_exact(&mut byte).unwrap();
        words[0].store(byte[0].into(), SeqCst);
        0
    });
    drop(dropped_writer);
    assert_eq!(dropped.read(&mut [0]).unwrap(), 0, "it ends while the child still runs");
    kept_writer.write_all(&[7]).unwrap();
    status_of(child.unwrap());
    assert_eq!(words[0].load(SeqCst), 7);
}
