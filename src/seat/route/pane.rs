//! Reading the client's input box from a styled capture of its pane.

use crate::seat::client::{PROMPT_GLYPHS, SHELL_GLYPHS};

#[derive(Debug, PartialEq, Eq)]
pub enum InputBox {
    /// What a person has typed, without placeholders and suggestions.
    Typed(String),
    ShellMode,
    Missing,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    glyph: char,
    dim: bool,
    inverse: bool,
}

pub fn read(capture: &str) -> InputBox {
    let cells = cells(capture);
    let rows: Vec<_> = cells.split(|cell| cell.glyph == '\n').collect();
    // Typed rows are indented, so a rule that starts at the margin is the client's. It may hold a label.
    let is_rule =
        |row: &&[Cell]| row.len() >= 8 && row[..2].iter().all(|cell| matches!(cell.glyph, '─' | '━'));
    let mut parts = rows.rsplit(is_rule);
    let (Some(inside), Some(_above)) = (parts.nth(1), parts.next()) else { return InputBox::Missing };
    let inside = inside.join(&Cell { glyph: '\n', ..Cell::default() });
    let opens_with = |glyphs: [&str; 2]| {
        glyphs.iter().any(|glyph| inside.iter().map(|cell| cell.glyph).take(2).eq(glyph.chars()))
    };
    if !opens_with(PROMPT_GLYPHS) {
        return if opens_with(SHELL_GLYPHS) { InputBox::ShellMode } else { InputBox::Missing };
    }
    // Ghost text is dim, except for the cursor on its first character.
    let body = &inside[2..];
    let is_ghost = |at: usize| {
        let mut rest = body[at + 1..].iter().filter(|cell| !cell.glyph.is_whitespace());
        body[at].dim || body[at].inverse && rest.next().is_some_and(|next| next.dim)
    };
    let typed: String = (0..body.len()).filter(|at| !is_ghost(*at)).map(|at| body[at].glyph).collect();
    InputBox::Typed(typed.trim().to_owned())
}

/// Style carries across rows.
fn cells(capture: &str) -> Vec<Cell> {
    let (mut cells, mut style) = (Vec::new(), Cell::default());
    for (position, piece) in capture.split('\x1b').enumerate() {
        let styled = piece.strip_prefix('[').filter(|_| position > 0).and_then(|piece| piece.split_once('m'));
        let text = styled.map_or(piece, |(codes, text)| {
            restyle(&mut style, codes);
            text
        });
        cells.extend(text.chars().map(|glyph| Cell { glyph, ..style }));
    }
    cells
}

fn restyle(style: &mut Cell, codes: &str) {
    let mut codes = codes.split(';');
    while let Some(code) = codes.next() {
        match code {
            "" | "0" => *style = Cell::default(),
            "2" | "22" => style.dim = code == "2",
            "7" | "27" => style.inverse = code == "7",
            // The numbers of a colour are not styles.
            "38" | "48" | "58" => {
                let last = if codes.next() == Some("2") { 2 } else { 0 };
                codes.nth(last);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::read_to_string;
    use std::path::Path;

    use super::*;

    #[test]
    fn every_recorded_pane_is_read_right() {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/panes");
        let labels = read_to_string(dir.join("expected.tsv")).unwrap();
        assert_eq!(labels.lines().count(), 21);
        for (name, label) in labels.lines().skip(1).map(|line| line.split_once('\t').unwrap()) {
            let found = match read(&read_to_string(dir.join(format!("{name}.ansi"))).unwrap()) {
                InputBox::Typed(text) if text.is_empty() => "empty",
                InputBox::Typed(_) => "draft",
                InputBox::ShellMode => "shell_mode",
                InputBox::Missing => "no_box",
            };
            assert_eq!(found, label.replace("ghost_text", "empty"), "{name}");
        }
    }

    #[test]
    fn drafts_that_resemble_an_empty_box_are_drafts() {
        let cases = [
            ("\x1b[7mx\x1b[0m", "x"),
            ("\x1b[38;2;2;2;2mred\x1b[38;5;2mgreen", "redgreen"),
            ("\n  ──────────\n  ❯\u{a0}", "──────────\n  ❯"),
            ("/clear\x1b[7m \x1b[0;2m[name]", "/clear"),
        ];
        for (row, typed) in cases {
            let capture = format!("── A label ─────\n❯\u{a0}{row}\n────────────\n  footer\n");
            assert_eq!(read(&capture), InputBox::Typed(typed.into()));
        }
    }
}
