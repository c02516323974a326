//! What a host tells its operator.

use std::io;

use hylock_core::{HostId, Lapse, Report};
use tracing::{info, warn};

use super::Node;
use super::state::Step;
use crate::Error;

/// Something to say. A log can block, so the threads that keep the lease leave it to the keeper.
pub(super) enum Note {
    WaitingForSlot,
    Joined(HostId),
    Lapsed(Lapse),
    /// With its text, made while the roster still had the names.
    Report(Report, String),
    /// These four have the dead host, as [`named`] gives it.
    Replaying(String),
    Replayed(String),
    ReplayDeclined(String),
    ReplayFailed(String, String),
    IoFailed(String),
    Unlinked(Error),
    Unrecorded(io::Error),
}

/// A host as the log shows it. Names need not be unique, so the id stays.
pub(super) fn named(host: HostId, name: &[u8]) -> String {
    format!("{:?} ({host})", String::from_utf8_lossy(name))
}

impl Step<'_> {
    pub(super) fn report(&mut self, report: Report) {
        if let Report::Wanted(handle, demand) = report {
            return self.wanted(handle, demand);
        }
        let Some(core) = &self.state.host else { return };
        let text = report.describe(|host| match core.roster().heartbeat(host.slot) {
            Some(it) if it.generation == host.generation => named(host, &it.profile.name),
            _ => host.to_string(),
        });
        self.note(Note::Report(report, text));
    }
}

impl Node {
    pub(super) fn say(&self, note: Note) {
        let settings = &self.site.settings;
        let space = &settings.path;
        match note {
            Note::WaitingForSlot => {
                info!(?space, "every slot is taken; waiting for a host to leave");
                settings.on_waiting_for_slot.iter().for_each(|notify| notify());
            }
            Note::Joined(host) => info!(?space, "joined as host {}", named(host, &settings.host)),
            Note::Lapsed(why) => warn!(?space, "the lease is over: {why}"),
            Note::Report(report, text) => match report {
                // Whoever was warned of a stall needs to hear of its end.
                Report::RidingThrough
                | Report::RodeThrough(_)
                | Report::Accusing(_)
                | Report::CannotReplay(_) => warn!(?space, "{text}"),
                _ => info!(?space, "{text}"),
            },
            Note::Replaying(host) => info!(?space, "replaying the journal of host {host}"),
            Note::Replayed(host) => info!(?space, "replayed the journal of host {host}"),
            Note::ReplayDeclined(host) => {
                info!(?space, "leaving the journal of host {host} for later");
            }
            Note::ReplayFailed(host, cause) => warn!(
                ?space,
                "cannot replay the journal of host {host}, so its locks stay taken until another \
                 try succeeds: {cause}"
            ),
            Note::IoFailed(failure) => warn!(?space, "{failure}"),
            Note::Unlinked(error) => warn!(?space, "doing without the network: {error}"),
            Note::Unrecorded(error) => warn!(
                ?space,
                "cannot write to the state folder ({error}), so after a crash of this machine its \
                 slot will need `hylock forget`"
            ),
        }
    }
}
