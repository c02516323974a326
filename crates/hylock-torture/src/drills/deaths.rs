//! Machines that die or are cut off, and whose locks must pass on. The checker sees to it that no
//! hold overlaps its heir's, and that each heir is told of the death.

use anyhow::{Context, Result, ensure};

use super::scene::{LONGEST_TAKEOVER, MACHINES, Scene};
use crate::record::{Time, now};
use crate::wait;

pub fn vanish(scene: &mut Scene) -> Result<String> {
    scene.populate()?;
    scene.covet(1, 0)?;
    let vanished = scene.vanish(0..1)?;
    let took = scene.takeover(0..1)? - vanished;
    Ok(format!("{}; {}", scene.target("takeover", took, 17)?, scene.undisturbed(1..3)?))
}

pub fn survivor(scene: &mut Scene) -> Result<String> {
    scene.populate()?;
    (1..3).try_for_each(|machine| scene.covet(0, machine))?;
    let vanished = scene.vanish(1..3)?;
    let took = scene.takeover(1..3)? - vanished;
    Ok(format!("{}; {}", scene.target("all 4 locks taken", took, 130)?, scene.undisturbed(0..1)?))
}

pub fn restart(scene: &mut Scene) -> Result<String> {
    scene.populate()?;
    let vanished = scene.vanish(MACHINES)?;
    for machine in &mut scene.rig.machines {
        machine.disk.set_stalled(false)?;
        machine.programs.clear();
    }
    scene.rig.cut(|_, _| false)?;
    for machine in MACHINES {
        scene.rig.start(machine, "new-host", &["host"])?;
        scene.covet(machine, (machine + 1) % MACHINES.len())?;
    }
    let restarted = format!("restarted after {:.1?}", now() - vanished);
    let took = scene.takeover(MACHINES)? - vanished;
    let taken = scene.target("all 6 locks taken", took, 130).context(restarted.clone())?;
    Ok(format!("{restarted}; {taken}"))
}

pub fn isolation(scene: &mut Scene) -> Result<String> {
    scene.populate()?;
    scene.covet(1, 0)?;
    let isolated = now();
    scene.silence(0..1)?;
    let [host, run] = scene.locks_of(0);
    wait::until("a takeover", LONGEST_TAKEOVER, || {
        let history = scene.rig.read()?;
        Ok([&host, &run].iter().any(|lock| history.holds_of(lock).len() > 1))
    })?;
    let commands = scene.rig.machines[0].programs[1].group.find(&["torture-work"])?;
    ensure!(commands.is_empty(), "the command still ran after a takeover");
    ensure!(scene.grant(&host, 0)?.is_lost, "the library's holder was not told of its loss");

    let first_heir = Time::min(scene.grant(&host, 1)?.from, scene.grant(&run, 1)?.from);
    let others = scene.undisturbed(1..3)?;
    let [host, run] = [scene.grant(&host, 0)?.to, scene.grant(&run, 0)?.to];
    ensure!(host.max(run) < first_heir, "a holder worked on after a takeover");
    let [host, run, heir] = [host, run, first_heir].map(|at| at.saturating_sub(isolated));
    Ok(format!(
        "the library's holder stopped after {host:.1?}, a command that ignores SIGTERM after \
         {run:.1?}, first takeover after {heir:.1?}; elsewhere {others}"
    ))
}
