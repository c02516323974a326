//! Gives a slot back on an operator's word.

use crate::format::{
    Admission, Damage, Heartbeat, Knock, Layout, Release, SlotState, Stage, Verdict,
};
use crate::{Io, Slot};

/// The writes that make `slot` usable again, given a fresh [`Layout::survey`]: none if it is.
///
/// The caller vouches that the slot's host has no holders, and that no host, guard, joiner or
/// other `forget` still writes there. Issue each write once, in order. A door opened twice could
/// let two hosts in.
pub fn forget(layout: &Layout, slot: Slot, survey: &[u8]) -> Result<Vec<Io>, Damage> {
    let read = (layout.start(), survey);
    let Heartbeat { owner, generation, state, ceiling, profile, .. } =
        Heartbeat::decode(layout, slot, read)?;
    let mut writes = Vec::new();
    if !Admission::decode(layout, slot, Knock::Y, read).is_ok_and(|door| door.owner == owner) {
        writes.push(Admission { owner, generation }.write(layout, slot, Knock::Y));
    }
    let needs_verdict = match state {
        SlotState::Clear => false,
        SlotState::Stopped => !profile.journal.is_empty(),
        SlotState::InUse => true,
    };
    let verdict = Verdict { generation, stage: Stage::Clear, release: Release::Forgotten, ceiling };
    if needs_verdict && !Verdict::decode(layout, slot, read).is_ok_and(|found| found >= verdict) {
        writes.push(verdict.write(layout, slot));
    }
    Ok(writes)
}
