//! A network that is cut, at default timings for longer than ride-through and grace.

use anyhow::Result;

use super::scene::{MACHINES, Scene};
use crate::record::now;
use crate::wait;

pub fn cut(scene: &mut Scene, is_cut: fn(usize, usize) -> bool) -> Result<String> {
    scene.populate()?;
    scene.churn()?;
    scene.rig.cut(is_cut)?;
    let from = now();
    wait::sleep(scene.span(130, 8))?;
    // Hosts that still hear each other must not keep the lock among themselves.
    scene.await_turns(now())?;
    let to = now();
    scene.rig.cut(|_, _| false)?;
    let holders = scene.undisturbed(MACHINES)?;
    let hand_offs = scene.hand_offs(from..to)?;
    scene.await_turns(now())?;
    Ok(format!("in {:.1?}, {holders}; {hand_offs}, and every host had turns", to - from))
}
