//! What happens while the daemon is paused, and what it is in the middle of.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use hylock::client::wire::{self, Ask, Tell};
use rustix::process::Signal;

use crate::common::*;
use crate::scene::*;

#[test]
fn clients_may_release_die_ask_and_connect_whether_it_succeeds_or_not() {
    for succeeds in [true, false] {
        let scene = Scene::new();
        let (holder, waiter, bob) = (scene.client(), scene.client(), scene.bob());
        let (released, for_bob) = (take(&holder, "released"), take(&holder, "for-bob"));
        let arguments = ["run", SPACE, "dies", "--", "sh", "-c", "touch started; exec sleep 600"];
        let mut dying = start(&mut scene.rig.hylock("ada", arguments));
        scene.wait_for_file("started");
        let heirs = ["released", "dies"].map(|name| Asked::queued(&waiter, name));

        let (fresh, from_afar, newcomer) = scene.during_pause(succeeds, || {
            drop((released, for_bob));
            dying.child.kill().unwrap();
            let newcomer = start(&mut scene.rig.hylock("ada", ["run", SPACE, "new", "--", "true"]));
            let mut asked = [Asked::new(&waiter, "fresh"), Asked::new(&bob, "for-bob")];
            assert!(!asked.iter_mut().any(Asked::is_granted));
            let [fresh, from_afar] = asked;
            (fresh, from_afar, newcomer)
        });
        assert_eq!(heirs.map(|heir| heir.granted().was_abandoned()), [false, true]);
        assert!(!fresh.granted().was_abandoned() && !from_afar.granted().was_abandoned());
        newcomer.finish().succeeds();
        scene.assert_reloads(usize::from(succeeds));
    }
}

fn frames<'a>(asks: impl IntoIterator<Item = Ask<'a>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    asks.into_iter().for_each(|ask| wire::put(&mut bytes, &ask));
    bytes
}

#[test]
fn a_half_read_request_and_unsent_answers_are_kept() {
    let scene = Scene::new();
    let mut socket = UnixStream::connect(scene.rig.path("state-ada/hylock.sock")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    // Each refusal quotes its verb, so these are answered by more than a socket holds.
    let verbs: Vec<_> =
        (0..41).map(|number| format!("{number:02}{}", "\u{1}".repeat(1500))).collect();
    let asks = verbs.iter().map(|verb| Ask::Operate { verb, body: &[] });
    let bytes = frames([Ask::Hello { version: wire::VERSION }].into_iter().chain(asks));
    let (most, rest) = bytes.split_at(bytes.len() - 100);
    socket.write_all(most).unwrap();
    scene.reload().succeeds();

    let (mut inbox, mut answered) = (Vec::new(), 0);
    while answered < verbs.len() {
        let mut more = [0; 4096];
        let count = socket.read(&mut more).unwrap();
        assert!(count > 0, "it hung up");
        inbox.extend(&more[..count]);
        let mut unread = &inbox[..];
        while let Some(tell) = wire::take(&mut unread, usize::MAX).unwrap() {
            let Tell::Reply(Err(text)) = tell else { panic!("{tell:?}") };
            assert!(text.contains(&format!("{:?}", verbs[answered])));
            answered += 1;
            if answered == verbs.len() - 1 {
                scene.reload().succeeds();
                socket.write_all(rest).unwrap();
            }
        }
        inbox = unread.into();
    }
}

#[test]
fn a_reload_that_is_asked_for_meanwhile_follows() {
    let scene = Scene::new();
    scene.install_script("touch rehearsing; until [ -e go ]; do sleep 0.01; done");
    let first = scene.begin_reload();
    scene.wait_for_file("rehearsing");
    // Clients are served all through the rehearsal.
    let _lock = take(&scene.client(), "vm");
    scene.write("hylock.toml", "nonsense = 1");
    let second = scene.begin_reload();
    scene.write("go", "");

    first.finish().succeeds();
    second.finish().fails(REFUSED, "nonsense", "");
    scene.assert_reloads(1);
}

#[test]
fn signals_that_come_in_the_pause_reach_the_new_program() {
    let mut scene = Scene::new();
    scene.during_pause(true, || scene.signal(Signal::HUP));
    scene.assert_reloads_by_signal(2);

    ["paused", "go"].iter().for_each(|name| std::fs::remove_file(scene.rig.path(name)).unwrap());
    scene.during_pause(true, || scene.signal(Signal::TERM));
    assert!(wait_for("the daemon to end", || scene.daemon.child.try_wait().unwrap()).success());
}

#[test]
fn files_that_are_swapped_after_the_probe_are_not_used() {
    let scene = Scene::new();
    let lock = take(&scene.client(), "vm");
    scene.during_pause(true, || {
        scene.install("/bin/false");
        scene.write("hylock.toml", "nonsense");
    });
    lock.release().unwrap();
}
