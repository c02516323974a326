//! Hosts that are killed or paused. Each test runs itself again as the other process.

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Arc, Mutex, mpsc};
use std::{env, fs, thread};

use hylock::Mode::Exclusive;
use hylock::disk::{Access, Disk};
use hylock::guard::Tether;
use hylock::hosting::{Event, Hosted, Place};
use hylock::{Error, FormatOptions, Lapse, clock};
use hylock_core::{Instant, Tenure};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper};

use crate::mailbox::Mailbox;
use crate::rig::*;

#[test]
fn killed_hosts_leak_no_slots() {
    if let Some(rig) = Rig::of_parent() {
        let options = rig.options(&format!("doomed {}", std::process::id())).wait_for_slot(true);
        let lock = options.open(&rig.path).unwrap().lock("job", Exclusive).unwrap();
        say(lock.was_abandoned());
        return wait_for_parent();
    }
    let rig = Rig::with(&FormatOptions { hosts: 1, ..small(brisk()) });
    assert_eq!([(); 4].map(|()| rig.child().hear()), ["false", "true", "true", "true"]);
}

#[test]
fn a_crashed_hosts_slot_is_reused_by_its_own_machine_and_no_other() {
    if let Some(rig) = Rig::of_parent() {
        let space = rig.options("crashy").without_guard().open(&rig.path).unwrap();
        let _lock = space.lock("job", Exclusive).unwrap();
        say("holding");
        return wait_for_parent();
    }
    let rig = Rig::with(&FormatOptions { hosts: 1, ..small(mortal()) });
    assert_eq!(rig.child().hear(), "holding");

    let stranger = rig.options("stranger").wait_for_slot(true);
    let refusal = stranger.open_timeout(&rig.path, PATIENCE).unwrap_err();
    assert!(matches!(refusal, Error::NoSlot { live: 0, .. }), "{refusal}");
    let message = refusal.to_string();
    assert!(
        message.contains("\"crashy\" in slot 0") && message.contains("hylock forget"),
        "{message}"
    );
    assert!(rig.host("crashy").lock("job", Exclusive).unwrap().was_abandoned());
}

/// It cannot make a write outlive its process, as NFS does. So it looks for the descriptor, open for
/// reading only, through which such a write is outwaited.
#[test]
fn a_killed_hosts_writes_are_outwaited_before_its_slot_is_written_again() {
    if let Some(rig) = Rig::of_parent() {
        let options = rig.options("ada");
        let options =
            if env::var_os("UNGUARDED").is_some() { options.without_guard() } else { options };
        let _space = options.open(&rig.path).unwrap();
        say("joined");
        return wait_for_parent();
    }
    for is_guarded in [true, false] {
        let rig = Rig::with(&small(still()));
        let child = rig.child_with(if is_guarded { &[] } else { &[("UNGUARDED", "1")] });
        child.hear();
        child.pause();
        let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap();
        inotify::add_watch(&watch, &rig.path, WatchFlags::CLOSE_NOWRITE | WatchFlags::MODIFY)
            .unwrap();
        child.kill();
        let _successor = (!is_guarded).then(|| rig.child());

        let mut buffer = [MaybeUninit::uninit(); 256];
        let mut reader = inotify::Reader::new(&watch, &mut buffer);
        let events =
            [(); 2].map(|()| eventually("an event", || Some(reader.next().ok()?.events())));
        assert_eq!(events, [ReadFlags::CLOSE_NOWRITE, ReadFlags::MODIFY], "{is_guarded}");
    }
}

#[test]
fn a_paused_holder_knows_of_its_loss_as_soon_as_it_runs_again() {
    if let Some(rig) = Rig::of_parent() {
        let space = rig.host("sleeper");
        let lock = space.lock("job", Exclusive).unwrap();
        say(lock.token());
        wait_for_parent();
        assert_fails!(lock.check(), Error::Lost(Lapse::Paused));
        drop(lock);
        return say(space.lock("job", Exclusive).unwrap().token());
    }
    let rig = Rig::with(&small(mortal()));
    let mut child = rig.child();
    let first: u64 = child.hear().parse().unwrap();
    child.pause();
    let lock = rig.host("heir").lock_timeout("job", Exclusive, PATIENCE).unwrap();
    assert!(lock.was_abandoned() && lock.token() > first);
    let second = lock.token();
    child.go_on();
    child.resume();
    drop(lock);
    assert!(child.hear().parse::<u64>().unwrap() > second);
    child.succeeds();
}

/// Holds its host up until the deadline, as the host asks after it, and has then fired.
#[derive(Default)]
struct SlowGuard(Mutex<Option<Instant>>);

impl Tether for SlowGuard {
    fn tenure(&self, _: &Tenure, _: Option<BorrowedFd<'_>>) {}

    fn deadline(&self, deadline: Instant) {
        *self.0.lock().unwrap() = Some(deadline);
    }

    fn ended(&self) {}

    fn is_lost(&self) -> bool {
        self.0.lock().unwrap().inspect(|&deadline| thread::sleep(deadline - clock::now())).is_some()
    }
}

#[test]
fn a_pause_in_the_middle_of_a_beat_is_not_blamed_on_the_guard() {
    let rig = Rig::with(&small(mortal()));
    let disk = Disk::open(&rig.path, Access::Write).unwrap();
    let (place, (sender, events)) =
        (Place::new(&rig.options("ada"), disk).unwrap(), mpsc::channel());
    let mailbox = Mailbox(sender, Some(Arc::new(SlowGuard::default())));
    let _host = Hosted::start(&place, 0, Arc::new(mailbox), false, None).unwrap();
    let events = [(); 3].map(|()| events.recv_timeout(PATIENCE).unwrap());
    assert!(
        matches!(events, [Event::Joined(_), Event::Lapsed(Lapse::Paused), Event::Ended(_)]),
        "{events:?}"
    );
}

#[test]
fn a_holder_that_asked_for_it_is_dead_before_its_lock_passes() {
    if let Some(rig) = Rig::of_parent() {
        let space = rig.host("sleeper");
        let _lock = space.request("job", Exclusive).kill_on_loss().wait().unwrap();
        say("holding");
        return wait_for_parent();
    }
    let rig = Rig::with(&small(mortal()));
    let mut child = rig.child();
    assert_eq!(child.hear(), "holding");
    child.pause();
    let _lock = rig.host("heir").lock_timeout("job", Exclusive, PATIENCE).unwrap();
    assert!(child.has_exited().is_some_and(|status| status.signal().is_some()));
}

#[test]
fn a_host_whose_guard_is_killed_loses_its_locks_and_gets_a_new_guard() {
    if let Some(rig) = Rig::of_parent() {
        // The guard then becomes this process's only child.
        set_child_subreaper(Some(getpid())).unwrap();
        let space = rig.host("ada");
        let lock = space.lock("job", Exclusive).unwrap();
        let [guard] = children()[..] else { panic!("not one child") };
        kill_process(guard, Signal::KILL).unwrap();
        assert!(matches!(lock.wait_lost_timeout(PATIENCE), Some(Error::Lost(Lapse::GuardLost))));
        drop(lock);
        assert!(space.lock_timeout("job", Exclusive, PATIENCE).unwrap().was_abandoned());
        return assert!(matches!(children()[..], [successor] if successor != guard));
    }
    Rig::new().child().succeeds();
}

fn children() -> Vec<Pid> {
    let parent_line = format!("PPid:\t{}\n", std::process::id());
    let processes = fs::read_dir("/proc").unwrap().flatten().filter(|process| {
        fs::read_to_string(process.path().join("status")).is_ok_and(|it| it.contains(&parent_line))
    });
    processes
        .filter_map(|process| Pid::from_raw(process.file_name().to_str()?.parse().ok()?))
        .collect()
}
