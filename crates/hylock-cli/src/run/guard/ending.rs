//! How the guard clears up after a node that cannot: the command's tree, the node, and its slot.

use std::os::fd::AsFd;

use hylock::clock;
use hylock::disk::{Access, Disk};
use hylock::guard::{Alarm, Instant, Member, Schedule};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{Guard, Parts};
use crate::exit;
use crate::run::line::{HungUp, Report};

impl Guard {
    /// Ends the command's tree, and the node. Returns whether it is certain that the tree is gone.
    pub(super) fn end_tree(&mut self, since: Instant) -> bool {
        let grace = self.parts.timings.grace;
        let schedule = Schedule::after(since, grace);
        // A guard that has just woken still gets a moment in which to do better than the wires.
        self.fuse.set(Some(clock::timespec(schedule.guard_fuse.max(clock::now() + grace / 8))));
        self.parts.post.fire();
        self.dismiss_probe();
        if clock::now() < schedule.kill && self.parts.post.claim_warning() {
            self.parts.tree.warn();
        }
        while !self.parts.tree.is_gone() {
            self.press(schedule.kill);
        }
        self.fuse.set(None);
        // A node that still runs knows best why the lock was lost. And if it cannot exit, only its
        // word proves that the tree is gone.
        let is_frozen = Member::read(self.parts.node).is_some_and(|node| node.is_stopped);
        let until = if is_frozen { clock::now() } else { clock::now() + grace };
        while self.alarm.wait([Some(self.parts.line.as_fd())], until) == [true] {
            match self.parts.line.take() {
                Ok(Some(Report::Finished(outcome))) => {
                    self.accept(outcome);
                    return true;
                }
                Ok(_) => {}
                Err(HungUp) => break,
            }
        }
        if !self.kill_node() {
            return false;
        }
        // `/proc` can hide a process, but whatever is left is now a descendant of a child of ours.
        while self.reap() && !(self.parts.has_strangers && self.parts.tree.is_gone()) {
            self.press(schedule.kill);
        }
        true
    }

    fn press(&mut self, kill_at: Instant) {
        let now = clock::now();
        let next = self.parts.tree.press(now, kill_at);
        if now >= kill_at {
            // The wires could do no more than has been done.
            self.fuse.set(None);
        }
        self.alarm.wait([], next);
    }

    /// Returns whether it has exited. One that waits for hung storage has not.
    fn kill_node(&mut self) -> bool {
        if !self.is_node_reaped {
            let _ = pidfd_send_signal(&self.node_pidfd, Signal::KILL);
            let until = clock::now() + self.parts.timings.grace;
            self.alarm.wait([Some(self.node_pidfd.as_fd())], until);
            self.reap();
        }
        self.is_node_reaped
    }

    /// Makes sure that the node goes, and that its slot is freed if it has not left.
    pub(super) fn end_node(&mut self, is_tree_gone: bool) {
        if !is_tree_gone {
            return;
        }
        let has_exited = self.kill_node();
        let Parts { post, space, timings, .. } = &mut self.parts;
        post.receive();
        if has_exited && !post.has_tenure() {
            return;
        }
        // The storage may hang, so a child does this, and `run` need not outwait it.
        let node = self.node_pidfd.as_fd();
        let child = hylock_sys::fork(|| {
            let _ = rustix::process::setsid();
            let kept: Vec<_> = post.descriptors().chain([node]).collect();
            let Ok(alarm) = hylock_sys::close_all_except(&kept).and_then(|()| Alarm::new()) else {
                return exit::OS;
            };
            while alarm.wait([Some(node)], Instant::NEVER) != [true] {}
            let Ok(disk) = Disk::open(space, Access::Write) else { return exit::IO };
            post.free_slot(&disk);
            0
        });
        if has_exited && let Ok(Ok(child)) = child.map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            self.alarm.wait([Some(child.as_fd())], clock::now() + timings.lease);
            self.reap();
        }
    }
}
