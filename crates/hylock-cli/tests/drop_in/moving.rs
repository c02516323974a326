//! Moving from one daemon to the other, and what happens to a host that has not.

use std::fs;
use std::time::{Duration, Instant};

use crate::common::{Outcome, PATIENCE, Running, finish, start, wait_until};
use crate::site::{Kind, SANLOCK, Site};

/// The I/O timeout that a lockspace is made with sets how long joining and converting wait. The one
/// that it is joined with must only survive a loaded machine.
const MAKE: &str = "1a write_lockspace none ls:0:@/ids:0 1
    1a write_resource none ls:a:@/leases:1M 0
    1a write_resource none ls:b:@/leases:3M 8
    1a write_resource none ::@/leases:4M 0
    1a write_resource clear ls:gone:@/leases:5M 0
    1a write_resource none neighbour:c:@/leases:6M 0
    1a write_resource none ls:far:@/other:0 0";
const JOIN: &str = "1a add_lockspace none ls:1:@/ids:0 2";
const LEAVE: &str = "1a rem_lockspace none ls:1:@/ids:0";

fn convert(site: &Site, to: &str) -> Outcome {
    outwait(start(&mut site.rig.hylock("admin", ["convert", "--to", to, "ids", "leases", "other"])))
}

/// After one write that is slower than the I/O timeout, a conversion watches for over a minute.
fn outwait(mut conversion: Running) -> Outcome {
    let began = Instant::now();
    while conversion.is_running() && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(10));
    }
    conversion.finish()
}

#[test]
#[ignore = "needs sanlock and libsanlock-dev"]
fn names_versions_and_value_blocks_survive_the_way_there_and_the_way_back() {
    let mut site = Site::new(Kind::Sanlock);
    site.expect(MAKE);
    site.expect(JOIN);
    site.expect(
        "1a acquire self none ls:a:@/leases:1M
         1a release self all
         1a acquire self value ls:a:@/leases:1M ls:far:@/other:0
         1a set_value none ls:a:@/leases:1M 7 512
         1a set_value none ls:a:@/leases:1M 9 8
         1a release self all",
    );
    convert(&site, "hylock").fails(69, "host 1 is running", "rem_lockspace");
    site.expect(LEAVE);
    let said = convert(&site, "hylock").succeeds().stdout;
    assert!(said.contains("\"ls\" and 4 resources to hylock's") && said.contains("Left 1 area"));
    assert!(convert(&site, "hylock").succeeds().stdout.starts_with("Nothing to convert"));

    site.switch_to(Kind::Hylock);
    site.expect(JOIN);
    site.expect(
        "1a read_lockspace none :0:@/ids:0 => 0 ls:1:@/ids:0M flags=110 timeout=2
         1a read_resource none ::@/leases:1M => 0 ls:a:@/leases:1M flags=110 version=1M:2
         1a read_resource none ::@/leases:3M => 0 ls:b:@/leases:3M flags=110 version=3M:0
         1a read_resource none ::@/leases:5M => -223
         1a read_resource none ::@/other:0 => 0 ls:far:@/other:0M flags=110 version=0M:1
         1a write_resource none ls:new:@/leases:4M 0
         1a write_resource clear ls:far:@/other:0 0
         1a acquire self value ls:a:@/leases:1M:version:2
         1a get_value none ls:a:@/leases:1M 512 => 0 9x8 7x504
         1a set_value none ls:a:@/leases:1M 5 100",
    );
    let held = site.ask("1a inquire self none");
    let version: u64 = held.rsplit(':').next().unwrap().parse().unwrap();
    assert!(version > 2, "{held}");
    site.expect("1a release self all");
    convert(&site, "sanlock").fails(69, "host 1 is running", "rem_lockspace");
    site.expect(LEAVE);
    convert(&site, "sanlock").succeeds();

    site.switch_to(Kind::Sanlock);
    site.expect(JOIN);
    site.expect(&format!(
        "1a read_resource none ::@/leases:4M => 0 ls:new:@/leases:4M flags=110 version=4M:0
         1a read_resource none ::@/leases:6M => 0 neighbour:c:@/leases:6M
         1a read_resource none ::@/other:0 => -223
         1a acquire self value ls:a:@/leases:1M:version:{version}
         1a get_value none ls:a:@/leases:1M 512 => 0 5x100 7x412
         1a inquire self none => 0 | ls:a:@/leases:1M flags=1 version=1M:{}
         1a request none ls:a:@/leases:1M none
         1a acquire self none ls:b:@/leases:3M:shared
         1a release self all",
        version + 1
    ));
}

#[test]
#[ignore = "needs sanlock and libsanlock-dev"]
fn the_way_back_writes_the_very_bytes_that_sanlock_does() {
    let sizes = ["512+1M", "4K+1M", "4K+2M", "4K+4M", "4K+8M"];
    let mut site = Site::new(Kind::Sanlock);
    for sizes in sizes {
        fs::write(site.rig.path(sizes), "").unwrap();
        site.expect(&format!(
            "1a write_lockspace none ls:0:@/{sizes}:0:{sizes} 1
             1a write_resource none ls:a:@/{sizes}:8M:{sizes} 8"
        ));
    }
    let before = site.rig.fingerprint();
    for to in ["hylock", "sanlock"] {
        let all =
            sizes.map(|path| start(&mut site.rig.hylock("admin", ["convert", "--to", to, path])));
        for running in all {
            assert!(outwait(running).succeeds().stdout.contains("and 1 resource to"));
        }
        assert_eq!(site.rig.fingerprint() == before, to == "sanlock");
    }
}

#[test]
#[ignore = "needs sanlock and libsanlock-dev"]
fn neither_daemon_uses_the_areas_of_the_other_or_of_a_conversion() {
    let (mut sanlock, mut hylock) = (Site::new(Kind::Sanlock), Site::new(Kind::Hylock));
    sanlock.expect(MAKE);
    hylock.expect(MAKE);
    let [of_sanlock, of_hylock] =
        [&sanlock, &hylock].map(|it| it.rig.path("").display().to_string());
    let before = [&sanlock, &hylock].map(|it| it.rig.fingerprint());
    let refuses = |site: &mut Site, folder: &str, calls: &str| {
        for call in calls.lines().map(|call| call.trim().replace("%/", folder)) {
            let answer = site.ask(&call);
            assert!(answer.starts_with('-'), "{:?} answered {answer} to {call}", site.kind);
            // lvmlockd and vdsm would take that for an unused place.
            assert!(site.kind == Kind::Sanlock || answer != "-223", "blank to hylock: {call}");
        }
    };
    let on_space = "1a add_lockspace none ls:1:%/ids:0 2
        1a add_lockspace none ls:17:%/ids:0:512+1M 2
        1a read_lockspace none :0:%/ids:0";
    let on_resource = "1a read_resource none ::%/leases:1M
        1a owners none ls:a:%/leases:1M";
    for (site, folder) in [(&mut sanlock, &of_hylock), (&mut hylock, &of_sanlock)] {
        refuses(site, folder, on_space);
        refuses(site, folder, on_resource);
    }
    let writes = "1a write_lockspace none ls:0:%/ids:0 1
        1a write_resource none ls:a:%/leases:1M 0";
    refuses(&mut hylock, &of_sanlock, writes);
    assert_eq!([&sanlock, &hylock].map(|it| it.rig.fingerprint()), before);

    // Each joins a lockspace of its own that has the same name.
    let before = [&sanlock, &hylock].map(|it| crate::common::digest(&it.rig.path("leases")));
    for (site, folder) in [(&mut sanlock, &of_hylock), (&mut hylock, &of_sanlock)] {
        site.expect(JOIN);
        refuses(site, folder, "1a acquire self none ls:a:%/leases:1M");
        refuses(site, folder, "1a acquire self none ls:a:%/leases:1M:shared");
    }
    assert_eq!([&sanlock, &hylock].map(|it| crate::common::digest(&it.rig.path("leases"))), before);

    // With this timeout, a conversion keeps the lockspace closed for minutes.
    for (site, to) in [(&mut sanlock, "hylock"), (&mut hylock, "sanlock")] {
        site.expect(LEAVE);
        site.expect("1a write_lockspace none ls:0:@/ids:0 60");
        let running = start(&mut site.rig.hylock("admin", ["convert", "--to", to, "ids"]));
        wait_until("the lockspace to close", || running.stderr().contains("watching"));
    }
    for folder in [&of_hylock, &of_sanlock] {
        refuses(&mut sanlock, folder, on_space);
        refuses(&mut hylock, folder, on_space);
    }
    hylock.rig.run(["status", "ids"]).fails(65, "being converted", "hylock convert");
}

#[test]
#[ignore = "needs sanlock and libsanlock-dev"]
fn dump_has_the_columns_of_sanlocks_own() {
    let [mut sanlock, mut hylock] = [Kind::Sanlock, Kind::Hylock].map(Site::new);
    for site in [&mut sanlock, &mut hylock] {
        site.expect(MAKE);
        site.expect(
            "2a add_lockspace async ls:2:@/ids:0 5
             1a add_lockspace none ls:1:@/ids:0 5
             2a inq_lockspace wait ls:2:@/ids:0
             1a acquire self none ls:a:@/leases:1M
             2a acquire self none ls:b:@/leases:3M:shared",
        );
    }
    // Times and the places of hosts differ, and sanlock counts shared grants in a version.
    let masked = |dump: String| -> Vec<String> {
        let mask = |line: &str| {
            let mut line = line.to_string();
            if line.get(95..105).is_some_and(|time| time.parse::<u64>().is_ok_and(|it| it > 0)) {
                line.replace_range(95..105, "##########");
            }
            if line.len() == 115 {
                line.replace_range(..8, "########");
            }
            if line.contains(" b ") {
                line.truncate(105);
            }
            line
        };
        dump.lines().map(mask).collect()
    };
    for extent in ["ids:0", "leases:1048576:6291456", "leases:3M:1M"] {
        let arguments = [extent, "-Z", "512", "-A", "1M"];
        let theirs = finish(sanlock.command("1", SANLOCK).args(["direct", "dump"]).args(arguments));
        let theirs = masked(theirs.succeeds().stdout);
        assert!(theirs.len() >= 3, "{theirs:?}");
        let mut ours = Vec::new();
        // A holder may take a beat to show.
        wait_until("the same dump", || {
            let dump = hylock.rig.run(["dump", "--sanlock"].into_iter().chain(arguments));
            let dump = masked(dump.succeeds().stdout);
            if dump != ours {
                println!("{}\n{}", theirs.join("\n"), dump.join("\n"));
            }
            ours = dump;
            ours == theirs
        });
    }

    let status = hylock.rig.run(["status", "ids", "--json"]).json();
    let host = &status["lockspaces"][0]["hosts"][1];
    assert_eq!((&host["host_id"], &host["state"]), (&2.into(), &"live".into()));
    let status = hylock.rig.run(["status", "leases", "a", "--json"]).json();
    let [resource] = &status["resources"].as_array().unwrap()[..] else { panic!("{status}") };
    assert_eq!(resource["holders"][0]["host_id"], 1);
    assert_eq!(resource["holders"][0]["mode"], "exclusive");
    let table = hylock.rig.run(["status", "leases"]).succeeds().stdout;
    assert!(table.lines().any(|it| it.contains(" b ") && it.contains("shared")), "{table}");
    assert!(
        hylock.rig.run(["dump", "ids"]).succeeds().stdout.contains("host 2: in-use name=\"2\"")
    );
    sanlock.rig.run(["status", "leases"]).fails(65, "sanlock's format", "hylock convert");
}
