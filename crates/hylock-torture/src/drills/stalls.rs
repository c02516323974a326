//! Storage that stalls for every machine at once.

use std::ops::Range;

use anyhow::Result;

use super::scene::{MACHINES, Scene};
use crate::record::now;
use crate::wait;

fn set_stalled(scene: &mut Scene, machines: Range<usize>, is_so: bool) -> Result<()> {
    scene.rig.machines[machines].iter_mut().try_for_each(|it| it.disk.set_stalled(is_so))
}

pub fn stall(scene: &mut Scene) -> Result<String> {
    scene.populate()?;
    scene.churn()?;
    // Waiters would take the locks of any host that was wrongly broken.
    MACHINES.into_iter().try_for_each(|it| scene.covet(it, (it + 1) % MACHINES.len()))?;
    // The waiters' claims reach the disk, so that they are not what the hot lock waits behind.
    wait::sleep(scene.timings.beat * 2)?;
    set_stalled(scene, MACHINES, true)?;
    let from = now();
    wait::sleep(scene.span(110, 8))?;
    let to = now();
    set_stalled(scene, MACHINES, false)?;
    let holders = scene.undisturbed(MACHINES)?;
    let hand_offs = scene.hand_offs(from..to)?;
    scene.await_turns(now())?;
    Ok(format!("in {:.1?}, {holders}; {hand_offs}; all hosts live afterwards", to - from))
}

pub fn stall_and_death(scene: &mut Scene) -> Result<String> {
    scene.populate()?;
    scene.covet(0, 2)?;
    let span = scene.span(80, 8);
    set_stalled(scene, MACHINES, true)?;
    let from = now();
    wait::sleep(span / 8)?;
    scene.vanish(2..3)?;
    wait::sleep(span.saturating_sub(now() - from))?;
    let to = now();
    set_stalled(scene, 0..2, false)?;
    let took = scene.takeover(2..3)?.saturating_sub(to);
    Ok(format!(
        "in {:.1?}, {} on the survivors; the dead machine's locks taken {took:.1?} after the stall",
        to - from,
        scene.undisturbed(0..2)?
    ))
}
