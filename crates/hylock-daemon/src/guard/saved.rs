//! The guard's side of a reload. The running guard carries on through the exec, and the new program
//! then replaces it as it would a frozen one.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use hylock::guard::Board;
use hylock_core::Tenure;
use hylock_sys::handover::{Fd, Incoming, Outgoing};
use serde::{Deserialize, Serialize};

use super::ledger::{Entry, Ledger};
use super::notes::Charge;
use super::watchdog::{Device, Ladder};
use super::{Guard, Tie};
use crate::config::Watchdog;

/// A [`Guard`], for the next program.
#[derive(Debug, Serialize, Deserialize)]
pub struct Saved {
    seats: Fd,
    notebook: Fd,
    watchdog: Option<(Fd, Ladder)>,
    hosts: Vec<SavedHost>,
}

#[derive(Debug, Serialize, Deserialize)]
struct SavedHost {
    charge: Charge,
    board: Fd,
    disk: Fd,
    tenure: Option<(Tenure, Option<Fd>)>,
}

impl Guard {
    /// Lets a guard that is being started take up its duty, so that an exec does not strand it.
    pub fn await_briefing(&self, patience: Duration) {
        let is_behind = |ledger: &mut Ledger| ledger.heard < ledger.version;
        drop(self.0.heard.wait_timeout_while(self.0.ledger(), patience, is_behind));
    }

    /// No host may begin, try a door or end between this and the exec.
    pub fn save(&self, outgoing: &mut Outgoing) -> Saved {
        let ledger = self.0.ledger();
        let seats = outgoing.carry(&self.0.seats_file);
        let notebook = outgoing.carry(&self.0.notebook);
        let watchdog =
            ledger.device.as_ref().map(|it| (outgoing.carry(&it.file), it.ladder.clone()));
        let host = |Entry { charge, board, disk, tenure }: &Entry| SavedHost {
            charge: *charge,
            board: outgoing.carry(board),
            disk: outgoing.carry(disk),
            tenure: tenure
                .as_ref()
                .map(|(it, record)| (*it, record.as_ref().map(|fd| outgoing.carry(fd)))),
        };
        Saved { seats, notebook, watchdog, hosts: ledger.hosts.values().map(host).collect() }
    }

    /// Also gives the tie of each host. Seats stay as they were.
    pub fn resume(
        saved: Saved,
        incoming: &mut Incoming,
        watchdog: &Watchdog,
    ) -> io::Result<(Guard, Vec<Arc<Tie>>)> {
        let mut ledger = Ledger::new(match saved.watchdog {
            Some((file, ladder)) => Some(Device { file: incoming.take(file)?, ladder }),
            None => None,
        });
        let mut boards = Vec::new();
        for SavedHost { charge, board, disk, tenure } in saved.hosts {
            let mut take = |fd| incoming.take::<OwnedFd>(fd).map(Arc::new);
            let (board, disk) = (take(board)?, take(disk)?);
            let tenure = match tenure {
                Some((tenure, record)) => Some((tenure, record.map(take).transpose()?)),
                None => None,
            };
            boards.push((charge, Board::map(board.as_fd())?));
            ledger.hosts.insert(charge.id, Entry { charge, board, disk, tenure });
        }
        let (seats, notebook) = (incoming.take(saved.seats)?, incoming.take(saved.notebook)?);
        let guard = Guard::with(watchdog, seats, notebook, ledger)?;
        let tie = |(charge, board)| Arc::new(Tie::new(guard.clone(), charge, board));
        let ties = boards.into_iter().map(tie).collect();
        Ok((guard, ties))
    }
}
