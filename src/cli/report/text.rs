//! Writes a report as aligned tables, with a line of `name=value` pairs for each object.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Cell, Field, Style};

/// Columns are fitted to this many rows at a time, and only ever widen.
const ROWS_HELD: usize = 1000;
/// A column is padded no wider than this, so that one long value does not push the rest of every
/// row off the screen.
const MAX_PADDED_WIDTH: usize = SPACES.len();
const SPACES: &str = "                                                                ";

#[derive(Default)]
struct Column {
    width: usize,
    /// Whether the column is aligned to the right.
    has_numbers: bool,
}

pub struct Text<W> {
    out: W,
    has_sections: bool,
    /// The name of the open table, if there is one.
    table: Option<&'static str>,
    columns: Vec<Column>,
    /// The text of the cells that wait to be written until the columns' widths are known.
    held: String,
    held_cells: Vec<HeldCell>,
}

struct HeldCell {
    /// Where the cell's text ends in `held`.
    end: usize,
    width: usize,
}

impl<W: Write> Text<W> {
    pub fn new(out: W) -> Self {
        Self {
            out,
            has_sections: false,
            table: None,
            columns: Vec::new(),
            held: String::new(),
            held_cells: Vec::new(),
        }
    }

    /// Adds the next cell, which is in this column.
    fn hold(&mut self, column: usize, text: impl Display) {
        let start = self.held.len();
        write!(self.held, "{text}").expect("a String takes any text");
        let text = &self.held[start..];
        let width = if text.is_ascii() { text.len() } else { text.width() };
        let column = &mut self.columns[column];
        column.width = column.width.max(width.min(MAX_PADDED_WIDTH));
        self.held_cells.push(HeldCell { end: self.held.len(), width });
    }

    fn write_held(&mut self) -> io::Result<()> {
        let mut line = String::new();
        let mut start = 0;
        for row in self.held_cells.chunks(self.columns.len().max(1)) {
            line.clear();
            for (column, cell) in self.columns.iter().zip(row) {
                let text = &self.held[start..cell.end];
                let padding = &SPACES[..column.width.saturating_sub(cell.width)];
                let [left, right] =
                    if column.has_numbers { [padding, text] } else { [text, padding] };
                line.extend([left, right, "  "]);
                start = cell.end;
            }
            writeln!(self.out, "{}", line.trim_end())?;
        }
        self.held.clear();
        self.held_cells.clear();
        Ok(())
    }

    fn end_table(&mut self) -> io::Result<()> {
        self.write_held()?;
        let was_empty = std::mem::take(&mut self.columns).is_empty();
        match self.table.take() {
            Some(name) if was_empty => writeln!(self.out, "no {name}"),
            _ => Ok(()),
        }
    }
}

impl<W: Write> Style for Text<W> {
    fn object(&mut self, name: &'static str, fields: Option<&[Field<'_>]>) -> io::Result<()> {
        self.end_table()?;
        self.has_sections = true;
        write!(self.out, "{}:", name.replace('_', " "))?;
        for field in fields.unwrap_or_default().iter().filter(|field| field.in_text) {
            write!(self.out, " {}={}", field.title, field.cell)?;
        }
        writeln!(self.out, "{}", if fields.is_some() { "" } else { " none" })
    }

    fn table(&mut self, name: &'static str) -> io::Result<()> {
        self.end_table()?;
        self.table = Some(name);
        if std::mem::replace(&mut self.has_sections, true) { writeln!(self.out) } else { Ok(()) }
    }

    fn row(&mut self, fields: &[Field<'_>]) -> io::Result<()> {
        let shown = || fields.iter().filter(|field| field.in_text);
        if self.columns.is_empty() {
            self.columns = shown().map(|_| Column::default()).collect();
            for (column, field) in shown().enumerate() {
                self.hold(column, heading(field.title));
            }
        }
        for (column, field) in shown().enumerate() {
            let is_number = matches!(field.cell, Cell::Number(_) | Cell::Quantity(_));
            self.columns[column].has_numbers |= is_number;
            self.hold(column, &field.cell);
        }
        let is_full = self.held_cells.len() >= ROWS_HELD * self.columns.len();
        if is_full { self.write_held() } else { Ok(()) }
    }

    fn finish(&mut self) -> io::Result<()> {
        self.end_table()?;
        self.out.flush()
    }
}

/// Puts a title in capitals. A word that has some already is a unit, such as MB/s, and is kept.
fn heading(title: &str) -> String {
    let capitals = |word: &str| {
        if word.contains(char::is_uppercase) { word.into() } else { word.to_uppercase() }
    };
    title.split(' ').map(capitals).collect::<Vec<String>>().join(" ")
}

/// The leading characters of `text` that fit in `width` columns of a terminal.
pub fn fitting(text: impl Iterator<Item = char>, width: usize) -> impl Iterator<Item = char> {
    text.scan(width, |room, c| {
        *room = room.checked_sub(c.width().unwrap_or(0))?;
        Some(c)
    })
}
