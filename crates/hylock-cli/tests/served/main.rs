//! The library as the daemon's client: its own tests again, and then what only a daemon does.

#[path = "../../../hylock/tests/library"]
mod library {
    pub mod bad_input;
    pub mod conversions;
    pub mod costs;
    pub mod demands;
    pub mod exclusion;
    pub mod loss;
    pub mod opening;
    pub mod peers;
    pub mod processes;
    #[allow(dead_code, reason = "the library's other tests use the rest")]
    pub mod rig;
    pub mod storage;
    pub mod values;
    pub mod waiting;
}

mod bad_clients;
mod clients;
mod limits;
mod lockspaces;
mod machines;
mod raw;

use library::rig;
