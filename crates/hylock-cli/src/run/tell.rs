//! What `run` says, all of it on stderr: stdout is the command's.

use std::fmt::Display;
use std::time::SystemTime;

use hylock::admin::{self, Claimant};
use hylock::{Lock, clock};

use super::Plan;
use crate::text::escaped;
use crate::{duration, exit};

pub const LEASE_OVER: &str = "this host's lease ran out, as its node or its storage stood still";
pub const NODE_FAILED: &str = "hylock's node failed";
pub const PROCESS_KILLED: &str = "one of hylock's processes was killed";

/// More holders than this are only counted.
const LISTED_MAX: usize = 4;

pub fn verbose(plan: &Plan, message: impl Display) {
    if plan.is_verbose {
        exit::say(message);
    }
}

pub fn waiting_for_slot(plan: &Plan) {
    if plan.explains_waits {
        exit::say(format_args!("waiting for a slot in {:?}: every one is taken", plan.space));
    }
}

pub fn waiting_for_lock(plan: &Plan) {
    if !plan.explains_waits {
        return;
    }
    let (space, lock) = (plan.space.clone(), plan.lock.clone());
    // The read may hang, and must not hold up a timeout. The wait goes on unexplained if it fails.
    let _ = std::thread::Builder::new().spawn(move || {
        let mut holders = admin::holders(&space, &lock).unwrap_or_default();
        let unlisted = holders.len().saturating_sub(LISTED_MAX);
        holders.truncate(LISTED_MAX);
        let mut names: Vec<_> = holders.iter().map(describe).collect();
        names.extend((unlisted > 0).then(|| format!("{unlisted} more")));
        let by = if names.is_empty() { "" } else { ", held by " };
        exit::say(format_args!("waiting for {lock:?}{by}{}", names.join(" and ")));
    });
}

pub fn describe(holder: &Claimant) -> String {
    let mut facts = vec![holder.mode.to_string()];
    let age = holder.since.and_then(|since| SystemTime::now().duration_since(since).ok());
    facts.extend(age.map(|age| format!("for {}", duration::rough(age))));
    facts.extend(holder.pid.map(|pid| format!("pid {pid}: {}", escaped(&holder.label))));
    format!("{} ({})", escaped(&holder.host), facts.join(", "))
}

pub fn granted(plan: &Plan, lock: &Lock) {
    let seconds = (clock::now() - plan.started_at).as_secs_f64();
    let state = if lock.was_abandoned() { ", abandoned by an earlier holder" } else { "" };
    let token = lock.token();
    verbose(plan, format_args!("getting the lock took {seconds:.6} seconds: token {token}{state}"));
    verbose(plan, format_args!("executing {:?}", plan.words[0]));
}

/// Gives the code to exit with.
pub fn not_run(cause: &str) -> u8 {
    exit::say(format_args!("the command did not run: {cause}\nhelp: run it again"));
    exit::OS
}

/// Gives the code to exit with.
pub fn lost(cause: &str) -> u8 {
    exit::say(format_args!(
        "the lock was lost, so the command was ended: {cause}\n\
         help: its work may be unfinished; check that before you run it again"
    ));
    exit::LOST
}
