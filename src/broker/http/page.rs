//! Prometheus's text format, written straight from the counters and compressed as it goes. The
//! `prometheus` crate's encoder would first allocate a struct for each series and each label.

use std::fmt::Write as _;
use std::io::Write as _;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::base::metrics::Distribution;

const COMPRESS_FROM_BYTES: usize = 64 << 10;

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

/// The body of a response to `/metrics`, as it is being written.
pub struct Page {
    text: String,
    gzip: Option<GzEncoder<Vec<u8>>>,
    /// How much text has gone into `gzip`.
    compressed_bytes: usize,
    /// The size, before compression, from which further series are left out.
    limit: usize,
    /// The family whose help text was written last.
    family: &'static str,
}

impl Page {
    pub fn new(gzip: bool) -> Self {
        let gzip = gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
        Self { text: String::new(), gzip, compressed_bytes: 0, limit: usize::MAX, family: "" }
    }

    /// Adds one series. All the series of a family must be added one after another.
    pub fn add(&mut self, family: Family, labels: &[Label<'_>], value: impl Into<Value<'static>>) {
        self.line(family, "", labels, value.into());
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

    /// Leaves out all series that are added once the page has grown by another `bytes`.
    pub fn limit_growth(&mut self, bytes: usize) {
        self.limit = self.compressed_bytes + self.text.len() + bytes;
    }

    pub fn is_full(&self) -> bool {
        self.compressed_bytes + self.text.len() >= self.limit
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.compress();
        match self.gzip {
            Some(gzip) => gzip.finish().expect("it writes to memory"),
            None => self.text.into_bytes(),
        }
    }

    fn line(&mut self, family: Family, suffix: &str, labels: &[Label<'_>], value: Value<'_>) {
        if self.is_full() {
            return;
        }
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
        if text.len() >= COMPRESS_FROM_BYTES {
            self.compress();
        }
    }

    fn compress(&mut self) {
        if let Some(gzip) = &mut self.gzip {
            gzip.write_all(self.text.as_bytes()).expect("it writes to memory");
            self.compressed_bytes += self.text.len();
            self.text.clear();
        }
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
