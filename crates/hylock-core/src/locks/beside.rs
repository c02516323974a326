//! Rows beside resources come and go: each is dropped once the disk shows no claim of this host.

use super::Table;
use crate::context::Context;
use crate::format::RowLayout;
use crate::{Action, Instant};

impl Table {
    pub fn attach(&mut self, cx: &mut Context, name: &[u8], row: RowLayout) -> Option<u32> {
        let kept_until = cx.now + cx.timings.keep + cx.timings.beat / 10;
        let number = cx.attachments.add(name, cx.layout.share_of(row, cx.me.slot)?, kept_until)?;
        self.in_row(cx, number, |_, _| {});
        Some(number)
    }

    /// Says whether the row is on its way out, as it is unless it has clients.
    pub fn detach(&mut self, cx: &mut Context, number: u32, is_gone: bool) -> bool {
        let (Some(attachment), Some(row)) =
            (cx.attachments.get_mut(number), self.rows.get(&number))
        else {
            return true;
        };
        attachment.is_gone |= is_gone;
        if row.has_clients() {
            return false;
        }
        attachment.kept_until = cx.now;
        self.in_row(cx, number, |row, _| row.withdraw_idle());
        true
    }

    /// Drops the row if it is spent, and otherwise says when it may be.
    pub(super) fn detach_if_spent(&mut self, cx: &mut Context, number: u32) -> Option<Instant> {
        let (attachment, row) = (cx.attachments.get(number)?, &self.rows[&number]);
        // A leaver's claims are void once it has left, so it need not wait for failing storage.
        let is_owed_nothing = (attachment.is_gone || cx.is_leaving) && row.is_failing();
        let is_visited = self.patrol.visit.is_some_and(|visit| visit.row == number);
        if row.has_clients()
            || row.has_io()
            || is_visited
            || !(is_owed_nothing || row.is_withdrawn())
        {
            return None;
        }
        if cx.now < attachment.kept_until && !is_owed_nothing {
            return Some(attachment.kept_until);
        }
        self.timers.remove(&(row.timer, number));
        self.rows.remove(&number);
        self.attentive.remove(&number);
        self.patrol.remove(number);
        cx.attachments.remove(number);
        cx.actions.push_back(Action::Detached(number));
        None
    }
}
