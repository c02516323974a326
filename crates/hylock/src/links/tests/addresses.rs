//! Which addresses are published and dialled. No socket here is on anything but loopback.

use super::*;
use crate::links::address::{Candidate, choose, routes};

fn chosen(interfaces: &[(&str, &str)], with_ipv6: bool) -> Vec<String> {
    let candidate = |&(interface, ip): &(&str, &str)| Candidate {
        interface: interface.into(),
        ip: ip.parse().unwrap(),
        is_up: interface != "unplugged",
    };
    let ips = choose(interfaces.iter().map(candidate).collect(), with_ipv6);
    ips.iter().map(ToString::to_string).collect()
}

/// What a host in network 1 would dial.
fn dialled(addresses: &[&str], network: u64) -> Vec<String> {
    let addresses = addresses.iter().map(|it| it.parse().unwrap()).collect();
    let contact = Contact { addresses, key: [0; 32], network };
    routes(&contact, 1).iter().map(ToString::to_string).collect()
}

#[test]
fn the_four_likeliest_addresses_are_published() {
    let interfaces = [
        ("lo", "127.0.0.1"),
        ("docker0", "198.51.100.1"),
        ("unplugged", "198.51.100.2"),
        ("eth0", "2001:db8::1"),
        ("eth0", "192.0.2.1"),
        ("eth0", "192.0.2.2"),
        ("eth0", "192.0.2.3"),
        ("eth1", "203.0.113.1"),
    ];
    assert_eq!(chosen(&interfaces, true), ["192.0.2.1", "203.0.113.1", "2001:db8::1", "192.0.2.2"]);
    assert_eq!(chosen(&interfaces[..5], false), ["192.0.2.1", "198.51.100.1", "198.51.100.2"]);
}

#[test]
fn a_machine_with_only_local_addresses_publishes_loopback() {
    let interfaces = [("lo", "::1"), ("eth0", "169.254.7.7"), ("eth0", "fe80::7")];
    assert_eq!(chosen(&interfaces, true), ["127.0.0.1"]);
}

#[test]
fn a_host_in_the_same_namespace_is_dialled_on_loopback_first() {
    assert_eq!(dialled(&["192.0.2.1:7"], 1), ["127.0.0.1:7", "192.0.2.1:7"]);
    assert_eq!(dialled(&["[::1]:7"], 1), ["[::1]:7"]);
}

#[test]
fn another_namespaces_loopback_is_never_dialled() {
    let local = ["127.0.0.2:7", "[::1]:7", "[::ffff:127.0.0.1]:7", "0.0.0.0:7", "[::]:7"];
    assert_eq!(dialled(&[&local[..], &["192.0.2.1:7"]].concat(), 2), ["192.0.2.1:7"]);

    let (ada, bob) = pair();
    let elsewhere = Contact { network: bob.contact.network ^ 1, ..bob.contact.clone() };
    ada.links.send(bob.id, &elsewhere, &numbered(1));
    ada.expect_closed(bob.id);
    assert_eq!(bob.inbox.with(|it| it.asked.len()), 0);
}

#[test]
fn an_address_that_cannot_be_listened_on_gets_a_remedy() {
    let (_listener, taken) = deaf_address();
    let error = Links::bind(Some(taken)).err().unwrap().to_string();
    assert!(error.contains(&taken.to_string()) && error.contains("another port"), "{error}");

    let error = Links::bind(Some("[fe80::7]:0".parse().unwrap())).err().unwrap().to_string();
    assert!(error.contains("link-local") && error.contains("\nhelp: "), "{error}");
}
