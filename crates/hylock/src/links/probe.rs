//! Finding out whether a host can be reached, without being a member.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use hylock_core::format::Contact;

use super::address;
use super::tls::Identity;

/// Succeeds once one of `peer`'s addresses proves its key. Otherwise it says what each did. The
/// peer takes the call for a stranger's that came to nothing.
pub(crate) fn probe(peer: &Contact, patience: Duration) -> io::Result<()> {
    let (identity, routes) = (Identity::generate()?, address::routes(peer, address::network()?));
    let patience = patience / routes.len().max(1) as u32;
    let call = |route: &SocketAddr| {
        let mut socket = TcpStream::connect_timeout(route, patience)?;
        socket.set_read_timeout(Some(patience))?;
        identity.call(&peer.key)?.complete_io(&mut socket).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::other("no answer"),
            io::ErrorKind::InvalidData => io::Error::other("something else answers"),
            _ => error,
        })
    };
    let mut failures = Vec::new();
    for route in &routes {
        match call(route) {
            Ok(_) => return Ok(()),
            Err(error) => failures.push(format!("{route}: {error}")),
        }
    }
    Err(io::Error::other(match routes.is_empty() {
        true => "it listens only on its own loopback".into(),
        false => failures.join("; "),
    }))
}
