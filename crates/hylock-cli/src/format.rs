//! `hylock format`.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hylock::Timings;
use hylock::admin::{self, FormatOptions, Geometry, Primitive, Superblock};

use crate::text::{counted, escaped};
use crate::{duration, output, progress};

const PRIMITIVES: [(&str, Primitive); 3] =
    [("stake", Primitive::Stake), ("scsi2", Primitive::Scsi2), ("scsi3", Primitive::Scsi3)];

fn primitive_named(name: String) -> Primitive {
    PRIMITIVES.iter().find(|it| it.0 == name).expect("the parser lists them").1
}

/// Make a lockspace in a file or on a block device
///
/// Do this once, from any one host. The size and the timings are fixed from then on, and the same
/// for every host. Durations read like 100ms, 2m or 1m30s; a bare number is seconds.
#[derive(clap::Args)]
pub struct Arguments {
    /// The file to create, or a block device, on storage that all hosts share
    space: PathBuf,

    /// How many hosts can be members at once; each running `hylock run` is one
    #[arg(long, value_name = "N", default_value_t = FormatOptions::default().hosts)]
    hosts: usize,

    /// Make room for one host to hold this many locks [default: several thousand]
    #[arg(long, value_name = "N")]
    locks: Option<u64>,

    /// The length of names, in bytes, that --locks plans for
    #[arg(long, value_name = "N", requires = "locks")]
    #[arg(default_value_t = FormatOptions::default().name_length)]
    name_length: usize,

    /// 512 or 4096 [default: 4096; 512 in a file whose local file system allows it]
    #[arg(long, value_name = "N")]
    sector_size: Option<usize>,

    /// Take this SCSI reservation around joining, and around taking a free lock. It needs root and a
    /// whole SCSI disk, and is slower and no safer than the stake alone
    #[arg(long, value_name = "KIND", default_value = "stake")]
    #[arg(value_parser = PossibleValuesParser::new(PRIMITIVES.map(|it| it.0)).map(primitive_named))]
    primitive: Primitive,

    /// Overwrite data; a mounted device or a lockspace with live hosts is still refused
    #[arg(short, long)]
    force: bool,

    #[command(flatten)]
    periods: Periods,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Timings", about = None, long_about = None)]
struct Periods {
    /// How often each host writes its heartbeat [default: 1s]
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    beat: Option<Duration>,

    /// How long a host that has stopped running keeps its locks; at least 3 beats [default: 10s]
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    lease: Option<Duration>,

    /// How long holders get to end once their lease has [default: 4s]
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    grace: Option<Duration>,

    /// How long a stall of the storage may last; at least the lease [default: 2m]
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    ride_through: Option<Duration>,

    /// How long a released lock stays with its host, for reuse with no I/O [default: the lease]
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    keep: Option<Duration>,

    /// Reuse a crashed host's slot after this long, trusting that no write lands later than that
    /// [default: only after `hylock forget`]
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    quarantine: Option<Duration>,
}

impl Periods {
    fn timings(&self) -> Timings {
        let usual = Timings::default();
        let lease = self.lease.unwrap_or(usual.lease);
        Timings {
            beat: self.beat.unwrap_or(usual.beat),
            lease,
            grace: self.grace.unwrap_or(usual.grace),
            ride_through: self.ride_through.unwrap_or(usual.ride_through),
            keep: self.keep.unwrap_or(lease),
            quarantine: self.quarantine,
        }
    }
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { space, hosts, locks, name_length, sector_size, primitive, force, periods } =
        arguments;
    let timings = periods.timings();
    let options =
        FormatOptions { hosts, locks, name_length, sector_size, timings, primitive, force };
    let mut display = progress::Display::default();
    let made = admin::format_with_progress(&space, &options, |step| display.show(step))?;
    drop(display);
    let mut out = output::stdout();
    writeln!(out, "Formatted {}: {}", escaped(space.as_os_str().as_bytes()), shape(&made))?;
    writeln!(out, "Timings: {}", periods_of(&made.timings))?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// A lockspace's size and geometry, in one line.
pub fn shape(superblock: &Superblock) -> String {
    let Geometry { slots, rows, sector_size, .. } = superblock.geometry;
    let length = ByteSize(superblock.layout().length());
    let (hosts, rows) = (counted(slots, "host"), counted(rows, "row"));
    let reserves = PRIMITIVES[1..].iter().find(|it| it.1 == superblock.primitive);
    let reserves = reserves.map(|(name, _)| format!(", {name} reservations")).unwrap_or_default();
    format!("{length}, {hosts}, {rows}, {sector_size}-byte sectors{reserves}")
}

/// A lockspace's timings, in one line.
pub fn periods_of(timings: &Timings) -> String {
    let Timings { beat, lease, grace, ride_through, keep, quarantine } = *timings;
    let always = [
        ("beat", beat),
        ("lease", lease),
        ("grace", grace),
        ("ride-through", ride_through),
        ("keep", keep),
    ];
    let periods = always.into_iter().chain(quarantine.map(|period| ("quarantine", period)));
    let periods = periods.map(|(name, period)| format!("{name} {}", duration::exact(period)));
    periods.collect::<Vec<_>>().join(", ")
}
