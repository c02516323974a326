//! One chosen fault at a time, each on a rig of its own, with what it must show.

mod clock;
mod cuts;
mod deaths;
mod saturation;
mod scene;
mod stalls;

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use hylock::Timings;

use self::scene::Scene;

/// How many short drills run at once. Their beats are faster, so each costs more.
const SHORT_AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Drill {
    /// One machine's CPU, memory and disk are saturated for 10 minutes
    Saturation,
    /// All machines but one die
    Survivor,
    /// All machines die, and restart
    Restart,
    /// A machine vanishes while its witnesses live
    Vanish,
    /// Every machine's storage stalls for 110 s
    Stall,
    /// The same for 80 s, while one machine of three dies
    StallAndDeath,
    /// No machine hears any other
    CutTotal,
    /// One machine hears the others, but they do not hear it
    CutOneWay,
    /// Two machines do not hear each other, and both hear the third
    CutNonTransitive,
    /// One machine loses storage and network
    Isolation,
    /// Wall clocks jump a day either way
    Clock,
}

#[derive(clap::Args)]
pub struct Drills {
    /// Which to run [default: all]
    names: Vec<Drill>,
    /// Use short timings, and judge only order and counts.
    #[arg(long)]
    short: bool,
}

impl Drills {
    pub fn run(&self, hylock: &Path, records: &Path) -> Result<()> {
        std::fs::create_dir(records).with_context(|| {
            format!("cannot make {records:?}\nhelp: name a folder that does not exist yet")
        })?;
        let is_chosen = |drill: &&Drill| self.names.is_empty() || self.names.contains(drill);
        let chosen: Vec<_> = Drill::value_variants().iter().filter(is_chosen).collect();
        let (queue, passed) = (Mutex::new(chosen.iter()), Mutex::new(0));
        let next = || queue.lock().expect("nothing panics with it").next();
        std::thread::scope(|scope| {
            for _ in 0..if self.short { SHORT_AT_ONCE } else { chosen.len() } {
                scope.spawn(|| {
                    while let Some(drill) = next().filter(|_| !crate::wait::is_interrupted()) {
                        let name = drill.to_possible_value().expect("none is skipped");
                        let name = name.get_name();
                        match drill.run(hylock, &records.join(name), self.short) {
                            Ok(figures) => {
                                println!("pass {name}: {figures}");
                                *passed.lock().expect("nothing panics with it") += 1;
                            }
                            Err(error) => println!("FAIL {name}: {error:#}"),
                        }
                    }
                });
            }
        });
        let failed = chosen.len() - passed.into_inner()?;
        ensure!(failed == 0, "{failed} of {} drills did not pass", chosen.len());
        Ok(())
    }
}

impl Drill {
    fn short_timings(self) -> Timings {
        // Where witnesses should bring the takeover, nothing else can while the drill waits.
        let is_by_witnesses = matches!(self, Drill::Vanish | Drill::Isolation);
        let timings = Timings {
            beat: Duration::from_millis(400),
            lease: Duration::from_secs(4),
            grace: Duration::from_secs(2),
            ride_through: Duration::from_secs(if is_by_witnesses { 3600 } else { 16 }),
            ..Timings::default()
        };
        match self {
            // An answer that is a beat late makes the asker give up its claim after its next turn,
            // and it can stake no other while the storage stalls.
            Drill::Stall => Timings {
                beat: timings.lease / 3,
                ride_through: Duration::from_secs(24),
                ..timings
            },
            _ => timings,
        }
    }

    fn run(self, hylock: &Path, records: &Path, is_short: bool) -> Result<String> {
        let scene = &mut Scene::new(hylock, records, is_short.then(|| self.short_timings()))?;
        let figures = match self {
            Drill::Saturation => saturation::saturate(scene),
            Drill::Survivor => deaths::survivor(scene),
            Drill::Restart => deaths::restart(scene),
            Drill::Vanish => deaths::vanish(scene),
            Drill::Stall => stalls::stall(scene),
            Drill::StallAndDeath => stalls::stall_and_death(scene),
            Drill::CutTotal => cuts::cut(scene, |_, _| true),
            Drill::CutOneWay => cuts::cut(scene, |from, _| from == 0),
            Drill::CutNonTransitive => cuts::cut(scene, |from, to| from != 1 && to != 1),
            Drill::Isolation => deaths::isolation(scene),
            Drill::Clock => clock::jump(scene),
        };
        // A broken rule of safety matters more than a missed target.
        scene.finish()?;
        figures
    }
}
