//! The library's promises, on real files with real threads and processes.

mod bad_input;
mod conversions;
mod costs;
mod deaths;
mod exclusion;
mod journals;
mod ledger;
mod loss;
mod membership;
mod peers;
mod rig;
mod storage;
mod values;
mod waiting;
