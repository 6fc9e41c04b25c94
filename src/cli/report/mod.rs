//! A command's results on stdout: tables for people or, from the same rows, one JSON object.
//!
//! Rows are written as they come, so a report of any length takes little memory. The names of
//! sections and fields are the JSON's keys, which scripts rely on: add to them, never change them.

mod cell;
mod json;
mod quantity;
mod text;

use std::io::{self, BufWriter, Write};

pub use self::cell::Cell;
use self::json::Json;
pub use self::quantity::Quantity;
use self::text::Text;
pub use self::text::fitting;
use super::Failure;

pub struct Field<'a> {
    name: &'static str,
    title: &'static str,
    cell: Cell<'a>,
    in_text: bool,
}

pub fn field<'a>(name: &'static str, cell: impl Into<Cell<'a>>) -> Field<'a> {
    Field { name, title: name, cell: cell.into(), in_text: true }
}

impl Field<'_> {
    /// For detail that would make a table too wide.
    pub fn json_only(self) -> Self {
        Self { in_text: false, ..self }
    }

    /// The reverse, for a column that sums up such detail.
    pub fn text_only(name: &'static str, text: String) -> Self {
        field(name, Cell::TextOnly(text))
    }

    /// A shorter name for tables, where the value shows its unit.
    pub fn titled(self, title: &'static str) -> Self {
        Self { title, ..self }
    }
}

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

    /// What `fill` wrote before it failed is printed too, and is still whole JSON.
    pub fn print(
        &self,
        fill: impl FnOnce(&mut Report) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let out = BufWriter::new(io::stdout().lock());
        if self.json { write(Json::new(out), fill) } else { write(Text::new(out), fill) }
    }
}

/// The tables as text, for a screen.
pub fn render(fill: impl FnOnce(&mut Report) -> Result<(), Failure>) -> Result<String, Failure> {
    let mut text = Vec::new();
    write(Text::new(&mut text), fill)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn write(
    mut style: impl Style,
    fill: impl FnOnce(&mut Report) -> Result<(), Failure>,
) -> Result<(), Failure> {
    fill(&mut Report(&mut style)).and(style.finish().map_err(Failure::stdout))
}

pub struct Report<'a>(&'a mut dyn Style);

impl Report<'_> {
    /// A section that describes one thing, or says that there is none.
    pub fn object(
        &mut self,
        name: &'static str,
        fields: Option<&[Field<'_>]>,
    ) -> Result<(), Failure> {
        self.0.object(name, fields).map_err(Failure::stdout)
    }

    /// Starts a section of rows, which all have the same fields.
    pub fn table(&mut self, name: &'static str) -> Result<(), Failure> {
        self.0.table(name).map_err(Failure::stdout)
    }

    pub fn row(&mut self, fields: &[Field<'_>]) -> Result<(), Failure> {
        self.0.row(fields).map_err(Failure::stdout)
    }
}

/// For results that are not tables.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_ref()).and_then(|()| out.flush()).map_err(Failure::stdout)
}

/// For results that nest.
pub fn print_json(value: &serde_json::Value) -> Result<(), Failure> {
    print(format!("{value}\n"))
}

/// A remark on stderr, beside the results.
pub fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "note: {text}");
}
