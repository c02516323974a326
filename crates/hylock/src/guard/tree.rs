//! One process and its descendants, for a guard that has no other.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use hylock_core::Instant;

use super::{Census, Family, Member};

/// A [`Family`] with a census of its own.
#[derive(Debug)]
pub struct Tree {
    family: Family,
    census: Census,
}

impl Tree {
    /// The tree under `root`, which is part of it unless it is the calling process.
    pub fn new(root: Member) -> Tree {
        Tree { family: Family::new([root]), census: Census::default() }
    }

    /// Puts every present holder, and whatever it starts, outside the tree.
    pub fn disown_present(&mut self) {
        self.look();
        self.family.disown_holders();
    }

    /// Brings the tree up to date.
    pub fn look(&mut self) {
        self.census.look(&mut [&mut self.family]);
    }

    /// Looks, and asks every holder to end.
    pub fn warn(&mut self) {
        self.look();
        self.family.warn();
    }

    /// Looks, and says whether no holder is left.
    pub fn is_gone(&mut self) -> bool {
        self.census.are_gone(&mut [&mut self.family]) == [true]
    }

    /// One step in ending the tree, which kills from `kill_at` on. Returns when to take the next.
    pub fn press(&mut self, now: Instant, kill_at: Instant) -> Instant {
        if now >= kill_at {
            self.census.kill(&mut [&mut self.family]);
        }
        next_press(now, kill_at)
    }
}

/// When to look again at holders that are being ended: seldom, once they have outlived SIGKILL.
pub fn next_press(now: Instant, kill_at: Instant) -> Instant {
    const SHORTEST: Duration = Duration::from_millis(5);
    const LONGEST: Duration = Duration::from_secs(1);
    if now < kill_at {
        return kill_at.min(now + SHORTEST * 2);
    }
    now + ((now - kill_at) / 4).clamp(SHORTEST, LONGEST)
}

impl Deref for Tree {
    type Target = Family;

    fn deref(&self) -> &Family {
        &self.family
    }
}

impl DerefMut for Tree {
    fn deref_mut(&mut self) -> &mut Family {
        &mut self.family
    }
}
