//! A machine with half a core and little memory, which hogs then saturate.
//!
//! Its `/proc/pressure` is that of its own cgroup, as in a container. So its hosts read the
//! kernel's real figures for the hogs, and not for whatever else runs here.

use std::fs;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::scene::{MACHINES, Scene};
use crate::record::{Time, now};
use crate::rig::{Group, PATIENCE};
use crate::wait;

const THRESHOLDS: &str = "cpu>50,memory>1,io>5";
const MEMORY_BYTES: u64 = 64 << 20;
const SIGNALS: [&str; 3] = ["cpu", "memory", "io"];
const HOST: &str = "a-host";

pub fn saturate(scene: &mut Scene) -> Result<String> {
    confine(scene)?;
    scene.populate()?;
    scene.covet(1, 0)?;
    let calm = now();
    wait::sleep(scene.span(30, 3))?;
    let from = now();
    ensure!(switches(scene)? == 0, "it was overloaded with no hog");
    start_hogs(scene)?;
    wait::until("overload", PATIENCE, || Ok(switches(scene)? > 0))
        .with_context(|| pressures(scene).unwrap_or_default())?;
    let overloaded = now();
    wait::sleep(scene.span(600, 8))?;
    let (to, pressures, switches) = (now(), pressures(scene)?, switches(scene)?);
    scene.rig.machines[0].programs.truncate(2);

    let holders = scene.undisturbed(MACHINES)?;
    let (before, during) = (pulses(scene, calm..from)?, pulses(scene, overloaded..to)?);
    let rate = |count: u64, span: Time| count as f64 * 60.0 / span.as_secs_f64();
    let (usual, spared) = (rate(before, from - calm), rate(during, to - overloaded));
    let fall = 100.0 * (1.0 - spared / usual);
    let mut figures = format!(
        "{holders}; overloaded {:.1?} after the hogs began ({pressures} against {THRESHOLDS}; \
         {switches} switch to overload); {before} pulses in the {:.0?} before and {during} in the \
         {:.0?} after, {usual:.1} and {spared:.1} a minute, a fall of {fall:.1}%",
        overloaded - from,
        from - calm,
        to - overloaded,
    );
    // At short timings, the pulses that ride-through needs are alone more than a tenth.
    ensure!(fall >= if scene.is_short { 50.0 } else { 90.0 }, "too many pulses: {figures}");
    if !scene.is_short {
        wait::until("the return to the disk", PATIENCE * 2, || {
            let log = scene.log(HOST)?;
            Ok(log.rfind("usual beat, by disk") > log.rfind("this host is overloaded"))
        })
        .context(figures.clone())?;
        figures += &format!("; back on the disk {:.0?} after the hogs ended", now() - to);
    }
    Ok(figures)
}

fn confine(scene: &mut Scene) -> Result<()> {
    let cpu = Group::new(Some("cpu"), &scene.rig.name)?;
    cpu.set("cpu.cfs_period_us", 100_000)?;
    cpu.set("cpu.cfs_quota_us", 50_000)?;
    let memory = Group::new(Some("memory"), &scene.rig.name)?;
    memory.set("memory.limit_in_bytes", MEMORY_BYTES)?;
    let machine = &mut scene.rig.machines[0];
    machine.limits = vec![cpu, memory];
    // What the disk's hog costs them comes out of the same half core.
    machine.disk.servers().try_for_each(|pid| machine.limits[0].set("cgroup.procs", pid))?;

    let mount = r#"for it in cpu memory io; do mount --bind "$0/$it.pressure" /proc/pressure/$it
                   done; exec env "$@""#;
    machine.wrapper = ["unshare", "--mount", "sh", "-ec", mount].map(Into::into).into();
    machine.wrapper.push(machine.group.file("").into());
    machine.wrapper.push(format!("HYLOCK_OVERLOAD={THRESHOLDS}").into());
    Ok(())
}

fn start_hogs(scene: &mut Scene) -> Result<()> {
    // A file in memory could not be reclaimed, and /var/tmp is on a disk.
    let memory = ["hog", "memory", "/var/tmp", &(MEMORY_BYTES * 2).to_string()];
    let (cpu, disk) = (["hog", "cpu"], ["hog", "disk"]);
    for (index, words) in [&cpu[..], &cpu, &cpu, &memory, &disk, &disk].into_iter().enumerate() {
        scene.rig.start(0, &format!("hog{index}"), words)?;
    }
    Ok(())
}

fn switches(scene: &Scene) -> Result<usize> {
    Ok(scene.log(HOST)?.matches("this host is overloaded").count())
}

fn pressures(scene: &Scene) -> Result<String> {
    let read = |signal| {
        let text =
            fs::read_to_string(scene.rig.machines[0].group.file(&format!("{signal}.pressure")))?;
        let average = text.split([' ', '=']).nth(2).context("no average")?;
        Ok(format!("{signal} {average}%"))
    };
    Ok(SIGNALS.map(read).into_iter().collect::<Result<Vec<_>>>()?.join(", "))
}

/// By the library host's own count.
fn pulses(scene: &Scene, span: Range<Time>) -> Result<u64> {
    let counts = scene.rig.history.pulses.get(HOST).context("the host wrote no counts")?;
    let by = |time| counts.iter().find(|it| it.0 >= time).context("the host's counts stop early");
    Ok(by(span.end)?.1 - by(span.start)?.1)
}
