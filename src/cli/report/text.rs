//! Writes a report as aligned tables, with a line of `name=value` pairs for each object.

use std::io::{self, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Cell, Field, Style};

/// Columns are fitted to this many rows at a time, and only ever widen.
const ROWS_HELD: usize = 1000;
/// A column is padded no wider than this, so that one long value does not push the rest of every
/// row off the screen.
const MAX_PADDED_WIDTH: usize = 64;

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
    /// Rows that wait to be written until the columns' widths are known.
    held: Vec<Vec<String>>,
}

impl<W: Write> Text<W> {
    pub fn new(out: W) -> Self {
        Self { out, has_sections: false, table: None, columns: Vec::new(), held: Vec::new() }
    }

    fn hold(&mut self, row: Vec<String>) {
        for (column, text) in self.columns.iter_mut().zip(&row) {
            column.width = column.width.max(text.width().min(MAX_PADDED_WIDTH));
        }
        self.held.push(row);
    }

    fn write_held(&mut self) -> io::Result<()> {
        for row in self.held.drain(..) {
            let padded = self.columns.iter().zip(row).map(|(column, text)| {
                let padding = " ".repeat(column.width.saturating_sub(text.width()));
                if column.has_numbers { padding + &text + "  " } else { text + &padding + "  " }
            });
            writeln!(self.out, "{}", padded.collect::<String>().trim_end())?;
        }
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
            self.hold(shown().map(|field| heading(field.title)).collect());
        }
        for (column, field) in self.columns.iter_mut().zip(shown()) {
            column.has_numbers |= matches!(field.cell, Cell::Number(_) | Cell::Quantity(_));
        }
        self.hold(shown().map(|field| field.cell.to_string()).collect());
        if self.held.len() >= ROWS_HELD { self.write_held() } else { Ok(()) }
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
