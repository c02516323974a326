//! A status of the areas that sanlock's clients reserve. Hosts go by those clients' ids.

use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hylock::areas::{ResourceArea, SpaceArea};
use hylock::{HostId, Mode};
use hylock_convert::Extent;
use hylock_core::format::{Heartbeat, SlotState};
use serde_json::{Value, json};

use super::tables::{ago, table};
use crate::areas::{self, Found, Host};
use crate::duration;
use crate::text::{counted, escaped, timestamp, without_controls};

/// Its offset, and its holders.
type Lease = (u64, ResourceArea, Vec<(HostId, Mode)>);

#[derive(Default)]
pub struct Status {
    spaces: Vec<(u64, SpaceArea, Vec<Host>)>,
    resources: Vec<Lease>,
    damage: Vec<(u64, String)>,
}

impl Status {
    /// Every lockspace, and every resource or the one that has this name.
    pub fn read(extent: &Extent, only: Option<&str>) -> anyhow::Result<Status> {
        let mut status = Status::default();
        areas::read(extent, |offset, found| {
            match found {
                Found::Space(area, hosts) => status.spaces.push((offset, area, hosts)),
                Found::Resource(area, _) if only.is_some_and(|it| it.as_bytes() != &*area.name) => {
                }
                Found::Resource(area, mut survey) => {
                    survey.holders.retain(|&(host, _)| !status.has_ended(&area, host));
                    let area = ResourceArea { version: survey.version, ..area };
                    status.resources.push((offset, area, survey.holders));
                    let cell = |slot| (offset, format!("the cell of host {} is damaged", slot + 1));
                    status.damage.extend(survey.damaged.into_iter().map(cell));
                }
                Found::Unusable(cause) => status.damage.push((offset, cause)),
            }
            Ok(())
        })?;
        Ok(status)
    }

    /// False if its lockspace is not in sight.
    fn has_ended(&self, resource: &ResourceArea, host: HostId) -> bool {
        let spaces = self.spaces.iter().filter(|(_, area, _)| area.name == resource.space);
        let slot = spaces.flat_map(|(.., hosts)| hosts).find(|it| it.id == id(host));
        let heartbeat = slot.and_then(|it| it.heartbeat.as_ref().ok());
        heartbeat.is_some_and(|it| it.generation != host.generation || it.state != SlotState::InUse)
    }

    pub fn write_tables(&self, out: &mut impl Write) -> io::Result<()> {
        for (offset, area, hosts) in &self.spaces {
            writeln!(
                out,
                "Lockspace \"{}\" at offset {offset}: up to {}, I/O timeout {}s, grace {}",
                escaped(&*area.name),
                counted(area.shape.slots, "host"),
                area.io_timeout,
                duration::rough(area.grace),
            )?;
            let line = |host: &Host| {
                let heartbeat = host.heartbeat.clone().unwrap_or_default();
                [
                    host.id.to_string(),
                    escaped(&*heartbeat.profile.name),
                    state(area, host).into(),
                    heartbeat.generation.to_string(),
                    written(&heartbeat).map(ago).unwrap_or_default(),
                    heartbeat
                        .profile
                        .contact
                        .addresses
                        .iter()
                        .take(1)
                        .map(|it| it.to_string())
                        .collect(),
                ]
            };
            let header = ["ID", "HOST", "STATE", "GENERATION", "HEARTBEAT", "ADDRESS"];
            table(out, header, hosts.iter().map(line).collect(), "No hosts.")?;
        }
        let line = |(offset, area, holders): &Lease| {
            let ids: Vec<_> = holders.iter().map(|&(host, _)| id(host).to_string()).collect();
            [
                offset.to_string(),
                escaped(&*area.space),
                escaped(&*area.name),
                area.version.to_string(),
                holders.first().map_or("free".into(), |(_, mode)| mode.to_string()),
                ids.join(", "),
            ]
        };
        let header = ["OFFSET", "LOCKSPACE", "RESOURCE", "VERSION", "STATE", "HOST IDS"];
        table(out, header, self.resources.iter().map(line).collect(), "No resources.")?;
        self.damage
            .iter()
            .try_for_each(|(offset, cause)| writeln!(out, "At offset {offset}: {cause}"))
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let space = |(offset, area, hosts): &(u64, SpaceArea, Vec<Host>)| {
            let host = |host: &Host| {
                let heartbeat = host.heartbeat.clone().unwrap_or_default();
                json!({
                    "host_id": host.id,
                    "name": String::from_utf8_lossy(&heartbeat.profile.name),
                    "state": state(area, host),
                    "generation": heartbeat.generation,
                    "heartbeat": written(&heartbeat).and_then(timestamp),
                })
            };
            json!({
                "offset": offset,
                "name": String::from_utf8_lossy(&area.name),
                "sector_size": area.shape.sector_size,
                "bytes": area.shape.length,
                "io_timeout": area.io_timeout,
                "grace": area.grace.as_secs_f64(),
                "hosts": Value::from_iter(hosts.iter().map(host)),
            })
        };
        let resource = |(offset, area, holders): &Lease| {
            let holder = |&(host, mode): &(HostId, Mode)| json!({ "host_id": id(host), "generation": host.generation, "mode": mode.to_string() });
            json!({
                "offset": offset,
                "lockspace": String::from_utf8_lossy(&area.space),
                "name": String::from_utf8_lossy(&area.name),
                "version": area.version,
                "holders": Value::from_iter(holders.iter().map(holder)),
            })
        };
        let fault = |(offset, cause): &(u64, String)| json!({ "offset": offset, "problem": cause });
        let document = json!({
            "lockspaces": Value::from_iter(self.spaces.iter().map(space)),
            "resources": Value::from_iter(self.resources.iter().map(resource)),
            "damage": Value::from_iter(self.damage.iter().map(fault)),
        });
        writeln!(out, "{}", without_controls(&format!("{document:#}")))
    }
}

fn id(host: HostId) -> u32 {
    u32::from(host.slot) + 1
}

fn written(heartbeat: &Heartbeat) -> Option<SystemTime> {
    let time = UNIX_EPOCH.checked_add(Duration::from_millis(heartbeat.written_at));
    time.filter(|_| heartbeat.written_at != 0)
}

/// By wall clocks, as for any other lockspace.
fn state(area: &SpaceArea, host: &Host) -> &'static str {
    let Ok(heartbeat) = &host.heartbeat else { return "damaged" };
    let lease = heartbeat.lease.unwrap_or(area.timings().lease);
    let distance = |time: SystemTime| time.elapsed().unwrap_or_else(|ahead| ahead.duration());
    match heartbeat.state {
        SlotState::Clear => "left",
        SlotState::Stopped => "stopped",
        SlotState::InUse if written(heartbeat).is_some_and(|it| distance(it) < lease) => "live",
        SlotState::InUse => "silent",
    }
}
