//! `hylock demo`.

use hylock::guard::{Member, Tree};
use rustix::process::{Pid, Signal};

use crate::common::{Rig, Running, finish, start, wait_until};
use crate::support::send;

/// The demo and its hosts, once they have joined.
fn started(rig: &Rig) -> (Running, Tree) {
    // The user's variables must not reach its hosts.
    let demo = start(rig.hylock("me", ["demo", "."]).env("HYLOCK_NO_NETWORK", "1"));
    wait_until("the hosts to join", || demo.stdout().contains("Three hosts"));
    let mut tree = Tree::new(Member::read(Pid::from_child(&demo.child)).unwrap());
    tree.look();
    assert_eq!(tree.holders().count(), 4);
    (demo, tree)
}

#[test]
fn the_demo_tells_its_whole_story_and_leaves_nothing_behind() {
    let rig = Rig::empty();
    let (demo, mut tree) = started(&rig);
    let told = demo.finish().succeeds();
    let mut rest = told.stdout.as_str();
    for words in ["The median takes", "She still holds", "is refused", "it was abandoned"] {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in {told:?}")).1;
    }
    assert_eq!(told.stderr, "");
    assert!(tree.is_gone());
    assert_eq!(rig.path(".").read_dir().unwrap().count(), 0);
}

#[test]
fn an_interrupted_demo_leaves_nothing_behind_and_a_killed_one_no_process() {
    for (signal, leftovers) in [(Signal::TERM, 0), (Signal::KILL, 1)] {
        let rig = Rig::empty();
        let (demo, mut tree) = started(&rig);
        send(&demo, signal);
        assert_eq!(demo.finish().signal, Some(signal.as_raw()));
        wait_until("its hosts to end", || tree.is_gone());
        assert_eq!(rig.path(".").read_dir().unwrap().count(), leftovers);
    }
}

#[test]
fn a_demo_with_nowhere_to_write_says_so() {
    let rig = Rig::empty();
    finish(&mut rig.hylock("me", ["demo", "missing"])).fails(74, "\"missing\"", "hylock demo .");
}
