//! Watching every host of this process, as the daemon's operators do.
//!
//! Like the log, there is one observer for the process. Without one, nothing here runs but the
//! counting.

mod histogram;
mod vitals;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use hylock_core::LockNews;

pub(crate) use histogram::LiveHistogram;
pub use histogram::{BOUNDS, Histogram};
pub(crate) use vitals::Meters;
pub use vitals::{Membership, PeerVitals, Vitals, WAITERS_LISTED_MAX, WaiterVitals};

use crate::disk::Identity;
use crate::latch::locked;
use crate::node::{Node, Site};

/// Which lockspace something happened in.
#[derive(Debug)]
pub struct Origin {
    /// For display.
    pub path: PathBuf,
    /// Its file or device, which decides who may know.
    pub identity: Identity,
}

/// Something that happened.
#[derive(Clone, Debug)]
pub enum News {
    /// To a lock, with the name of the host that it went to, if it went to one.
    Lock(Box<LockNews>, Option<String>),
    /// To the host: one word for its kind, and the log's line.
    Incident(&'static str, String),
}

/// Its methods run under a node's mutex, so they must not block.
pub trait Observer: Send + Sync {
    /// Whether to make news of the locks of `origin`. Call [`reconsider`] when that changes.
    fn is_watching(&self, origin: &Origin) -> bool;

    /// Takes news. That of incidents comes whether it is watching or not.
    fn hear(&self, origin: &Arc<Origin>, news: News);
}

static OBSERVER: OnceLock<Arc<dyn Observer>> = OnceLock::new();
static SITES: Mutex<Vec<Enrolled>> = Mutex::new(Vec::new());

/// An open lockspace, and its hosts: one that has lapsed may linger beside its successor.
#[derive(Clone)]
struct Enrolled {
    site: Weak<Site>,
    nodes: Vec<Weak<Node>>,
}

/// Has `observer` follow the hosts that start from now on. Only the first call counts.
pub fn install(observer: Arc<dyn Observer>) {
    OBSERVER.get_or_init(|| observer);
}

/// Asks the observer again which lockspaces it watches.
pub fn reconsider() {
    let sites = locked(&SITES).clone();
    let nodes = sites.iter().flat_map(|it| &it.nodes).filter_map(Weak::upgrade);
    nodes.for_each(|node| node.reconsider_watching());
}

/// How each open lockspace is doing, oldest first. It does no I/O.
pub fn vitals() -> Vec<Vitals> {
    let of = |it: &Enrolled| {
        let membership = it.nodes.iter().find_map(|node| node.upgrade()?.membership());
        Some(Vitals::of(&*it.site.upgrade()?, membership))
    };
    let sites = locked(&SITES).clone();
    sites.iter().filter_map(of).collect()
}

pub(crate) fn observer() -> Option<&'static dyn Observer> {
    OBSERVER.get().map(|observer| &**observer)
}

pub(crate) fn enrol(site: &Arc<Site>, node: &Arc<Node>) {
    if observer().is_none() {
        return;
    }
    let (mut sites, site, node) = (locked(&SITES), Arc::downgrade(site), Arc::downgrade(node));
    sites.retain(|it| it.site.strong_count() > 0);
    match sites.iter_mut().find(|it| it.site.ptr_eq(&site)) {
        Some(Enrolled { nodes, .. }) => {
            nodes.retain(|it| it.strong_count() > 0);
            nodes.push(node);
        }
        None => sites.push(Enrolled { site, nodes: vec![node] }),
    }
}
