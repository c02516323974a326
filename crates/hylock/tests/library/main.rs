//! The library's promises, on real files with real threads and processes.

mod areas;
mod bad_input;
mod conversions;
mod costs;
mod deaths;
mod demands;
mod exclusion;
mod journals;
mod ledger;
mod loss;
mod machines;
mod mailbox;
mod manual;
mod membership;
mod opening;
mod peers;
mod processes;
mod rig;
mod storage;
mod values;
mod waiting;
