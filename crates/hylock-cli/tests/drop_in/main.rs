//! hylock in sanlock's place, with Debian's unchanged sanlock and its client library beside it.

#[path = "../common/mod.rs"]
mod common;

mod differential;
mod lockstep;
mod moving;
mod python;
mod random;
mod site;
