//! `hylock reload`, with a real daemon, real clients and a second host.

#[path = "../common/mod.rs"]
mod common;

mod golden;
mod keeping;
mod meanwhile;
mod refusing;
mod scene;
