//! The example ledger, in real processes that are killed.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use hylock::FormatOptions;

use crate::rig::*;

#[path = "../../examples/ledger.rs"]
#[allow(dead_code, reason = "its main is not ours")]
mod example;

const SUM: &str = "8000";
const WORDS_VARIABLE: &str = "LEDGER_WORDS";

struct Bank(Rig);

impl Bank {
    /// In a child, this is the example's `main` instead, and gives `None`.
    fn open() -> Option<Bank> {
        let run = |rig: &Rig, words: &str| {
            let arguments = [rig.folder.to_str().unwrap()].into_iter().chain(words.split(' '));
            example::run(&arguments.collect::<Vec<_>>(), say).unwrap();
        };
        if let Some(rig) = Rig::of_parent() {
            run(&rig, &std::env::var(WORDS_VARIABLE).unwrap());
            return None;
        }
        let rig = Rig::unformatted();
        let size = FormatOptions { hosts: 16, ..small(brisk()) };
        hylock::format(rig.folder.join("locks"), &size).unwrap();
        run(&rig, "init");
        Some(Bank(rig))
    }

    fn start(&self, words: &str) -> Child {
        self.0.child_with(&[
            (WORDS_VARIABLE, words),
            ("HYLOCK_LISTEN", "127.0.0.1:0"),
            ("HYLOCK_STATE_DIR", self.0.state_dir("bank").to_str().unwrap()),
        ])
    }

    fn crash(&self, words: &str) {
        let mut child = self.start(words);
        assert_eq!(eventually("the crash", || child.has_exited()).signal(), Some(9), "{words}");
    }

    fn audit(&self, words: &str) -> String {
        let auditor = self.start(words);
        let sum = auditor.hear();
        auditor.succeeds();
        sum
    }
}

#[test]
fn the_sum_survives_a_kill_at_each_step_of_a_transfer_and_of_its_replay() {
    let Some(bank) = Bank::open() else { return };
    for point in ["journalled", "debited", "credited"] {
        bank.crash(&format!("work --crash-at {point}"));
        bank.crash("audit --crash-at replaying");
        assert_eq!(bank.audit("audit"), SUM, "{point}");
    }
}

#[test]
fn without_replay_the_same_kill_loses_money() {
    let Some(bank) = Bank::open() else { return };
    bank.crash("work --crash-at debited");
    let sum: i64 = bank.audit("audit --no-replay").parse().unwrap();
    assert!(sum < SUM.parse().unwrap(), "{sum}");
}

#[test]
fn the_sum_survives_random_kills_of_busy_workers() {
    let Some(bank) = Bank::open() else { return };
    let random = |limit| RandomState::new().hash_one(0) % limit;
    let mut workers = [(); 3].map(|()| bank.start("work"));
    for round in 1..=30 {
        let victim = &mut workers[random(3) as usize];
        // It has made a transfer, and so is in the thick of others.
        victim.hear();
        std::thread::sleep(Duration::from_micros(random(20_000)));
        assert_eq!(victim.has_exited(), None);
        *victim = bank.start("work");
        if round % 5 == 0 {
            assert_eq!(bank.audit("audit"), SUM, "round {round}");
        }
    }
    drop(workers);
    assert_eq!(bank.audit("audit"), SUM);
}
