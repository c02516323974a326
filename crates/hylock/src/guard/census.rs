//! The machine's processes, and the families among them. One listing of `/proc` serves any number
//! of families.
//!
//! A process that has been seen in a family stays in it when its parent dies. One that is born and
//! orphaned between two looks is found only if a member is a subreaper.

use std::fs;
use std::os::unix::fs::DirEntryExt;

use rustc_hash::{FxHashMap as HashMap, FxHashSet as HashSet};
use rustix::process::{Pid, Signal, getpid};

use super::member::{Member, ROOT};

/// Every process, as it was when it was first seen or last orphaned.
#[derive(Debug, Default)]
pub struct Census {
    /// With its inode in `/proc`, which a later process with the same id does not share.
    processes: HashMap<Pid, (Member, u64)>,
    /// Listed but unreadable is not gone.
    unreadable: HashSet<Pid>,
    children: HashMap<Pid, Vec<Member>>,
    /// Whether the last listing failed, so that nobody can be taken for gone.
    is_blind: bool,
}

impl Census {
    /// Brings the families' members up to date, with one read for each process that is new.
    pub fn glance(&mut self, families: &mut [&mut Family]) {
        self.list();
        families.iter_mut().for_each(|family| family.follow(self));
    }

    /// The same, and then their states, with one read for each member.
    pub fn look(&mut self, families: &mut [&mut Family]) {
        self.glance(families);
        for member in families.iter_mut().flat_map(|family| family.members.values_mut()) {
            *member = member.again().unwrap_or(*member);
        }
    }

    /// Kills every holder. All are stopped first, or a child born just before its parent's death
    /// could slip out of its family.
    pub fn kill(&mut self, families: &mut [&mut Family]) {
        // Only a process that we may not signal can go on forking.
        const ROUNDS_MAX: usize = 16;
        let mut stopped = HashSet::default();
        for _ in 0..ROUNDS_MAX {
            let count = stopped.len();
            self.look(families);
            for (index, family) in families.iter().enumerate() {
                for holder in family.holders().filter(|it| stopped.insert((index, it.pid))) {
                    holder.signal_for(family.user, Signal::STOP);
                }
            }
            if stopped.len() == count {
                break;
            }
        }
        for family in families {
            family.holders().for_each(|holder| holder.signal_for(family.user, Signal::KILL));
        }
    }

    /// Looks, and says of each family whether no holder is left.
    pub fn are_gone(&mut self, families: &mut [&mut Family]) -> Vec<bool> {
        let mut are_gone = vec![true; families.len()];
        // A holder may fork and exit between the listing and the read. Its child is in the next.
        for _ in 0..2 {
            if are_gone.contains(&true) {
                self.look(families);
            }
            for (is_gone, family) in are_gone.iter_mut().zip(&*families) {
                *is_gone &= !self.is_blind && family.holders().next().is_none();
            }
        }
        are_gone
    }

    fn list(&mut self) {
        let listing = fs::read_dir("/proc").and_then(Iterator::collect::<Result<Vec<_>, _>>);
        self.is_blind = listing.is_err();
        let Ok(listing) = listing else { return };
        let with_id = |entry: &fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            Some((Pid::from_raw(id)?, entry.ino()))
        };
        let inodes: HashMap<Pid, u64> = listing.iter().filter_map(with_id).collect();
        let known = std::mem::take(&mut self.processes);
        let same = |pid| known.get(&pid).filter(|(_, inode)| inodes.get(&pid) == Some(inode));
        self.unreadable.clear();
        self.children.clear();
        for (&pid, &inode) in &inodes {
            let has_parent = |it: &Member| it.parent.is_none_or(|parent| same(parent).is_some());
            let process = same(pid).map(|it| it.0).filter(has_parent).or_else(|| Member::read(pid));
            let Some(process) = process else {
                self.unreadable.insert(pid);
                continue;
            };
            self.processes.insert(pid, (process, inode));
            if let Some(parent) = process.parent {
                self.children.entry(parent).or_default().push(process);
            }
        }
    }

    /// Drops from `set` those that have gone, and adds the descendants of the rest.
    fn spread(&self, set: &mut HashMap<Pid, Member>, except: &HashMap<Pid, Member>) {
        set.retain(|pid, member| match self.processes.get(pid) {
            Some((process, _)) => process.start == member.start,
            None => self.unreadable.contains(pid),
        });
        let mut parents: Vec<Member> = set.values().copied().collect();
        while let Some(parent) = parents.pop() {
            for &child in self.children.get(&parent.pid).into_iter().flatten() {
                let is_new = !set.contains_key(&child.pid) && !except.contains_key(&child.pid);
                if is_new && child.start >= parent.start {
                    set.insert(child.pid, child);
                    parents.push(child);
                }
            }
        }
    }
}

/// Processes that must be gone before a lock is: some roots, and their descendants.
#[derive(Debug)]
pub struct Family {
    members: HashMap<Pid, Member>,
    /// Members that are not holders: this process, and those that work with it.
    exempt: Vec<Pid>,
    /// Children that a root had before it was one of ours, and their descendants.
    strangers: HashMap<Pid, Member>,
    user: u32,
}

impl Family {
    /// The roots are holders too, apart from the calling process.
    pub fn new(roots: impl IntoIterator<Item = Member>) -> Family {
        Family {
            members: roots.into_iter().map(|root| (root.pid, root)).collect(),
            exempt: vec![getpid()],
            strangers: HashMap::default(),
            user: ROOT,
        }
    }

    /// Signals only the holders that `user` could. The others are still waited for.
    pub fn on_behalf_of(self, user: u32) -> Family {
        Family { user, ..self }
    }

    /// Leaves one process alone, but not its descendants.
    pub fn exempt(&mut self, pid: Pid) {
        self.exempt.push(pid);
    }

    /// Takes back [`Family::exempt`], for an id that may be used again.
    pub fn unexempt(&mut self, pid: Pid) {
        self.exempt.retain(|&exempt| exempt != pid);
    }

    /// Puts every holder of the last look, and whatever it starts, outside the family.
    pub(super) fn disown_holders(&mut self) {
        self.strangers = self.holders().map(|&member| (member.pid, member)).collect();
        self.members.retain(|pid, _| !self.strangers.contains_key(pid));
    }

    /// The living members at the last look.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| !member.is_dead)
    }

    /// The same, apart from the exempt.
    pub fn holders(&self) -> impl Iterator<Item = &Member> {
        self.members().filter(|member| !self.exempt.contains(&member.pid))
    }

    /// Asks every holder of the last look to end, and lets stopped ones hear it.
    pub fn warn(&self) {
        for holder in self.parents_first() {
            holder.signal_for(self.user, Signal::TERM);
            if holder.is_stopped {
                holder.signal_for(self.user, Signal::CONT);
            }
        }
    }

    /// A shell that saw its child end before its own signal came would go on, and skip its trap.
    fn parents_first(&self) -> Vec<&Member> {
        let parent = |member: &&Member| self.members.get(&member.parent?);
        let mut holders: Vec<_> = self.holders().collect();
        holders.sort_by_cached_key(|&holder| {
            std::iter::successors(Some(holder), parent).take(self.members.len()).count()
        });
        holders
    }

    fn follow(&mut self, census: &Census) {
        if !census.is_blind {
            census.spread(&mut self.strangers, &HashMap::default());
            census.spread(&mut self.members, &self.strangers);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_is_warned_before_its_children_whatever_their_ids() {
        let ids = [900, 7, 5_000_000, 31, 32, 400].map(|id| Pid::from_raw(id + (1 << 23)).unwrap());
        let parents = [None].into_iter().chain(ids.map(Some));
        let this = Member::this_process().unwrap();
        let family =
            Family::new(parents.zip(ids).map(|(parent, pid)| Member { pid, parent, ..this }));
        assert!(family.parents_first().into_iter().map(|member| member.pid).eq(ids));
    }
}
