//! `hylock watch`.

mod disk;
mod lines;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use hylock_daemon::observatory::{Event, Lookout};

use crate::host_options::HostOptions;
use crate::lookout::{self, Proofs};
use crate::output;
use crate::text::without_controls;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

/// Print events as they happen: grants, releases, hand-offs, stalls and takeovers
///
/// With a daemon, it shows all that happens on this machine. With none, or with --no-daemon, it
/// reads the disk, and shows what changes on every host from one look to the next.
#[derive(clap::Args)]
pub struct Arguments {
    /// The lockspaces [default: all of the daemon's]
    #[arg(value_name = "SPACE")]
    spaces: Vec<PathBuf>,

    /// Print a line of JSON for each event, for programs
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { spaces, json }: Arguments, host: &HostOptions) -> anyhow::Result<ExitCode> {
    let proofs = Proofs::open(&spaces)?;
    let mut printer =
        Printer { out: output::stdout(), is_json: json, names_space: spaces.len() != 1 };
    for socket in host.daemon_sockets() {
        match Lookout::watch(&socket, &proofs.descriptors()) {
            Ok(first) => return follow(&socket, &proofs, first, &mut printer),
            Err(error) if lookout::is_absence(&error) => {}
            Err(error) => return Err(lookout::daemon_failed(&socket, error)),
        }
    }
    if spaces.is_empty() {
        return Err(lookout::no_daemon());
    }
    for events in disk::changes(spaces)? {
        printer.print(&events)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Goes on through reloads and restarts, until the output fails.
fn follow(
    socket: &Path,
    proofs: &Proofs,
    (mut lookout, welcome): (Lookout, Event),
    printer: &mut Printer<impl Write>,
) -> anyhow::Result<ExitCode> {
    let mut events = vec![welcome];
    loop {
        if !lookout.has_more() {
            printer.print(&std::mem::take(&mut events))?;
        }
        let cause = match lookout.event() {
            Ok(event) => {
                events.push(event);
                continue;
            }
            Err(error) if error.kind() == io::ErrorKind::TimedOut => "does not answer",
            Err(_) => "has stopped or is reloading",
        };
        let gap = format!("the daemon {cause}; events are missed until it is back");
        events.push(Event::saying("disconnected", gap));
        printer.print(&std::mem::take(&mut events))?;
        lookout = loop {
            std::thread::sleep(RECONNECT_PAUSE);
            if let Ok((lookout, welcome)) = Lookout::watch(socket, &proofs.descriptors()) {
                events.push(welcome);
                break lookout;
            }
        };
    }
}

struct Printer<W> {
    out: W,
    is_json: bool,
    names_space: bool,
}

impl<W: Write> Printer<W> {
    fn print(&mut self, events: &[Event]) -> io::Result<()> {
        for event in events {
            let line = match self.is_json {
                true => without_controls(&serde_json::to_string(event)?),
                false => lines::line(event, self.names_space),
            };
            writeln!(self.out, "{line}")?;
        }
        self.out.flush()
    }
}
