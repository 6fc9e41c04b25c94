//! The formula, applied to what a broker has seen. These types are the JSON of `/advice` and of
//! `sapwood advise`, which scripts rely on: add to them, never change them.

use serde::{Deserialize, Serialize};

use super::capacity::{Capacity, Reason};
use super::costs::Growth;
use super::exact::Exact;
use super::figures::Figure;
use super::history::Traffic;
use super::stability::MIN_WINDOWS;
use super::syntax::Flow;
use super::terms::{DEFAULT_EGRESS, DEFAULT_INGRESS, DEFAULT_RECORD_BYTES};
use super::{Inputs, Multiplier, Plan, PlanError, Rate, plan};

const MAX_SKEW: f64 = 2.0;

/// What a broker cannot measure. Rates in records are taken at each topic's own mean size.
#[derive(Default)]
pub struct Assumptions {
    pub ingress: Option<Flow>,
    /// For a group that has not been measured.
    pub egress: Option<Flow>,
    pub multiplier: Multiplier,
}

pub struct Topic<'a> {
    pub name: &'a str,
    pub partitions: u32,
    pub traffic: Traffic,
    pub readers: Vec<Reader<'a>>,
}

/// A group, as far as one topic goes.
pub struct Reader<'a> {
    pub group: &'a str,
    /// Those that own a partition of it.
    pub members: usize,
    pub lag_records: u64,
    pub lag_bytes: u64,
    pub capacity: Result<Capacity, Reason>,
}

/// The largest count that any group needs.
pub struct Recommendation<'a> {
    pub plan: Plan,
    /// `None` if no group reads the topic.
    pub set_by: Option<&'a Reader<'a>>,
}

#[derive(Serialize, Deserialize)]
pub struct Advice {
    pub topics: Vec<TopicAdvice>,
}

#[derive(Serialize, Deserialize)]
pub struct TopicAdvice {
    pub topic: String,
    pub current_partitions: u32,
    pub partitions: Option<u32>,
    pub basis: Option<String>,
    pub limited_by: Option<String>,
    pub set_by: Option<String>,
    pub windows: u64,
    pub observed_seconds: f64,
    pub avg_bytes_per_second: Option<f64>,
    pub peak_bytes_per_second: Option<u64>,
    pub skew: Option<f64>,
    pub multiplier: f64,
    pub groups: Vec<GroupAdvice>,
    pub growth: Vec<Growth>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct GroupAdvice {
    pub group: String,
    pub members: usize,
    pub measured: bool,
    pub reason: Option<Reason>,
    pub capacity: Option<Capacity>,
    /// What its count rests on: the capacity, or else the assumption.
    pub egress_bytes_per_second: f64,
    pub lag_records: u64,
    pub lag_bytes: u64,
    pub catch_up: Outlook,
    pub catch_up_seconds: Option<f64>,
    pub partitions: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outlook {
    #[serde(rename = "caught up")]
    CaughtUp,
    Expected,
    Never,
    Unknown,
}

impl Recommendation<'_> {
    pub fn basis(&self) -> &'static str {
        if self.is_measured() { "measured" } else { "default" }
    }

    fn is_measured(&self) -> bool {
        self.set_by.is_some_and(|it| it.capacity.is_ok())
    }
}

impl Topic<'_> {
    /// `None` while there is too little history.
    pub fn recommend(
        &self,
        assumed: &Assumptions,
    ) -> Option<Result<Recommendation<'_>, PlanError>> {
        let unread = self.readers.is_empty().then_some(None);
        let each = self.readers.iter().map(Some).chain(unread).map(|set_by| {
            Some(self.plan_for(set_by, assumed)?.map(|plan| Recommendation { plan, set_by }))
        });
        each.flatten().max_by_key(|it| match it {
            Ok(it) => (it.plan.partitions, it.plan.consumer_partitions, it.is_measured()),
            Err(_) => (u32::MAX, 0, false),
        })
    }

    pub fn advise(&self, assumed: &Assumptions) -> TopicAdvice {
        let Traffic { windows, millis, peak, skew, .. } = self.traffic;
        let outcome = self.recommend(assumed);
        let mut warnings = match &outcome {
            Some(Ok(it)) => it.plan.warnings(self.partitions, ""),
            Some(Err(error)) => vec![format!("there is no count: {error}")],
            None => vec![format!(
                "there is no count before {MIN_WINDOWS} windows of history, and it has {windows}"
            )],
        };
        warnings.extend(skew.filter(|skew| *skew > MAX_SKEW && outcome.is_some()).map(|skew| {
            let skew = Figure((skew * 10.0).ceil() / 10.0);
            format!("one partition takes {skew} times the mean, and more partitions will not split a hot key")
        }));
        let best = outcome.and_then(Result::ok);
        let partitions = best.as_ref().map(|it| it.plan.partitions);
        TopicAdvice {
            topic: self.name.into(),
            current_partitions: self.partitions,
            partitions,
            basis: best.as_ref().map(|it| it.basis().into()),
            limited_by: best.as_ref().map(|it| it.plan.limited_by.name().into()),
            set_by: best.and_then(|it| it.set_by).map(|it| it.group.into()),
            windows,
            observed_seconds: millis as f64 / 1e3,
            avg_bytes_per_second: self.avg().map(|it| it.bytes_per_second()),
            peak_bytes_per_second: (windows > 0).then_some(peak),
            skew,
            multiplier: assumed.multiplier.value(),
            groups: self.readers.iter().map(|it| self.advise_group(it, assumed)).collect(),
            growth: partitions.map_or(Vec::new(), |it| Growth::options(self.partitions, it)),
            warnings,
        }
    }

    fn advise_group(&self, reader: &Reader<'_>, assumed: &Assumptions) -> GroupAdvice {
        let Reader { group, members, lag_records, lag_bytes, capacity } = *reader;
        let headway = capacity.ok().zip(self.avg()).map(|(capacity, avg)| {
            members as f64 * capacity.bytes_per_second - avg.bytes_per_second()
        });
        let (catch_up, catch_up_seconds) = match headway {
            _ if lag_records == 0 => (Outlook::CaughtUp, Some(0.0)),
            Some(headway) if headway > 0.0 => (Outlook::Expected, Some(lag_bytes as f64 / headway)),
            Some(_) => (Outlook::Never, None),
            None => (Outlook::Unknown, None),
        };
        GroupAdvice {
            group: group.into(),
            members,
            measured: capacity.is_ok(),
            reason: capacity.err(),
            capacity: capacity.ok(),
            egress_bytes_per_second: self.egress(Some(reader), assumed).bytes_per_second(),
            lag_records,
            lag_bytes,
            catch_up,
            catch_up_seconds,
            partitions: self
                .plan_for(Some(reader), assumed)
                .and_then(Result::ok)
                .map(|it| it.partitions),
        }
    }

    fn plan_for(
        &self,
        reader: Option<&Reader<'_>>,
        assumed: &Assumptions,
    ) -> Option<Result<Plan, PlanError>> {
        let inputs = Inputs {
            avg: self.avg().filter(|_| self.traffic.windows >= MIN_WINDOWS.into())?,
            peak: Some(Rate::from_bytes_per_second(self.traffic.peak)),
            ingress: self.in_bytes(&assumed.ingress, DEFAULT_INGRESS),
            egress: self.egress(reader, assumed),
            multiplier: assumed.multiplier.clone(),
            keep_up_at_peak: false,
        };
        Some(plan(&inputs))
    }

    fn avg(&self) -> Option<Rate> {
        let Traffic { bytes, millis, .. } = self.traffic;
        (millis > 0).then(|| Rate(Exact::ratio(u128::from(bytes) * 1000, millis.into())))
    }

    fn egress(&self, reader: Option<&Reader<'_>>, assumed: &Assumptions) -> Rate {
        match reader.and_then(|it| it.capacity.ok()) {
            Some(it) => Rate(Exact::ratio((it.bytes_per_second * 1e3).round() as u128, 1000)),
            None => self.in_bytes(&assumed.egress, DEFAULT_EGRESS),
        }
    }

    fn in_bytes(&self, flow: &Option<Flow>, default: u64) -> Rate {
        let Some(flow) = flow else { return Rate::from_bytes_per_second(default) };
        Rate(flow.bytes(&match self.traffic {
            Traffic { records: 0, .. } => DEFAULT_RECORD_BYTES.into(),
            Traffic { bytes, records, .. } => Exact::ratio(bytes.into(), records.into()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Timestamp;

    fn reader(group: &str, members: usize, lag_bytes: u64, rate: Option<f64>) -> Reader<'_> {
        let capacity = rate.ok_or(Reason::NoBacklog).map(|bytes_per_second| Capacity {
            bytes_per_second,
            records_per_second: bytes_per_second / 500.0,
            cv: 0.06,
            windows: 14,
            measured_at: Timestamp(0),
        });
        Reader { group, members, lag_records: lag_bytes / 500, lag_bytes, capacity }
    }

    /// 2 MB/s of 500-byte records.
    fn orders(windows: u64, readers: Vec<Reader<'_>>) -> Topic<'_> {
        let (millis, bytes) = (windows * 60_000, windows * 120_000_000);
        let traffic = Traffic {
            windows,
            millis,
            records: bytes / 500,
            bytes,
            peak: 6_000_000,
            skew: Some(1.3),
        };
        Topic { name: "orders", partitions: 24, traffic, readers }
    }

    #[test]
    fn the_neediest_group_sets_the_count_and_its_basis() {
        let billing = || reader("billing", 12, 900_000_000, Some(250_000.0));
        let advice =
            orders(5, vec![reader("audit", 4, 0, None), billing()]).advise(&Assumptions::default());
        let summary = |it: &TopicAdvice| {
            (it.partitions, it.set_by.clone().unwrap(), it.basis.clone().unwrap())
        };
        assert_eq!(summary(&advice), (Some(100), "audit".into(), "default".into()));
        let groups =
            advice.groups.iter().map(|it| (it.partitions, it.catch_up, it.catch_up_seconds));
        assert!(groups.eq([
            (Some(100), Outlook::CaughtUp, Some(0.0)),
            (Some(40), Outlook::Expected, Some(900.0))
        ]));
        assert!(advice.warnings.is_empty() && advice.growth.iter().map(|it| it.to).eq([100, 120]));

        let advice = orders(5, vec![billing()]).advise(&Assumptions::default());
        assert_eq!(summary(&advice), (Some(40), "billing".into(), "measured".into()));
    }

    #[test]
    fn catching_up_is_never_without_headway_and_unknown_without_a_capacity() {
        let readers = vec![
            reader("a", 8, 500, Some(250_000.0)),
            reader("b", 0, 500, Some(1e9)),
            reader("c", 9, 500, None),
        ];
        let advice = orders(5, readers).advise(&Assumptions::default());
        let outlooks = advice.groups.iter().map(|it| it.catch_up);
        assert!(outlooks.eq([Outlook::Never, Outlook::Never, Outlook::Unknown]));
    }

    #[test]
    fn there_is_no_count_from_four_windows_and_a_hot_partition_is_named() {
        let young = orders(4, vec![reader("a", 1, 0, None)]).advise(&Assumptions::default());
        assert_eq!((young.partitions, young.groups[0].partitions), (None, None));
        assert!(young.warnings[0].contains("it has 4"));

        let mut hot = orders(5, Vec::new());
        hot.traffic.skew = Some(2.01);
        assert!(hot.advise(&Assumptions::default()).warnings[0].contains("2.1 times the mean"));
    }

    #[test]
    fn a_rate_in_records_is_taken_at_the_topics_own_size() {
        let assumed =
            Assumptions { egress: Some(Flow::Records(20.into())), ..Assumptions::default() };
        assert_eq!(orders(5, Vec::new()).advise(&assumed).partitions, Some(1000));
    }
}
