//! Tests in emulated machines. They test the `hylock` that was built beside them, so run them with
//! `cargo test --workspace -- --ignored`, or after `cargo build`.

mod homes;
mod rig;
mod scsi;
mod watchdog;
