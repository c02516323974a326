//! Makes each call at several sites, and compares their answers with the first site's.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::common::PATIENCE;
use crate::site::{Kind, Site};

/// After one difference, the rest mostly follow from it.
const DIFFERENCES_MAX: usize = 25;

/// The owner's last renewal was not seen, so the caller should ask again.
const RETRY: &str = "-247";

pub struct Party {
    pub site: Site,
    /// A planted fault: what it does to each call before it makes it.
    pub fault: Option<fn(&str) -> String>,
    /// Each with the calls that led to it.
    pub differences: Vec<String>,
    has_given_up: bool,
    /// The last version seen of the resource at each offset.
    versions: HashMap<String, u64>,
}

impl Party {
    pub fn new(kind: Kind) -> Party {
        let (site, differences, versions) = (Site::new(kind), Vec::new(), HashMap::new());
        Party { site, fault: None, differences, has_given_up: false, versions }
    }

    /// A resource's version may be given as `seen`, the last that this site showed, or `ahead`.
    fn spell(&self, call: &str) -> String {
        let spell = |word: &str| {
            let Some((resource, version @ ("seen" | "ahead"))) = word.rsplit_once(':') else {
                return word.into();
            };
            let seen = self.versions.get(word.split(':').nth(3).unwrap()).unwrap_or(&0);
            format!("{resource}:{}", seen + if version == "ahead" { 1 << 52 } else { 0 })
        };
        let call = call.split(' ').map(spell).collect::<Vec<_>>().join(" ");
        self.fault.map_or_else(|| call.clone(), |fault| fault(&call))
    }

    /// Lists have no order, and a version counts only by how it compares with the last.
    fn normalise(&mut self, answer: &str) -> String {
        let mut compare = |word: &str| {
            let Some((offset, version)) =
                word.strip_prefix("version=").and_then(|it| it.split_once(':'))
            else {
                return word.into();
            };
            let version: u64 = version.parse().unwrap();
            let relation =
                match version.cmp(&self.versions.insert(offset.into(), version).unwrap_or(0)) {
                    Ordering::Less => "lower",
                    Ordering::Equal => "same",
                    Ordering::Greater => "higher",
                };
            format!("version={relation}")
        };
        let answer = answer.split(' ').map(&mut compare).collect::<Vec<_>>().join(" ");
        let mut items: Vec<_> = answer.split(" | ").collect();
        items[1..].sort();
        items.join(" | ")
    }

    /// Ends a call that has begun, and repeats it until `is_final` or patience ends.
    fn answer(&mut self, call: &str, is_final: impl Fn(&str) -> bool) -> String {
        let (call, began) = (self.spell(call), Instant::now());
        let mut answer = self.site.end(&call);
        if call.contains("write_resource") {
            self.versions.remove(call.split(':').nth(3).unwrap().split(' ').next().unwrap());
        }
        loop {
            answer = self.normalise(&answer);
            if is_final(&answer) {
                return answer;
            }
            if began.elapsed() > PATIENCE {
                self.has_given_up = true;
                return answer;
            }
            std::thread::sleep((began.elapsed() / 10).min(Duration::from_millis(100)));
            answer = self.site.ask(&call);
        }
    }
}

pub struct Lockstep {
    /// The first is the reference.
    pub parties: Vec<Party>,
    /// The verb and the result of every call at the reference.
    pub outcomes: BTreeSet<String>,
    /// What is being played, and the calls so far.
    story: Vec<String>,
}

impl Lockstep {
    pub fn new(parties: Vec<Party>) -> Lockstep {
        Lockstep { parties, outcomes: BTreeSet::new(), story: Vec::new() }
    }

    pub fn start_story(&mut self, title: String) {
        self.story = vec![title];
    }

    /// Gives the reference's answer.
    pub fn ask(&mut self, call: &str) -> String {
        self.call(call, |answer| answer != RETRY, None)
    }

    /// Has each site note the versions in its answer, which is not compared.
    pub fn observe(&mut self, call: &str) {
        for party in self.parties.iter_mut().filter(|it| !it.has_given_up) {
            let answer = party.site.ask(call);
            party.normalise(&answer);
        }
    }

    /// Waits until every site answers as the reference does now.
    pub fn converge(&mut self, call: &str) {
        let awaited = self.parties[0].site.ask(call);
        let awaited = self.parties[0].normalise(&awaited);
        self.call(call, |answer| answer == awaited, None);
    }

    pub fn finish_releases(&self, host: &str) {
        self.parties.iter().for_each(|party| party.site.finish_releases(host));
    }

    /// Plays a script. Each line is a call, and then perhaps
    ///
    /// - `=> ANSWER`, which sanlock must give;
    /// - `=> ANSWER, hylock ANSWER`, for a difference that the manual lists; or
    /// - `~> ANSWER`, which every site must give in the end.
    pub fn play(&mut self, title: &str, script: &str) {
        self.start_story(title.into());
        for line in script.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (answer, expected) = if let Some((call, awaited)) = line.split_once(" ~> ") {
                (self.call(call, |answer| answer == awaited, None), awaited)
            } else if let Some((call, answers)) = line.split_once(" => ") {
                let differing = answers.split_once(", hylock ");
                let answer = self.call(call, |it| it != RETRY, differing.map(|it| it.1));
                (answer, differing.map_or(answers, |it| it.0))
            } else {
                self.ask(line);
                continue;
            };
            assert_eq!(answer, expected, "sanlock itself, in:\n{}", self.story.join("\n"));
        }
    }

    fn call(
        &mut self,
        call: &str,
        is_final: impl Fn(&str) -> bool,
        of_hylock: Option<&str>,
    ) -> String {
        let mut parties: Vec<_> = self.parties.iter_mut().filter(|it| !it.has_given_up).collect();
        for party in &mut parties {
            let call = party.spell(call);
            party.site.begin(&call);
        }
        let reference = parties[0].answer(call, &is_final);
        self.story.push(format!("{call} => {reference}"));
        let is_stuck = parties[0].has_given_up || reference.starts_with("no answer");
        assert!(!is_stuck, "sanlock is stuck, in:\n{}", self.story.join("\n"));
        for party in &mut parties[1..] {
            let answer = party.answer(call, &is_final);
            let expected = of_hylock.filter(|_| party.site.kind == Kind::Hylock);
            if answer != expected.unwrap_or(&reference) {
                // The whole story only leads to the first.
                let start = if party.differences.is_empty() { 0 } else { self.story.len() - 1 };
                party.differences.push(format!("{}, not {answer}", self.story[start..].join("\n")));
                party.has_given_up |=
                    party.fault.is_some() || party.differences.len() == DIFFERENCES_MAX;
            }
        }
        let [verb, result] =
            [call.split(' ').nth(1), reference.split(' ').next()].map(Option::unwrap);
        self.outcomes.insert(format!("{verb} {result}"));
        reference
    }
}
