//! A sound history passes, and each doctored copy of it breaks just the rule that it should.

use super::*;
use crate::record::{Event, Grant, HoldId, Mode, Reader, Record, Step, Time, Writer};

/// One hold of the lock "it", with times in seconds.
#[derive(Clone)]
struct Told {
    who: &'static str,
    grant: Grant,
    from: u64,
    to: u64,
    steps: Vec<Step>,
}

fn told(who: &'static str, mode: Mode, (from, to): (u64, u64), value: &str) -> Told {
    let (lock, value) = ("it".into(), Some(value.into()));
    let grant = Grant { lock, mode, token: from, abandoned: false, value, is_conversion: false };
    Told { who, grant, from, to, steps: vec![Step::Finished, Step::Released] }
}

const WRITER: usize = 0;
const READER: usize = 1;
const OTHER_READER: usize = 2;
const VICTIM: usize = 3;
const ONLOOKER: usize = 4;
const REPAIRER: usize = 5;
const LAST: usize = 6;

/// A value is set and read. Its next writer dies in the middle of a set, and another repairs.
fn sound() -> Vec<Told> {
    let mut story = vec![
        told("a", Mode::Ex, (10, 19), ""),
        told("b", Mode::Pr, (20, 29), "one"),
        told("c", Mode::Pr, (21, 25), "one"),
        told("a", Mode::Pw, (30, 39), "one"),
        told("b", Mode::Pr, (40, 49), "two"),
        told("c", Mode::Ex, (50, 59), "one"),
        told("b", Mode::Ex, (60, 69), "one"),
    ];
    story[WRITER].steps.splice(..0, [Step::Setting("one".into()), Step::Set]);
    story[VICTIM].steps = vec![Step::Setting("two".into())];
    story[ONLOOKER].grant.abandoned = true;
    story[REPAIRER].grant.abandoned = true;
    story
}

fn record(at: u64, who: &str, event: Event) -> Record {
    Record { at: Time::from_secs(at), who: who.into(), event }
}

fn judged(story: Vec<Told>, of_rig: Vec<Record>) -> Verdict {
    let mut history = History::default();
    // Files are read one after another, so records do not come in the order of time.
    for Told { who, grant, from, to, steps } in story.into_iter().rev() {
        let id = HoldId(1, from);
        let mut records = vec![record(from, who, Event::Granted(id, grant))];
        let steps = [Step::Working].into_iter().chain(steps);
        records.extend(steps.map(|step| record(to, who, Event::Did(id, step))));
        history.extend(records).unwrap();
    }
    history.extend(of_rig).unwrap();
    check(&history)
}

fn rules(verdict: Verdict) -> Vec<Rule> {
    verdict.violations.iter().map(|violation| violation.rule).collect()
}

fn broken_by(doctor: impl FnOnce(&mut [Told])) -> Vec<Rule> {
    let mut story = sound();
    doctor(&mut story);
    rules(judged(story, Vec::new()))
}

#[test]
fn a_sound_history_passes_and_is_counted() {
    let verdict = judged(sound(), Vec::new());
    assert_eq!((verdict.takeovers, verdict.abandonments_due, verdict.values_due), (1, 2, 7));
    assert_eq!(rules(verdict), []);
}

#[test]
fn a_holder_that_works_on_after_a_takeover_is_caught() {
    assert_eq!(broken_by(|story| story[VICTIM].to = 41), [Rule::Overlap]);
}

#[test]
fn a_short_reader_does_not_hide_a_long_one() {
    assert_eq!(broken_by(|story| story[READER].to = 31), [Rule::Overlap]);
}

#[test]
fn just_the_conflicting_modes_may_not_overlap() {
    let modes = [Mode::Nl, Mode::Cr, Mode::Cw, Mode::Pr, Mode::Pw, Mode::Ex];
    let row = |first| {
        let overlap = |second| vec![told("a", first, (1, 4), ""), told("b", second, (2, 3), "")];
        let is_caught = |second| rules(judged(overlap(second), Vec::new())) == [Rule::Overlap];
        modes.map(|second| if is_caught(second) { "x" } else { "." }).concat()
    };
    assert_eq!(modes.map(row), ["......", ".....x", "...xxx", "..x.xx", "..xxxx", ".xxxxx"]);
}

#[test]
fn a_token_that_does_not_rise_is_caught() {
    assert_eq!(broken_by(|story| story[LAST].grant.token = 50), [Rule::Token]);
    assert_eq!(broken_by(|story| story[READER].grant.token = 35), [Rule::Token]);
    assert_eq!(broken_by(|story| story[OTHER_READER].grant.token = 15), []);
}

#[test]
fn a_stale_value_is_caught() {
    assert_eq!(broken_by(|story| story[READER].grant.value = Some("".into())), [Rule::Value]);
}

#[test]
fn a_dead_writers_value_may_not_surface_after_the_repair() {
    assert_eq!(broken_by(|story| story[LAST].grant.value = Some("two".into())), [Rule::Value]);
}

#[test]
fn a_death_that_is_not_told_of_is_caught() {
    for deceived in [ONLOOKER, REPAIRER] {
        assert_eq!(broken_by(|story| story[deceived].grant.abandoned = false), [Rule::Abandonment]);
    }
}

#[test]
fn a_repairer_that_dies_repairs_nothing() {
    assert_eq!(broken_by(|story| story[REPAIRER].steps.clear()), [Rule::Abandonment]);
}

#[test]
fn a_program_or_a_lock_that_stays_idle_in_a_calm_is_caught() {
    let calm = |from, to, program: &str| {
        let healed = Event::Healed { programs: vec![program.into()], locks: vec!["it".into()] };
        let fault = Event::Fault("any".into());
        rules(judged(sound(), vec![record(from, "rig", healed), record(to, "rig", fault)]))
    };
    assert_eq!(calm(35, 55, "b"), []);
    assert_eq!(calm(35, 55, "a"), [Rule::Progress]);
    assert_eq!(calm(35, 45, "b"), [Rule::Progress]);
}

#[test]
fn a_line_that_a_kill_cut_short_costs_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let (writer, file) = (Writer::open(folder.path(), "a").unwrap(), folder.path().join("a.jsonl"));
    writer.write(Event::Did(HoldId(1, 2), Step::Setting("one".into())));
    let line = std::fs::read(&file).unwrap();
    for length in 0..line.len() - 1 {
        std::fs::write(&file, &line[..length]).unwrap();
        writer.write(Event::Pulses(7));
        let records = Reader::new(folder.path()).read().unwrap();
        assert_eq!(records.into_iter().map(|it| it.event).collect::<Vec<_>>(), [Event::Pulses(7)]);
    }
}
