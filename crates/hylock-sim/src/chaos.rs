//! One run made up from a seed: its lockspace, its machines, its workload and its mix of faults.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use hylock_core::format::{Arrangement, Geometry, Primitive};
use hylock_core::{Instant, Load, Proof, Slot, TOKEN_WINDOW, Thresholds, Timings};

use crate::dice::Dice;
use crate::disk::Storage;
use crate::fences::Means;
use crate::mayhem::{FAULTS, Fault, GENTLE_FAULTS};
use crate::network::Weather;
use crate::node::{Life, NodeId};
use crate::rare::Tally;
use crate::workload::Workload;
use crate::world::{MachineId, Notice, Setup, Sim};

pub(crate) const BEAT: Duration = Duration::from_secs(1);

/// The alarm for the next fault. Those below it restart the machine of that number.
const FAULT_ALARM: usize = 1 << 31;

/// What the seed does not decide.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// How many machines, instead of a few.
    pub hosts: Option<usize>,
    /// How many of the last lines of the trace to keep.
    pub trace_lines: usize,
}

/// What a run that passed did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub steps: u64,
    pub grants: u64,
    pub faults: u64,
    pub simulated: Duration,
    pub tally: Tally,
    pub trace: Vec<String>,
}

/// What went wrong in a run.
#[derive(Clone, Debug)]
pub struct Failure {
    pub message: String,
    pub trace: Vec<String>,
}

pub(crate) struct Chaos {
    pub workload: Workload,
    /// Each machine's latest node.
    pub nodes: Vec<NodeId>,
    pub is_healed: bool,
    pub restarting: BTreeSet<MachineId>,
    mix: Vec<Fault>,
    fault_gap: Duration,
    pub faults: u64,
    /// The disk as it once was.
    pub snapshot: Vec<u8>,
}

/// Runs one seed to its end.
pub fn run_seed(seed: u64, options: Options) -> Result<Report, Failure> {
    let mut dice = Dice::new(!seed);
    let machines = options.hosts.unwrap_or_else(|| draw_machines(&mut dice));
    let setup = draw_setup(&mut dice, machines);
    let mut sim =
        Sim::new(if seed % 8 == 7 { with_fixed_slots(setup, &mut dice) } else { setup }, seed);
    if options.trace_lines > 0 {
        sim.keep_trace(options.trace_lines);
    }
    match catch_unwind(AssertUnwindSafe(|| Chaos::run(&mut sim, machines))) {
        Ok(faults) => Ok(Report {
            steps: sim.steps,
            tally: sim.tally,
            grants: sim.checker.grants,
            faults,
            simulated: sim.now - Instant::default(),
            trace: sim.trace(),
        }),
        Err(panic) => {
            let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
            let message = text.or(panic.downcast_ref::<String>().cloned()).unwrap_or_default();
            Err(Failure { message, trace: sim.trace() })
        }
    }
}

/// Nearly every mistake needs only two or three, and those runs are the cheapest.
fn draw_machines(dice: &mut Dice) -> usize {
    match dice.below(100) {
        0 => 5 + dice.below(6),
        1..=4 => 1,
        5..=14 => 4,
        15..=54 => 3,
        _ => 2,
    }
}

/// Short timings and small tables, so that a run soon reaches their ends.
fn draw_setup(dice: &mut Dice, machines: usize) -> Setup {
    let lease = BEAT * dice.pick(&[3, 3, 4, 4, 6, 10]);
    let timings = Timings {
        beat: BEAT,
        lease,
        grace: dice.pick(&[BEAT / 100, BEAT / 2, BEAT * 2]),
        ride_through: lease + BEAT * dice.pick(&[0, 3, 8, 8, 14]),
        keep: dice.pick(&[Duration::ZERO, BEAT / 100, lease, lease]),
        quarantine: None,
    };
    let geometry = Geometry {
        arrangement: Arrangement::Table,
        sector_size: if dice.chance(0.005) { 4096 } else { 512 },
        slots: (machines + if dice.chance(0.05) { 7 } else { dice.pick(&[0, 1, 2, 2]) }) as Slot,
        rows: dice.pick(&[1, 1, 2]),
        cell_sectors: dice.pick(&[1, 2, 2, 3]),
    };
    let primitives = [Primitive::Scsi2, Primitive::Scsi3];
    let primitive = if dice.chance(0.1) { dice.pick(&primitives) } else { Primitive::Stake };
    Setup {
        geometry,
        timings,
        primitive,
        token_window: dice.pick(&[4, 50, TOKEN_WINDOW]),
        ..Setup::default()
    }
}

fn with_fixed_slots(setup: Setup, dice: &mut Dice) -> Setup {
    let slots = (setup.geometry.slots * dice.pick(&[1, 1, 1, 32])).min(4096);
    let geometry = Geometry {
        arrangement: Arrangement::Fixed,
        slots,
        rows: 0,
        cell_sectors: 1,
        ..setup.geometry
    };
    let timings = Timings { ride_through: setup.timings.lease, ..setup.timings };
    Setup { geometry, timings, primitive: Primitive::Stake, ..setup }
}

fn draw_storage(dice: &mut Dice) -> Storage {
    Storage {
        latency: dice.pick(&[BEAT / 5000, BEAT / 5000, BEAT / 100]),
        straggle_odds: dice.pick(&[0.0, 0.02, 0.2]),
        straggle: dice.pick(&[BEAT / 50, BEAT, BEAT * 3]),
        error_odds: dice.pick(&[0.0, 0.0, 0.03]),
        tear_odds: dice.pick(&[0.0, 0.0, 0.3, 1.0]),
        ..Storage::default()
    }
}

fn draw_means(dice: &mut Dice) -> Means {
    let command = dice.pick(&[None, Some(Proof::CutOff), Some(Proof::PoweredOff)]);
    Means {
        disks: u32::from(command.is_none() || dice.chance(0.3)),
        command,
        time: dice.pick(&[BEAT / 100, BEAT * 5]),
        failure_odds: dice.pick(&[0.0, 0.5]),
    }
}

fn draw_weather(dice: &mut Dice) -> Weather {
    Weather {
        latency: dice.pick(&[BEAT / 20_000, BEAT / 1000]),
        loss_odds: dice.pick(&[0.0, 0.0, 0.05, 0.3]),
        repeat_odds: dice.pick(&[0.0, 0.3]),
        straggle_odds: dice.pick(&[0.0, 0.1, 0.5]),
        straggle: dice.pick(&[BEAT / 100, BEAT, BEAT * 20]),
        reset_odds: dice.pick(&[0.0, 0.5]),
    }
}

impl Chaos {
    /// Returns how many faults it injected.
    fn run(sim: &mut Sim, machines: usize) -> u64 {
        sim.weather = draw_weather(&mut sim.dice);
        let (storage, offline_odds) =
            (draw_storage(&mut sim.dice), sim.dice.pick(&[0.0, 0.0, 0.0, 0.3, 1.0]));
        sim.is_gentle = sim.dice.chance(0.1);
        let has_breakers = !sim.is_gentle && !sim.is_fixed();
        let means = (has_breakers && sim.dice.chance(0.2)).then(|| draw_means(&mut sim.dice));
        let journal_odds = sim.dice.pick(&[0.0, 0.0, 0.0, 0.6]);
        for number in 0..machines {
            sim.add_machine(&format!("m{number}"));
            let machine = &mut sim.machines[number];
            machine.storage =
                if sim.dice.chance(0.7) { storage } else { draw_storage(&mut sim.dice) };
            machine.has_network = !sim.dice.chance(offline_odds);
            if sim.is_gentle {
                machine.storage =
                    Storage { straggle_odds: 0.0, error_odds: 0.0, ..machine.storage };
            }
            if sim.dice.chance(0.5) {
                machine.overload =
                    Thresholds { latency: None, load: Load { cpu: Some(9000), ..Load::default() } };
            }
            machine.has_journal = has_breakers && sim.dice.chance(journal_odds);
            // Somebody must be able to replay, or a death would rightly block for ever.
            let can_replay = number == 0 || sim.dice.chance(0.5);
            machine.replay_time = can_replay.then(|| sim.dice.pick(&[BEAT / 100, BEAT * 3]));
            machine.replay_failure_odds = sim.dice.pick(&[0.0, 0.3]);
            // The same goes for fences.
            machine.means =
                means.filter(|_| number == 0 || sim.dice.chance(0.8)).unwrap_or_default();
        }
        let (setup, weather) = (sim.setup, sim.weather);
        sim.note(None, format_args!("{machines} machines, {setup:?}, {weather:?}"));
        let busy: Vec<MachineId> = (0..machines.min(16)).collect();
        let faults: &[Fault] = if sim.is_gentle { &GENTLE_FAULTS } else { &FAULTS };
        let keep_odds = if sim.is_gentle { 0.5 } else { sim.dice.pick(&[0.1, 0.2, 0.3, 0.6]) };
        let mut chaos = Chaos {
            workload: Workload::new(&mut sim.dice, &busy, BEAT),
            nodes: (0..machines).map(|machine| Chaos::start(sim, machine, false)).collect(),
            is_healed: false,
            restarting: BTreeSet::new(),
            mix: faults.iter().copied().filter(|_| sim.dice.chance(keep_odds)).collect(),
            fault_gap: sim.dice.pick(&[BEAT, BEAT * 4, BEAT * 12]),
            faults: 0,
            snapshot: sim.disk.bytes.clone(),
        };
        let span = sim.dice.pick(&[BEAT * 3, BEAT * 15, setup.timings.death() * 2]);
        // Either among the joins, or once hosts are old enough to be each other's witnesses.
        let calm = sim.dice.pick(&[Duration::ZERO, setup.timings.lease + BEAT * 2]);
        let (first, end) = (calm + sim.dice.span(BEAT / 2000, span), sim.now + calm + span);
        chaos.workload.starts_at = sim.now + calm;
        sim.alarm(first, FAULT_ALARM);
        chaos.run_until(sim, end, |_, _| false);
        let landed = sim.stranded_until;
        chaos.run_until(sim, landed, |_, _| false);
        chaos.heal_and_demand_progress(sim);
        chaos.faults
    }

    /// Now and then in the last slot, which may lie in a later band of every row.
    pub fn start(sim: &mut Sim, machine: MachineId, is_healed: bool) -> NodeId {
        if sim.is_fixed() {
            return Chaos::start_fixed(sim, machine, is_healed);
        }
        let last = sim.setup.geometry.slots - 1;
        let is_unused = sim.legible_heartbeat(last).is_some_and(|it| it.generation == 0);
        let only_slot = (machine == 0 && is_unused && sim.dice.chance(0.5)).then_some(last);
        sim.start_with(machine, |config| config.only_slot = only_slot)
    }

    pub fn member(nodes: &[NodeId], sim: &Sim, machine: MachineId) -> Option<NodeId> {
        Some(nodes[machine]).filter(|&node| sim.nodes[node].life == Life::Member)
    }

    /// Says whether `is_done` came true in time.
    pub fn run_until(
        &mut self,
        sim: &mut Sim,
        limit: Instant,
        is_done: impl Fn(&Chaos, &Sim) -> bool,
    ) -> bool {
        loop {
            while let Some(notice) = sim.notices.pop_front() {
                self.react(sim, notice);
            }
            if is_done(self, sim) {
                return true;
            }
            while sim.notices.is_empty() {
                if !sim.step(limit) {
                    return is_done(self, sim);
                }
            }
        }
    }

    fn react(&mut self, sim: &mut Sim, notice: Notice) {
        match notice {
            Notice::Client(client) => self.workload.answered(sim, client),
            Notice::Node(node) if self.nodes[sim.nodes[node].machine] != node => {}
            Notice::Node(node) => match (sim.nodes[node].machine, sim.nodes[node].life) {
                (machine, Life::Member) => self.workload.joined(sim, machine),
                (machine, _) if !self.restarting.insert(machine) => {}
                (machine, _) => {
                    let longest = if self.is_healed { BEAT } else { sim.setup.timings.death() * 2 };
                    let least = if sim.nodes[node].join_error.is_some() {
                        BEAT * 2
                    } else {
                        Duration::ZERO
                    };
                    let downtime = least + sim.dice.span(BEAT / 1000, longest);
                    sim.alarm(downtime, machine);
                }
            },
            Notice::Alarm(FAULT_ALARM) if self.is_healed || self.mix.is_empty() => {}
            Notice::Alarm(FAULT_ALARM) => {
                let fault = sim.dice.pick(&self.mix);
                self.inject(sim, fault);
                let gap = sim.dice.span(self.fault_gap / 64, self.fault_gap);
                sim.alarm(gap, FAULT_ALARM);
            }
            Notice::Alarm(machine) if machine < FAULT_ALARM => {
                self.restarting.remove(&machine);
                self.restart(sim, machine);
            }
            Notice::Alarm(tag) => {
                self.workload
                    .alarm(sim, tag, |sim, machine| Chaos::member(&self.nodes, sim, machine));
            }
        }
    }

    pub fn restart(&mut self, sim: &mut Sim, machine: MachineId) {
        if !matches!(sim.nodes[self.nodes[machine]].life, Life::Joining | Life::Member) {
            // Otherwise a stranger replaces it, and its writes may land at any time.
            if self.is_healed || (sim.now > sim.stranded_until && sim.dice.chance(0.6)) {
                sim.reboot(machine);
            } else if sim.nodes[self.nodes[machine]].life == Life::Vanished && sim.dice.chance(0.7)
            {
                sim.machines[machine].name.push('+');
                sim.new_boot(machine);
            }
            self.nodes[machine] = Chaos::start(sim, machine, self.is_healed);
        }
    }
}
