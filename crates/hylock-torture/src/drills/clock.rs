//! Wall clocks that jump. libfaketime moves them for the hosts alone, never for this machine.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::scene::{MACHINES, Scene};
use crate::record::now;
use crate::rig::PATIENCE;
use crate::wait;

const DAY: f64 = 86_400.0;

/// Each machine's offset in days. The last stays right, so that the others are seen from it.
const OFFSETS: [[i8; 3]; 4] = [[1, 0, 0], [0, -1, 0], [-1, 1, 0], [0, 0, 0]];

/// A killed process leaves libfaketime's files in /dev/shm. So each gets its own, in which the
/// machine's folder is still to be found.
const OWN_SHM: &str = r#"cd "$0"; mount -t tmpfs shm /dev/shm; mkdir -p "$0"
                         mount --no-canonicalize --bind . "$0"; exec "$@""#;

fn offset_file(scene: &Scene, machine: usize) -> PathBuf {
    scene.rig.machines[machine].folder.join("clock")
}

fn set_offset(scene: &Scene, machine: usize, days: i8) -> Result<()> {
    let file = offset_file(scene, machine);
    fs::write(file.with_extension("new"), format!("{days:+}d\n"))?;
    Ok(fs::rename(file.with_extension("new"), file)?)
}

pub fn jump(scene: &mut Scene) -> Result<String> {
    for machine in MACHINES {
        set_offset(scene, machine, 0)?;
        let file = format!("FAKETIME_TIMESTAMP_FILE={}", offset_file(scene, machine).display());
        let folder = scene.rig.machines[machine].folder.display().to_string();
        let preload = "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1";
        let words = ["unshare", "--mount", "sh", "-ec", OWN_SHM, &folder, "env", preload, &file];
        let settings = ["FAKETIME_DONT_FAKE_MONOTONIC=1", "FAKETIME_NO_CACHE=1"];
        scene.rig.machines[machine].wrapper =
            words.iter().chain(&settings).map(Into::into).collect();
    }
    scene.populate()?;
    scene.churn()?;
    MACHINES.into_iter().try_for_each(|it| scene.covet(it, (it + 1) % MACHINES.len()))?;
    let from = now();
    for offsets in OFFSETS {
        MACHINES.into_iter().try_for_each(|it| set_offset(scene, it, offsets[it]))?;
        wait::until("the heartbeats to show the jump", PATIENCE, || {
            wait::sleep(scene.timings.beat)?;
            has_reached_heartbeats(scene, offsets)
        })
        .context("is libfaketime installed?")?;
        wait::sleep(scene.span(20, 1))?;
    }
    let hand_offs = scene.hand_offs(from..now())?;
    let holders = scene.undisturbed(MACHINES)?;
    Ok(format!("each jump showed in the hosts' heartbeats; {holders}; {hand_offs}"))
}

fn has_reached_heartbeats(scene: &Scene, offsets: [i8; 3]) -> Result<bool> {
    let (hosts, true_time) = (scene.hosts(0)?, jiff::Timestamp::now());
    let offset_of = |name: &String| {
        let host = hosts.iter().find(|host| host["name"] == **name)?;
        let written: jiff::Timestamp = host["heartbeat"].as_str()?.parse().ok()?;
        Some((written.duration_since(true_time).as_secs_f64() / DAY).round() as i8)
    };
    let is_reached =
        |it| scene.locks_of(it).iter().all(|name| offset_of(name) == Some(offsets[it]));
    Ok(MACHINES.into_iter().all(is_reached))
}
