//! Here every `Space` is a host of its own. The program's tests run many of the same tests with a
//! daemon for each machine, by putting another module in this one's place.

use std::process::Command;

use hylock::Options;

#[derive(Default)]
pub struct Machines {}

impl Machines {
    pub fn options(&self, own: Options, _name: &str, has_network: bool) -> Options {
        own.no_network(!has_network)
    }

    pub fn have_daemons(&self) -> bool {
        false
    }

    pub fn prepare_child(&self, _: &mut Command) {}
}
