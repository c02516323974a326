//! Runs a full-screen command until it has drawn something.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::process::{PATIENCE, Process};

pub fn run_until_shown(command: &Command, text: &str) -> Result<()> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut screen = File::from(openpt(flags)?);
    unlockpt(&screen)?;
    tcsetwinsize(&screen, Winsize { ws_row: 50, ws_col: 160, ws_xpixel: 0, ws_ypixel: 0 })?;
    let side = || ioctl_tiocgptpeer(&screen, flags);
    // In a session of its own, so that it does not take the benchmark's terminal for its own.
    let mut session = Command::new("setsid");
    session.arg("--ctty").arg(command.get_program()).args(command.get_args());
    let _process = Process::start(session.stdin(side()?).stdout(side()?))?;
    // Or its copies of the terminal would hide the command's exit.
    drop(session);
    let (mut shown, mut bytes) = (Vec::new(), [0; 4096]);
    while !String::from_utf8_lossy(&shown).contains(text) {
        let ready = poll(&mut [PollFd::new(&screen, PollFlags::IN)], Some(&PATIENCE.try_into()?))?;
        let count = (ready > 0).then(|| screen.read(&mut bytes).ok()).flatten();
        shown.extend(&bytes[..count.with_context(|| format!("it never showed {text:?}"))?]);
    }
    Ok(())
}
