//! The last resort: the kernel kills the command if the guard dies, whatever became of the node.

use std::collections::{HashMap, HashSet};
use std::io;

use hylock::guard::{Member, Tree};
use hylock_sys::{Target, Tripwire};
use rustix::process::{Pid, Signal};

/// Each takes two descriptors, and looking at the tree must not run out of them.
const STRAYS_MAX: usize = 256;

/// Tripwires to the command's process group, and to each descendant that was seen outside it.
pub struct Wires {
    group: Pid,
    _fixed: [Tripwire; 2],
    strays: HashMap<Target, Tripwire>,
}

impl Wires {
    /// For a command that starts in `group`, and may leave it.
    pub fn lay(command: Pid, group: Pid) -> io::Result<Wires> {
        let wire = |target| Tripwire::new(target, Signal::KILL);
        let fixed = [wire(Target::Group(group))?, wire(Target::Process(command))?];
        Ok(Wires { group, _fixed: fixed, strays: HashMap::new() })
    }

    /// Follows descendants into groups of their own. No wire leads to the `callers` group.
    pub fn follow(&mut self, tree: &Tree, callers: Option<Pid>) {
        let holders: HashSet<_> = tree.holders().map(|holder| holder.pid).collect();
        // A daemon's group has lost its leader. One that an outsider leads is not ours to kill.
        let is_ours = |group| {
            Some(group) != callers && (holders.contains(&group) || Member::read(group).is_none())
        };
        let strays = tree.holders().filter(|holder| holder.group != Some(self.group));
        let targets: HashSet<_> = strays
            .map(|stray| match stray.group {
                Some(group) if is_ours(group) => Target::Group(group),
                _ => Target::Process(stray.pid),
            })
            .collect();
        self.strays.retain(|target, _| targets.contains(target));
        for target in targets {
            if self.strays.len() < STRAYS_MAX
                && !self.strays.contains_key(&target)
                && let Ok(wire) = Tripwire::new(target, Signal::KILL)
            {
                self.strays.insert(target, wire);
            }
        }
    }
}
