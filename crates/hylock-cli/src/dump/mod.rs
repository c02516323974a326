//! `hylock dump`.

mod areas;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use hylock::admin::{self, Contents, Damage, Place, Sector};
use hylock_convert::Extent;
use hylock_core::LockName;
use hylock_core::format::{CellSector, Claim, Enforcement, Entry, Heartbeat};

use crate::text::{counted, escaped, timestamp};
use crate::{format, output};

/// Print every sector that is not blank, for debugging
///
/// This only reads the disk, and goes on past damage. Each line starts with an offset in bytes.
/// The form may change: programs should use `status --json`.
#[derive(clap::Args)]
pub struct Arguments {
    /// The lockspace; or PATH[:OFFSET[:LENGTH]] with the areas of sanlock's clients
    space: PathBuf,

    /// Print those areas in the columns of `sanlock direct dump`, which do not change
    #[arg(long)]
    sanlock: bool,

    /// That command's sizes. Each area says its own
    #[arg(short = 'Z', short_alias = 'A', hide = true, requires = "sanlock")]
    sizes: Vec<String>,
}

pub fn main(Arguments { space, sanlock, .. }: Arguments) -> anyhow::Result<ExitCode> {
    let extent = if sanlock { Some(Extent::parse(&space)) } else { crate::areas::extent(&space) };
    if let Some(extent) = extent {
        let mut out = output::stdout();
        let write = if sanlock { areas::write_as_sanlock } else { areas::write };
        let dumped = write(&mut out, &extent);
        out.flush()?;
        return dumped.map(|()| ExitCode::SUCCESS);
    }
    let mut printer = Printer { out: output::stdout(), run: None };
    let dumped = admin::dump(&space, |sector| anyhow::Ok(printer.print(sector)?));
    printer.end_run()?;
    printer.out.flush()?;
    dumped.map(|()| ExitCode::SUCCESS)
}

struct Printer<W> {
    out: W,
    run: Option<Run>,
}

/// Neighbouring sectors with the same damage, which share a line.
struct Run {
    offset: u64,
    end: u64,
    first: Place,
    last: Place,
    damage: Damage,
    count: u64,
}

impl<W: Write> Printer<W> {
    fn print(&mut self, Sector { offset, length, place, contents }: Sector<'_>) -> io::Result<()> {
        let end = offset + length;
        if let (Some(run), Err(damage)) = (&mut self.run, &contents)
            && run.damage == *damage
            && run.end == offset
        {
            (run.last, run.end, run.count) = (place, end, run.count + 1);
            return Ok(());
        }
        self.end_run()?;
        let lines = match contents {
            Err(damage) => {
                self.run = Some(Run { offset, end, first: place, last: place, damage, count: 1 });
                return Ok(());
            }
            Ok(Contents::Superblock(superblock)) => {
                vec![format!(
                    "uuid {}, {}, {}, primitive {}",
                    superblock.uuid,
                    format::shape(&superblock),
                    format::periods_of(&superblock.timings),
                    word(superblock.primitive),
                )]
            }
            Ok(Contents::Heartbeat(it)) => vec![heartbeat(&it)],
            Ok(Contents::Verdict(it)) => vec![format!(
                "{} generation={} release={} ceiling={}",
                word(it.stage),
                it.generation,
                word(it.release),
                it.ceiling
            )],
            Ok(Contents::Admission(knock, it)) => {
                vec![format!("{} owner={} generation={}", word(knock), it.owner, it.generation)]
            }
            Ok(Contents::Cell(sector)) => cell(&sector),
            Ok(Contents::BandMark) => vec!["later bands have been used".into()],
        };
        lines.iter().try_for_each(|line| writeln!(self.out, "{offset:>10} {place}: {line}"))
    }

    fn end_run(&mut self) -> io::Result<()> {
        let Some(Run { offset, first, last, damage, count, .. }) = self.run.take() else {
            return Ok(());
        };
        write!(self.out, "{offset:>10} {first}: DAMAGED, {damage}")?;
        if count > 1 {
            write!(self.out, " ({}, through {last})", counted(count, "sector"))?;
        }
        writeln!(self.out)
    }
}

fn heartbeat(it: &Heartbeat) -> String {
    let profile = &it.profile;
    let accusations = it.accusations.iter().map(|it| format!("{}@{}", it.host, it.pulse));
    let wanted = (0..256).filter(|&row| it.wanted.contains(row));
    let flags = [
        (it.pace.is_overloaded, "overloaded"),
        (it.pace.is_slow, "slow"),
        (it.may_witness, "may-witness"),
        (it.wants_repair, "wants-repair"),
        (profile.is_daemon, "daemon"),
        (profile.enforcement == Enforcement::Signals, "signals"),
        (profile.enforcement == Enforcement::Watchdog, "watchdog"),
    ];
    let fields = [
        ("name", quoted(&profile.name)),
        ("generation", it.generation.to_string()),
        ("pulse", it.pulse.to_string()),
        ("written", time(it.written_at)),
        ("pid", profile.pid.to_string()),
        ("ceiling", it.ceiling.to_string()),
        ("dead-ceiling", it.dead_ceiling.to_string()),
        ("owner", it.owner.to_string()),
        ("machine", format!("{:016x}", profile.machine)),
        ("addresses", list(&profile.contact.addresses)),
        ("flags", list(flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1))),
        ("channel", it.pace.channel.to_string()),
        ("switches", unless_zero(it.switches.into())),
        ("switched", time(it.switched_at)),
        ("witnesses", list(&it.witnesses)),
        ("accusations", list(accusations)),
        ("wanted-rows", list(wanted)),
        ("journal", quoted(&profile.journal)),
        ("application", quoted(&profile.application)),
    ];
    line(word(it.state), fields)
}

/// A line for the sector, and one for each of its entries.
fn cell(sector: &CellSector<'_>) -> Vec<String> {
    let header = sector.header;
    let fields = [
        ("generation", header.generation.to_string()),
        ("clock", header.clock.to_string()),
        ("version", header.version.to_string()),
        ("follows", header.follows.to_string()),
        ("dead", unless_zero(header.dead)),
    ];
    let entries = sector.entries.iter().map(|&(name, entry)| {
        let name = LockName::from(name);
        match entry {
            Entry::Claim(it) => line(format!("claim {name} {}", word(it.state)), claim(&it)),
            Entry::Value(it) => line(
                format!("value {name} \"{}\"", escaped(&*it.value)),
                [("token", it.token.to_string()), ("clean", unless_zero(it.clean))],
            ),
        }
    });
    [line("cell".into(), fields)].into_iter().chain(entries).collect()
}

fn claim(it: &Claim) -> [(&'static str, String); 9] {
    let want = it.want.map(|want| {
        let flags = [
            (want.ticket.rank == hylock_core::Rank::Conversion, ",converts"),
            (want.ticket.rank == hylock_core::Rank::Eviction, ",evicts"),
            (want.by_disk, ",by-disk"),
            (want.is_try, ",try"),
        ];
        let flags: String = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
        format!("{}{flags}", want.mode)
    });
    [
        ("active", it.active.to_string()),
        ("held", it.held.to_string()),
        ("wants", want.unwrap_or_default()),
        ("time", it.time.to_string()),
        ("refuses", list(it.refuses.map(|(time, slot)| format!("{time}.{slot}")))),
        ("dead", unless_zero(it.dead)),
        ("since", time(it.since)),
        ("pid", unless_zero(it.holder.pid.into())),
        ("label", quoted(&it.holder.label)),
    ]
}

/// Leaves out the fields that are empty.
fn line<const N: usize>(start: String, fields: [(&str, String); N]) -> String {
    let fields = fields.into_iter().filter(|(_, value)| !value.is_empty());
    fields.fold(start, |line, (name, value)| format!("{line} {name}={value}"))
}

/// A variant's name as a word: `InUse` is `in-use`.
fn word(variant: impl std::fmt::Debug) -> String {
    let mut word = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_ascii_uppercase() && !word.is_empty() {
            word.push('-');
        }
        word.push(letter.to_ascii_lowercase());
    }
    word
}

fn list(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

fn quoted(bytes: &[u8]) -> String {
    if bytes.is_empty() { String::new() } else { format!("\"{}\"", escaped(bytes)) }
}

fn unless_zero(number: u64) -> String {
    list((number != 0).then_some(number))
}

fn time(unix_ms: u64) -> String {
    let time = UNIX_EPOCH.checked_add(Duration::from_millis(unix_ms)).filter(|_| unix_ms != 0);
    time.and_then(timestamp).unwrap_or_else(|| unless_zero(unix_ms))
}
