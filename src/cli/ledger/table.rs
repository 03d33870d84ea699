//! Tables that fit the terminal: the least important columns go first, and then names are cut.

use std::cmp::Reverse;

use comfy_table::{CellAlignment, ColumnConstraint, Row, Table, Width, presets};

use crate::{env, text};

const GAP: u16 = 2;
/// Names are cut to this before any figure is dropped.
const COMFORTABLE_NAME: u16 = 20;
const SHORTEST_NAME: u16 = 8;

pub struct Column {
    heading: String,
    cells: Vec<String>,
    is_name: bool,
    /// 0 is never dropped, and the highest is dropped first.
    rank: u8,
}

impl Column {
    pub fn names(heading: &str, rank: u8, cells: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let cells = cells.into_iter().map(|cell| text::printable(&text::clip(cell.as_ref(), 100))).collect();
        Self { heading: heading.to_owned(), cells, is_name: true, rank }
    }

    pub fn figures(heading: &str, rank: u8, cells: impl IntoIterator<Item = String>) -> Self {
        Self { heading: heading.to_owned(), cells: cells.into_iter().collect(), is_name: false, rank }
    }
}

/// `None` where output goes to a file or a pipe, and nothing needs to be left out.
pub fn terminal_width() -> Option<u16> {
    let measured = || rustix::termios::tcgetwinsize(std::io::stdout()).ok().map(|size| size.ws_col);
    env::text("COLUMNS").and_then(|columns| columns.parse().ok()).or_else(measured).filter(|width| *width > 0)
}

pub fn render(columns: &[Column]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_truncation_indicator("…");
    table.set_header(columns.iter().map(|column| &column.heading));
    for index in 0..columns[0].cells.len() {
        let mut row = Row::from(columns.iter().map(|column| &column.cells[index]));
        row.max_height(1);
        table.add_row(row);
    }
    let widths = fit(columns, table.column_max_content_widths(), terminal_width().unwrap_or(u16::MAX));
    for ((shown, column), width) in table.column_iter_mut().zip(columns).zip(widths) {
        // With no place to break, a name is cut at the edge and not at its first space.
        shown.set_padding((0, GAP)).set_delimiter('\0');
        shown.set_cell_alignment(if column.is_name { CellAlignment::Left } else { CellAlignment::Right });
        shown.set_constraint(
            width.map_or(ColumnConstraint::Hidden, |width| {
                ColumnConstraint::Absolute(Width::Fixed(width + GAP))
            }),
        );
    }
    table.trim_fmt()
}

/// Each column's width, or `None` for one that is dropped.
fn fit(columns: &[Column], natural: Vec<u16>, room: u16) -> Vec<Option<u16>> {
    let mut shown = vec![true; columns.len()];
    let widths = |shown: &[bool], longest_name: u16| -> Vec<Option<u16>> {
        let cut =
            |(column, width): (&Column, &u16)| if column.is_name { longest_name.min(*width) } else { *width };
        columns
            .iter()
            .zip(&natural)
            .map(cut)
            .zip(shown)
            .map(|(width, shown)| shown.then_some(width))
            .collect()
    };
    let fits = |widths: &Vec<Option<u16>>| {
        widths.iter().flatten().map(|width| width + GAP).sum::<u16>() - GAP <= room
    };
    let mut droppable: Vec<_> = (0..columns.len()).filter(|index| columns[*index].rank > 0).collect();
    droppable.sort_by_key(|index| Reverse(columns[*index].rank));
    for index in droppable {
        shown[index] = fits(&widths(&shown, COMFORTABLE_NAME));
    }
    let longest = natural.iter().copied().max().unwrap_or_default();
    (SHORTEST_NAME..=longest)
        .rev()
        .map(|name| widths(&shown, name))
        .find(fits)
        .unwrap_or_else(|| widths(&shown, SHORTEST_NAME))
}

/// Prose, folded at the terminal's edge.
pub fn paragraph(words: &str) -> String {
    let room = usize::from(terminal_width().unwrap_or(u16::MAX).min(110));
    let (mut lines, indent) = (vec![String::new()], if words.starts_with("- ") { "  " } else { "" });
    for word in words.split(' ') {
        match lines.last_mut() {
            Some(line) if line.is_empty() => line.push_str(word),
            Some(line) if line.chars().count() + 1 + word.chars().count() <= room => line.extend([" ", word]),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n")
}
