//! Every kind of damage to every kind of sector, with real hosts, and `hylock check`.

mod common;

use std::fs;

use common::plant::{CEILING, Planter, claim};
use common::{Rig, Running, SPACE, finish, start, wait_until};
use hylock_core::format::{ClaimState, Entry, Knock, SlotState, StoredValue};
use hylock_core::{Io, Mode, Slot, Value};

/// Two bands, and a row for each lock that is all the same one.
const SHAPE: &str = "--hosts 10 --locks 1 --beat 100ms --lease 10s --grace 4s";
const UNTIL_GO: &str = "while [ ! -e go ] && [ -e test.locks ]; do sleep 0.05; done";

#[derive(Clone, Copy, Debug)]
enum Harm {
    Zeroed,
    Torn,
    Random,
    Misplaced,
    Foreign,
}

const HARMS: [(Harm, &str); 5] = [
    (Harm::Zeroed, "bad checksum"),
    (Harm::Torn, "bad checksum"),
    (Harm::Random, "bad checksum"),
    (Harm::Misplaced, "belongs elsewhere"),
    (Harm::Foreign, "belongs to another lockspace"),
];

struct Scene {
    rig: Rig,
    planter: Planter,
    blank: Vec<u8>,
    /// Another lockspace of the same shape.
    other: Vec<u8>,
}

impl Scene {
    fn new() -> Scene {
        let [rig, other] = [(); 2].map(|()| Rig::formatted(SHAPE));
        let [blank, other] = [&rig, &other].map(|it| fs::read(it.path(SPACE)).unwrap());
        Scene { planter: Planter::open(rig.path(SPACE)), rig, blank, other }
    }

    fn sector(&self, image: &[u8], offset: u64) -> Vec<u8> {
        image[offset as usize..][..self.planter.layout.geometry().sector_size].to_vec()
    }

    fn restore(&self, offset: u64, image: &[u8]) {
        self.planter.write(Io::Write { offset, bytes: self.sector(image, offset) });
    }

    fn harm(&self, offset: u64, harm: Harm) {
        let mut bytes = match harm {
            Harm::Misplaced => self.sector(&self.blank, self.planter.layout.verdict(8)),
            Harm::Foreign => self.sector(&self.other, offset),
            _ => self.sector(&self.blank, offset),
        };
        match harm {
            Harm::Zeroed => bytes.fill(0),
            Harm::Torn => bytes[256..].fill(0x5a),
            Harm::Random => {
                (1u32..).zip(&mut bytes).for_each(|(n, it)| *it = (n * n * 77 / 5) as u8)
            }
            Harm::Misplaced | Harm::Foreign => {}
        }
        self.planter.write(Io::Write { offset, bytes });
    }

    /// The sectors of `slot` other than its heartbeat, and the mark, as `check` names them.
    fn parts(&self, slot: Slot) -> Vec<(u64, String)> {
        let layout = self.planter.layout;
        let mut parts = vec![
            (layout.verdict(slot), format!("slot {slot} verdict")),
            (self.planter.cell(slot, "job"), format!("row 0 slot {slot}")),
            (layout.row(1).sector(slot, 0), format!("row 1 slot {slot}")),
            (layout.row(0).mark(0), "row 0 mark 0".into()),
        ];
        let admission = |knock| (layout.admission(slot, knock), format!("slot {slot} admission"));
        parts.extend(Knock::ALL.map(admission));
        parts
    }

    fn job_on(&self, host: &str, space: &str, script: &str) -> Running {
        start(&mut self.rig.hylock(host, ["run", space, "job", "--", "sh", "-c", script]))
    }

    /// A job that holds the lock until the file `go` is made, and its slot.
    fn holder(&self) -> (Running, Slot) {
        let ada = self.job_on("ada", SPACE, UNTIL_GO);
        let slot = || self.rig.lock_status("job")["holders"][0]["slot"].as_u64();
        (ada, common::wait_for("the holder to show", slot) as Slot)
    }

    /// The next holder's token, and whether it is told "abandoned".
    fn next_grant(&self) -> (u64, bool) {
        let said = self.job_on("next", SPACE, "echo $HYLOCK_TOKEN $HYLOCK_ABANDONED").finish();
        let said = said.succeeds().stdout;
        let (token, abandoned) = said.trim().split_once(' ').unwrap();
        (token.parse().unwrap(), abandoned == "1")
    }

    fn check(&self, flags: &[&str]) -> common::Outcome {
        self.rig.run([&["check", SPACE], flags].concat())
    }

    /// The first host of `slot` has left, and its cell holds a value.
    fn departed(&self, slot: Slot) {
        let heartbeat = self.planter.host_with(slot, "gone", |it| it.state = SlotState::Clear);
        let admission = hylock_core::format::Admission { owner: heartbeat.owner, generation: 1 };
        self.planter.write(admission.write(&self.planter.layout, slot, Knock::X));
        let stored = StoredValue { value: Value::truncating("v"), token: CEILING, clean: 0 };
        self.planter.entries(slot, "job", CEILING, &[Entry::Value(stored)]);
    }
}

#[test]
fn a_healthy_lockspace_passes_however_busy_and_is_left_as_it_is() {
    let scene = Scene::new();
    scene.departed(5);
    scene.planter.broken_host(6, "crashed");
    scene.planter.shut_door(7);
    let before = scene.rig.fingerprint();
    for flags in [&[][..], &["--repair"]] {
        assert!(scene.check(flags).succeeds().stdout.contains("is healthy"));
    }
    assert_eq!(scene.rig.fingerprint(), before);

    let script = format!(
        "while [ ! -e go ] && {0} value set {SPACE} job $$; do echo >> rounds; done",
        common::HYLOCK
    );
    let busy =
        ["ada", "bob"].map(|host| start(scene.rig.command(host, "sh").args(["-c", &script])));
    wait_until("many hosts to come and go", || {
        scene.check(&[]).succeeds();
        fs::read(scene.rig.path("rounds")).is_ok_and(|rounds| rounds.len() >= 30)
    });
    fs::write(scene.rig.path("go"), "").unwrap();
    busy.into_iter().for_each(|it| drop(it.finish().succeeds()));
}

#[test]
fn each_fault_in_a_free_slot_is_named_and_mended_and_tokens_go_on_rising() {
    for (round, (harm, problem)) in (0..).zip(HARMS) {
        let scene = Scene::new();
        scene.departed(5);
        // X vouches for a damaged door, so each is damaged in a slot of its own.
        let x = |slot| scene.planter.layout.admission(slot, Knock::X);
        let mut parts = scene.parts(5);
        parts.retain(|(offset, _)| *offset != x(5));
        parts.push((x(4), "slot 4 admission".into()));
        parts.push((scene.planter.layout.heartbeat(6), "slot 6 heartbeat".into()));
        parts.push((scene.planter.cell(6, "job"), "row 0 slot 6".into()));
        parts.iter().for_each(|(offset, _)| scene.harm(*offset, harm));
        scene.harm(round % 2 * 4096, harm);

        let before = scene.rig.fingerprint();
        let found = scene.check(&[]).fails(65, "has 9 faults", "check --repair").stdout;
        for (_, place) in &parts {
            assert!(found.contains(&format!("{place}: {problem}\n")), "{harm:?} {place}: {found}");
        }
        assert!(found.starts_with(&format!("superblock {}: ", round % 2)), "{found}");
        assert_eq!(scene.rig.fingerprint(), before);

        let repaired = scene.check(&["--repair"]).succeeds().stdout;
        assert_eq!(repaired.matches("; repaired").count(), 9, "{repaired}");
        scene.check(&[]).succeeds();
        assert_eq!(scene.rig.status()["space"]["free_slots"], 10);
        let (token, is_abandoned) = scene.next_grant();
        assert!(token > CEILING && is_abandoned, "{harm:?}: {token}");
    }
}

#[test]
fn a_live_host_keeps_its_lock_through_all_damage_and_repair() {
    let scene = Scene::new();
    let (mut ada, slot) = scene.holder();
    let mut bob = scene.job_on("bob", SPACE, "test -e go");
    wait_until("the waiter to show", || scene.rig.lock_status("job")["waiters"][0].is_object());
    for (round, (harm, _)) in (0..).zip(HARMS) {
        scene.parts(slot).into_iter().for_each(|(offset, _)| scene.harm(offset, harm));
        scene.harm(scene.planter.layout.heartbeat(slot), harm);
        wait_until("the heartbeat to mend", || {
            scene.rig.status()["hosts"].to_string().matches("\"live\"").count() == 2
        });
        scene.harm(round % 2 * 4096, harm);
        scene.check(&["--repair"]).succeeds();
        scene.check(&[]).succeeds();
        assert!(ada.is_running() && bob.is_running(), "{harm:?}: {}", ada.stderr());
    }
    fs::write(scene.rig.path("go"), "").unwrap();
    assert!(ada.finish().succeeds().stderr.contains("is damaged; mending it"));
    bob.finish().succeeds();
    assert_eq!(scene.rig.status()["space"]["free_slots"], 10);
}

/// A write to the same sector may cover the evidence, so it is put there until it is noticed.
#[test]
fn a_holder_stops_if_its_heartbeat_its_cell_or_the_whole_disk_goes_back() {
    for part in ["heartbeat", "cell", "disk"] {
        let scene = Scene::new();
        let (mut ada, slot) = scene.holder();
        wait_until("the holder to stop", || {
            match part {
                "heartbeat" => scene.restore(scene.planter.layout.heartbeat(slot), &scene.blank),
                "cell" => scene.restore(scene.planter.cell(slot, "job"), &scene.blank),
                _ => scene.planter.write(Io::Write { offset: 0, bytes: scene.blank.clone() }),
            }
            !ada.is_running()
        });
        let said = ada.finish().exits(75).stderr;
        assert!(said.contains("went back to an older state"), "{part}: {said}");
    }
}

#[test]
fn a_holder_stops_if_the_lockspace_is_formatted_again_or_loses_both_superblocks() {
    for is_formatted in [true, false] {
        let scene = Scene::new();
        let (ada, _) = scene.holder();
        let bytes = if is_formatted { scene.other.clone() } else { vec![0x5a; 8192] };
        scene.planter.write(Io::Write { offset: 0, bytes });
        let said = ada.finish().exits(75).stderr;
        assert!(said.contains("formatted again, or lost both superblocks"), "{said}");
    }
}

/// Bob's heartbeat is carried over to the original, so that each copy holds both keys.
#[test]
fn hosts_on_two_copies_stop_and_do_not_grant() {
    let scene = Scene::new();
    let (mut ada, _) = scene.holder();
    let snapshot = fs::read(scene.rig.path(SPACE)).unwrap();
    fs::write(scene.rig.path("copy.locks"), snapshot).unwrap();
    let mut bob = scene.job_on("bob", "copy.locks", "touch granted");
    let status = || scene.rig.run(["status", "--json", "copy.locks", "job"]).json();
    let slot =
        common::wait_for("Bob to wait", || status()["locks"][0]["waiters"][0]["slot"].as_u64());
    let copy = fs::read(scene.rig.path("copy.locks")).unwrap();
    scene.restore(scene.planter.layout.heartbeat(slot as Slot), &copy);

    let has_stopped =
        |it: &mut Running| !it.is_running() && it.stderr().contains("different copies");
    wait_until("a host to stop", || has_stopped(&mut ada) || has_stopped(&mut bob));
    assert!(!scene.rig.path("granted").exists());
}

#[test]
fn a_machine_with_a_copy_of_the_state_folder_is_another_machine() {
    let scene = Scene::new();
    let (_ada, slot) = scene.holder();
    finish(scene.rig.command("twin", "cp").args(["-a", "state-ada", "state-twin"])).succeeds();
    finish(&mut scene.rig.hylock("twin", ["run", "-n", SPACE, "job", "true"])).exits(1);
    assert_eq!(scene.rig.lock_status("job")["holders"][0]["slot"], slot);
}

#[test]
fn a_dead_host_whose_heartbeat_is_lost_is_forgotten_and_tokens_go_on_rising() {
    for harm in HARMS.map(|(harm, _)| Some(harm)).into_iter().chain([None]) {
        let scene = Scene::new();
        scene.planter.host(5, "crashed");
        scene.planter.claim(5, "job", 1, claim(ClaimState::Locked, Mode::Exclusive, 10));
        let heartbeat = scene.planter.layout.heartbeat(5);
        match harm {
            Some(harm) => scene.harm(heartbeat, harm),
            None => scene.restore(heartbeat, &scene.blank),
        }
        let found = scene.check(&["--repair"]).fails(65, "has 1 fault", "slot:5").stdout;
        assert!(
            found.starts_with("slot 5 heartbeat: ") && found.contains("needs forget"),
            "{found}"
        );

        scene.rig.run(["forget", SPACE, "5", "--now"]).succeeds();
        scene.check(&[]).succeeds();
        let (token, is_abandoned) = scene.next_grant();
        assert!(token > CEILING && is_abandoned, "{harm:?}: {token}");
    }
}

#[test]
fn a_crashed_hosts_cell_is_left_alone_until_it_is_forgotten() {
    let scene = Scene::new();
    scene.planter.broken_host(5, "crashed");
    scene.harm(scene.planter.cell(5, "job"), Harm::Zeroed);
    let before = scene.rig.fingerprint();
    scene.check(&["--repair"]).fails(65, "has 1 fault", "hylock forget");
    assert_eq!(scene.rig.fingerprint(), before);
    scene.rig.run(["forget", SPACE, "crashed"]).succeeds();
    scene.check(&["--repair"]).succeeds();
}

#[test]
fn older_sectors_are_named_where_others_prove_it() {
    let scene = Scene::new();
    scene.departed(9);
    scene.restore(scene.planter.layout.admission(9, Knock::Y), &scene.blank);
    let found = scene.check(&[]).exits(65).stdout;
    let older = "older than it should be";
    assert_eq!(found, format!("slot 9 admission: {older}\nrow 0 mark 0: {older}\n"));
    scene.check(&["--repair"]).succeeds();
    assert_eq!(scene.rig.run(["value", "get", SPACE, "job"]).succeeds().stdout, "v");
}
