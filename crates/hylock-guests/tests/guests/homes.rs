//! Every ordinary home of a lockspace, with two hosts contending; and the doctor's word on each.

use std::fs;

use hylock_guests::{Lab, Plan};
use hylock_manual::{NO_HYLOCK, Page};

const CONTEND: &str = include_str!("homes/contend.sh");
const SECTORS_4KN: &str = "logical_block_size=4096,physical_block_size=4096";

/// Attaches each image, and gives the script a variable of that name with its device.
fn with_disks<'lab>(mut plan: Plan<'lab>, disks: &[(&str, &str)]) -> (Plan<'lab>, String) {
    let mut variables = String::new();
    for (index, (name, disk)) in disks.iter().enumerate() {
        plan = plan.disk(disk);
        variables += &format!("{name}=/dev/disk{index}; ");
    }
    (plan, variables)
}

/// Runs `script` in guests a and b, which know the disks by different names.
fn on_two_guests(lab: &Lab, disks: &[(&str, &str)], script: &str) {
    fs::write(lab.path("contend.sh"), CONTEND).unwrap();
    let reversed: Vec<_> = disks.iter().rev().copied().collect();
    let guests = [("a", 1, disks), ("b", 2, &reversed)].map(|(name, end, disks)| {
        let (plan, variables) = with_disks(lab.guest(name).cable(end), disks);
        plan.start(&format!("{variables} source contend.sh; {script}"))
    });
    for guest in guests {
        guest.passes();
    }
}

/// What is wrong with the holders' own record of a home.
fn fault(lab: &Lab, home: &str) -> Option<&'static str> {
    let text = fs::read_to_string(lab.path(home).join("turns")).unwrap();
    let turns: Vec<_> = text.lines().map(|line| line.split_once(' ').unwrap()).collect();
    let token = |turn: (&str, &str)| turn.1.parse::<u64>().unwrap();
    if lab.path(home).join("overlap").exists() {
        Some("two holders")
    } else if turns.windows(2).any(|pair| token(pair[0]) >= token(pair[1])) {
        Some("tokens out of order")
    } else if turns.windows(2).filter(|pair| pair[0].0 != pair[1].0).count() < 4 {
        Some("too few hand-offs")
    } else {
        None
    }
}

#[test]
#[ignore = "needs root"]
fn block_devices_keep_holders_apart_and_two_copies_are_caught() {
    let lab = Lab::new();
    for image in ["large", "divided", "group", "paths"] {
        lab.image(image, 32);
    }
    // On an image that starts with a hole, QEMU writes 512 bytes by rewriting 4096. The other
    // images keep theirs, and the default sector size must withstand it.
    fs::write(lab.path("small"), vec![0; 1 << 20]).unwrap();
    let large = format!("large,{SECTORS_4KN}");
    let disks = [
        ("small", "small"),
        ("large", &*large),
        ("divided", "divided"),
        ("group", "group"),
        ("path1", "paths"),
        ("path2", "paths"),
    ];
    on_two_guests(&lab, &disks, include_str!("homes/devices.sh"));
    for home in ["512", "4kn", "partition", "lvm", "multipath"] {
        assert_eq!(fault(&lab, home), None, "{home}");
    }
    assert_eq!(fault(&lab, "copies"), Some("two holders"));
}

#[test]
#[ignore = "needs root"]
fn files_keep_holders_apart_through_restarts_of_an_nfs_server_and_a_cron_job_runs_once() {
    let lab = Lab::new();
    lab.image("ext4.img", 32);
    lab.image("xfs.img", 300);
    for (program, image) in [("mkfs.ext4", "ext4.img"), ("mkfs.xfs", "xfs.img")] {
        let mut make = std::process::Command::new(program);
        assert!(make.arg("-q").arg(lab.path(image)).status().unwrap().success());
    }
    let recipes = Page::read("docs/recipes.md");
    fs::write(lab.path("once"), recipes.block("/usr/local/bin/once")).unwrap();
    fs::write(lab.path("crontab"), recipes.block("/etc/cron.d/backup")).unwrap();
    fs::write(lab.path("no-hylock"), NO_HYLOCK).unwrap();
    on_two_guests(
        &lab,
        &[("ext4", "ext4.img"), ("xfs", "xfs.img")],
        concat!(include_str!("homes/files.sh"), include_str!("homes/cron.sh")),
    );
    for home in ["ext4", "xfs", "nfs3", "nfs4"] {
        assert_eq!(fault(&lab, home), None, "{home}");
    }
    let hosts_that_ran = |record| fs::read_to_string(lab.path(record)).unwrap().replace('\n', "");
    assert_eq!(
        ["together", "by-cron", "failing", "unlocked"].map(hosts_that_ran),
        ["a", "a", "ab", "ab"]
    );
}

#[test]
#[ignore = "needs root"]
fn the_doctor_names_each_unfit_layer_and_arms_no_watchdog() {
    let lab = Lab::new();
    lab.image("lun", 32);
    lab.image("spare", 8);
    let disks = [("lun", "lun"), ("spare", "spare")];
    let (plan, variables) = with_disks(lab.guest("a"), &disks);
    fs::write(lab.path("contend.sh"), CONTEND).unwrap();
    let script = include_str!("homes/doctor.sh");
    plan.start(&format!("{variables} source contend.sh; {script}")).passes();
}
