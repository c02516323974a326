//! A lockspace's `[lockspace.fence]`.

use std::path::PathBuf;
use std::time::Duration;

use hylock::Fencing;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [lockspace.fence] table")]
struct Table {
    disks: Vec<Disk>,
    command: Option<String>,
    agent: Option<PathBuf>,
    options: Vec<String>,
    powers_off: bool,
    #[serde(deserialize_with = "timeout")]
    timeout: Option<Duration>,
}

#[derive(Deserialize)]
struct Disk(#[serde(deserialize_with = "values::path")] PathBuf);

pub(super) fn fencing<'de, D: Deserializer<'de>>(from: D) -> Result<Fencing, D::Error> {
    let Table { disks, command, agent, options, powers_off, timeout } = Table::deserialize(from)?;
    let disks = disks.into_iter().map(|disk| disk.0).collect();
    let fencing = Fencing { disks, command, agent, options, powers_off, timeout };
    fencing.check().map(|()| fencing).map_err(D::Error::custom)
}

fn timeout<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    values::parsed(from, |text| {
        let span = text.parse::<jiff::SignedDuration>().and_then(Duration::try_from);
        span.map(Some).map_err(|_| "expected a duration such as \"30s\" or \"2m\"")
    })
}
