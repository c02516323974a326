//! A chart of a run, in SVG: a panel for each workload, and a dot for each system's rate.

use std::fmt::{Result, Write};

use crate::floor;
use crate::report::{Row, figure};

const COLUMNS: usize = 2;
const PANEL_WIDTH: f64 = 440.0;
const LABEL_WIDTH: f64 = 70.0;
const LINE: f64 = 17.0;
const TOP: f64 = 40.0;

/// The scale runs from 10 to the first of these powers to 10 to the last.
const DECADES: std::ops::RangeInclusive<i32> = -1..=7;
const DECADE_WIDTH: f64 = 38.0;

pub fn svg(rows: &[Row]) -> String {
    let mut text = String::new();
    draw(&mut text, rows).expect("a string takes anything");
    text
}

fn draw(out: &mut String, rows: &[Row]) -> Result {
    let panels: Vec<_> = (rows.chunk_by(|one, other| one.workload == other.workload))
        .filter(|panel| panel[0].system != floor::NAME)
        .collect();
    let lines = panels.iter().map(|panel| panel.len()).max().unwrap_or(0);
    let panel_height = (lines + 3) as f64 * LINE;
    let width = PANEL_WIDTH * COLUMNS as f64;
    let height = TOP + panel_height * panels.len().div_ceil(COLUMNS) as f64;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="10" y="22" font-size="14">Operations a second, on a logarithmic scale. Further right is faster; hylock is blue.</text>"#
    )?;
    for (index, panel) in panels.into_iter().enumerate() {
        let x = (index % COLUMNS) as f64 * PANEL_WIDTH;
        let y = TOP + (index / COLUMNS) as f64 * panel_height;
        writeln!(out, r#"<g transform="translate({x} {y})">"#)?;
        draw_panel(out, panel)?;
        writeln!(out, "</g>")?;
    }
    writeln!(out, "</svg>")
}

fn draw_panel(out: &mut String, rows: &[Row]) -> Result {
    let place =
        |power: f64| LABEL_WIDTH + (power - f64::from(*DECADES.start())).max(0.0) * DECADE_WIDTH;
    let bottom = (rows.len() as f64 + 1.2) * LINE;
    writeln!(out, r#"<text x="10" y="12" font-weight="bold">{}</text>"#, rows[0].workload)?;
    for (power, label) in DECADES.zip(["0.1", "1", "10", "100", "1k", "10k", "100k", "1M", "10M"]) {
        let x = place(power.into());
        writeln!(
            out,
            r##"<path d="M{x} {LINE}V{bottom:.0}" stroke="#e4e4e4"/><text x="{x}" y="{:.0}" font-size="10" text-anchor="middle" fill="#777">{label}</text>"##,
            bottom + 11.0
        )?;
    }
    for (index, row) in rows.iter().enumerate() {
        let colour =
            if ["library", "daemon", "python"].contains(&row.system) { "#1560bd" } else { "#555" };
        let (x, y) = (place(row.ops_per_s.log10()), (index as f64 + 1.6) * LINE);
        writeln!(
            out,
            r#"<g fill="{colour}" transform="translate(0 {y:.0})"><text x="10" y="4">{}</text><path d="M{LABEL_WIDTH} 0H{x:.0}" stroke="{colour}" opacity="0.35"/><circle cx="{x:.0}" r="4.5"/><text x="{:.0}" y="4">{}</text></g>"#,
            row.system,
            x + 9.0,
            figure(row.ops_per_s)
        )?;
    }
    Ok(())
}
