//! What `sanlock client status` and `host_status` print.

use zerocopy::{FromZeros, IntoBytes};

use crate::calls::{Heard, Reply};
use crate::front::State;
use crate::wire::{self, flag};
use crate::{codes, hosts, leases, spaces};

const DAEMON: u32 = 1;
const CLIENT: u32 = 2;
const LOCKSPACE: u32 = 3;
const RESOURCE: u32 = 4;
const HOST: u32 = 5;

#[derive(Default)]
struct Listing(Vec<u8>);

impl Listing {
    /// `text` is settings with a space between them, which `-D` prints.
    fn add(&mut self, kind: u32, name: &[u8], (data32, data64): (u32, u64), text: &str) {
        let (name, text_length) = (wire::padded(name), text.len() as u32 + 1);
        let item =
            wire::Item { kind, data32, data64, name, text_length, ..FromZeros::new_zeroed() };
        self.0.extend([item.as_bytes(), text.as_bytes(), &[0]].concat());
    }
}

/// A name that stays one word, in a terminal too.
fn word(name: &[u8]) -> String {
    name.escape_ascii().to_string().replace(' ', "\\x20")
}

impl State {
    pub fn status(&self) -> Heard {
        let (settings, mut listing) = (&self.settings, Listing::default());
        let (name, [major, minor, patch, _]) = (word(settings.host_name.as_bytes()), wire::RELEASE);
        let text = format!(
            "our_host_name={name} use_watchdog={} max_worker_threads={} io_timeout={} \
             watchdog_fire_timeout={} version_str=hylock-{} version_num={major}.{minor}.{patch}",
            u8::from(settings.uses_watchdog),
            settings.workers_max,
            settings.io_timeout,
            settings.grace.as_secs(),
            env!("CARGO_PKG_VERSION"),
        );
        listing.add(DAEMON, name.as_bytes(), (0, 0), &text);
        for client in self.tables.clients.values() {
            let (pid, signals) = (client.process.pid, client.process.signals);
            let restricted = (u32::from(client.is_muted) * flag::RESTRICT_ALL)
                | (u32::from(!signals.may_kill) * flag::RESTRICT_SIGKILL)
                | (u32::from(!signals.may_term) * flag::RESTRICT_SIGTERM);
            listing.add(
                CLIENT,
                &client.name,
                (pid, 0),
                &format!("pid={pid} restricted={restricted:x}"),
            );
        }
        for space in self.tables.spaces.values() {
            let list = match space.stage {
                spaces::Stage::Joining => "add",
                spaces::Stage::Member | spaces::Stage::Draining { .. } => "spaces",
                spaces::Stage::Leaving => "rem",
            };
            let text = format!(
                "list={list} io_timeout={} host_generation={} renew_fail={} killing_pids={} \
                 used_by_orphans={}",
                space.io_timeout,
                space.me.map_or(0, |me| me.generation),
                u8::from(space.has_lapsed),
                u8::from(space.is_joined() && !space.is_member()),
                u8::from(space.is_used_by_orphans),
            );
            listing.add(LOCKSPACE, &space.name, (0, space.host_id), &text);
            listing.0.extend(space.described().as_bytes());
        }
        for space in self.tables.spaces.values() {
            let mut leases: Vec<_> = space.leases.iter().collect();
            leases.sort_by_key(|(name, _)| &name[..]);
            for (name, lease) in leases {
                let list = match lease.stage {
                    _ if lease.is_orphan() => "orphan",
                    leases::Stage::Acquiring => "add",
                    leases::Stage::Held | leases::Stage::Converting => "held",
                    leases::Stage::Releasing => "rem",
                };
                let flags = if lease.is_shared { flag::RES_SHARED } else { 0 };
                let pids =
                    lease.holders.iter().map(|it| self.tables.clients[&it.client].process.pid);
                for pid in pids.chain(lease.holders.is_empty().then_some(lease.pid)) {
                    let text = format!("list={list} lver={}", lease.version);
                    listing.add(RESOURCE, name, (pid, lease.version), &text);
                    listing.0.extend(wire::Resource::new(&space.name, name, flags).as_bytes());
                    listing.0.extend(wire::Disk::from(&lease.spot).as_bytes());
                }
            }
        }
        Ok(Some(Reply::with(0, listing.0)))
    }

    pub fn host_status(&self, asked: wire::Lockspace) -> Heard {
        let key = self.joined(&asked.name).or(Err(codes::NO_LOCKSPACE))?;
        let mut listing = Listing::default();
        for view in self.hosts[&key].hosted.slots() {
            let wire::Host { host_id, generation, timestamp, io_timeout, .. } =
                hosts::watched(&self.tables.spaces[&key], &view);
            let text = format!(
                "owner_id={host_id} owner_generation={generation} timestamp={timestamp} \
                 io_timeout={io_timeout} owner_name={}",
                word(&view.heartbeat.profile.name),
            );
            listing.add(HOST, &[], (host_id as u32, timestamp), &text);
        }
        Ok(Some(Reply::with(0, listing.0)))
    }
}
