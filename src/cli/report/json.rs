//! Writes a report as one JSON object, with a line for each row.

use std::io::{self, Write};

use serde::Serializer;

use super::{Field, Style};
use crate::base::printable::printable_json;

pub struct Json<W> {
    out: W,
    has_sections: bool,
    /// How many rows the open table has, if one is open.
    rows: Option<u64>,
}

impl<W: Write> Json<W> {
    pub fn new(out: W) -> Self {
        Self { out, has_sections: false, rows: None }
    }

    fn end_table(&mut self) -> io::Result<()> {
        self.rows.take().map_or(Ok(()), |_| self.out.write_all(b"]"))
    }

    fn section(&mut self, name: &str) -> io::Result<()> {
        self.end_table()?;
        let before = if std::mem::replace(&mut self.has_sections, true) { ",\n" } else { "{" };
        write!(self.out, "{before}\"{name}\":")
    }

    fn fields(&mut self, fields: &[Field<'_>]) -> io::Result<()> {
        let fields = fields.iter().filter(|field| field.in_json);
        let mut json = serde_json::Serializer::with_formatter(&mut self.out, SafeForTerminals);
        Ok(json.collect_map(fields.map(|field| (field.name, &field.cell)))?)
    }
}

impl<W: Write> Style for Json<W> {
    fn object(&mut self, name: &'static str, fields: Option<&[Field<'_>]>) -> io::Result<()> {
        self.section(name)?;
        match fields {
            Some(fields) => self.fields(fields),
            None => self.out.write_all(b"null"),
        }
    }

    fn table(&mut self, name: &'static str) -> io::Result<()> {
        self.section(name)?;
        self.rows = Some(0);
        self.out.write_all(b"[")
    }

    fn row(&mut self, fields: &[Field<'_>]) -> io::Result<()> {
        self.out.write_all(if self.rows == Some(0) { b"\n" } else { b",\n" })?;
        self.rows = self.rows.map(|rows| rows + 1);
        self.fields(fields)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.end_table()?;
        if self.has_sections {
            self.out.write_all(b"}\n")?;
        }
        self.out.flush()
    }
}

/// Escapes every unprintable character. JSON need only escape the controls below U+0020, but
/// terminals obey others too.
struct SafeForTerminals;

impl serde_json::ser::Formatter for SafeForTerminals {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        out.write_all(printable_json(text).as_bytes())
    }
}
