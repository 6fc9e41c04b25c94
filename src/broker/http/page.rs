//! Prometheus's text format, written straight from the counters. The `prometheus` crate's encoder
//! would first allocate a struct for each series and each label.

use std::fmt::Write as _;
use std::ops::ControlFlow;

use crate::base::metrics::Distribution;

/// Declares a constant [`Family`] for each line, as in `NAME = Gauge("metric_name", "Help.");`.
macro_rules! families {
    ($($constant:ident = $kind:ident($name:literal, $help:literal);)*) => {
        $(const $constant: Family = Family($name, super::page::Kind::$kind, $help);)*
    };
}
pub(super) use families;

/// A metric's name, type and help text. Its *series* differ in their labels.
#[derive(Clone, Copy)]
pub struct Family(pub &'static str, pub Kind, pub &'static str);

#[derive(Clone, Copy)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

/// The value of a series or of a label.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Whole(u64),
    Fraction(f64),
    Text(&'a str),
}

pub type Label<'a> = (&'static str, Value<'a>);

/// A place among a family's series, which are in the order of these fields. It is made of names, so
/// it still holds when groups and offsets have come and gone. The default comes before all series.
#[derive(Default)]
pub struct Place {
    pub group: String,
    pub topic: String,
    pub partition: i32,
}

/// Whether a part of the page is complete, or else the place at which it is to go on.
pub type Progress = ControlFlow<Place>;

/// The piece of the page that is being written.
pub struct Page {
    text: String,
    /// The length at which the piece is full.
    limit: usize,
    /// The family whose help text was written last, in this piece or an earlier one.
    family: &'static str,
}

impl Page {
    pub fn new(piece_bytes: usize) -> Self {
        Self { text: String::new(), limit: piece_bytes, family: "" }
    }

    /// Adds one series. All the series of a family must be added one after another.
    pub fn add(&mut self, family: Family, labels: &[Label<'_>], value: impl Into<Value<'static>>) {
        self.line(family, "", labels, value.into());
    }

    /// Like [`Self::add`], for a series that is left out if it has no value.
    pub fn add_if_any(&mut self, family: Family, labels: &[Label<'_>], value: Option<Value<'_>>) {
        value.into_iter().for_each(|value| self.line(family, "", labels, value));
    }

    /// Adds the series of one histogram: its buckets, its sum and its count.
    pub fn add_histogram(&mut self, family: Family, labels: &[Label<'_>], values: Distribution) {
        let Distribution { cumulative, count, sum } = values;
        // Durations are counted in nanoseconds, and shown in seconds.
        let unit = if family.0.ends_with("_seconds") { 1e9 } else { 1.0 };
        let scaled = |value: u64| Value::Fraction(value as f64 / unit);
        let buckets = cumulative.into_iter().map(|(bound, count)| (scaled(bound), count));
        for (bound, count) in buckets.chain([("+Inf".into(), count)]) {
            self.line(family, "_bucket", &[labels, &[("le", bound)]].concat(), count.into());
        }
        self.line(family, "_sum", labels, scaled(sum));
        self.line(family, "_count", labels, count.into());
    }

    /// Adds lines that are already in Prometheus's format.
    pub fn add_text(&mut self, lines: &str) {
        self.text.push_str(lines);
    }

    pub fn is_full(&self) -> bool {
        self.text.len() >= self.limit
    }

    /// Stops at this place if the piece is full.
    pub fn stop_if_full(&self, group: &str, topic: &str, partition: i32) -> Progress {
        if self.is_full() {
            ControlFlow::Break(Place { group: group.into(), topic: topic.into(), partition })
        } else {
            ControlFlow::Continue(())
        }
    }

    /// Ends the piece, and begins the next.
    pub fn take_piece(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.text).into_bytes()
    }

    fn line(&mut self, family: Family, suffix: &str, labels: &[Label<'_>], value: Value<'_>) {
        let Family(name, kind, help) = family;
        let text = &mut self.text;
        if std::mem::replace(&mut self.family, name) != name {
            let kind = ["counter", "gauge", "histogram"][kind as usize];
            text.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
        }
        text.extend([name, suffix]);
        for (at, (label, value)) in labels.iter().enumerate() {
            text.extend([if at == 0 { "{" } else { "\"," }, label, "=\""]);
            value.write(text);
        }
        text.push_str(if labels.is_empty() { " " } else { "\"} " });
        value.write(text);
        text.push('\n');
    }
}

impl Value<'_> {
    fn write(self, out: &mut String) {
        let needs_escape = |byte| matches!(byte, b'\\' | b'"' | b'\n');
        match self {
            Self::Whole(number) => out.push_str(itoa::Buffer::new().format(number)),
            Self::Fraction(number) => write!(out, "{number}").expect("it writes to memory"),
            Self::Text(text) if !text.bytes().any(needs_escape) => out.push_str(text),
            Self::Text(text) => {
                out.push_str(&text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
            }
        }
    }
}

impl From<u64> for Value<'_> {
    fn from(number: u64) -> Self {
        Self::Whole(number)
    }
}

impl From<usize> for Value<'_> {
    fn from(number: usize) -> Self {
        Self::Whole(number as u64)
    }
}

impl From<f64> for Value<'_> {
    fn from(number: f64) -> Self {
        Self::Fraction(number)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}
