//! What the hosts do in a round. Every system runs this same code.

use anyhow::Result;

use crate::host::Host;

pub struct Workload {
    pub name: &'static str,
    /// How many times longer than usual its rounds are.
    pub stretch: u32,
    /// Called on every host.
    pub run: fn(&mut Host) -> Result<()>,
}

pub const ALL: &[Workload] = &[
    Workload { name: "same", stretch: 1, run: same },
    Workload { name: "turns", stretch: 1, run: turns },
    // By default it outlasts hylock's `keep`, and fills its table.
    Workload { name: "fresh", stretch: 6, run: fresh },
];

/// One host takes one lock again and again.
fn same(host: &mut Host) -> Result<()> {
    if host.index != 0 {
        return host.await_turn().map(drop);
    }
    while !host.is_over() {
        host.cycle(0)?;
    }
    Ok(())
}

/// Two hosts take one lock in strict turns, so every operation changes its owner.
fn turns(host: &mut Host) -> Result<()> {
    if host.index == 0 {
        while !host.is_over() {
            host.cycle(0)?;
            host.pass_turn()?;
            host.await_turn()?;
        }
    } else {
        while host.await_turn()? {
            host.cycle(0)?;
            host.pass_turn()?;
        }
    }
    Ok(())
}

/// One host takes a different free lock each time, and leaves them all free.
fn fresh(host: &mut Host) -> Result<()> {
    if host.index != 0 {
        return host.await_turn().map(drop);
    }
    while !host.is_over() {
        let name = host.fresh_name();
        host.cycle(name)?;
    }
    host.settle()
}
