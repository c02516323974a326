//! A table that fits any width, by cutting users' text and leaving out the lesser columns.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::Widget;

const GAP: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Word,
    Number,
    /// It may be cut, down to this width.
    Text(usize),
}

/// A title, a kind, and a rank: the highest goes first when there is no room.
pub type Column = (&'static str, Kind, u8);

pub fn draw<const N: usize>(
    columns: [Column; N],
    rows: Vec<[Line<'_>; N]>,
    area: Rect,
    buffer: &mut Buffer,
) {
    let wanted = std::array::from_fn(|at| {
        rows.iter().map(|row| row[at].width()).fold(columns[at].0.len(), usize::max)
    });
    let widths = fit(columns, wanted, area.width.into());
    let header = columns.map(|(title, ..)| Line::from(title));
    buffer.set_style(Rect { height: area.height.min(1), ..area }, Style::new().reversed());
    for (row, mut rest) in std::iter::once(header).chain(rows).zip(area.rows()) {
        for ((cell, (_, kind, _)), width) in row.into_iter().zip(columns).zip(widths) {
            let Some(width) = width else { continue };
            let place = Rect { width: rest.width.min(width as u16), ..rest };
            let taken = rest.width.min((width + GAP) as u16);
            (rest.x, rest.width) = (rest.x + taken, rest.width - taken);
            if cell.width() > place.width.into() && place.width > 0 {
                let style = cell.style;
                cell.render(Rect { width: place.width - 1, ..place }, buffer);
                buffer.set_string(place.right() - 1, place.y, "…", style);
            } else if kind == Kind::Number {
                cell.right_aligned().render(place, buffer);
            } else {
                cell.render(place, buffer);
            }
        }
    }
}

fn fit<const N: usize>(
    columns: [Column; N],
    wanted: [usize; N],
    room: usize,
) -> [Option<usize>; N] {
    let mut widths: [_; N] = std::array::from_fn(|at| match columns[at].1 {
        Kind::Text(least) => Some(wanted[at].min(least)),
        _ => Some(wanted[at]),
    });
    let total =
        |widths: &[Option<usize>]| widths.iter().flatten().map(|it| it + GAP).sum::<usize>();
    while total(&widths) > room + GAP
        && let Some(at) = (0..N).filter(|&at| widths[at].is_some()).max_by_key(|&at| columns[at].2)
        && columns[at].2 > 0
    {
        widths[at] = None;
    }
    // What is left goes to the narrowest text that is cut.
    for _ in total(&widths)..room + GAP {
        let cut = widths
            .iter_mut()
            .zip(wanted)
            .filter_map(|(it, wanted)| it.as_mut().filter(|it| **it < wanted));
        let Some(width) = cut.min() else { break };
        *width += 1;
    }
    widths
}
