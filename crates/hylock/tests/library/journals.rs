//! Journals and their replay.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use hylock::Mode::{Exclusive, Shared};
use hylock::admin::{self, ForgetOptions, HostState};
use hylock::{Error, HostId, Lapse, Options, Space};

use crate::rig::*;

/// What the test has a replayer do next.
enum Cue {
    Succeed,
    Fail,
    Panic,
    /// Tell whether the lease was lost, and go on waiting for a cue.
    AwaitLoss,
}

/// A host whose replayer says when it starts, and ends on a cue.
struct Medic {
    cues: Sender<Cue>,
    said: Receiver<String>,
    space: Space,
}

impl Medic {
    fn new(rig: &Rig) -> Medic {
        let ((cues, heard), (says, said)) = (mpsc::channel(), mpsc::channel());
        let heard = Mutex::new(heard);
        let options = rig.options("medic").replayer(move |replay| {
            let journal = String::from_utf8_lossy(replay.journal());
            says.send(format!("{} {} {journal}", replay.host_name(), replay.host_id()))?;
            loop {
                let cue = heard.lock().unwrap().recv()?;
                match cue {
                    Cue::Succeed => return Ok(()),
                    Cue::Fail => return Err("no".into()),
                    Cue::Panic => panic!("on cue"),
                    Cue::AwaitLoss => {
                        let is_told = replay.wait_lost_timeout(PATIENCE).is_some();
                        says.send(format!("lost: {}", is_told && replay.check().is_err()))?;
                    }
                }
            }
        });
        Medic { cues, said, space: options.open(&rig.path).unwrap() }
    }

    fn hear(&self) -> String {
        self.said.recv_timeout(PATIENCE).unwrap()
    }
}

fn journalling(rig: &Rig) -> Options {
    rig.options("ada").journal("wal/{id}")
}

/// Has a host with a journal give up half way through the lock `job`.
fn abandon_job(rig: &Rig) -> HostId {
    let lock = journalling(rig).open(&rig.path).unwrap().lock("job", Exclusive).unwrap();
    let host = lock.host_id();
    lock.abandon().unwrap();
    host
}

fn state_of(rig: &Rig, host: HostId) -> HostState {
    let hosts = admin::status(&rig.path).unwrap().hosts;
    hosts.iter().find(|it| it.slot == host.slot).unwrap().state
}

#[test]
fn a_killed_hosts_lock_passes_only_after_a_replay_has_succeeded() {
    if let Some(rig) = Rig::of_parent() {
        let lock = journalling(&rig).open(&rig.path).unwrap().lock("job", Exclusive).unwrap();
        say(format_args!("ada {} {}", lock.host_id(), String::from_utf8(lock.journal()).unwrap()));
        return wait_for_parent();
    }
    let rig = Rig::new();
    let child = rig.child();
    let dead = child.hear();
    assert!(
        matches!(dead.split(' ').collect::<Vec<_>>()[..], [_, id, wal] if wal == format!("wal/{id}"))
    );
    let (medic, heir) = (Medic::new(&rig), rig.host("heir"));
    let mut waiting = Waiting::on(heir.lock_async("job", Exclusive));
    child.kill();

    for cue in [Cue::Fail, Cue::Panic, Cue::Succeed] {
        assert_eq!(medic.hear(), dead);
        assert!(waiting.poll().is_pending());
        medic.cues.send(cue).unwrap();
    }
    assert!(waiting.finish().unwrap().was_abandoned());
}

#[test]
fn a_writer_that_abandons_loses_every_lock_and_its_next_host_has_another_journal() {
    let rig = Rig::new();
    let (medic, space) = (Medic::new(&rig), journalling(&rig).open(&rig.path).unwrap());
    space.lock("reading", Shared).unwrap().abandon().unwrap();
    let [first, second] = ["a", "b"].map(|name| space.lock(name, Exclusive).unwrap());
    let journal = first.journal();
    first.abandon().unwrap();
    assert_fails!(second.check(), Error::Lost(Lapse::JournalUnfinished));
    drop(second);

    assert!(medic.hear().as_bytes().ends_with(&journal));
    medic.cues.send(Cue::Succeed).unwrap();
    let again = space.lock("b", Exclusive).unwrap();
    assert!(again.was_abandoned() && again.journal() != journal);
}

#[test]
fn a_grant_that_was_never_used_stays_abandoned_and_calls_for_no_replay() {
    let rig = Rig::new();
    rig.host("careless").lock("job", Exclusive).unwrap().abandon().unwrap();
    let space = journalling(&rig).open(&rig.path).unwrap();
    let other = space.lock("other", Exclusive).unwrap();

    let reader = space.lock("job", Shared).unwrap();
    let unseen = Waiting::on(space.lock_async("job", Exclusive));
    drop(reader);
    unseen.woken();
    drop(unseen);
    space.lock("job", Exclusive).unwrap().give_back().unwrap();

    assert!(space.lock("job", Shared).unwrap().was_abandoned());
    other.give_back().unwrap();
    assert!(!space.lock("other", Shared).unwrap().was_abandoned());
    assert_eq!(space.stats().joins, 1);
}

#[test]
fn without_a_replayer_the_lock_waits_for_forget_which_tells_what_it_skipped() {
    let rig = Rig::new();
    let dead = abandon_job(&rig);
    assert_eq!(state_of(&rig, dead), HostState::Unreplayed);
    let heir = rig.host("heir");
    let mut waiting = Waiting::on(heir.lock_async("job", Exclusive));
    wait_until("the breaking", || state_of(&rig, dead) == HostState::Breaking);
    thread::sleep(heir.timings().beat * 5);
    assert!(waiting.poll().is_pending());

    let forgotten = admin::forget(&rig.path, "ada", &ForgetOptions::default(), |_| {}).unwrap();
    assert_eq!(forgotten[0].skipped_journal, Some(format!("wal/{dead}").into()));
    assert!(waiting.finish().unwrap().was_abandoned());
}

#[test]
fn a_host_leaves_only_after_its_replay() {
    let rig = Rig::new();
    let dead = abandon_job(&rig);
    let medic = Medic::new(&rig);
    medic.hear();
    let (me, beat) = (medic.space.host_id().unwrap(), medic.space.timings().beat);
    let mut closing = Waiting::on(medic.space.close_async());
    thread::sleep(beat * 5);
    assert!(closing.poll().is_pending());
    assert_eq!(state_of(&rig, me), HostState::Live);

    medic.cues.send(Cue::Succeed).unwrap();
    closing.finish().unwrap();
    assert_eq!([me, dead].map(|host| state_of(&rig, host)), [HostState::Left, HostState::Stopped]);
}

#[test]
fn a_replayer_is_told_of_loss_and_its_host_stops_only_once_it_has_returned() {
    let rig = Rig::new();
    let dead = abandon_job(&rig);
    let medic = Medic::new(&rig);
    medic.hear();
    let me = medic.space.host_id().unwrap();
    medic.cues.send(Cue::AwaitLoss).unwrap();
    rig.roll_back(&medic.space.lock("other", Shared).unwrap());
    assert_eq!(medic.hear(), "lost: true");
    thread::sleep(medic.space.timings().beat * 5);
    assert_eq!(state_of(&rig, me), HostState::Live);

    // A success that comes after the loss counts for nothing.
    medic.cues.send(Cue::Succeed).unwrap();
    wait_until("it to stop", || state_of(&rig, me) == HostState::Stopped);
    assert_eq!(state_of(&rig, dead), HostState::Breaking);
}

#[test]
fn a_pointer_that_is_empty_or_too_long_is_refused() {
    let rig = Rig::new();
    let open = |length| rig.options("ada").journal(vec![b'j'; length]).open(&rig.path);
    assert_fails!(open(0), Error::BadSetting { .. });
    assert_fails!(open(33), Error::TooLong { limit: 32, .. });
    assert_eq!(open(32).unwrap().lock("job", Shared).unwrap().journal(), [b'j'; 32]);
}
