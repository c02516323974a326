//! What operators have: the configuration, `top`, `watch`, metrics, the log and systemd's notices.

#[path = "../common/mod.rs"]
mod common;
mod config;
mod demo;
mod frozen;
mod log;
mod metrics;
mod support;
mod systemd;
mod top;
mod watch;
