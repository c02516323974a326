//! Connections that are broken, mistaken, slow or too many.

use super::*;
use crate::links::lobby::ROOM;

/// Shows that `host` still takes a real peer, and has delivered nothing else.
#[track_caller]
fn assert_serves_only_real_peers(host: &Peer) {
    let real = Peer::new(9);
    real.meet(host);
    real.send(host, 99);
    assert_eq!(host.numbers(1), [99]);
}

/// A connection that begins a handshake, sees it answered, and says no more.
fn half_shaken(identity: &Identity, with: &Peer) -> TcpStream {
    let mut socket = with.connect();
    identity.call(&with.contact.key).unwrap().write_tls(&mut socket).unwrap();
    socket.read_exact(&mut [0]).unwrap();
    socket
}

#[test]
fn garbage_is_dropped() {
    let ada = Peer::new(0);
    let endless_record = [22, 3, 3, 0xff, 0xff];
    let endless_handshake = [22, 3, 3, 0, 4, 1, 0xff, 0xff, 0xff];
    for garbage in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0; 64], &endless_record, &endless_handshake] {
        let mut socket = ada.connect();
        socket.write_all(garbage).unwrap();
        assert_dropped(&socket);
    }
    assert_serves_only_real_peers(&ada);
}

#[test]
fn a_caller_without_the_key_of_the_host_it_names_is_dropped() {
    let (ada, bob) = pair();
    for identity in [Identity::generate(), Identity::impostor(&bob.contact.key)] {
        let mut caller = Puppet::shake_hands(&identity.unwrap(), &ada);
        caller.say(&hello(bob.id, ada.id));
        caller.say(&numbered(1));
        assert_dropped(&caller.socket);
    }
    assert_serves_only_real_peers(&ada);
    assert!(!ada.inbox.with(|it| it.closed.contains(&bob.id)), "the real host was blamed");
}

#[test]
fn a_listener_without_the_key_in_the_heartbeat_is_told_nothing() {
    let (ada, bob) = pair();
    let identities = [Identity::generate(), Identity::impostor(&bob.contact.key)];
    for (failures, identity) in (1..).zip(identities) {
        let (listener, address) = deaf_address();
        let contact = Contact { addresses: vec![address], ..bob.contact.clone() };
        ada.links.send(bob.id, &contact, &numbered(1));
        let mut tls = identity.unwrap().answer().unwrap();
        assert!(tls.complete_io(&mut listener.accept().unwrap().0).is_err());
        ada.inbox.wait_until(|it| it.closed.len() == failures);
    }
}

#[test]
fn a_hello_that_is_wrong_in_any_part_is_dropped() {
    let (ada, identity) = (Peer::new(0), Identity::generate().unwrap());
    ada.learn(id(0), identity.public_key());
    ada.learn(id(1), identity.public_key());
    ada.inbox.with(|it| it.keys.insert(id(2), PeerKey::Never));
    let sound = hello(id(1), ada.id);
    for hello in [
        Hello { version: wire::VERSION + 1, ..sound },
        Hello { space: Uuid([8; 16]), ..sound },
        Hello { to: HostId { generation: 2, ..ada.id }, ..sound },
        Hello { from: ada.id, ..sound },
        Hello { from: id(2), ..sound },
    ] {
        let mut caller = Puppet::shake_hands(&identity, &ada);
        caller.say(&hello);
        caller.say(&numbered(1));
        assert_dropped(&caller.socket);
    }
    assert_serves_only_real_peers(&ada);
}

#[test]
fn an_oversized_or_malformed_frame_closes_the_link() {
    let ada = Peer::new(0);
    let too_long = (wire::FRAME_MAX as u16).to_le_bytes();
    let mut with_a_tail = wire::encode(&numbered(1), &mut [0; wire::FRAME_MAX]).to_vec();
    with_a_tail[0] += 1;
    with_a_tail.push(0);
    for (slot, frame) in (1..).zip([&too_long[..], &[0, 0], &[1, 0, 0x7f], &with_a_tail]) {
        let mut member = Puppet::member(id(slot), &ada);
        member.write(frame);
        assert_dropped(&member.socket);
        ada.expect_closed(id(slot));
    }
    assert_serves_only_real_peers(&ada);
}

#[test]
fn bytes_put_into_a_link_from_outside_close_it() {
    let ada = Peer::new(0);
    let mut member = Puppet::member(id(1), &ada);
    member.say(&numbered(1));
    ada.expect(id(1), 1);
    member.socket.write_all(&[&[23, 3, 3, 0, 32][..], &[0; 32]].concat()).unwrap();
    ada.expect_closed(id(1));
    assert_eq!(ada.numbers(0), [1]);
}

#[test]
fn a_frame_may_arrive_a_byte_at_a_time() {
    let ada = Peer::new(0);
    let mut member = Puppet::member(id(1), &ada);
    let mut buffer = [0; wire::FRAME_MAX];
    wire::encode(&numbered(1), &mut buffer).chunks(1).for_each(|byte| member.write(byte));
    ada.expect(id(1), 1);
}

#[test]
fn a_caller_that_stalls_at_any_stage_is_dropped_in_time() {
    let (ada, identity) = (Peer::hasty(0), Identity::generate().unwrap());
    assert_dropped(&ada.connect());

    let mut trickling = ada.connect();
    let mut bytes = [22, 3, 3, 0x40, 0].into_iter().chain(std::iter::repeat_n(0, 6000));
    while trickling.write_all(&[bytes.next().expect("it was never dropped")]).is_ok() {
        std::thread::sleep(Duration::from_millis(10));
    }

    for says_hello in [false, true] {
        let socket = ada.connect();
        let mut caller = Puppet { tls: identity.call(&ada.contact.key).unwrap(), socket };
        // On a loaded machine, time may be up before the handshake is over.
        if caller.tls.complete_io(&mut caller.socket).is_ok() && says_hello {
            caller.say(&hello(id(1), ada.id));
        }
        assert_dropped(&caller.socket);
    }
}

#[test]
fn a_peer_that_stops_reading_is_dropped_and_never_blocks_a_sender() {
    let ada = Peer::new(0);
    let mut member = Puppet::member(id(1), &ada);
    member.say(&numbered(1));
    ada.expect(id(1), 1);
    // A dial to nowhere is reported as closed too, so this one can never end.
    let (_listener, deaf) = deaf_address();
    let contact = Contact { addresses: vec![deaf], ..ada.contact.clone() };
    let mut numbers = 0..1_000_000;
    while ada.inbox.with(|it| it.closed.is_empty()) {
        ada.links.send(id(1), &contact, &numbered(numbers.next().expect("it was never dropped")));
    }
    assert_dropped(&member.socket);
}

#[test]
fn a_peer_that_is_behind_for_a_while_misses_nothing() {
    let (ada, bob) = pair();
    bob.inbox.with(|it| it.is_stalled = true);
    ada.send(&bob, 0);
    bob.expect(ada.id, 0);
    // Until the kernel is full, and a little more.
    let mut count = 1;
    while !crate::links::lock(&ada.links.shared.table).is_behind(bob.id) {
        ada.send(&bob, count);
        count += 1;
    }
    (count..count + 100).for_each(|number| ada.send(&bob, number));
    bob.inbox.with(|it| it.is_stalled = false);
    assert!(bob.numbers(count as usize + 100).into_iter().eq(0..count + 100));
}

#[test]
fn a_flood_at_any_stage_is_bounded_and_locks_nobody_out() {
    let identity = Identity::generate().unwrap();
    let silent = |ada: &Peer| ada.connect();
    let shaking = |ada: &Peer| half_shaken(&identity, ada);
    let strange = |ada: &Peer| {
        let asked = ada.inbox.with(|it| it.asked.len());
        let mut caller = Puppet::shake_hands(&identity, ada);
        caller.say(&hello(id(5), ada.id));
        ada.inbox.wait_until(|it| it.asked.len() > asked);
        caller.socket
    };
    for call in [&silent as &dyn Fn(&Peer) -> TcpStream, &shaking, &strange] {
        let ada = Peer::new(0);
        let flood: Vec<_> = (0..ROOM + 20).map(|_| call(&ada)).collect();
        flood[..20].iter().for_each(assert_dropped);
        assert_serves_only_real_peers(&ada);
    }
}

#[test]
fn a_flood_evicts_no_link_no_later_stage_and_no_other_address() {
    use rustix::net::{self, AddressFamily, SocketType};
    let ((ada, bob), newcomer) = (pair(), Peer::new(2));
    bob.send(&ada, 1);
    ada.expect(bob.id, 1);
    newcomer.send(&ada, 2);
    ada.inbox.wait_until(|it| it.asked.contains(&newcomer.id));
    let far = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::bind(&far, &SocketAddr::from(([127, 0, 0, 2], 0))).unwrap();
    net::connect(&far, &ada.contact.addresses[0]).unwrap();

    let flood: Vec<_> = (0..ROOM + 20).map(|_| ada.connect()).collect();
    flood[..20].iter().for_each(assert_dropped);

    bob.send(&ada, 3);
    ada.expect(bob.id, 3);
    ada.meet(&newcomer);
    ada.links.retry_strangers();
    ada.expect(newcomer.id, 2);
    let mut tls = Identity::generate().unwrap().call(&ada.contact.key).unwrap();
    tls.complete_io(&mut TcpStream::from(far)).expect("the slow caller was evicted");
}
