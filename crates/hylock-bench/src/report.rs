//! The results of a comparison, as figures and as a table.

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::meter::{self, Costs, Sample};

#[derive(Default)]
pub struct Report {
    /// Workload, system and rounds, in the order first seen.
    series: Vec<(&'static str, &'static str, Vec<Sample>)>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Row {
    pub workload: &'static str,
    pub system: &'static str,
    /// The median round's.
    pub ops_per_s: f64,
    /// Over all rounds.
    pub p50_us: f64,
    pub p99_us: f64,
    /// The median round's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fairness: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ios_per_op: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages_per_op: Option<f64>,
    /// The slowest and the fastest round.
    #[serde(skip)]
    pub range: (f64, f64),
}

impl Report {
    pub fn add(&mut self, workload: &'static str, system: &'static str, sample: Sample) {
        match self.series.iter_mut().find(|it| (it.0, it.1) == (workload, system)) {
            Some((_, _, samples)) => samples.push(sample),
            None => self.series.push((workload, system, vec![sample])),
        }
    }

    pub fn rows(&self) -> Vec<Row> {
        let row = |&(workload, system, ref samples): &(_, _, Vec<Sample>)| {
            let rates = || samples.iter().map(Sample::rate);
            let mut latencies = meter::histogram();
            for &(nanoseconds, count) in samples.iter().flat_map(|it| &it.latencies) {
                latencies.saturating_record_n(nanoseconds, count);
            }
            let microseconds = |quantile| latencies.value_at_quantile(quantile) as f64 / 1000.0;
            let costs = samples.iter().filter_map(|it| it.costs).reduce(Costs::plus);
            let per_op = |total: u64| total as f64 / latencies.len() as f64;
            Row {
                workload,
                system,
                ops_per_s: median(rates()).unwrap_or_default(),
                p50_us: microseconds(0.5),
                p99_us: microseconds(0.99),
                fairness: median(samples.iter().filter_map(|it| it.fairness)),
                ios_per_op: costs.map(|it| per_op(it.ios)),
                messages_per_op: costs.map(|it| per_op(it.messages)),
                range: (rates().fold(f64::MAX, f64::min), rates().fold(0.0, f64::max)),
            }
        };
        self.series.iter().map(row).collect()
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

/// To three digits, or three places, which is all that a run can vouch for.
pub fn figure(value: f64) -> String {
    if !(0.0005..f64::MAX).contains(&value) {
        return format!("{value:.0}");
    }
    let exponent = value.log10().floor() as i32;
    let unit = 10f64.powi(exponent - 2);
    let places = if value.fract() == 0.0 { 0 } else { (2 - exponent).clamp(0, 3) as usize };
    let mut text = format!("{:.places$}", (value / unit).round() * unit);
    if places == 0 {
        (1..text.len()).rev().skip(2).step_by(3).for_each(|index| text.insert(index, ','));
    }
    text
}

/// In Markdown. The columns after the first `words` hold figures.
pub fn markdown(
    words: usize,
    header: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(words).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    table.to_string()
}

pub fn table(rows: &[Row]) -> String {
    type Column = (&'static str, fn(&Row) -> Option<String>);
    let mut columns: Vec<Column> = vec![
        ("workload", |row| Some(row.workload.into())),
        ("system", |row| Some(row.system.into())),
        ("ops/s", |row| Some(figure(row.ops_per_s))),
        ("rounds", |row| Some(format!("{} to {}", figure(row.range.0), figure(row.range.1)))),
        ("p50 us", |row| Some(figure(row.p50_us))),
        ("p99 us", |row| Some(figure(row.p99_us))),
        ("fairness", |row| row.fairness.map(|it| format!("{it:.3}"))),
        ("I/Os", |row| row.ios_per_op.map(figure)),
        ("messages", |row| row.messages_per_op.map(figure)),
    ];
    columns.retain(|(_, cell)| rows.iter().any(|row| cell(row).is_some()));
    let cells = |row| columns.iter().map(|(_, cell)| cell(row).unwrap_or_default()).collect();
    markdown(2, &columns.iter().map(|it| it.0).collect::<Vec<_>>(), rows.iter().map(cells))
}

/// Names the results whose rounds disagree so much that a ratio with them means little.
pub fn warning(rows: &[Row]) -> Option<String> {
    let unsteady = rows.iter().filter(|row| row.range.1 > 2.0 * row.range.0);
    let names: Vec<_> = unsteady.map(|row| format!("{} {}", row.system, row.workload)).collect();
    let advice = "help: run it again while the machine and its storage are otherwise idle";
    (!names.is_empty())
        .then(|| format!("rounds differ more than twofold: {}\n{advice}", names.join(", ")))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Two seconds, of which one counts.
    fn sample(nanoseconds: u64, count: u64) -> Sample {
        let (latencies, second) = (vec![(nanoseconds, count)], Duration::from_secs(1));
        Sample { latencies, elapsed: 2 * second, discount: second, ..Sample::default() }
    }

    #[test]
    fn a_row_has_the_median_rate_all_latencies_and_a_warning_if_unsteady() {
        let mut report = Report::default();
        for (nanoseconds, count) in [(1000, 900), (2000, 20), (1500, 80)] {
            report.add("turns", "library", sample(nanoseconds, count));
            report.add("turns", "sanlock", sample(2000, 4));
        }
        let table = table(&report.rows());
        let cells: Vec<_> = table.lines().nth(2).unwrap().split('|').map(str::trim).collect();
        assert_eq!(cells[1..], ["turns", "library", "80", "20 to 900", "1", "2", ""]);
        assert!(warning(&report.rows()).unwrap().contains("twofold: library turns\n"));
    }

    #[test]
    fn a_race_adds_up_its_hosts_and_says_how_fair_it_was() {
        let race = |counts: [u64; 4]| Sample::at_once(counts.map(|it| sample(1, it)).into());
        assert_eq!((race([5; 4]).rate(), race([5; 4]).fairness), (20.0, Some(1.0)));
        assert_eq!(race([8, 0, 0, 0]).fairness, Some(0.25));
    }

    #[test]
    fn figures_have_three_digits() {
        let figures = [0.0001, 0.0123, 1.234, 99.96, 1234.0, 123_456.0, 1_272_678.0].map(figure);
        assert_eq!(figures, ["0", "0.012", "1.23", "100.0", "1,230", "123,000", "1,270,000"]);
    }
}
