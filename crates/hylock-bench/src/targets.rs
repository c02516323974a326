//! What hylock aims for, as ratios within one run.

use crate::floor;
use crate::report::{Row, figure, markdown};

#[derive(Clone, Copy)]
enum Measure {
    /// Its rate over this system's.
    Rate(&'static str),
    /// Its median time over this system's.
    Time(&'static str),
    /// Its rate over its own in this workload.
    OwnRate(&'static str),
    /// Its median time over the sum of these parts of the floor.
    Floor(&'static [&'static str]),
    Fairness,
    Tail,
    IosAndMessages,
}

use Measure::*;

/// The workload, the system, what is measured, and its bound.
const ALL: &[(&str, &str, Measure, f64)] = &[
    ("same", "daemon", Rate("sanlock"), 50.0),
    ("same", "daemon", Rate("redis"), 1.5),
    ("same", "library", Rate("flock"), 2.0),
    ("same", "python", Rate("redis-py"), 2.0),
    ("turns", "python", Rate("redis-py"), 2.0),
    ("turns", "daemon", Rate("sanlock"), 30.0),
    ("turns", "daemon", Rate("etcd1"), 10.0),
    ("turns", "library", Rate("redis"), 1.0),
    ("turns-slow", "daemon", OwnRate("turns"), 0.8),
    ("turns-slow", "library", OwnRate("turns"), 0.8),
    ("fresh", "daemon", Rate("sanlock"), 5.0),
    ("fresh", "daemon", Rate("etcd1"), 2.0),
    ("fresh", "daemon", Floor(&["write", "row-read"]), 1.5),
    ("contend", "daemon", Rate("redis"), 0.5),
    ("contend", "daemon", Fairness, 0.99),
    ("contend", "daemon", Tail, 10.0),
    ("readers", "daemon", IosAndMessages, 0.001),
    ("readers", "daemon", Rate("sanlock"), 50.0),
    ("readers-1%", "daemon", Rate("sanlock"), 50.0),
    ("many", "daemon", Rate("sanlock"), 8.0),
    ("many", "daemon", Rate("etcd1"), 3.0),
    ("cli", "daemon", Rate("sanlock"), 2.0),
    ("cli", "daemon", Time("flock"), 1.5),
    ("cli", "library", Rate("etcd1"), 2.0),
    ("join", "daemon", Floor(&["write"]), 20.0),
    ("join", "library", Floor(&["write"]), 20.0),
    ("same", "drop-in", Rate("sanlock"), 10.0),
    ("turns", "drop-in", Rate("sanlock"), 5.0),
    ("fresh", "drop-in", Rate("sanlock"), 2.0),
    ("join", "drop-in", Rate("sanlock"), 100.0),
];

impl Measure {
    fn describe(self) -> String {
        match self {
            Rate(other) => format!("rate / {other}'s"),
            Time(other) => format!("time / {other}'s"),
            OwnRate(workload) => format!("rate / its own in `{workload}`"),
            Floor(parts) => format!("time / one {}", parts.join(" and ")),
            Fairness => "Jain's fairness".into(),
            Tail => "p99 / p50".into(),
            IosAndMessages => "I/Os and messages each".into(),
        }
    }

    fn is_better_high(self) -> bool {
        matches!(self, Rate(_) | OwnRate(_) | Fairness)
    }

    /// `None` if the run lacks a part of it.
    fn of(self, workload: &str, system: &str, rows: &[Row]) -> Option<f64> {
        let find = |workload: &str, system: &str| {
            rows.iter().find(|it| (it.workload, it.system) == (workload, system))
        };
        let row = find(workload, system)?;
        Some(match self {
            Rate(other) => row.ops_per_s / find(workload, other)?.ops_per_s,
            Time(other) => row.p50_us / find(workload, other)?.p50_us,
            OwnRate(other) => row.ops_per_s / find(other, system)?.ops_per_s,
            Floor(parts) => {
                let times = parts.iter().map(|part| Some(find(part, floor::NAME)?.p50_us));
                row.p50_us / times.sum::<Option<f64>>()?
            }
            Fairness => row.fairness?,
            Tail => row.p99_us / row.p50_us,
            IosAndMessages => row.ios_per_op? + row.messages_per_op?,
        })
    }
}

/// The targets that the run can judge.
pub fn table(rows: &[Row]) -> Option<String> {
    let judge = |&(workload, system, measure, bound): &(&str, &str, Measure, f64)| {
        let value = measure.of(workload, system, rows)?;
        let (side, is_met) = match measure.is_better_high() {
            true => ("or more", value >= bound),
            false => ("or less", value <= bound),
        };
        let (target, verdict) = (format!("{bound} {side}"), if is_met { "met" } else { "MISSED" });
        Some(
            [workload, system, &measure.describe(), &figure(value), &target, verdict]
                .map(String::from)
                .into(),
        )
    };
    let lines: Vec<_> = ALL.iter().filter_map(judge).collect();
    let header = ["workload", "system", "measure", "measured", "target", ""];
    (!lines.is_empty()).then(|| markdown(3, &header, lines))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_judges_what_was_measured_and_nothing_else() {
        let row = |system, ops_per_s| Row { workload: "same", system, ops_per_s, ..Row::default() };
        let table =
            table(&[row("daemon", 100.0), row("sanlock", 1.0), row("redis", 80.0)]).unwrap();
        let lines: Vec<_> = table.lines().skip(2).collect();
        assert_eq!(lines.len(), 2);
        assert!(lines[0].contains(" 100 |") && lines[0].ends_with(" met |"), "{table}");
        assert!(lines[1].contains(" 1.25 |") && lines[1].ends_with(" MISSED |"), "{table}");
    }
}
