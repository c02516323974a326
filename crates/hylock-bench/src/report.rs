//! The results, as a table or as JSON.

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::meter::{self, Sample};

/// The system that ratios are taken against.
const BASELINE: &str = crate::systems::sanlock::SYSTEM.name;

#[derive(Default)]
pub struct Report {
    /// Workload, system and rounds, in the order first seen.
    series: Vec<(&'static str, &'static str, Vec<Sample>)>,
}

#[derive(Serialize)]
struct Row {
    workload: &'static str,
    system: &'static str,
    /// The median round's.
    ops_per_s: f64,
    /// Over all rounds.
    p50_us: f64,
    p99_us: f64,
    /// The slowest and the fastest round.
    #[serde(skip)]
    range: (f64, f64),
}

impl Report {
    pub fn add(&mut self, workload: &'static str, system: &'static str, sample: Sample) {
        match self.series.iter_mut().find(|it| (it.0, it.1) == (workload, system)) {
            Some((_, _, samples)) => samples.push(sample),
            None => self.series.push((workload, system, vec![sample])),
        }
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(&self.rows())?)
    }

    pub fn table(&self) -> Table {
        let rows = self.rows();
        let mut table = Table::new();
        let ratio = format!("x {BASELINE}");
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(["workload", "system", "ops/s", "rounds", "p50 us", "p99 us", &ratio]);
        for row in &rows {
            let baseline =
                rows.iter().find(|it| (it.workload, it.system) == (row.workload, BASELINE));
            table.add_row([
                row.workload.into(),
                row.system.into(),
                format!("{:.0}", row.ops_per_s),
                format!("{:.0} to {:.0}", row.range.0, row.range.1),
                format!("{:.1}", row.p50_us),
                format!("{:.1}", row.p99_us),
                baseline
                    .map(|it| format!("{:.1}", row.ops_per_s / it.ops_per_s))
                    .unwrap_or_default(),
            ]);
        }
        table.column_iter_mut().skip(2).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
        table
    }

    /// Names the results whose rounds disagree so much that a ratio with them means little.
    pub fn warning(&self) -> Option<String> {
        let unsteady = self.rows().into_iter().filter(|row| row.range.1 > 2.0 * row.range.0);
        let names: Vec<_> =
            unsteady.map(|row| format!("{} {}", row.system, row.workload)).collect();
        let advice = "help: run it again while the machine and its storage are otherwise idle";
        (!names.is_empty())
            .then(|| format!("rounds differ more than twofold: {}\n{advice}", names.join(", ")))
    }

    fn rows(&self) -> Vec<Row> {
        let row = |&(workload, system, ref samples): &(_, _, Vec<Sample>)| {
            let mut rates: Vec<_> = samples.iter().map(Sample::rate).collect();
            rates.sort_by(f64::total_cmp);
            let mut latencies = meter::histogram();
            for &(nanoseconds, count) in samples.iter().flat_map(|it| &it.latencies) {
                latencies.saturating_record_n(nanoseconds, count);
            }
            let microseconds = |quantile| latencies.value_at_quantile(quantile) as f64 / 1000.0;
            let last = rates.len() - 1;
            Row {
                workload,
                system,
                ops_per_s: rates[last / 2].midpoint(rates[last.div_ceil(2)]),
                p50_us: microseconds(0.5),
                p99_us: microseconds(0.99),
                range: (rates[0], rates[last]),
            }
        };
        self.series.iter().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Two seconds, of which one counts.
    fn sample(nanoseconds: u64, count: u64) -> Sample {
        let second = Duration::from_secs(1);
        Sample { latencies: vec![(nanoseconds, count)], elapsed: 2 * second, discount: second }
    }

    #[test]
    fn a_row_has_the_median_rate_all_latencies_its_ratio_and_a_warning_if_unsteady() {
        let mut report = Report::default();
        for (nanoseconds, count) in [(1000, 900), (2000, 20), (1500, 80)] {
            report.add("turns", "library", sample(nanoseconds, count));
            report.add("turns", BASELINE, sample(2000, 4));
        }
        let table = report.table().to_string();
        let cells: Vec<_> = table.lines().nth(2).unwrap().split('|').map(str::trim).collect();
        assert_eq!(cells[1..8], ["turns", "library", "80", "20 to 900", "1.0", "2.0", "20.0"]);
        assert!(report.warning().unwrap().contains("twofold: library turns\n"));
    }
}
