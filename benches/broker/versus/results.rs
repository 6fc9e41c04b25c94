//! Every turn's figures, and what they come to.

use serde::Serialize;

use super::writers::Latencies;
use crate::{extremes, median};

/// Above this percentage of a CPU, the load generator and not the broker may be what limits a rate.
const LOAD_IS_THE_LIMIT: f64 = 90.0;

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Measure {
    #[serde(rename = "MB/s")]
    Throughput,
    #[serde(rename = "requests/s")]
    Requests,
    #[serde(rename = "records/s produced")]
    Produced,
    #[serde(rename = "records/s consumed")]
    Consumed,
    #[serde(rename = "CPU s/GB")]
    CpuPerGigabyte,
    #[serde(rename = "CPU %")]
    BrokerBusy,
    #[serde(rename = "load's CPU %")]
    LoadBusy,
    #[serde(rename = "p50 ms")]
    P50,
    #[serde(rename = "p99 ms")]
    P99,
    #[serde(rename = "p99.9 ms")]
    P999,
    #[serde(rename = "seconds")]
    Seconds,
    #[serde(rename = "peak MiB")]
    Memory,
}

pub type Figures = Vec<(Measure, f64)>;

#[derive(Serialize)]
pub struct Results {
    pub placement: &'static str,
    java: u32,
    pub contenders: [&'static str; 4],
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    case: &'static str,
    measure: Measure,
    /// Each contender's figure in each turn.
    turns: [Vec<f64>; 4],
}

pub fn percentiles(micros: &Latencies, measures: &[Measure]) -> Figures {
    let quantile = |measure| match measure {
        Measure::P50 => 0.5,
        Measure::P99 => 0.99,
        _ => 0.999,
    };
    measures
        .iter()
        .map(|measure| (*measure, micros.value_at_quantile(quantile(*measure)) as f64 / 1e3))
        .collect()
}

impl Measure {
    fn is_rate(self) -> bool {
        matches!(self, Self::Throughput | Self::Requests | Self::Produced | Self::Consumed)
    }
}

impl Results {
    pub const SAPWOOD: usize = 0;
    /// Default Kafka, or another build of sapwood.
    pub const PEER: usize = 1;
    pub const FIO: usize = 3;

    pub fn new(placement: &'static str, peer: &'static str, java: u32) -> Self {
        let contenders = ["sapwood", peer, "Kafka, synced", "fio"];
        Self { placement, java, contenders, rows: Vec::new() }
    }

    pub fn peer(&self) -> &'static str {
        self.contenders[Self::PEER]
    }

    pub fn add(&mut self, case: &'static str, contender: usize, figures: Figures) {
        for (measure, value) in figures {
            let place = self.rows.iter().position(|row| (row.case, row.measure) == (case, measure));
            let place = place.unwrap_or_else(|| {
                self.rows.push(Row { case, measure, turns: Default::default() });
                self.rows.len() - 1
            });
            self.rows[place].turns[contender].push(value);
        }
    }

    /// The rows that compare the brokers. A case that has failed may lack one broker's figure.
    pub fn comparisons(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.measure != Measure::LoadBusy && row.ratios().count() > 0)
    }

    /// The results as a Markdown table.
    pub fn table(&self) -> String {
        format!(
            "| Case | {} | Of {} | Range |\n|---|---|---|---|---|---|---|\n{}\n\
             † The load generator was over 90% busy, and may have been the limit.\n",
            self.contenders.join(" | "),
            self.peer(),
            String::from_iter(self.comparisons().map(|row| self.line(row))),
        )
    }

    pub fn lines_of(&self, case: &str) -> String {
        self.comparisons().filter(|row| row.case == case).map(|row| self.line(row)).collect()
    }

    fn line(&self, row: &Row) -> String {
        let cell = |(contender, turns): (usize, &Vec<f64>)| {
            let mark = if self.is_limited_by_load(row, contender) { "†" } else { "" };
            if turns.is_empty() {
                String::new()
            } else {
                rounded(median(turns.iter().copied())) + mark
            }
        };
        let cells = Vec::from_iter(row.turns.iter().enumerate().map(cell)).join(" | ");
        let ratio = median(row.ratios());
        let (least, most) = extremes(row.ratios());
        let [ratio, least, most] = [ratio, least, most].map(rounded);
        format!("| {} | {cells} | {ratio} | {least}–{most} |\n", row.name())
    }

    fn is_limited_by_load(&self, row: &Row, contender: usize) -> bool {
        let load = self
            .rows
            .iter()
            .find(|other| (other.case, other.measure) == (row.case, Measure::LoadBusy));
        let busy = load.map(|load| &load.turns[contender]).filter(|turns| !turns.is_empty());
        row.measure.is_rate()
            && busy.is_some_and(|turns| median(turns.iter().copied()) > LOAD_IS_THE_LIMIT)
    }
}

impl Row {
    pub fn name(&self) -> String {
        let measure = serde_json::to_value(self.measure).unwrap_or_default();
        format!("{}, {}", self.case, measure.as_str().unwrap_or_default())
    }

    /// Sapwood's figure over the peer's, turn by turn.
    fn ratios(&self) -> impl Iterator<Item = f64> {
        let pairs = self.turns[Results::SAPWOOD].iter().zip(&self.turns[Results::PEER]);
        pairs.map(|(sapwood, kafka)| sapwood / kafka)
    }

    /// The ratios, inverted where less is better, so that over 1 always favours sapwood.
    pub fn advantages(&self) -> impl Iterator<Item = f64> {
        self.ratios().map(|ratio| if self.measure.is_rate() { ratio } else { 1.0 / ratio })
    }
}

/// Formats a value to about three significant figures.
pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].iter().filter(|bound| value < **bound).count();
    format!("{value:.decimals$}")
}
