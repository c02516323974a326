//! `hylock convert`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use hylock_convert::{Converted, Extent, Format, Step, World};
use indicatif::ProgressBar;

use crate::text::{counted, escaped};
use crate::{duration, exit, output, progress};

/// Turn a stopped sanlock lockspace and its resources into hylock's format, or back
///
/// Names, versions and value blocks are kept. Every host must have left the lockspace. One that
/// crashed instead is watched for as long as a takeover would take.
///
/// Neither daemon can join until the conversion is complete. If it is interrupted, run it again.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The daemon that will use it
    #[arg(long, value_name = "DAEMON")]
    to: Daemon,

    /// Where the lockspace starts. Resources that follow it are converted too
    #[arg(value_name = "PATH[:OFFSET[:LENGTH]]")]
    space: PathBuf,

    /// Other files or devices with its resources, in the same form
    resources: Vec<PathBuf>,
}

const EXAMPLES: &str = "\
Examples:
  hylock convert --to hylock /dev/mapper/vg-lvmlock
  hylock convert --to sanlock leases/__LIBVIRT__DISKS__ leases/*";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Daemon {
    Hylock,
    Sanlock,
}

pub fn main(Arguments { to, space, resources }: Arguments) -> anyhow::Result<ExitCode> {
    let to = match to {
        Daemon::Hylock => Format::Hylock,
        Daemon::Sanlock => Format::Sanlock,
    };
    let others: Vec<_> = resources.iter().map(|it| Extent::parse(it)).collect();
    let Converted { name, has_changed, resources, strangers } =
        hylock_convert::convert(&Extent::parse(&space), &others, to, &mut Display::default())?;
    let all =
        format!("the lockspace \"{}\" and {}", escaped(&*name), counted(resources, "resource"));
    let mut out = output::stdout();
    match has_changed {
        true => writeln!(out, "Converted {all} to {to}'s format")?,
        false => writeln!(out, "Nothing to convert: {all} have {to}'s format already")?,
    }
    if strangers > 0 {
        writeln!(out, "Left {} of other lockspaces alone", counted(strangers, "area"))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Default)]
struct Display {
    bar: Option<ProgressBar>,
}

impl World for Display {
    fn show(&mut self, step: Step) {
        let (done, total, template) = match step {
            Step::Watching { silent, needed } => {
                if silent.is_zero() {
                    let needed = duration::rough(needed);
                    exit::say(format_args!(
                        "watching for {needed}, to be sure that no host is left"
                    ));
                }
                (silent.as_millis() as u64, needed.as_millis() as u64, "watching [{bar:30}]")
            }
            Step::Rewriting { done, total } => {
                (done as u64, total as u64, "converting [{bar:30}] {pos} of {len}, {eta} left")
            }
        };
        if done == 0 {
            self.bar = None;
        }
        self.bar.get_or_insert_with(|| progress::bar(total, template)).set_position(done);
    }
}
