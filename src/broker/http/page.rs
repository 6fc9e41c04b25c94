//! Prometheus's text format, written straight from the counters and compressed as it goes. The
//! `prometheus` crate's encoder would first allocate a struct for each series and each label.

use std::fmt::Write as _;
use std::io::Write as _;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::base::metrics::Distribution;

const COMPRESS_FROM_BYTES: usize = 64 << 10;

/// A name, a type, and the help text.
#[derive(Clone, Copy)]
pub struct Family(pub &'static str, pub Kind, pub &'static str);

#[derive(Clone, Copy)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Whole(u64),
    Fraction(f64),
    Text(&'a str),
}

pub type Label<'a> = (&'static str, Value<'a>);

pub struct Page {
    text: String,
    gzip: Option<GzEncoder<Vec<u8>>>,
    compressed_away: usize,
    /// The family whose help text was written last.
    family: &'static str,
}

impl Page {
    pub fn new(gzip: bool) -> Self {
        let gzip = gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
        Self { text: String::new(), gzip, compressed_away: 0, family: "" }
    }

    /// A family's series must follow one another.
    pub fn add(&mut self, family: Family, labels: &[Label<'_>], value: impl Into<Value<'static>>) {
        self.line(family, "", labels, value.into());
    }

    /// Bounds and the sum are divided by `unit`.
    pub fn add_histogram(
        &mut self,
        family: Family,
        labels: &[Label<'_>],
        (Distribution { cumulative, count, sum }, unit): (Distribution, f64),
    ) {
        let scaled = |value: u64| Value::Fraction(value as f64 / unit);
        let buckets = cumulative.into_iter().map(|(bound, count)| (scaled(bound), count));
        for (bound, count) in buckets.chain([("+Inf".into(), count)]) {
            self.line(family, "_bucket", &[labels, &[("le", bound)]].concat(), count.into());
        }
        self.line(family, "_sum", labels, scaled(sum));
        self.line(family, "_count", labels, count.into());
    }

    pub fn add_text(&mut self, lines: &str) {
        self.text.push_str(lines);
    }

    /// Before compression.
    pub fn size(&self) -> usize {
        self.compressed_away + self.text.len()
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.compress();
        match self.gzip {
            Some(gzip) => gzip.finish().expect("it writes to memory"),
            None => self.text.into_bytes(),
        }
    }

    fn line(&mut self, family: Family, suffix: &str, labels: &[Label<'_>], value: Value<'_>) {
        let (Family(name, kind, help), text) = (family, &mut self.text);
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
            self.compressed_away += self.text.len();
            self.text.clear();
        }
    }
}

impl Value<'_> {
    fn write(self, out: &mut String) {
        match self {
            Self::Whole(number) => out.push_str(itoa::Buffer::new().format(number)),
            Self::Fraction(number) => write!(out, "{number}").expect("it writes to memory"),
            Self::Text(text) if !text.bytes().any(|it| matches!(it, b'\\' | b'"' | b'\n')) => {
                out.push_str(text);
            }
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
