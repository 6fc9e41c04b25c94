//! `sapwood advise`: fetches `/advice` from a running broker, and prints it in words.

use super::http::HttpFlags;
use super::report::{self, Cell, Format, field};
use super::sizing::Sizing;
use super::{Result, values};
use crate::base::clock::{Clock, SystemClock};
use crate::base::metrics::units::{Bytes, Plural};
use crate::client::HttpError;
use crate::planner::advice::disk::{BrokerDisk, TopicDisk};
use crate::planner::advice::{Advice, CatchUp, GroupAdvice, HOT_KEY, TopicAdvice};
use crate::planner::capacity::Capacity;
use crate::planner::figures::{Figure, Span, Throughput};

/// A measurement that is older than this is shown with its age.
const FRESH_MS: i64 = 3_600_000;

/// Ask a running broker how many partitions and how much disk its topics need
///
/// The broker applies the formula of `sapwood plan` to each topic's history, and to the rate at
/// which each group's members have processed a backlog. For a group that has not been measured, it
/// uses --egress, or the rate that a member has sustained if that is higher. The disk follows from
/// each topic's own settings. Nothing is changed.
#[derive(clap::Args)]
pub struct Advise {
    /// Advise on this topic only [default: all but the internal topics]
    #[arg(value_parser = values::wire_text())]
    topic: Option<String>,
    #[command(flatten)]
    http: HttpFlags,
    #[command(flatten)]
    sizing: Sizing,
    #[command(flatten)]
    format: Format,
}

impl Advise {
    pub async fn run(self) -> Result<()> {
        self.sizing.multiplier()?;
        let http = self.http.client()?;
        let page = http.get(&format!("/advice?{}", self.query())).await?;
        let not_sapwood = |_| HttpError::not_sapwood(&http.url);
        let advice: Advice = serde_json::from_str(&page).map_err(not_sapwood)?;
        if self.format.is_json() {
            // The page is printed as it came, since a newer broker may have more fields.
            return report::print_json(&page);
        }
        let assumed = if self.sizing.egress.is_some() { "given" } else { "default" };
        let topics = advice.topics.iter().map(|topic| describe(topic, assumed));
        let mut parts = topics.collect::<Result<Vec<_>, _>>()?;
        if parts.is_empty() {
            return report::print("no topics\n");
        }
        parts.extend(advice.disk.as_ref().map(broker_disk));
        report::print(parts.join("\n"))
    }

    fn query(&self) -> String {
        let Sizing { ingress, egress, downtime, catch_up, multiplier, headroom } = &self.sizing;
        let given = [
            ("topic", self.topic.clone()),
            ("ingress", ingress.as_ref().map(ToString::to_string)),
            ("egress", egress.as_ref().map(ToString::to_string)),
            ("downtime", downtime.as_ref().map(ToString::to_string)),
            ("catch_up", catch_up.as_ref().map(ToString::to_string)),
            ("multiplier", multiplier.as_ref().map(ToString::to_string)),
            ("headroom", headroom.as_ref().map(ToString::to_string)),
        ];
        let given = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    }
}

/// The text for one topic. `assumed` is `given` or `default`: where an unmeasured egress came from.
fn describe(topic: &TopicAdvice, assumed: &str) -> Result<String> {
    let mut lines = vec![headline(topic, assumed)];
    if let (Some(avg), Some(peak)) = (topic.avg_bytes_per_second, topic.peak_bytes_per_second) {
        let [avg, peak] = [avg, peak as f64].map(Throughput);
        let skew = topic.skew.map(|skew| format!(", skew {skew:.1}")).unwrap_or_default();
        let history = Span(topic.observed_seconds);
        lines.push(format!("ingress avg {avg}, peak {peak}{skew}, from {history} of history"));
    }
    let table = report::render(|report| {
        topic.groups.iter().try_for_each(|group| {
            report.row(&[
                field("group", &*group.group),
                field("members", group.members),
                field("capacity per member", capacity(group, assumed)),
                field("lag", Bytes(group.lag_bytes).to_string()),
                field("catch-up", catch_up(group)),
                field("needs", group.partitions),
            ])
        })
    })?;
    lines.extend(table.lines().map(String::from));
    let growth: Vec<_> = topic.growth.iter().map(ToString::to_string).collect();
    lines.extend((!growth.is_empty()).then(|| growth.join("; ")));
    lines.extend(topic.disk.as_ref().map(topic_disk));
    lines.extend(warnings(&topic.warnings));
    Ok(lines.join("\n") + "\n")
}

fn warnings(texts: &[String]) -> impl Iterator<Item = String> {
    texts.iter().map(|text| format!("warning: {}", Cell::from(&**text)))
}

fn topic_disk(disk: &TopicDisk) -> String {
    let now = format!("disk {} now", Bytes(disk.size_bytes));
    let Some((bytes, limit)) = disk.copy_bytes.zip(disk.limited_by) else {
        let growth = |bytes| format!(", with no limit: it grows by {} a day", Bytes(bytes));
        return now + &disk.daily_bytes.map(growth).unwrap_or_default();
    };
    let grown = |bytes| format!(", or {} with the recommended count", Bytes(bytes));
    let grown = disk.grown_copy_bytes.map(grown).unwrap_or_default();
    format!("{now}, up to {} (set by {}){grown}", Bytes(bytes), limit.name())
}

fn broker_disk(disk: &BrokerDisk) -> String {
    let has = disk.filesystem_bytes.map(|bytes| format!(", and has {}", Bytes(bytes)));
    let mut lines = vec![format!(
        "The broker's logs hold {}. It needs {} of disk with {}% free{}",
        Bytes(disk.size_bytes),
        Bytes(disk.broker_bytes),
        Figure(disk.headroom_ratio * 100.0),
        has.unwrap_or_default(),
    )];
    lines.extend(warnings(&disk.warnings));
    lines.join("\n") + "\n"
}

/// A topic's first line: its count, the recommended one, and what decides that.
fn headline(topic: &TopicAdvice, assumed: &str) -> String {
    let count = Plural(topic.current_partitions as usize, "partition");
    let has = format!("{}: {count}", Cell::from(&*topic.topic));
    let Some(recommended) = topic.partitions else { return format!("{has}, no recommendation") };
    let is = |field: &Option<String>, word: &str| field.as_deref() == Some(word);
    if let Some(index) = topic.hot_partition.filter(|_| is(&topic.limited_by, HOT_KEY)) {
        let purpose =
            if recommended > topic.current_partitions { "for the other keys; " } else { "" };
        let why = format!("{purpose}more will not help the hot key in partition {index}");
        return format!("{has}, recommended {recommended} ({why})");
    }
    let setter = topic.groups.iter().find(|group| is(&topic.set_by, &group.group));
    let why = match topic.set_by.as_deref().map(Cell::from) {
        _ if is(&topic.limited_by, "producer") => "set by its producers".into(),
        Some(group) if is(&topic.basis, "measured") => format!("set by {group}, as measured"),
        Some(group) if setter.is_some_and(rests_on_floor) => {
            format!("set by {group}, on what it has sustained; fewer may do")
        }
        Some(group) => format!("set by {group}, on the {assumed} egress"),
        None => format!("no group reads it, so on the {assumed} egress"),
    };
    format!("{has}, recommended {recommended} ({why})")
}

/// Whether an unmeasured group's count rests on what a member has sustained, rather than on the
/// assumption.
fn rests_on_floor(group: &GroupAdvice) -> bool {
    let sustained = group.sustained_bytes_per_second.filter(|_| !group.measured);
    sustained.is_some_and(|rate| rate.round() >= group.egress_bytes_per_second.round())
}

fn capacity(group: &GroupAdvice, assumed: &str) -> String {
    let egress = Throughput(group.egress_bytes_per_second);
    let Some(Capacity { measured_at, records_per_second, cv, windows, .. }) = group.capacity else {
        let reason = group.reason.map_or("", |reason| reason.name());
        let source = if rests_on_floor(group) { "at least" } else { assumed };
        return format!("not measured ({reason}), {source} {egress}");
    };
    let age = Some(SystemClock.now().since(measured_at)).filter(|age| *age >= FRESH_MS);
    let age = age.map(|ms| format!(", {} ago", Span(ms as f64 / 1e3))).unwrap_or_default();
    let records = report::Quantity::Rate(records_per_second);
    format!("{egress}, {records} rec/s (CV {cv:.2}, {windows} windows{age})")
}

fn catch_up(group: &GroupAdvice) -> String {
    match (group.catch_up, group.slowest_partition) {
        (CatchUp::CaughtUp, _) => "-".into(),
        (CatchUp::Expected, _) => Span(group.catch_up_seconds.unwrap_or_default()).to_string(),
        (CatchUp::Never, Some(index)) => format!("never (partition {index})"),
        (CatchUp::Never, None) => "never".into(),
        (CatchUp::Unknown, _) => "unknown".into(),
    }
}
