//! A host goes on in a new program, and nobody loses anything by it.

use hylock_sim::Life;

use crate::stage::*;

fn reload(story: &mut Story, node: usize, gap: std::time::Duration) {
    let before = story.nodes[node].reloads;
    story.reload(node, gap);
    story.run_until("it resumed", |sim| sim.nodes[node].reloads > before);
}

#[test]
fn holders_and_the_order_of_waiters_survive() {
    let order = |way, reloads| {
        let (mut story, [ada, bob]) = hosts_by(way);
        let holder = story.acquire(ada, "vm", Exclusive);
        let waiters = [bob, ada, bob, ada].map(|node| {
            let waiter = story.request(node, "vm", Exclusive);
            story.run_for(BEAT * 3);
            waiter
        });
        let host = story.nodes[ada].id();
        for node in [ada, bob, ada].into_iter().take(reloads) {
            reload(&mut story, node, MOMENT);
        }
        assert!(story.still_waits_after(waiters[0], LEASE * 2));
        assert_eq!((story.nodes[ada].id(), story.nodes[ada].life), (host, Life::Member));
        story.release(holder);
        story.order_of_grants(&waiters)
    };
    for way in BOTH_WAYS {
        assert_eq!(order(way, 3), order(way, 0));
    }
}

#[test]
fn a_request_that_is_lost_in_the_gap_is_made_again_at_once() {
    let (mut story, [ada, bob]) = hosts();
    story.touch(ada, "vm", Exclusive);
    story.reload(ada, MOMENT * 5);
    let waiter = story.request(bob, "vm", Exclusive);
    assert!(story.still_waits_after(waiter, MOMENT * 4));
    assert!(!story.still_waits_after(waiter, MOMENT * 2));
    assert_eq!(story.heard(ada, "ASK").len(), 1);
}

#[test]
fn a_grant_that_is_lost_in_the_gap_is_asked_for_again_at_once() {
    let (mut story, [ada, bob]) = hosts();
    let holder = story.acquire(bob, "vm", Exclusive);
    let waiter = story.request(ada, "vm", Exclusive);
    story.run_for(MOMENT);
    story.reload(ada, MOMENT * 5);
    story.release(holder);
    assert!(story.still_waits_after(waiter, MOMENT * 4));
    assert!(!story.still_waits_after(waiter, MOMENT * 2));
    assert_eq!((story.sent(bob, "GRANTED").len(), story.heard(ada, "GRANTED").len()), (2, 1));
}

#[test]
fn hand_offs_need_no_disk_afterwards() {
    let (mut story, [ada, bob]) = hosts();
    let turns = |story: &mut Story| {
        for node in [ada, bob, ada, bob] {
            story.touch(node, "vm", Exclusive);
        }
    };
    turns(&mut story);
    reload(&mut story, ada, MOMENT);
    story.run_for(MOMENT);
    assert_eq!(story.cost_of(turns).reads, 0);
}

#[test]
fn a_reload_at_any_step_of_joining_locking_and_leaving_changes_nothing() {
    for steps in 0..120 {
        let (mut story, [ada]) = hosts();
        story.store(ada, "vm", b"one");
        let machine = story.machine("bob");
        let bob = story.start(machine);
        story.take_steps(steps);
        reload(&mut story, bob, MOMENT);
        story.until_life(bob, Life::Member);

        let client = story.request(bob, "vm", Exclusive);
        story.take_steps(steps % 20);
        reload(&mut story, bob, MOMENT);
        assert_eq!(&*story.granted(client).value, b"one");
        story.release(client);
        story.leave(bob);
        story.take_steps(steps % 12);
        story.reload(bob, MOMENT);
        story.until_life(bob, Life::Ended);
        assert!(!story.touch(ada, "vm", Exclusive).abandoned);
    }
}

#[test]
fn a_write_that_hangs_puts_the_reload_off() {
    let (mut story, [ada]) = hosts();
    story.hold_writes(ada, BEAT * 2);
    let client = story.request(ada, "vm", Exclusive);
    story.reload(ada, MOMENT);
    story.granted(client);
    assert_eq!(story.nodes[ada].reloads, 0);
}

#[test]
fn a_gap_longer_than_the_lease_ends_it() {
    let (mut story, [ada, bob]) = hosts();
    story.acquire(ada, "vm", Exclusive);
    let waiter = story.request(bob, "vm", Exclusive);
    reload(&mut story, ada, LEASE + BEAT);
    assert_eq!(story.nodes[ada].lapse, Some(hylock_core::Lapse::Paused));
    assert!(story.granted(waiter).abandoned);
}
