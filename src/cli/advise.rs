//! `sapwood advise`.

use super::report::{self, Cell, Format, field};
use super::site::SiteFlags;
use super::sizing::Sizing;
use super::{Failure, values};
use crate::base::clock::{Clock, SystemClock};
use crate::base::metrics::units::{Bytes, Many};
use crate::client::HttpError;
use crate::planner::advice::{Advice, GroupAdvice, HOT_KEY, Outlook, TopicAdvice};
use crate::planner::figures::{Span, Throughput};

/// An older measurement is shown with its age.
const FRESH_MS: i64 = 3_600_000;

/// Ask a running broker how many partitions its topics need
///
/// It applies the formula of `sapwood plan` to each topic's history, and to what each group's members
/// have processed under backlog. --egress stands in for a group that has not been measured, unless a
/// member has been seen to sustain more. It changes nothing.
#[derive(clap::Args)]
pub struct Advise {
    /// Only this topic [default: all but the internal ones]
    #[arg(value_parser = values::wire_text())]
    topic: Option<String>,
    #[command(flatten)]
    site: SiteFlags,
    #[command(flatten)]
    sizing: Sizing,
    #[command(flatten)]
    format: Format,
}

impl Advise {
    pub async fn run(self) -> Result<(), Failure> {
        self.sizing.multiplier()?;
        let site = self.site.site()?;
        let page = site.get(&format!("/advice?{}", self.query())).await?;
        let foreign = |_| HttpError::foreign(&site.url);
        let advice: Advice = serde_json::from_str(&page).map_err(foreign)?;
        if self.format.is_json() {
            // As it came, since a newer broker may say more.
            return report::print(page + "\n");
        }
        let assumed = if self.sizing.egress.is_some() { "given" } else { "default" };
        let topics = advice.topics.iter().map(|it| describe(it, assumed));
        let text = topics.collect::<Result<Vec<_>, _>>()?.join("\n");
        report::print(if text.is_empty() { "no topics\n" } else { &text })
    }

    fn query(&self) -> String {
        let Sizing { ingress, egress, downtime, catch_up, multiplier } = &self.sizing;
        let given = [
            ("topic", self.topic.clone()),
            ("ingress", ingress.as_ref().map(ToString::to_string)),
            ("egress", egress.as_ref().map(ToString::to_string)),
            ("downtime", downtime.as_ref().map(ToString::to_string)),
            ("catch_up", catch_up.as_ref().map(ToString::to_string)),
            ("multiplier", multiplier.as_ref().map(ToString::to_string)),
        ];
        let given = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    }
}

fn describe(topic: &TopicAdvice, assumed: &str) -> Result<String, Failure> {
    let mut lines = vec![headline(topic, assumed)];
    if let (Some(avg), Some(peak)) = (topic.avg_bytes_per_second, topic.peak_bytes_per_second) {
        lines.push(format!(
            "ingress avg {}, peak {}{}, from {} of history",
            Throughput(avg),
            Throughput(peak as f64),
            topic.skew.map(|it| format!(", skew {it:.1}")).unwrap_or_default(),
            Span(topic.observed_seconds)
        ));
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
    lines.extend(topic.warnings.iter().map(|it| format!("warning: {}", Cell::from(&**it))));
    Ok(lines.join("\n") + "\n")
}

fn headline(topic: &TopicAdvice, assumed: &str) -> String {
    let has = format!(
        "{}: {}",
        Cell::from(&*topic.topic),
        Many(topic.current_partitions as usize, "partition")
    );
    let Some(recommended) = topic.partitions else { return format!("{has}, no recommendation") };
    let is = |field: &Option<String>, word: &str| field.as_deref() == Some(word);
    if let Some(index) = topic.hot_partition.filter(|_| is(&topic.limited_by, HOT_KEY)) {
        let purpose =
            if recommended > topic.current_partitions { "for the other keys; " } else { "" };
        let why = format!("{purpose}more will not help the hot key in partition {index}");
        return format!("{has}, recommended {recommended} ({why})");
    }
    let setter = topic.groups.iter().find(|it| is(&topic.set_by, &it.group));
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

/// Whether a member has been seen to sustain more than was assumed.
fn rests_on_floor(group: &GroupAdvice) -> bool {
    let sustained = group.sustained_bytes_per_second.filter(|_| !group.measured);
    sustained.is_some_and(|it| it.round() >= group.egress_bytes_per_second.round())
}

fn capacity(group: &GroupAdvice, assumed: &str) -> String {
    let egress = Throughput(group.egress_bytes_per_second);
    let Some(it) = group.capacity else {
        let reason = group.reason.map_or("", |it| it.name());
        let source = if rests_on_floor(group) { "at least" } else { assumed };
        return format!("not measured ({reason}), {source} {egress}");
    };
    let age = Some(SystemClock.now().since(it.measured_at)).filter(|age| *age >= FRESH_MS);
    let age = age.map(|it| format!(", {} ago", Span(it as f64 / 1e3))).unwrap_or_default();
    let records = report::Quantity::Rate(it.records_per_second);
    format!("{egress}, {records} rec/s (CV {:.2}, {} windows{age})", it.cv, it.windows)
}

fn catch_up(group: &GroupAdvice) -> String {
    match group.catch_up {
        Outlook::CaughtUp => "-".into(),
        Outlook::Expected => Span(group.catch_up_seconds.unwrap_or_default()).to_string(),
        Outlook::Never => match group.slowest_partition {
            Some(index) => format!("never (partition {index})"),
            None => "never".into(),
        },
        Outlook::Unknown => "unknown".into(),
    }
}
