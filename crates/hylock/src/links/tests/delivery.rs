//! Links between hosts that behave.

use hylock_core::{Facts, NAME_MAX, VALUE_MAX, Value};

use super::*;
use crate::links::table::QUEUED_MAX;
use crate::links::{Cork, lock};

#[test]
fn messages_arrive_in_order_and_answers_use_the_same_link() {
    let (ada, bob) = pair();
    (0..500).for_each(|number| ada.send(&bob, number));
    assert_eq!(bob.numbers(500), Vec::from_iter(0..500));

    // With no address to dial, only ada's link can carry this.
    bob.links.send(ada.id, &Contact::default(), &numbered(7));
    ada.expect(bob.id, 7);
}

#[test]
fn corked_messages_wait_for_the_outermost_cork() {
    let (ada, bob) = pair();
    ada.send(&bob, 0);
    bob.expect(ada.id, 0);
    let is_held_back = || lock(&ada.links.shared.table).has_unflushed();

    let (outer, inner) = (Cork::insert(), Cork::insert());
    (1..4).for_each(|number| ada.send(&bob, number));
    drop(inner);
    assert!(is_held_back());
    drop(outer);
    assert!(!is_held_back());
    assert_eq!(bob.numbers(4), [0, 1, 2, 3]);
}

#[test]
fn the_largest_message_fits_a_frame() {
    let (ada, bob) = pair();
    let (most, value) = (u64::MAX, Value::new(&[0xff; VALUE_MAX]).unwrap());
    let facts = Facts { value, value_token: most, dead: most, clean: most };
    let name = LockName::from(&[b'n'; NAME_MAX][..]);
    let says = Says::Granted { clock: most, facts: facts.into() };
    let stamp = hylock_core::Stamp { pulse: most, version: most };
    let message = Message::Lock { name, request: most, time: most, stamp, says };
    ada.links.send(bob.id, &bob.contact, &message);
    bob.inbox.wait_until(|it| it.messages == [(ada.id, message.clone())]);
}

#[test]
fn the_encoding_changes_only_with_the_version() {
    let hello = hello(HostId { slot: 2, generation: 300 }, id(1));
    let expected = [&[22, 0, 1][..], &[7; 16], &[2, 0xac, 2, 1, 1]].concat();
    assert_eq!(wire::encode(&hello, &mut [0; wire::FRAME_MAX]), expected);

    let says = Says::Granted { clock: 5, facts: Facts { dead: 6, ..Facts::default() }.into() };
    let message = Message::Lock {
        name: LockName::from(&b"a"[..]),
        request: 3,
        time: 4,
        stamp: Default::default(),
        says,
    };
    let expected = [13, 0, 0, 1, b'a', 3, 4, 0, 0, 2, 5, 0, 0, 6, 0];
    assert_eq!(wire::encode(&message, &mut [0; wire::FRAME_MAX]), expected);
}

#[test]
fn a_send_on_a_link_needs_nothing_of_the_senders_thread() {
    let (ada, bob) = pair();
    ada.inbox.with(|it| it.is_stalled = true);
    bob.send(&ada, 1);
    ada.expect(bob.id, 1);

    ada.send(&bob, 2);
    bob.expect(ada.id, 2);
    ada.inbox.with(|it| it.is_stalled = false);
}

#[test]
fn a_connection_waits_for_a_host_that_is_still_joining() {
    let (ada, bob) = (Peer::new(0), Peer::bound(1, Some(loopback()), ENDLESS));
    ada.meet(&bob);
    ada.send(&bob, 1);
    bob.started().expect(ada.id, 1);
}

#[test]
fn simultaneous_dials_lose_nothing_and_close_once() {
    for _ in 0..25 {
        let [ada, bob] = [0, 1].map(|slot| Peer::bound(slot, Some(loopback()), ENDLESS));
        ada.meet(&bob);
        ada.send(&bob, 0);
        bob.send(&ada, 0);
        let (ada, bob) = (ada.started(), bob.started());
        for number in 1..20 {
            ada.send(&bob, number);
            bob.send(&ada, number);
        }
        for host in [&ada, &bob] {
            let mut numbers = host.numbers(20);
            numbers.sort_unstable();
            assert_eq!(numbers, Vec::from_iter(0..20));
            assert_eq!(host.inbox.with(|it| it.closed.len()), 0);
        }
        drop(bob);
        ada.expect_closed(id(1));
        assert_eq!(ada.inbox.with(|it| it.closed.len()), 1);
    }
}

#[test]
fn a_peer_is_closed_only_when_its_last_link_is() {
    let (ada, bob) = pair();
    ada.send(&bob, 1);
    bob.expect(ada.id, 1);
    let mut second = Puppet::shake_hands(&bob.links.shared.identity, &ada);
    second.say(&hello(bob.id, ada.id));
    second.say(&numbered(2));
    ada.expect(bob.id, 2);

    second.write(&[0xff; 2]);
    assert_dropped(&second.socket);
    bob.send(&ada, 3);
    ada.expect(bob.id, 3);
    assert_eq!(ada.inbox.with(|it| it.closed.len()), 0);

    drop(bob);
    ada.expect_closed(id(1));
}

#[test]
fn a_peer_that_dials_again_replaces_its_old_link() {
    let ada = Peer::new(0);
    let mut old = Puppet::member(id(1), &ada);
    old.say(&numbered(1));
    ada.expect(id(1), 1);
    let mut new = Puppet::member(id(1), &ada);
    assert_dropped(&old.socket);
    new.say(&numbered(2));
    ada.expect(id(1), 2);
    assert_eq!(ada.inbox.with(|it| it.closed.len()), 0);
}

#[test]
fn what_was_sent_before_a_drop_arrives_before_the_link_closes() {
    let (ada, bob) = pair();
    ada.send(&bob, 0);
    bob.expect(ada.id, 0);
    (1..100).for_each(|number| ada.send(&bob, number));
    drop(ada);
    bob.expect_closed(id(0));
    assert_eq!(bob.numbers(0), Vec::from_iter(0..100));
}

#[test]
fn a_drop_frees_the_port_at_once_and_ends_the_thread() {
    // No other test's port 0 can be given this address.
    let ada = Peer::bound(0, Some(([127, 0, 0, 77], 0).into()), ENDLESS).started();
    let (address, inbox) = (ada.contact.addresses[0], Arc::downgrade(&ada.inbox));
    drop(ada);
    assert_eq!(Links::bind(Some(address)).unwrap().1.addresses, [address]);

    let began = std::time::Instant::now();
    while inbox.strong_count() > 0 {
        assert!(began.elapsed() < TIMEOUT, "the thread lives on");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_stranger_is_heard_once_a_scan_has_shown_it() {
    let (ada, bob) = (Peer::new(0), Peer::new(1));
    ada.send(&bob, 1);
    bob.inbox.wait_until(|it| it.asked == [ada.id]);
    bob.links.retry_strangers();
    bob.inbox.wait_until(|it| it.asked == [ada.id; 2]);
    assert_eq!(bob.numbers(0), [0; 0]);

    bob.meet(&ada);
    bob.links.retry_strangers();
    bob.expect(ada.id, 1);
}

#[test]
fn a_stranger_that_has_hung_up_is_heard_and_then_closed() {
    let (ada, identity) = (Peer::new(0), Identity::generate().unwrap());
    let mut stranger = Puppet::shake_hands(&identity, &ada);
    stranger.say(&hello(id(1), ada.id));
    stranger.say(&numbered(1));
    drop(stranger);
    ada.inbox.wait_until(|it| !it.asked.is_empty());
    ada.learn(id(1), identity.public_key());
    ada.links.retry_strangers();
    ada.expect_closed(id(1));
    assert_eq!(ada.numbers(0), [1]);
}

#[test]
fn a_failed_dial_is_reported_and_the_next_send_dials_again() {
    let (ada, bob) = pair();
    let (_socket, refusing) = refusing_address();
    for (failures, addresses) in [(1, vec![refusing]), (2, vec![])] {
        ada.links.send(bob.id, &Contact { addresses, ..bob.contact.clone() }, &numbered(1));
        ada.inbox.wait_until(|it| it.closed == vec![bob.id; failures]);
    }
    ada.send(&bob, 2);
    assert_eq!(bob.numbers(1), [2]);
}

#[test]
fn a_dial_that_is_never_answered_fails() {
    let (ada, (_listener, deaf)) = (Peer::hasty(0), deaf_address());
    let contact = Contact { addresses: vec![deaf], ..ada.contact.clone() };
    ada.links.send(id(1), &contact, &numbered(1));
    ada.expect_closed(id(1));
}

#[test]
fn dead_addresses_do_not_hold_up_a_live_one() {
    let ((ada, bob), other) = (pair(), Peer::new(2));
    let ((_listener, deaf), (_socket, refusing)) = (deaf_address(), refusing_address());
    let addresses = vec![deaf, refusing, other.contact.addresses[0], bob.contact.addresses[0]];
    ada.links.send(bob.id, &Contact { addresses, ..bob.contact.clone() }, &numbered(1));
    bob.expect(ada.id, 1);
    assert_eq!(ada.inbox.with(|it| it.closed.len()), 0);
    assert_eq!(other.inbox.with(|it| it.asked.len()), 0, "a host with another key heard a hello");
}

#[test]
fn sending_again_on_every_failure_is_no_hot_loop() {
    let (ada, (_socket, refusing)) = (Peer::new(0), refusing_address());
    let contact = Contact { addresses: vec![refusing], ..ada.contact.clone() };
    let began = std::time::Instant::now();
    for failures in 1..=6 {
        ada.links.send(id(1), &contact, &numbered(1));
        ada.inbox.wait_until(|it| it.closed.len() == failures);
    }
    // A lower bound, which load cannot break.
    assert!(began.elapsed() >= Duration::from_millis(10 + 20 + 40 + 80 + 160));
}

#[test]
fn only_so_much_is_queued_for_a_dial() {
    let (ada, bob) = (Peer::new(0), Peer::bound(1, Some(loopback()), ENDLESS));
    ada.meet(&bob);
    let fitting = QUEUED_MAX / wire::encode(&numbered(1), &mut [0; wire::FRAME_MAX]).len();
    (0..2 * fitting).for_each(|_| ada.send(&bob, 1));
    let bob = bob.started();
    bob.expect(ada.id, 1);
    ada.send(&bob, 2);
    assert_eq!(bob.numbers(fitting + 1), [vec![1; fitting], vec![2]].concat());
}
