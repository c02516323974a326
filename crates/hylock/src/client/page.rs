//! The memory in which a daemon's host shows its lease to its clients.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use hylock_core::{Instant, Lapse};
use hylock_sys::Notice;
use hylock_sys::handover::{Fd, Outgoing};

const DEADLINE: usize = 0;
/// Zero, or one more than a [`Lapse`]'s code on the socket.
const LAPSE: usize = 1;

/// The host's end, which alone can write.
#[derive(Debug)]
pub struct LeasePage(Notice<2>);

impl LeasePage {
    /// One that shows a lease that has not begun.
    pub fn new() -> io::Result<LeasePage> {
        Notice::new(c"hylock-lease").map(LeasePage)
    }

    pub(crate) fn save(&self, outgoing: &mut Outgoing) -> Fd {
        outgoing.carry(self.0.writable())
    }

    pub(crate) fn restore(writable: OwnedFd) -> io::Result<LeasePage> {
        Notice::from_writable(writable).map(LeasePage)
    }

    pub(crate) fn show_deadline(&self, deadline: Instant) {
        self.0.set(DEADLINE, deadline.0);
    }

    pub(crate) fn show_lapse(&self, why: Lapse) {
        let mut code = [0];
        postcard::to_slice(&why, &mut code).expect("a byte holds it");
        self.0.set(LAPSE, u64::from(code[0]) + 1);
    }
}

impl AsFd for LeasePage {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A client's end.
pub(super) struct LeaseView(hylock_sys::NoticeView<2>);

impl LeaseView {
    pub fn new(fd: &OwnedFd) -> io::Result<LeaseView> {
        hylock_sys::NoticeView::new(fd.as_fd()).map(LeaseView)
    }

    pub fn deadline(&self) -> Instant {
        Instant(self.0.get(DEADLINE))
    }

    /// Why holders must stop, if they must at `now`.
    #[inline]
    pub fn lapse(&self, now: Instant) -> Option<Lapse> {
        match self.0.get(LAPSE).checked_sub(1) {
            Some(code) => Some(postcard::from_bytes(&[code as u8]).unwrap_or(Lapse::DaemonLost)),
            None => (now >= self.deadline()).then_some(Lapse::DaemonLost),
        }
    }
}
