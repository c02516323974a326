//! What the README promises to somebody who is not root, and the first wall that they meet.

use hylock_manual::Site;

#[test]
#[ignore = "needs root, to give it up"]
fn a_user_takes_a_lock_and_is_told_how_to_run_a_daemon() {
    let site = Site::default();
    let machine = site.machine("laptop");
    let user =
        "cd /var/tmp; HOME=/var/tmp exec setpriv --reuid nobody --regid nogroup --clear-groups";
    let said = machine.run(&format!("{user} hylock run --create demo.locks nightly -- echo hello"));
    assert_eq!(said, "hello");
    let (status, said) = machine.attempt(&format!("{user} hylock daemon"));
    assert!(status == 77 && said.contains("set HYLOCK_SOCKET"), "{status}: {said}");
}
