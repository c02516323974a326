//! `hylock._native`, on which `python/hylock` builds the package's API.
//!
//! Whatever may wait is a `Call`, which Python then blocks on or awaits. No thread of the
//! library ever takes the GIL, so nothing that Python does can hold up a heartbeat.

#![cfg(feature = "module")]

mod bell;
mod call;
mod errors;
mod lock;
mod space;
mod status;
mod unforked;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::{
        bell::Bell,
        call::Call,
        lock::Lock,
        space::{Space, create, open},
        status::status,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
