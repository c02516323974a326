//! Dumps of the areas that sanlock's clients reserve.

use std::io::Write;
use std::time::UNIX_EPOCH;

use hylock::Mode;
use hylock_convert::Extent;
use hylock_core::format::SlotState;

use super::{heartbeat, line, list, quoted};
use crate::areas::{self, Found, Host};
use crate::exit;
use crate::text::escaped;

/// In hylock's own words.
pub fn write(out: &mut impl Write, extent: &Extent) -> anyhow::Result<()> {
    areas::read(extent, |offset, found| {
        match found {
            Found::Space(area, hosts) => {
                let (name, shape) = (quoted(&area.name), area.shape);
                writeln!(
                    out,
                    "{offset:>10} lockspace {name}: {shape:?} io-timeout={}",
                    area.io_timeout
                )?;
                for Host { id, offset, heartbeat: it } in hosts {
                    let said =
                        it.map_or_else(|damage| format!("DAMAGED, {damage}"), |it| heartbeat(&it));
                    writeln!(out, "{offset:>10} host {id}: {said}")?;
                }
            }
            Found::Resource(area, survey) => {
                let host = |it: &hylock::HostId| format!("{}.{}", it.slot + 1, it.generation);
                let fields = [
                    ("lockspace", quoted(&area.space)),
                    ("version", survey.version.to_string()),
                    ("edition", survey.edition.to_string()),
                    (
                        "holders",
                        list(survey.holders.iter().map(|it| format!("{}:{}", host(&it.0), it.1))),
                    ),
                    ("claimants", list(survey.claimants.iter().map(host))),
                    ("damaged-cells", list(survey.damaged.iter().map(|slot| slot + 1))),
                ];
                let start = format!("{offset:>10} resource \"{}\":", escaped(&*area.name));
                writeln!(out, "{}", line(start, fields))?;
            }
            Found::Unusable(cause) => writeln!(out, "{offset:>10} UNUSABLE, {cause}")?,
        }
        Ok(())
    })
}

/// In the columns of `sanlock direct dump`. Programs split its lines at spaces.
pub fn write_as_sanlock(out: &mut impl Write, extent: &Extent) -> anyhow::Result<()> {
    let names = |space: &[u8], name: &[u8]| {
        let [space, name] = [space, name].map(|it| escaped(it).replace(' ', r"\x20"));
        format!("{space:>36} {name:>48}")
    };
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    writeln!(out, "  offset {}  timestamp  own  gen lver", names(b"lockspace", b"resource"))?;
    areas::read(extent, |offset, found| {
        match found {
            Found::Space(area, hosts) => {
                for Host { id, offset, heartbeat } in hosts {
                    let Ok(it) = heartbeat else {
                        exit::say(format_args!("the heartbeat of host {id} is damaged"));
                        continue;
                    };
                    let time = if it.state == SlotState::InUse { it.written_at / 1000 } else { 0 };
                    let (names, generation) = (names(&area.name, &it.profile.name), it.generation);
                    writeln!(out, "{offset:08} {names} {time:010} {id:04} {generation:04}")?;
                }
            }
            Found::Resource(area, survey) => {
                let (sharers, owners): (Vec<_>, Vec<_>) =
                    survey.holders.iter().partition(|(_, mode)| *mode == Mode::Shared);
                let owner = owners.first().map(|&&(host, _)| (now, host.slot + 1, host.generation));
                let (time, id, generation) = owner.unwrap_or_default();
                let (names, version) = (names(&area.space, &area.name), survey.version);
                writeln!(out, "{offset:08} {names} {time:010} {id:04} {generation:04} {version}")?;
                for (host, _) in sharers {
                    writeln!(out, "{:106}{:04} {:04} SH", "", host.slot + 1, host.generation)?;
                }
            }
            Found::Unusable(cause) => exit::say(format_args!("at offset {offset}: {cause}")),
        }
        Ok(())
    })
}
