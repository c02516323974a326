//! `hylock daemon --sanlock`, spoken to as sanlock's library does. It needs neither that nor root.

#[path = "../common/mod.rs"]
mod common;

mod areas;
mod bad_clients;
mod failures;
mod leases;
mod lockspaces;
mod reloads;
mod support;
