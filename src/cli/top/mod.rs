//! `sapwood top`.

mod screen;
mod tables;

use std::io::IsTerminal;
use std::time::Duration;

use self::tables::{Layout, Order};
use super::http::HttpFlags;
use super::report::Format;
use super::{Failure, Result, values};
use crate::client::{HttpClient, HttpError};
use crate::tools::top::{Activity, Scrape};

const SHORTEST_INTERVAL_MS: i64 = 100;

/// Show a broker's traffic, lag and its causes, busiest clients, load and disk, live
///
/// Press i, o or s to sort by ingress, egress or size, and q to quit. Without a terminal, it prints
/// one interval and exits.
#[derive(clap::Args)]
pub struct Top {
    #[command(flatten)]
    http: HttpFlags,
    /// The time between refreshes, over which rates are taken
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = interval)]
    interval: Duration,
    /// Show only this topic, and the groups that read it
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// The column by which topics and partitions are sorted
    #[arg(long, value_name = "COLUMN", default_value = "ingress", ignore_case = true)]
    sort: Order,
    /// The most rows in each table [default: what fits the terminal, or all with --once]
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
    /// Print one interval's figures and exit
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    format: Format,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let millis = values::duration(text).ok().filter(|millis| *millis >= SHORTEST_INTERVAL_MS);
    Ok(Duration::from_millis(millis.ok_or("expected 100ms or more, such as 2s")? as u64))
}

impl Top {
    pub async fn run(self) -> Result<()> {
        let http = self.http.client()?;
        let first = self.scrape(&http).await?;
        if let Some(topic) = self.topic.as_ref().filter(|_| !first.has_partitions()) {
            let why = format!("there is no topic {topic:?}; see sapwood topic list");
            return Err(Failure::new(why));
        }
        let has_terminal = std::io::stdout().is_terminal() && std::io::stdin().is_terminal();
        if has_terminal && !self.once && !self.format.is_json() {
            return screen::show(&self, &http, first).await;
        }
        tokio::time::sleep(self.interval).await;
        let mut activity = Activity::between(&first, &self.scrape(&http).await?);
        activity.sort(|traffic| self.sort.key(traffic));
        let layout = Layout::unbounded(self.rows.unwrap_or(usize::MAX));
        self.format.print(|report| tables::fill(report, &activity, layout))
    }

    async fn scrape(&self, http: &HttpClient) -> Result<Scrape, HttpError> {
        let page = http.get("/metrics").await?;
        Scrape::parse(&page, self.topic.as_deref()).ok_or_else(|| HttpError::not_sapwood(&http.url))
    }
}
