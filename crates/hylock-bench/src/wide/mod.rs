//! Times every command and call at the usual size and far beyond it, to show how costs grow.

pub mod holder;
mod scene;
mod simulated;
mod terminal;

use anyhow::{Context, Result};
use serde_json::json;

use self::scene::Shape;
use crate::compare::is_found;
use crate::report::{figure, markdown};
use crate::site::Site;
use crate::{Findings, slow_disk};

/// What was measured, with its unit, and the figure.
type Figures = Vec<(&'static str, f64)>;

/// A table whose columns are scenes.
type Columns = Vec<(String, Figures)>;

pub fn run(site: &Site, is_quick: bool) -> Result<Findings> {
    let usual = Shape::default();
    let label = |count: usize, what: &str| format!("{} {what}", figure(count as f64));
    let spare = usize::from(is_quick);

    let counts = [100, 1000, 10_000, 100_000];
    let by_locks = counts[..counts.len() - spare].iter();
    let by_locks = by_locks.map(|&held| (label(held, "locks"), Shape { held, ..usual }));

    let counts = [2, 10, 100];
    let by_hosts = counts[..counts.len() - spare].iter();
    let by_hosts =
        by_hosts.map(|&hosts| (label(hosts, "hosts"), Shape { hosts, slots: 128, ..usual }));

    let mut by_shape = vec![
        ("8-byte names", Shape { name_length: 8, ..usual }),
        ("255-byte names", Shape { name_length: 255, ..usual }),
        ("4,096-byte sectors", Shape { sector_size: Some(4096), ..usual }),
    ];
    if is_found("the slow disk", slow_disk::install(), false)? {
        by_shape.push(("slow disk", Shape { is_slow: true, ..usual }));
    }
    let by_shape = by_shape.into_iter().map(|(name, shape)| (name.into(), shape));

    let mut findings = Findings::default();
    add(&mut findings, "by-locks", measure(site, by_locks)?);
    add(&mut findings, "by-hosts", measure(site, by_hosts)?);
    add(&mut findings, "by-shape", measure(site, by_shape)?);
    let counts = [20, 200, 2000];
    let simulate = |&hosts: &u16| {
        eprintln!("{hosts} simulated hosts");
        (label(hosts.into(), "simulated hosts"), simulated::count(hosts))
    };
    add(&mut findings, "simulated", counts[..counts.len() - spare].iter().map(simulate).collect());
    Ok(findings)
}

fn measure(site: &Site, scenes: impl Iterator<Item = (String, Shape)>) -> Result<Columns> {
    let play = |(name, shape): (String, Shape)| {
        eprintln!("{name}");
        let site = site.part(&name.replace([' ', ','], ""))?;
        let figures = scene::play(&site, shape).with_context(|| format!("failed with {name}"))?;
        std::fs::remove_dir_all(&site.storage)?;
        Ok((name, figures))
    };
    scenes.map(play).collect()
}

fn add(findings: &mut Findings, table: &'static str, columns: Columns) {
    let header: Vec<_> = [""].into_iter().chain(columns.iter().map(|it| it.0.as_str())).collect();
    let row = |(index, &(measure, _)): (usize, &(&str, f64))| {
        let cells = columns.iter().map(|(_, figures)| figure(figures[index].1));
        [measure.into()].into_iter().chain(cells).collect()
    };
    findings.tables.push((table, markdown(1, &header, columns[0].1.iter().enumerate().map(row))));
    for (scene, figures) in &columns {
        let entry = |(measure, value): &(_, f64)| json!({"scene": scene, "measure": measure, "value": value});
        findings.json.extend(figures.iter().map(entry));
    }
}
