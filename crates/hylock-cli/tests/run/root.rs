//! Processes that cannot be killed, and storage that hangs. Both take root to set up.

use rustix::process::Signal;

use crate::common::freezable::Freezable;
use crate::common::{HYLOCK, Rig, SPACE, is_served, start, wait_until};
use crate::support::{BRISK, RunRig, STERN, all_gone, is_alive, node_of};

#[test]
#[ignore = "needs root"]
fn the_lock_is_not_freed_while_a_process_lives_that_run_may_not_signal() {
    let rig = Rig::formatted(STERN);
    // Only root can make such a process, and a daemon's guard may signal whatever root could.
    let script = "echo $$ > other; exec setpriv --reuid 65534 sleep 60";
    let words = ["--bounding-set=-kill", HYLOCK, "run", SPACE, "job", "--", "sh", "-c", script];
    let mut run = start(rig.command("admin", "setpriv").args(words));
    let other = rig.await_process("other");
    let name = format!("/proc/{}/comm", other.pid);
    wait_until("its change of user", || std::fs::read(&name).unwrap() == b"sleep\n");

    node_of(&run).signal(Signal::KILL);
    rig.run_job("bob", "-w 5", "true").exits(1);
    assert!(is_alive(&other) && run.is_running());
    other.signal(Signal::KILL);
    run.finish().exits(75);
    assert_eq!(rig.next_abandoned(), "1");
}

#[test]
#[ignore = "needs root"]
fn run_ends_the_command_and_returns_while_the_storage_hangs() {
    let rig = Rig::formatted(BRISK);
    let storage = Freezable::under(&rig);
    let holder = rig.hold("ada", "");
    let command = rig.await_process("ada");
    storage.freeze();
    let waiter = start(&mut rig.job("bob", "-w 1", "true"));
    holder.finish().fails(75, "the lock was lost", "unfinished");
    assert!(!is_alive(&command));
    waiter.finish().exits(1);

    storage.sh("fsfreeze --unfreeze mnt");
    let check = format!("{}; printf $HYLOCK_ABANDONED", all_gone("ada"));
    assert_eq!(rig.run_job("cy", "", &check).succeeds().stdout, "1");
    // The slots of both are freed once their last writes have landed.
    wait_until("every slot to be free", || {
        let is_spent = |state: &str| ["left", "stopped"].contains(&state);
        rig.host_states().iter().all(|state| is_spent(state) || is_served() && state == "live")
    });
}
