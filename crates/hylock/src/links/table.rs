//! The proven links, and the frames that wait for one. Senders and the thread share this.

use std::collections::BTreeMap;

use hylock_core::HostId;
use hylock_core::format::Contact;
use mio::Token;

use super::connection::Connection;

/// The most bytes kept for a peer while it is dialled. Later messages are lost.
pub(super) const QUEUED_MAX: usize = 256 << 10;

/// A peer is in at most one of the two maps.
#[derive(Default)]
pub(super) struct Table {
    linked: BTreeMap<HostId, Pair>,
    wanted: BTreeMap<HostId, Wanted>,
    /// The peers whose links have frames that wait for a flush.
    unflushed: Vec<HostId>,
    is_closed: bool,
}

/// The link that the lower host dialled, then the one that the higher host dialled.
///
/// When two hosts dial at once both links stay, for closing one could lose what is in it. Both
/// hosts send on the first, so that answers carry TCP's acknowledgements.
type Pair = [Option<Connection>; 2];

struct Wanted {
    contact: Contact,
    frames: Vec<u8>,
}

impl Table {
    /// Keeps a frame until a flush, or until there is a link. Returns whether `to` has just become
    /// wanted.
    pub fn queue(&mut self, to: HostId, contact: &Contact, frame: &[u8]) -> bool {
        if let Some(link) = self.linked.get_mut(&to).into_iter().flatten().flatten().next() {
            if link.queued.is_empty() {
                self.unflushed.push(to);
            }
            link.queued.extend_from_slice(frame);
            return false;
        }
        let wanted = (self.wanted.entry(to))
            .or_insert_with(|| Wanted { contact: contact.clone(), frames: Vec::new() });
        let is_new = wanted.frames.is_empty();
        if wanted.frames.len() + frame.len() <= QUEUED_MAX {
            wanted.frames.extend_from_slice(frame);
        }
        is_new
    }

    pub fn flush(&mut self) {
        for peer in self.unflushed.drain(..) {
            self.linked
                .get_mut(&peer)
                .into_iter()
                .flatten()
                .flatten()
                .for_each(Connection::send_queued);
        }
    }

    /// The peers for which frames wait.
    pub fn wanted(&self) -> impl Iterator<Item = (HostId, &Contact)> {
        self.wanted.iter().map(|(&peer, wanted)| (peer, &wanted.contact))
    }

    /// Forgets the frames that wait for `peer`.
    pub fn give_up(&mut self, peer: HostId) {
        self.wanted.remove(&peer);
    }

    /// Adds a link and sends what waited for it. Returns the link that it replaces: a host dials
    /// again only when it has lost its end of the last one.
    pub fn add(
        &mut self,
        peer: HostId,
        by_lower: bool,
        mut link: Connection,
    ) -> Option<Connection> {
        if self.is_closed {
            return None;
        }
        link.queued = self.wanted.remove(&peer).map(|it| it.frames).unwrap_or_default();
        link.send_queued();
        self.linked.entry(peer).or_default()[usize::from(!by_lower)].replace(link)
    }

    pub fn link(&mut self, peer: HostId, token: Token) -> Option<&mut Connection> {
        self.links(peer).find(|link| link.token == token)
    }

    /// Drops a link. Returns whether it was the last one to `peer`.
    pub fn remove(&mut self, peer: HostId, token: Token) -> bool {
        for place in self.linked.get_mut(&peer).into_iter().flatten() {
            place.take_if(|link| link.token == token);
        }
        self.links(peer).next().is_none() && self.linked.remove(&peer).is_some()
    }

    /// Writes what the kernel takes and drops every link, for good.
    pub fn close(&mut self) {
        self.linked.values_mut().flatten().flatten().for_each(Connection::send_queued);
        *self = Table { is_closed: true, ..Table::default() };
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    #[cfg(test)]
    pub fn has_unflushed(&self) -> bool {
        !self.unflushed.is_empty()
    }

    /// Whether the kernel has refused some of what was sent to `peer`.
    #[cfg(test)]
    pub fn is_behind(&mut self, peer: HostId) -> bool {
        self.links(peer).any(|link| link.tls.wants_write())
    }

    fn links(&mut self, peer: HostId) -> impl Iterator<Item = &mut Connection> {
        self.linked.get_mut(&peer).into_iter().flatten().flatten()
    }
}
