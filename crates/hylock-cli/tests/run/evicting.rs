//! `hylock evict` ends a `run`, wherever it is.

use crate::common::{Rig, SPACE, finish, start};
use crate::support::{PATIENT, RunRig, UNTIL_GO, all_gone};

#[test]
fn an_evicted_command_is_gone_before_the_waiter_starts() {
    for (evictor, flags) in [("cy", ""), ("ada", ""), ("admin", ""), ("admin", "--no-network")] {
        let rig = Rig::formatted(PATIENT);
        let holder = rig.hold("ada", "");
        let check = format!("{}; printf $HYLOCK_ABANDONED", all_gone("ada"));
        let waiter = start(&mut rig.job("bob", "", &check));
        rig.await_waiters(1);

        let words = ["evict", SPACE, "job"].into_iter().chain(flags.split_whitespace());
        let outcome = finish(&mut rig.hylock(evictor, words)).succeeds();
        assert_eq!(outcome.stdout, "The holders of \"job\" have stopped.\n");
        holder.finish().fails(75, "evicted", "unfinished");
        // A waiter that gets the lock before it has heard of the eviction is a holder too.
        let waiter = waiter.finish();
        if waiter.code == Some(75) {
            assert!("1".starts_with(&waiter.stdout) && waiter.stderr.contains("evicted"));
        } else {
            assert_eq!(waiter.succeeds().stdout, "1");
        }
    }
}

#[test]
fn every_reader_is_warned_once_and_then_killed_and_other_locks_stay() {
    let rig = Rig::formatted(&PATIENT.replace("--grace 4m", "--grace 6s"));
    let script = |name| format!("trap 'echo $$ >> warned' TERM; echo $$ > {name}; {UNTIL_GO}");
    let readers = ["ada", "bob"].map(|host| start(&mut rig.job(host, "-s", &script(host))));
    let other = start(&mut rig.hylock("ada", ["run", SPACE, "other", "-c", &script("other")]));
    let mut pids = ["ada", "bob"].map(|name| rig.await_line(name));
    rig.await_line("other");

    rig.run(["evict", SPACE, "job"]).succeeds();
    finish(rig.command("admin", "sh").args(["-c", &all_gone("ada bob")])).succeeds();
    for reader in readers {
        reader.finish().exits(75);
    }
    let warned = std::fs::read_to_string(rig.path("warned")).unwrap();
    let mut warned: Vec<_> = warned.lines().collect();
    warned.sort_unstable();
    pids.sort_unstable();
    assert_eq!(warned, pids);
    rig.go();
    other.finish().succeeds();
}

#[test]
fn evicting_nobody_changes_nothing() {
    let rig = Rig::formatted(PATIENT);
    let evict = || rig.run(["evict", SPACE, "job"]).succeeds().stdout;
    assert_eq!(evict(), "Nobody holds \"job\".\n");
    assert_eq!(rig.next_abandoned(), "0");
    rig.run_job("ada", "", "kill -9 $$").exits(137);
    evict();
    assert_eq!(rig.next_abandoned(), "1");
    rig.run(["evict", SPACE, ""]).fails(64, "name", "255");
    rig.run(["evict", "missing", "job"]).exits(66);
}
