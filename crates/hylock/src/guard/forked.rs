//! The guard of a program that uses the library: a fork of that program, which no longer runs it.
//!
//! The program may have had other threads, so nothing here logs or takes a lock.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use hylock_core::Instant;
use hylock_core::format::Superblock;
use hylock_sys::signal::Mask;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitOptions, chdir, getpid, pidfd_open,
    pidfd_send_signal, setsid, waitid, waitpid,
};

use super::board::Board;
use super::{Alarm, Leash, Member, Post, Schedule, Tree, Verdict};
use crate::clock;
use crate::disk::Disk;

/// Set in [`Board::guard_pid`] beside the number of the error that kept the guard from starting.
const FAILED: u64 = 1 << 32;

/// A forked guard, as its node sees it.
#[derive(Debug)]
pub(super) struct Process {
    pidfd: OwnedFd,
    board: Arc<Board>,
    node: Pid,
}

impl Drop for Process {
    fn drop(&mut self) {
        if getpid() == self.node && self.board.is_idle() {
            let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
            // A subreaper, or the first process of a container, has inherited its own guard.
            // Any other program is told at once that this is no child of its.
            let _ =
                retry_on_intr(|| waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED));
        }
    }
}

pub(super) fn spawn(disk: &Disk, superblock: &Superblock) -> io::Result<Leash> {
    let (post, socket) = Post::new(superblock)?;
    let board = post.board.clone();
    let node = getpid();
    let holder = Member::this_process()?;
    let node_pidfd = pidfd_open(node, PidfdFlags::empty())?;

    // Signals stay blocked in the guard, so none of the program's handlers ever runs there.
    let mask = Mask::block_all();
    let parent = hylock_sys::fork(|| {
        let report = match detach(post, disk, holder, node_pidfd) {
            Ok(guard) => guard.as_raw_pid() as u64,
            Err(error) => FAILED | error.raw_os_error().unwrap_or_default() as u64,
        };
        board.guard_pid().store(report, SeqCst);
        0
    });
    mask.restore();
    let parent = parent?;
    // This fails only if the program reaps every child itself, and then only after the exit.
    let _ = retry_on_intr(|| waitpid(Some(parent), WaitOptions::empty()));

    let report = board.guard_pid().load(SeqCst);
    if report & FAILED != 0 {
        return Err(io::Error::from_raw_os_error(report as i32));
    }
    let guard = Pid::from_raw(report as i32).ok_or(Errno::SRCH)?;
    let pidfd = pidfd_open(guard, PidfdFlags::empty())?;
    let process = Process { pidfd, board: board.clone(), node };
    Ok(Leash::new(board, socket, superblock.timings.grace, Some(process)))
}

/// Lets go of all that is the program's, and forks again so that the guard is not its child.
fn detach(post: Post, disk: &Disk, holder: Member, node: OwnedFd) -> io::Result<Pid> {
    setsid()?;
    chdir("/")?;
    let kept: Vec<_> = post.descriptors().chain([disk.as_fd(), node.as_fd()]).collect();
    hylock_sys::close_all_except(&kept)?;
    let _ = rustix::thread::set_name(c"hylock-guard");
    let alarm = Alarm::new()?;
    hylock_sys::fork(|| {
        guard(post, disk, Tree::new(holder), &node, &alarm);
        0
    })
}

fn guard(mut post: Post, disk: &Disk, mut tree: Tree, node: &OwnedFd, alarm: &Alarm) {
    let mut has_exited = false;
    let ended_at = loop {
        post.receive();
        let now = clock::now();
        let until = match post.look(now) {
            Verdict::Strike { deadline } => break Some(deadline),
            Verdict::Wait { .. } if has_exited => break post.has_holder().then_some(now),
            Verdict::Wait { .. } if post.socket().is_none() && post.board.is_idle() => return,
            Verdict::Wait { until, .. } => until,
        };
        if post.has_holder() {
            // Once the node is dead, nothing else tells whose children these were.
            tree.look();
        }
        [has_exited, _] = alarm.wait([Some(node.as_fd()), post.socket()], until);
    };
    if let Some(ended_at) = ended_at {
        let kill_at = Schedule::after(ended_at, post.superblock.timings.grace).kill;
        if clock::now() < kill_at {
            tree.warn();
        }
        while !tree.is_gone() {
            alarm.wait([], tree.press(clock::now(), kill_at));
        }
    }
    while alarm.wait([Some(node.as_fd())], Instant::NEVER) != [true] {}
    post.free_slot(disk);
}
