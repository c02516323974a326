//! What a host tells its operator.

use std::io;

use hylock_core::{Change, HostId, Lapse, Proof, Report};
use tracing::{info, warn};

use super::Node;
use super::state::Step;
use crate::Error;
use crate::latch::locked;
use crate::observe::News;

/// Something to say. A log can block, so the threads that keep the lease leave it to the keeper.
pub(super) enum Note {
    WaitingForSlot,
    Joined(HostId),
    Left(HostId),
    Lapsed(Lapse),
    /// With its text, made while the roster still had the names.
    Report(Report, String),
    /// These six have the dead host, as [`named`] gives it.
    Replaying(String),
    Replayed(String),
    ReplayDeclined(String),
    ReplayFailed(String, String),
    Fencing(String),
    FenceEnded(String, Result<Proof, Error>),
    AccusationOver(String),
    IoFailed(String),
    Unlinked(Error),
    Unrecorded(io::Error),
}

/// A host as the log shows it. Names need not be unique, so the id stays.
pub(super) fn named(host: HostId, name: &[u8]) -> String {
    format!("{:?} ({host})", String::from_utf8_lossy(name))
}

impl Step<'_> {
    /// Another host may do the breaking, or the accused may come back, and the core reports neither.
    pub(super) fn follow_accused(&mut self) {
        let (node, now) = (self.node, self.now);
        locked(&node.meters().accused).retain(|(host, name)| {
            let outcome = match self.state.host.as_ref().map(|core| core.roster()) {
                Some(roster) if roster.has_ended(*host) => "has ended, and its locks are free",
                Some(roster) if roster.is_online(host.slot, now) => "is back",
                _ => return true,
            };
            self.note(Note::AccusationOver(format!("host {name} {outcome}")));
            false
        });
    }

    pub(super) fn report(&mut self, report: Report) {
        match report {
            Report::Wanted(handle, demand) => return self.wanted(handle, demand),
            Report::Held(request, mode) => return self.peeked(request, mode),
            _ => {}
        }
        let Some(core) = &self.state.host else { return };
        let name = |host: HostId| {
            let heartbeat = core.roster().heartbeat(host.slot);
            heartbeat.filter(|it| it.generation == host.generation).map(|it| it.profile.name)
        };
        let mut advice = String::new();
        match report {
            Report::Lock(news) => {
                let peer = if let Change::HandedTo(host) = news.change { name(host) } else { None };
                let peer = peer.map(|name| String::from_utf8_lossy(&name).into());
                return self.node.publish(|| News::Lock(news, peer));
            }
            Report::RidingThrough => {
                self.node.meters().stalls.add_one();
                if let Some(it) = core.condition() {
                    let left = it.pulsed_at + self.node.site.timings().ride_through - self.now;
                    advice = format!(" for up to {left:.0?} more (locks held: {})", it.holds);
                }
            }
            Report::RodeThrough(_) => advice = "; no lock was lost".into(),
            Report::Accusing(host) if self.node.service.is_some() => {
                let name = named(host, &name(host).unwrap_or_default());
                locked(&self.node.meters().accused).push((host, name));
            }
            Report::Cleared(host) => {
                self.node.meters().takeovers.add_one();
                locked(&self.node.meters().accused).retain(|it| it.0 != host);
            }
            _ => {}
        }
        let text =
            report.describe(|host| name(host).map_or(host.to_string(), |it| named(host, &it)));
        self.note(Note::Report(report, text + &advice));
    }
}

impl Note {
    /// What `hylock watch` calls it.
    fn kind(&self) -> &'static str {
        match self {
            Note::Joined(_) => "joined",
            Note::Left(_) => "left",
            Note::Lapsed(_) => "lapse",
            Note::IoFailed(_) => "io_error",
            Note::Report(Report::RidingThrough, _) => "stall",
            Note::Report(Report::RodeThrough(_), _) => "stall_over",
            Note::Report(Report::Accusing(_), _) => "accusing",
            Note::Report(Report::Breaking(_), _) => "breaking",
            Note::Report(Report::Cleared(_), _) => "takeover",
            Note::Report(Report::Switched(_) | Report::PeerSwitched(..), _) => "overload",
            Note::Report(Report::Witnesses(_), _) => "witnesses",
            Note::Report(Report::CannotReplay(_), _)
            | Note::Replaying(_)
            | Note::Replayed(_)
            | Note::ReplayDeclined(_)
            | Note::ReplayFailed(..) => "replay",
            _ => "notice",
        }
    }
}

impl Node {
    pub(super) fn say(&self, note: Note) {
        let (settings, kind) = (&self.site.settings, note.kind());
        let space = &settings.path;
        let tell = |text: String| self.publish(|| News::Incident(kind, text));
        let inform = |text: String| {
            info!(?space, "{text}");
            tell(text);
        };
        let warn = |text: String| {
            warn!(?space, "{text}");
            tell(text);
        };
        // Whoever was warned of an incident needs to hear of its end.
        let conclude = |text| if self.service.is_some() { warn(text) } else { inform(text) };
        match note {
            Note::WaitingForSlot => {
                inform("every slot is taken; waiting for a host to leave".into());
                settings.on_waiting_for_slot.iter().for_each(|notify| notify());
            }
            Note::Joined(host)
                if self.site.counters.joins.get() > 1 && self.meters().lapses.get() > 0 =>
            {
                conclude(format!("joined again, as host {}", named(host, &settings.host)));
            }
            Note::Joined(host) => inform(format!("joined as host {}", named(host, &settings.host))),
            Note::Left(host) if self.lost.get().is_some() => {
                inform(format!("every holder of host {host} is gone"));
            }
            Note::Left(host) => inform(format!("left, as host {host}")),
            Note::Lapsed(why) if self.service.is_some() => {
                warn(format!("the lease is over: {why}; every lock of this host is lost"));
            }
            Note::Lapsed(why) => warn(format!("the lease is over: {why}")),
            Note::Report(report, text) => match report {
                Report::RidingThrough
                | Report::RodeThrough(_)
                | Report::Accusing(_)
                | Report::Mending(_)
                | Report::WentBack(_)
                | Report::Illegible(_)
                | Report::Estranged(_)
                | Report::FolderCopied(_)
                | Report::CannotFence(..)
                | Report::BreakingReservation
                | Report::CannotReplay(_) => warn(text),
                Report::Breaking(_) | Report::Cleared(_) => conclude(text),
                _ => inform(text),
            },
            Note::Replaying(host) => inform(format!("replaying the journal of host {host}")),
            Note::Replayed(host) => inform(format!("replayed the journal of host {host}")),
            Note::ReplayDeclined(host) => {
                inform(format!("leaving the journal of host {host} for later"));
            }
            Note::ReplayFailed(host, cause) => warn(format!(
                "cannot replay the journal of host {host}, so its locks stay taken until another \
                 try succeeds: {cause}"
            )),
            Note::Fencing(host) => warn(format!("fencing host {host}")),
            Note::FenceEnded(host, Ok(Proof::CutOff)) => conclude(format!("cut host {host} off")),
            Note::FenceEnded(host, Ok(Proof::PoweredOff)) => {
                conclude(format!("powered host {host} off"))
            }
            Note::FenceEnded(host, Err(error)) => warn(format!(
                "host {host} is not fenced, so its locks stay taken until another try succeeds: \
                 {error}"
            )),
            Note::AccusationOver(text) => warn(text),
            Note::IoFailed(failure) => warn(failure),
            Note::Unlinked(error) => warn(format!("doing without the network: {error}")),
            Note::Unrecorded(error) => warn(format!(
                "cannot write to the state folder ({error}), so after a crash of this machine its \
                 slot will need `hylock forget`"
            )),
        }
    }
}
