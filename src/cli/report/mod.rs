//! A command's results on stdout: tables for people or, from the same rows, one JSON object.
//!
//! Rows are written as they come, so a report of any length takes little memory. The names of
//! sections and fields are the JSON's keys. Scripts rely on those, so add to them, but never change
//! one. A thing has the same name in every command, as `tests/interop/test_json_names.py` checks.

mod cell;
mod json;
mod quantity;
mod text;

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

pub use self::cell::Cell;
use self::json::Json;
pub use self::quantity::Quantity;
use self::text::Text;
pub use self::text::fitting;
use super::{Failure, Result};
use crate::base::printable::printable_json;

/// As much as a pipe holds.
const BUFFER_BYTES: usize = 64 << 10;

/// A named value in a row or an object. `name` is its JSON key, and `title` its heading in a table.
pub struct Field<'a> {
    name: &'static str,
    title: &'static str,
    cell: Cell<'a>,
    in_text: bool,
    in_json: bool,
}

pub fn field<'a>(name: &'static str, cell: impl Into<Cell<'a>>) -> Field<'a> {
    Field { name, title: name, cell: cell.into(), in_text: true, in_json: true }
}

impl Field<'_> {
    /// Leaves the field out of tables, for detail that would make them too wide.
    pub fn json_only(self) -> Self {
        Self { in_text: false, ..self }
    }

    /// Leaves the field out of JSON, for a column that sums up such detail.
    pub fn text_only(self) -> Self {
        Self { in_json: false, ..self }
    }

    /// Gives the field a shorter name for tables, where the value or its place says the rest.
    pub fn titled(self, title: &'static str) -> Self {
        Self { title, ..self }
    }
}

/// How a report is written: as text or as JSON. [`Report`] describes the methods.
trait Style {
    fn object(&mut self, name: &'static str, fields: Option<&[Field<'_>]>) -> io::Result<()>;
    fn table(&mut self, name: &'static str) -> io::Result<()>;
    fn row(&mut self, fields: &[Field<'_>]) -> io::Result<()>;
    fn finish(&mut self) -> io::Result<()>;
}

/// The flag of every command that prints a table.
#[derive(clap::Args)]
pub struct Format {
    /// Print one JSON object, with every field, in place of tables
    #[arg(long)]
    json: bool,
}

impl Format {
    pub fn is_json(&self) -> bool {
        self.json
    }

    /// Prints the report that `fill` writes. If that fails, what it wrote before is printed too,
    /// and is still well-formed JSON.
    pub fn print(&self, fill: impl FnOnce(&mut Report) -> Result<()>) -> Result<()> {
        let out = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
        if self.json { write(Json::new(out), fill) } else { write(Text::new(out), fill) }
    }
}

/// Returns a report's tables as text, for a caller that lays out more around them.
pub fn render(fill: impl FnOnce(&mut Report) -> Result<()>) -> Result<String> {
    let mut text = Vec::new();
    write(Text::new(&mut text), fill)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn write(mut style: impl Style, fill: impl FnOnce(&mut Report) -> Result<()>) -> Result<()> {
    fill(&mut Report(&mut style)).and(style.finish().map_err(Failure::stdout))
}

/// A report that is being written, as a series of objects and tables.
pub struct Report<'a>(&'a mut dyn Style);

impl Report<'_> {
    /// Adds a section that describes one thing or, with `None`, says that there is none.
    pub fn object(&mut self, name: &'static str, fields: Option<&[Field<'_>]>) -> Result<()> {
        self.0.object(name, fields).map_err(Failure::stdout)
    }

    /// Adds a section with a row for each item. All rows have the same fields.
    pub fn table<'a, T, Row: AsRef<[Field<'a>]>>(
        &mut self,
        name: &'static str,
        items: impl IntoIterator<Item = T>,
        row: impl Fn(T) -> Row,
    ) -> Result<()> {
        self.start_table(name)?;
        items.into_iter().try_for_each(|item| self.row(row(item).as_ref()))
    }

    /// Starts such a section, for a caller that adds each [`Self::row`] as it comes.
    pub fn start_table(&mut self, name: &'static str) -> Result<()> {
        self.0.table(name).map_err(Failure::stdout)
    }

    pub fn row(&mut self, fields: &[Field<'_>]) -> Result<()> {
        self.0.row(fields).map_err(Failure::stdout)
    }
}

/// Prints a result that is not a table.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_ref()).and_then(|()| out.flush()).map_err(Failure::stdout)
}

/// Prints JSON that nests more deeply than a report can.
pub fn print_json(json: &impl Display) -> Result<()> {
    print(printable_json(&format!("{json}\n")).as_bytes())
}

/// Prints a remark on stderr, so that it stays out of the results.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "note: {text}");
}
