//! A status for programs. Fields may be added, but these keep their names and meanings.

use std::io::{self, Write};
use std::time::SystemTime;

use hylock::admin::{Claimant, HostStatus, LockStatus, Occupant, Status};
use serde_json::{Value, json};

use crate::text::{timestamp, without_controls};

pub fn write(out: &mut impl Write, status: &Status) -> io::Result<()> {
    let (geometry, timings) = (status.superblock.geometry, status.superblock.timings);
    let damage = status.damage.iter().map(
        |fault| json!({ "place": fault.place.to_string(), "problem": fault.damage.to_string() }),
    );
    let document = json!({
        "space": {
            "uuid": status.superblock.uuid.to_string(),
            "bytes": status.superblock.layout().length(),
            "sector_size": geometry.sector_size,
            "slots": geometry.slots,
            "free_slots": status.free_slots(),
            "rows": geometry.rows,
            "timings": {
                "beat": timings.beat.as_secs_f64(),
                "lease": timings.lease.as_secs_f64(),
                "grace": timings.grace.as_secs_f64(),
                "ride_through": timings.ride_through.as_secs_f64(),
                "keep": timings.keep.as_secs_f64(),
                "quarantine": timings.quarantine.map(|period| period.as_secs_f64()),
            },
        },
        "hosts": Value::from_iter(status.hosts.iter().map(host)),
        "locks": Value::from_iter(status.locks.iter().map(lock)),
        "damage": Value::from_iter(damage),
    });
    writeln!(out, "{}", without_controls(&format!("{document:#}")))
}

fn host(host: &HostStatus) -> Value {
    let list = |hosts: &[Occupant]| {
        Value::from_iter(hosts.iter().map(|it| json!({ "host": it.name, "slot": it.slot })))
    };
    let journal = (!host.journal.is_empty()).then_some(&host.journal);
    json!({
        "name": host.name,
        "slot": host.slot,
        "generation": host.generation,
        "state": host.state.name(),
        "pid": (host.pid != 0).then_some(host.pid),
        "daemon": host.is_daemon,
        "fenced_by": host.fences(),
        "addresses": Value::from_iter(host.addresses.iter().map(ToString::to_string)),
        "heartbeat": host.heartbeat.and_then(timestamp),
        "heartbeat_age": host.heartbeat.map(age),
        "door_shut": host.is_door_shut,
        "sequence": host.sequence,
        "overloaded": host.is_overloaded,
        "slow": host.is_slow,
        "channel": host.channel.to_string(),
        "switches": host.switches,
        "switched": host.switched.and_then(timestamp),
        "witnesses": list(&host.witnesses),
        "accusers": list(&host.accusers),
        "journal": journal.and_then(|it| str::from_utf8(it).ok()),
        "journal_hex": journal.map(|it| hex(it)),
        "awaits_fence": host.awaits_fence,
        "awaits_replay": host.awaits_replay(),
    })
}

fn lock(lock: &LockStatus) -> Value {
    let list = |claimants: &[Claimant]| Value::from_iter(claimants.iter().map(claimant));
    json!({
        "name": lock.name,
        "state": lock.state().name(),
        "mode": lock.mode().map(|mode| mode.to_string()),
        "holders": list(&lock.holders),
        "waiters": list(&lock.waiters),
        "owners": list(&lock.owners),
        "abandoned": lock.is_abandoned,
        "damaged": lock.is_damaged,
        "value": str::from_utf8(&lock.value).ok(),
        "value_hex": hex(&lock.value),
    })
}

fn claimant(claimant: &Claimant) -> Value {
    json!({
        "host": claimant.host,
        "slot": claimant.slot,
        "mode": claimant.mode.to_string(),
        "since": claimant.since.and_then(timestamp),
        "pid": claimant.pid,
        "command": claimant.pid.map(|_| &claimant.label),
    })
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// In seconds, and negative for a time that is still to come.
fn age(time: SystemTime) -> f64 {
    let millis = match time.elapsed() {
        Ok(age) => age.as_millis() as f64,
        Err(ahead) => -(ahead.duration().as_millis() as f64),
    };
    millis / 1000.0
}
