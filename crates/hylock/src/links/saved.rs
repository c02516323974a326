//! What a reload keeps of the links: the key and the port that the heartbeat names.
//!
//! Connections end with the old program. Callers wait in the kernel for the new one.

use std::io;

use hylock_sys::handover::{Fd, Incoming, Outgoing};
use serde::{Deserialize, Serialize};

use super::tls::Identity;
use super::{Links, PATIENCE};

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedLinks {
    secret: Vec<u8>,
    listener: Fd,
    network: u64,
}

impl Links {
    pub(crate) fn save(&self, outgoing: &mut Outgoing) -> SavedLinks {
        let shared = &self.shared;
        let (secret, listener) = (shared.identity.secret.clone(), outgoing.carry(&shared.listener));
        SavedLinks { secret, listener, network: shared.network }
    }

    /// As after [`Links::bind`].
    pub(crate) fn restore(saved: SavedLinks, incoming: &mut Incoming) -> io::Result<Links> {
        let SavedLinks { secret, listener, network } = saved;
        Links::new(Identity::from_secret(secret)?, incoming.take(listener)?, network, PATIENCE)
    }
}
