//! The rig itself: a failure in a guest must fail its test.

use hylock_guests::Lab;

#[test]
#[ignore = "needs root"]
fn a_failing_command_ends_the_script_and_the_wait_of_other_guests() {
    let lab = Lab::new();
    lab.image("lun", 16);
    let mut first = lab.guest("a").disk("lun").cable(1).start(
        "hylock format /dev/disk0 --hosts 4 --locks 10
         announce formatted
         await never",
    );
    let second = lab.guest("b").disk("lun").cable(2).start(
        "await resumed
         /run/busybox ping -c 1 -W 60 192.0.2.1
         hylock run /dev/disk0 job -- echo held by $HOSTNAME
         hylock status /dev/absent
         echo went on",
    );
    first.wait_for("formatted");
    first.pause();
    first.resume();
    lab.announce("resumed");

    let (first, second) = (first.finish(), second.finish());
    assert_eq!((first.status, second.status), (1, 66));
    assert!(first.output.contains("another guest failed"));
    assert!(second.output.contains("held by b") && second.output.contains("b.sh:4"));
    assert!(!second.output.contains("went on"));
}
