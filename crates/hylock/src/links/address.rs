//! Where a host listens, which addresses it publishes, and which of a peer's it dials.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::fs::MetadataExt;

use hylock_core::format::{ADDRESSES_MAX, Contact};
use ring::digest;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

/// Published in place of its namespace by a host that cannot be reached on loopback.
const NO_LOOPBACK: u64 = 0;

const BACKLOG: i32 = 1024;

/// Interfaces that lead to a machine's own containers and guests, and seldom to other machines.
const INWARD_PREFIXES: [&str; 9] =
    ["docker", "br-", "veth", "virbr", "lxcbr", "lxdbr", "podman", "cni", "kube-"];

/// One address of one interface.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub interface: String,
    pub ip: IpAddr,
    pub is_up: bool,
}

/// Names this thread's network namespace, in this boot of this machine.
pub(super) fn network() -> io::Result<u64> {
    let in_proc = |error: io::Error| io::Error::new(error.kind(), format!("/proc: {error}"));
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").map_err(in_proc)?;
    let namespace = std::fs::metadata("/proc/thread-self/ns/net").map_err(in_proc)?.ino();
    let hash = digest::digest(&digest::SHA256, &[&boot[..], &namespace.to_le_bytes()].concat());
    let front = hash.as_ref().first_chunk().expect("SHA-256 has 32 bytes");
    Ok(u64::from_le_bytes(*front).max(NO_LOOPBACK + 1))
}

/// Listens on `wanted`, or else everywhere, and says how peers can get there.
pub(super) fn listen(
    wanted: Option<SocketAddr>,
    network: u64,
    key: [u8; 32],
) -> io::Result<(TcpListener, Contact)> {
    let wanted = wanted.map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
    let ips = match wanted.map(|it| it.ip()) {
        Some(ip) if ip.is_unspecified() => choose(candidates()?, ip.is_ipv6()),
        Some(ip) if is_dialable(ip) => vec![ip],
        Some(_) => {
            let why = "peers cannot dial a multicast, broadcast or IPv6 link-local address";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        None => choose(candidates()?, true),
    };
    // A machine with no IPv6 address may have no IPv6 sockets either.
    let local = wanted.unwrap_or(match ips.iter().any(IpAddr::is_ipv6) {
        true => (Ipv6Addr::UNSPECIFIED, 0).into(),
        false => (Ipv4Addr::UNSPECIFIED, 0).into(),
    });
    let listener = open(local)?;
    let port = listener.local_addr()?.port();
    let hears_loopback = local.ip().is_unspecified() || local.ip().is_loopback();
    let contact = Contact {
        addresses: ips.into_iter().map(|ip| SocketAddr::new(ip, port)).collect(),
        key,
        network: if hears_loopback { network } else { NO_LOOPBACK },
    };
    Ok((listener, contact))
}

fn open(local: SocketAddr) -> io::Result<TcpListener> {
    let family = if local.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if local.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    net::bind(&socket, &local)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

fn candidates() -> io::Result<Vec<Candidate>> {
    let candidate = |it: if_addrs::Interface| Candidate {
        ip: it.ip(),
        is_up: it.is_oper_up(),
        interface: it.name,
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().map(candidate).collect())
}

/// The addresses that other machines are likeliest to reach, best first; or else loopback.
pub(super) fn choose(candidates: Vec<Candidate>, with_ipv6: bool) -> Vec<IpAddr> {
    let is_useful = |it: &Candidate| match it.ip {
        IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_loopback() && with_ipv6,
    };
    let useful: Vec<_> =
        candidates.into_iter().filter(|it| is_dialable(it.ip) && is_useful(it)).collect();
    let rank = |(index, it): (usize, &Candidate)| {
        let is_inward = INWARD_PREFIXES.iter().any(|prefix| it.interface.starts_with(prefix));
        // Another interface is another path. A second address on the same one is not.
        let is_sibling = |other: &&Candidate| {
            other.interface == it.interface && other.ip.is_ipv6() == it.ip.is_ipv6()
        };
        let siblings_before = useful[..index].iter().filter(is_sibling).count();
        ((!it.is_up, is_inward, siblings_before, it.ip.is_ipv6(), index), it.ip)
    };
    let mut ranked: Vec<_> = useful.iter().enumerate().map(rank).collect();
    ranked.sort_unstable();
    let mut best = Vec::new();
    for (_, ip) in ranked {
        if best.len() < ADDRESSES_MAX && !best.contains(&ip) {
            best.push(ip);
        }
    }
    if best.is_empty() {
        best.push(Ipv4Addr::LOCALHOST.into());
    }
    best
}

/// The addresses at which a host in the namespace `network` should try `peer`, best first.
pub(super) fn routes(peer: &Contact, network: u64) -> Vec<SocketAddr> {
    let (mut routes, outer): (Vec<_>, Vec<_>) = (peer.addresses.iter().copied())
        .filter(|address| is_dialable(address.ip().to_canonical()))
        .partition(|address| address.ip().to_canonical().is_loopback());
    if peer.network != network {
        return outer;
    }
    if let ([], [first, ..]) = (&routes[..], &outer[..]) {
        routes.push((Ipv4Addr::LOCALHOST, first.port()).into());
    }
    // Cloned machines only seem to share a namespace, so the other addresses still follow.
    routes.extend(outer);
    routes
}

/// An IPv6 link-local address needs a scope, which means nothing on another machine.
fn is_dialable(ip: IpAddr) -> bool {
    let is_special = match ip {
        IpAddr::V4(ip) => ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !is_special && !ip.is_unspecified() && !ip.is_multicast()
}
