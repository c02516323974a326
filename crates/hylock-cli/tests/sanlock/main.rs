//! `hylock daemon --sanlock`, spoken to as sanlock's library does. It needs neither that nor root.

#[path = "../common/mod.rs"]
mod common;

mod areas;
mod bad_clients;
mod leases;
mod lockspaces;
mod losses;
mod reloads;
mod support;
