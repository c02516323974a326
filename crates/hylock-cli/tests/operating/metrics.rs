//! The metrics, and the alerts on them.

use std::process::Command;

use hylock::Mode::Exclusive;

use crate::common::{Rig, SMALL, finish, finish_with_input};
use crate::support::{DIST, daemon, open, scrape_until};

const METRICS: &str = "metrics = \"127.0.0.1:0\"\n";

#[test]
fn the_metrics_count_what_happened() {
    let rig = Rig::new();
    let daemon = daemon(&rig, &format!("{METRICS}[[lockspace]]\npath = {:?}", rig.path("absent")));
    let (ada, bob) = (open(&rig, "ada"), open(&rig, "bob"));
    (0..4).for_each(|_| drop(ada.lock("mine", Exclusive).unwrap()));
    let held = bob.lock("theirs", Exclusive).unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| ada.lock("theirs", Exclusive).unwrap());
        scrape_until(&daemon, "hylock_waiters", "} 1.0");
        drop(held);
        let _lock = waiter.join().unwrap();
        scrape_until(&daemon, "hylock_locks_held", "} 1.0");
    });
    for (name, end) in [
        ("hylock_grants_total", "path=\"free\"} 1"),
        ("hylock_grants_total", "path=\"reuse\"} 3"),
        ("hylock_wait_seconds_count", "path=\"reuse\"} 3"),
        ("hylock_refusals_total", "reason=\"row_full\"} 0"),
        ("hylock_waiters", "} 0.0"),
        ("hylock_slots_free", "} 6.0"),
        ("hylock_peers{", "} 1.0"),
        ("hylock_member", "test.locks\"} 1.0"),
        ("hylock_member", "absent\"} 0.0"),
    ] {
        scrape_until(&daemon, name, end);
    }
    let page = scrape_until(&daemon, "hylock_pulse_seconds_count", "");
    let sum = |is_wanted: fn(&str) -> bool| -> f64 {
        let lines = page.lines().filter(|it| it.starts_with("hylock_") && is_wanted(it));
        lines.map(|it| it.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    };
    assert_eq!(sum(|it| it.starts_with("hylock_grants_total")), 5.0);
    assert!(sum(|it| it.starts_with("hylock_pulse_seconds_count")) >= 1.0);
    assert!((0.001..=10.0).contains(&sum(|it| it.starts_with("hylock_lease_margin"))));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_page_and_the_alerts_which_use_only_its_metrics() {
    let rig = Rig::new();
    let hostile = rig.path("a\"} 1\\.locks");
    finish(rig.hylock("ada", ["format"]).arg(&hostile).args(SMALL.split(' '))).succeeds();
    let daemon = daemon(&rig, &format!("{METRICS}[[lockspace]]\npath = {hostile:?}"));
    scrape_until(&daemon, "hylock_slots{", "test.locks\"} 8.0");
    let page = scrape_until(&daemon, "hylock_slots{", "1\\\\.locks\"} 8.0");
    let promtool = |words: &str| {
        let mut command = Command::new("promtool");
        command.current_dir(DIST).args(words.split(' '));
        command
    };
    finish_with_input(&mut promtool("check metrics"), page.as_bytes()).succeeds();
    assert_ne!(finish_with_input(&mut promtool("check metrics"), b"a{b=\"\"\"} 1\n").code, Some(0));
    finish(&mut promtool("check rules hylock.rules.yml")).succeeds();
    finish(&mut promtool("test rules hylock.rules.test.yml")).succeeds();

    let rules = std::fs::read_to_string(format!("{DIST}/hylock.rules.yml")).unwrap();
    let words = rules.split(|it: char| !it.is_alphanumeric() && it != '_');
    for name in words.filter(|word| word.starts_with("hylock_")) {
        assert!(page.contains(&format!("\n{name}{{space=")), "no {name}");
    }
}
