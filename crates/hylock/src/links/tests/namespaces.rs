//! The default listener, real interfaces and cut cables, in network namespaces of the test's own.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::*;

/// A network namespace, which lasts as long as a process that waits in it for this one to end.
struct Namespace(Child);

impl Namespace {
    fn new() -> Namespace {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo && exec cat"]);
        let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        keeper.stdout.take().unwrap().read_exact(&mut [0]).expect("no namespace was made");
        let namespace = Namespace(keeper);
        namespace.ip("link set lo up");
        namespace
    }

    /// Threads and processes that `task` starts stay in the namespace.
    fn enter<T: Send>(&self, task: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/proc/{}/ns/net", self.0.id())).unwrap();
        let inside = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            task()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    fn ip(&self, words: &str) {
        let status = self.enter(|| Command::new("ip").args(words.split(' ')).status());
        assert!(status.expect("iproute2 is needed").success(), "ip {words}");
    }

    fn peer(&self, slot: Slot, listen: Option<&str>, patience: Duration) -> Peer {
        self.enter(|| Peer::bound(slot, listen.map(|it| it.parse().unwrap()), patience).started())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // This closes its input first.
        self.0.wait().unwrap();
    }
}

/// Two machines joined by a cable, at 198.51.100.1 and 2001:db8::1, and at the same with a 2.
fn machines() -> [Namespace; 2] {
    let both = [Namespace::new(), Namespace::new()];
    both[0].ip(&format!("link add cable type veth peer name cable netns {}", both[1].0.id()));
    for (number, machine) in (1..).zip(&both) {
        machine.ip(&format!("address add 198.51.100.{number}/24 dev cable"));
        machine.ip(&format!("address add 169.254.1.{number}/24 dev cable"));
        machine.ip(&format!("address add 2001:db8::{number}/64 dev cable nodad"));
        machine.ip("link set cable up");
    }
    // The kernel may take a second to notice the carrier, and drops frames until then.
    let is_up = || {
        let interfaces = if_addrs::get_if_addrs().unwrap();
        interfaces.iter().any(|it| it.name == "cable" && it.is_oper_up())
    };
    let began = std::time::Instant::now();
    while !both.iter().all(|machine| machine.enter(is_up)) {
        assert!(began.elapsed() < TIMEOUT, "the cable never came up");
        std::thread::sleep(Duration::from_millis(5));
    }
    both
}

fn ips(peer: &Peer) -> Vec<String> {
    peer.contact.addresses.iter().map(|it| it.ip().to_string()).collect()
}

/// Sends until it arrives, as the core does.
#[track_caller]
fn insist(from: &Peer, to: &Peer, number: u64) {
    let (began, message) = (std::time::Instant::now(), (from.id, numbered(number)));
    while !to.inbox.with(|it| it.messages.contains(&message)) {
        assert!(began.elapsed() < TIMEOUT, "it never arrived");
        from.send(to, number);
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
#[ignore = "needs root"]
fn by_default_a_host_is_reached_at_each_of_its_interface_addresses() {
    let [west, east] = machines();
    let bob = east.peer(0, None, ENDLESS);
    assert_eq!(ips(&bob), ["198.51.100.2", "2001:db8::2"]);
    for (slot, &address) in (1..).zip(&bob.contact.addresses) {
        let ada = west.peer(slot, None, ENDLESS);
        assert_ne!(ada.contact.network, bob.contact.network);
        ada.meet(&bob);
        let contact = Contact { addresses: vec![address], ..bob.contact.clone() };
        ada.links.send(bob.id, &contact, &numbered(1));
        bob.expect(ada.id, 1);
    }
    assert_eq!(ips(&east.peer(3, Some("0.0.0.0:0"), ENDLESS)), ["198.51.100.2"]);
    assert_eq!(ips(&east.peer(4, Some("[::]:0"), ENDLESS)), ips(&bob));
}

#[test]
#[ignore = "needs root"]
fn hosts_in_one_namespace_use_loopback_if_the_listener_is_there() {
    let [west, _east] = machines();
    let ada = west.peer(0, None, ENDLESS);
    let particular = west.peer(1, Some("198.51.100.1:0"), ENDLESS);
    let routes = crate::links::address::routes(&particular.contact, ada.contact.network);
    assert_eq!(routes, particular.contact.addresses);
    ada.meet(&particular);
    ada.send(&particular, 1);
    particular.expect(ada.id, 1);

    let bob = west.peer(2, None, ENDLESS);
    west.ip("link delete cable");
    let unplugged = west.peer(3, None, ENDLESS);
    assert_eq!(ips(&unplugged), ["127.0.0.1"]);
    for host in [bob, unplugged] {
        ada.meet(&host);
        ada.send(&host, 1);
        host.expect(ada.id, 1);
    }
}

#[test]
#[ignore = "needs root"]
fn a_black_holed_link_is_dropped_at_both_ends_and_dialled_again() {
    let [west, east] = machines();
    let patience = Duration::from_secs(2);
    let (ada, bob) = (west.peer(0, None, patience), east.peer(1, None, patience));
    ada.meet(&bob);
    insist(&ada, &bob, 1);

    // Frames for a hardware address that nobody has vanish, and neither end is told.
    let for_each_neighbour = |verb: &str, rest: &str| {
        for (machine, far) in [(&west, 2), (&east, 1)] {
            for ip in [format!("198.51.100.{far}"), format!("2001:db8::{far}")] {
                machine.ip(&format!("neighbour {verb} {ip} dev cable{rest}"));
            }
        }
    };
    for host in [&ada, &bob] {
        host.inbox.with(|it| it.closed.clear());
    }
    for_each_neighbour("replace", " lladdr 02:00:00:00:00:99");
    // Ada has something to send, and bob is idle.
    ada.send(&bob, 2);
    ada.expect_closed(bob.id);
    bob.expect_closed(ada.id);

    for_each_neighbour("delete", "");
    insist(&ada, &bob, 3);
    assert!(!bob.numbers(0).contains(&2), "the cable was not cut");
}

#[test]
#[ignore = "needs root"]
fn two_machines_hand_a_lock_over_by_network_with_nothing_configured() {
    const HAND_OFFS: u64 = 200;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("space");
    let small = crate::FormatOptions { hosts: 4, locks: Some(10), ..Default::default() };
    crate::format(&path, &small).unwrap();
    let machines = machines();
    let hosts = [0, 1].map(|index| {
        let options = crate::Options::new().state_dir(folder.path().join(index.to_string()));
        machines[index].enter(|| options.open(&path).unwrap())
    });
    let take = |turn: u64| {
        let (host, rival) = (&hosts[turn as usize % 2], &hosts[(turn as usize + 1) % 2]);
        let lock = host.lock_timeout("job", crate::Mode::Exclusive, TIMEOUT).unwrap();
        assert!(matches!(rival.try_lock("job", crate::Mode::Exclusive), Err(crate::Error::Busy)));
        lock.token()
    };
    // Both stake their claims.
    take(0);
    take(1);

    let before = hosts.each_ref().map(crate::Space::stats);
    let tokens: Vec<_> = (0..HAND_OFFS).map(take).collect();
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later));
    for (host, before) in hosts.iter().zip(before) {
        let cost = host.stats() - before;
        assert!(cost.messages_received >= HAND_OFFS, "{cost:?}");
        // By disk, each of its turns would take a read. A slow answer may cost one now and then.
        assert!(cost.lock_reads < HAND_OFFS / 4, "{cost:?}");
    }
}
