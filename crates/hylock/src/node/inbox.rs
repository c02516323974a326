//! What the links tell the host, and what they ask of it.

use std::sync::Arc;

use hylock_core::{Host, HostId, Message, Says};

use super::Node;
use crate::links::{Inbox, PeerKey};

pub(super) struct NodeInbox(pub Arc<Node>);

impl Inbox for NodeInbox {
    fn message(&self, from: HostId, message: Message) {
        self.0.site.counters.messages_received.add_one();
        if let Message::Lock { says: Says::Ask { is_try: true, .. }, .. } = message {
            self.0.hear_releases();
        }
        self.0.step(|step| step.tell(|host, now| host.handle_message(now, from, message)));
    }

    fn closed(&self, peer: HostId) {
        self.0.step(|step| step.tell(|host, now| host.handle_link_closed(now, peer)));
    }

    fn key_of(&self, peer: HostId) -> PeerKey {
        let slots = self.0.site.superblock.get().map_or(0, |superblock| superblock.geometry.slots);
        if peer.slot >= slots {
            return PeerKey::Never;
        }
        self.0.step(|step| {
            let Some(roster) = step.host().map(|host| host.roster()) else { return PeerKey::Never };
            match roster.contact(peer) {
                Some(contact) => PeerKey::Known(contact.key),
                None if roster.has_ended(peer) => PeerKey::Never,
                None => {
                    step.tell(Host::handle_stranger);
                    PeerKey::NotYet
                }
            }
        })
    }
}
