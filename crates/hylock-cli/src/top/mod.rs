//! `hylock top`.

mod board;
mod readers;
mod screen;
mod table;

use std::io::{self, IsTerminal};
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use hylock_daemon::observatory::Lookout;
use hylock_sys::signal::SignalFd;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::{cursor, execute};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Signal;

use crate::duration;
use crate::exit::Usage;
use crate::host_options::HostOptions;
use crate::lookout::{self, Proofs};
use board::Board;
use readers::Readers;

/// How soon a new reading is shown: at first, when the screen is empty, and from then on.
const FIRST_TICK: Duration = Duration::from_millis(2);
const TICK: Duration = Duration::from_millis(200);

/// Show hosts, lease margins, holders, waiters and hand-off rates, live
///
/// It reads the disk, so it works from any machine that can. Where a daemon runs, it also shows
/// that host's exact lease, its grants by path and every one of its waiters.
#[derive(clap::Args)]
pub struct Arguments {
    /// The lockspaces; Tab goes from one to the next [default: all of the daemon's]
    #[arg(value_name = "SPACE")]
    spaces: Vec<PathBuf>,

    /// The time between readings
    #[arg(short = 'd', long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Duration,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let is_sensible = |it: &Duration| (100..=3_600_000).contains(&it.as_millis());
    Some(duration::parse(text)?).filter(is_sensible).ok_or("expected 100ms to 1h")
}

pub fn main(
    Arguments { spaces, interval }: Arguments,
    host: &HostOptions,
) -> anyhow::Result<ExitCode> {
    Proofs::open(&spaces)?;
    let sockets = host.daemon_sockets();
    let spaces = if spaces.is_empty() { daemons_spaces(&sockets)? } else { spaces };
    if !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        let help = "in a script, use `hylock status --json` or `hylock watch --json`";
        return Err(Usage { cause: "top needs a terminal", help }.into());
    }
    // crossterm overlooks a key that comes together with this signal. Each drawing finds the size.
    SignalFd::divert(&[Signal::WINCH])?;
    end_when_told()?;
    let outcome = ratatui::try_init().and_then(|terminal| {
        // Its drop would report a terminal that has hung up on that terminal, with a panic.
        show(&mut ManuallyDrop::new(terminal), &spaces, &sockets, interval)
    });
    restore();
    Ok(outcome.map(|()| ExitCode::SUCCESS)?)
}

/// Ends the program on a signal or a hang-up. That takes a thread, since the wait for a key spins
/// for ever on a terminal that has gone.
fn end_when_told() -> io::Result<()> {
    let (signals, mask) =
        SignalFd::divert(&[Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT])?;
    let wait = move || {
        let stdin = io::stdin();
        let mut both = [PollFd::new(&signals, PollFlags::IN), PollFd::new(&stdin, PollFlags::HUP)];
        let _ = rustix::io::retry_on_intr(|| poll(&mut both, None));
        // Nothing more is drawn.
        let _stdout = io::stdout().lock();
        restore();
        mask.restore();
        std::process::exit(0);
    };
    std::thread::Builder::new().spawn(wait).map(drop)
}

fn restore() {
    let _ = ratatui::try_restore();
    let _ = execute!(io::stdout(), cursor::Show);
}

fn daemons_spaces(sockets: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    for socket in sockets {
        match Lookout::snapshot(socket, &[]) {
            Ok(snapshot) if snapshot.spaces.is_empty() => {
                let cause = "the daemon has no lockspace open";
                return Err(Usage { cause, help: "name one: hylock top SPACE" }.into());
            }
            Ok(snapshot) => {
                let mut paths: Vec<PathBuf> =
                    snapshot.spaces.into_iter().map(|it| it.path.into()).collect();
                paths.sort();
                paths.dedup();
                return Ok(paths);
            }
            Err(error) if lookout::is_absence(&error) => {}
            Err(error) => return Err(lookout::daemon_failed(socket, error)),
        }
    }
    Err(lookout::no_daemon())
}

fn show(
    terminal: &mut DefaultTerminal,
    spaces: &[PathBuf],
    sockets: &[PathBuf],
    interval: Duration,
) -> io::Result<()> {
    let mut shown = 0;
    loop {
        let readers = Readers::start(&spaces[shown], sockets, interval)?;
        let mut board = Board::new(&spaces[shown], (shown, spaces.len()), interval);
        let began = Instant::now();
        let step = loop {
            readers.arrivals().for_each(|reading| board.take(reading));
            terminal.draw(|frame| screen::draw(frame, &mut board))?;
            if event::poll((began.elapsed() / 4).clamp(FIRST_TICK, TICK))?
                && let Event::Key(key) = event::read()?
            {
                match press(&mut board, key) {
                    Wish::Quit => return Ok(()),
                    Wish::Next if spaces.len() > 1 => break 1,
                    Wish::Previous if spaces.len() > 1 => break spaces.len() - 1,
                    Wish::Redraw => terminal.clear()?,
                    _ => {}
                }
            }
        };
        shown = (shown + step) % spaces.len();
    }
}

enum Wish {
    Stay,
    Quit,
    Next,
    Previous,
    Redraw,
}

fn press(board: &mut Board, key: KeyEvent) -> Wish {
    let has_control = key.modifiers.contains(KeyModifiers::CONTROL);
    let page = board.page as isize;
    match key.code {
        KeyCode::Char('c') if has_control => return Wish::Quit,
        KeyCode::Char('l') if has_control => return Wish::Redraw,
        KeyCode::Char(_) if has_control => {}
        KeyCode::Char(typed) if board.is_typing => board.edit_filter(|it| it.push(typed)),
        KeyCode::Backspace if board.is_typing => board.edit_filter(|it| _ = it.pop()),
        KeyCode::Enter => board.is_typing = false,
        KeyCode::Esc => {
            board.is_typing = false;
            board.edit_filter(String::clear);
        }
        KeyCode::Char('q') => return Wish::Quit,
        KeyCode::Char('/') => board.is_typing = true,
        KeyCode::Char('h') => (board.shows_only_hosts, board.scroll) = (!board.shows_only_hosts, 0),
        KeyCode::Tab => return Wish::Next,
        KeyCode::BackTab => return Wish::Previous,
        KeyCode::Up | KeyCode::Char('k') => board.scroll_by(-1),
        KeyCode::Down | KeyCode::Char('j') => board.scroll_by(1),
        KeyCode::PageUp => board.scroll_by(-page),
        KeyCode::PageDown | KeyCode::Char(' ') => board.scroll_by(page),
        KeyCode::Home | KeyCode::Char('g') => board.scroll_by(isize::MIN),
        KeyCode::End | KeyCode::Char('G') => board.scroll_by(isize::MAX),
        _ => {}
    }
    Wish::Stay
}
