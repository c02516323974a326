//! Seeded sequences of calls by four clients, on two hosts that have joined, at three resources.
//!
//! The reference's answers steer them, and keep them from calls whose outcome is a race or a
//! listed difference. The tours have those.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::lockstep::Lockstep;
use crate::site::CLIENTS;

const CALLS: usize = 150;
const PLACES: usize = 3;
/// sanlock overruns an array if a client releases more than eight leases at once.
const HOLDS_MAX: usize = 6;

/// What the usual seeds must get from sanlock, or they prove too little.
pub const OUTCOMES: &str = "acquire 0, acquire -2, acquire -11, acquire -17, acquire -28, \
    acquire -117, acquire -223, acquire -227, acquire -240, acquire -243, release 0, release 1, \
    release -1, convert 0, convert -2, convert -11, convert -114, get_value 0, get_value -2, \
    get_value -22, set_value 0, set_value -2, set_value -22, request 0, request -272, \
    write_resource 0, rem_lockspace -16";

pub fn play(lockstep: &mut Lockstep, seed: u64) {
    lockstep.start_story(format!("seed {seed}"));
    let (dice, names) = (ChaCha8Rng::seed_from_u64(seed), [false; PLACES]);
    let mut player = Player { lockstep, dice, names, likes_sharing: seed % 2 == 1 };
    (0..PLACES).for_each(|place| player.initialise("1a", place));
    (0..CALLS).for_each(|_| player.step());
    for client in CLIENTS {
        player.ask(client, "release self all");
        player.release_orphans(client, "ls::@/leases:0");
    }
}

struct Player<'a> {
    lockstep: &'a mut Lockstep,
    dice: ChaCha8Rng,
    /// Which of its two names each resource has.
    names: [bool; PLACES],
    likes_sharing: bool,
}

impl Player<'_> {
    fn step(&mut self) {
        let (mut client, place) = (self.pick(&CLIENTS), self.dice.random_range(0..PLACES));
        let resource = self.resource(place);
        let choice = self.dice.random_range(0..100);
        // Calls on a lease mostly come from a client that has one.
        for _ in 0..3 {
            if (32..71).contains(&choice) && self.holds(client).is_empty() {
                client = self.pick(&CLIENTS);
            }
        }
        match choice {
            0..32 => self.acquire(client, place),
            32..47 => self.release(client),
            47..56 => self.convert(client),
            56..63 => {
                let (byte, length) =
                    (self.dice.random_range(0..255), self.pick(&[1, 8, 64, 65, 512]));
                let place = self.mostly_held_by(client);
                self.ask(
                    client,
                    &format!("set_value none {} {byte} {length}", self.resource(place)),
                );
            }
            63..71 => {
                let (place, length) = (self.mostly_held_by(client), self.pick(&[8, 512, 512]));
                self.ask(client, &format!("get_value none {} {length}", self.resource(place)));
            }
            71..79 => drop(self.ask(client, &format!("owners none {resource}"))),
            79..84 => {
                drop(self.ask(client, &format!("read_resource none ::@/leases:{}M", place + 1)))
            }
            84..89 => {
                self.ask(client, "exit");
                self.settle(client);
            }
            89..91 => {
                let orphans = self.pick(&[&resource, "ls::@/leases:0"]);
                self.release_orphans(client, orphans);
            }
            91..95 => {
                if self.ask(client, &format!("owners none {resource}")) == "0 free" {
                    self.initialise(client, place);
                }
            }
            95..98 => {
                // For a version that is past, so that nobody is killed.
                self.ask(client, &format!("read_resource none {resource}"));
                self.ask(client, &format!("request none {resource}:version:seen force"));
            }
            _ => {
                if !self.holds(client).is_empty() {
                    self.ask(client, &format!("rem_lockspace unused ls:{}:@/ids:0", &client[..1]));
                }
            }
        }
    }

    fn acquire(&mut self, client: &str, place: usize) {
        let (target, holder) = self.target(client);
        if self.holds(&holder).len() >= HOLDS_MAX {
            return;
        }
        let flags =
            self.pick(&["", "", "+value", "+value", "+value+adopt", "+adopt", "+value+adopt-only"]);
        let mut resources = self.wanted(place);
        if !flags.contains("adopt") && self.one_in(4) {
            resources = format!("{resources} {}", self.wanted((place + 1) % PLACES));
        }
        let answer = self.ask(client, &format!("acquire {target} nowait{flags} {resources}"));
        self.holds(&holder);
        if resources.contains("shared")
            || answer == "-11"
            || answer != "0" && resources.contains(' ')
        {
            self.note_versions(client, &[place, (place + 1) % PLACES]);
        }
    }

    /// A resource to acquire, and now and then a wrong one.
    fn wanted(&mut self, place: usize) -> String {
        let resource = match self.dice.random_range(0..40) {
            0 => format!("absent:r:@/leases:{}M", place + 1),
            1 => format!("ls:stranger:@/leases:{}M", place + 1),
            2 => "ls:blank:@/leases:0".into(),
            _ => self.resource(place),
        };
        // sanlock wants a lease's sharers to be all persistent, or none.
        let shared = if place == 0 { "shared+persistent" } else { "shared" };
        let third = if self.likes_sharing { shared } else { "none" };
        let mode = self.pick(&["none", "persistent", shared, third, third]);
        let version = self.pick(&["+version:seen", "+version:ahead", "", "", "", "", "", "", ""]);
        format!("{resource}:{mode}{version}")
    }

    fn release(&mut self, client: &str) {
        let (target, holder) = self.target(client);
        let place = self.mostly_held_by(&holder);
        let (resource, next) = (self.resource(place), self.resource((place + 1) % PLACES));
        let how = match self.dice.random_range(0..10) {
            0 => "all".into(),
            1 => format!("none {resource} {next}"),
            2 => format!("rename {resource} {}", spell(place, !self.names[place])),
            _ => format!("none {resource}"),
        };
        self.ask(client, &format!("release {target} {how}"));
        if how.starts_with("rename") {
            let found = self.ask(client, &format!("read_resource none ::@/leases:{}M", place + 1));
            self.names[place] = found.contains(&spell(place, true));
        }
    }

    fn convert(&mut self, client: &str) {
        let (target, holder) = self.target(client);
        let place = self.mostly_held_by(&holder);
        let on_host = ["a", "b"].map(|letter| self.holds(&format!("{}{letter}", &client[..1])));
        let sharers = on_host.concat().into_iter().filter(|held| *held == place).count();
        let mode = if sharers > 1 { "shared" } else { self.pick(&["none", "none", "shared"]) };
        let answer =
            self.ask(client, &format!("convert {target} nowait {}:{mode}", self.resource(place)));
        self.holds(&holder);
        if answer == "-11" {
            self.note_versions(client, &[place]);
        }
    }

    /// sanlock also raises a version for a shared grant, and for some attempts that fail.
    fn note_versions(&mut self, client: &str, places: &[usize]) {
        for place in places {
            self.lockstep
                .observe(&format!("{client} read_resource none ::@/leases:{}M", place + 1));
        }
    }

    fn initialise(&mut self, client: &str, place: usize) {
        self.names[place] = self.one_in(2);
        let (resource, hosts) = (self.resource(place), self.pick(&[0, 8, 8]));
        self.ask(client, &format!("write_resource none {resource} {hosts}"));
        self.ask(client, &format!("read_resource none {resource}"));
    }

    fn release_orphans(&mut self, client: &str, which: &str) {
        self.ask(client, &format!("release self orphan {which}"));
        self.settle(client);
    }

    /// Waits for the releases that nobody is told of.
    fn settle(&mut self, client: &str) {
        self.lockstep.finish_releases(&client[..1]);
        for place in 0..PLACES {
            self.lockstep.converge(&format!("{client} owners none {}", self.resource(place)));
        }
    }

    /// How to name a client of the same host in a call, and which that is.
    fn target(&mut self, client: &str) -> (String, String) {
        let other = format!("{}{}", &client[..1], self.pick(&["a", "b"]));
        if self.one_in(4) { (other.clone(), other) } else { ("self".into(), client.into()) }
    }

    fn holds(&mut self, client: &str) -> Vec<usize> {
        let answer = self.ask(client, "inquire self none");
        let place = |item: &str| (0..PLACES).find(|&place| item.starts_with(&self.resource(place)));
        answer.split(" | ").skip(1).map(|item| place(item).unwrap()).collect()
    }

    fn mostly_held_by(&mut self, client: &str) -> usize {
        let mut places = self.holds(client).repeat(8);
        places.push(self.dice.random_range(0..PLACES));
        self.pick(&places)
    }

    fn resource(&self, place: usize) -> String {
        spell(place, self.names[place])
    }

    fn ask(&mut self, client: &str, call: &str) -> String {
        self.lockstep.ask(&format!("{client} {call}"))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.dice.random_range(0..choices.len())]
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.dice.random_ratio(1, chances)
    }
}

/// A resource's second name is the longest that sanlock's `inquire` does not garble.
fn spell(place: usize, has_second_name: bool) -> String {
    let width = if has_second_name { 47 } else { 1 };
    format!("ls:{:r>width$}:@/leases:{}M", place + 1, place + 1)
}
