//! The sizing formula. `sapwood plan`, `sapwood advise` and the metrics all call [`plan`].

use super::terms::{DEFAULT_EGRESS, DEFAULT_INGRESS, Multiplier, Rate};

/// Kafka numbers partitions with an `i32`.
const MAX_PARTITIONS: u64 = i32::MAX as u64;
/// Above this count, a warning says that faster consumers are a better answer than more partitions.
const MANY_PARTITIONS: u32 = 10_000;

/// What [`plan`] works from. Start with [`Inputs::new`], and set the fields that differ.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inputs {
    /// The topic's usual write rate.
    pub avg: Rate,
    /// The topic's highest write rate. `None` stands for the average.
    pub peak: Option<Rate>,
    /// The write rate that one partition sustains. The default is 6 MB/s.
    pub ingress: Rate,
    /// The rate at which a consumer reads and processes one partition. The default is 0.1 MB/s.
    pub egress: Rate,
    /// The room that consumers need to catch up after an outage.
    pub multiplier: Multiplier,
    /// Whether consumers must also keep up with the peak. By default they may lag during it.
    pub keep_up_at_peak: bool,
}

/// The side whose need sets the partition count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// `peak / ingress`.
    Producer,
    /// `avg × multiplier / egress`.
    Consumer,
}

/// What [`plan`] finds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The larger of the two sides' counts, and at least 1.
    pub partitions: u32,
    /// The side that needs more. It is the consumers if the two counts are equal.
    pub limited_by: Side,
    /// What producers alone need.
    pub producer_partitions: u32,
    /// What consumers alone need.
    pub consumer_partitions: u32,
    /// The rate that consumers are sized for.
    pub consumer_requirement: Rate,
    /// The count that would keep up with the peak, if lag would grow then with `partitions`.
    pub partitions_to_keep_up: Option<u64>,
}

/// Why [`plan`] has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// The peak is below the average.
    #[error("the peak is below the average")]
    PeakBelowAverage,
    /// This side's rate for one partition is zero, or so low that the count is over `i32::MAX`.
    #[error("it would take more than the 2,147,483,647 partitions that a topic can have")]
    TooMany(Side),
}

impl Inputs {
    /// Inputs for a topic with this average write rate, and the default for everything else.
    pub fn new(avg: Rate) -> Self {
        Self {
            avg,
            peak: None,
            ingress: Rate::from_bytes_per_second(DEFAULT_INGRESS),
            egress: Rate::from_bytes_per_second(DEFAULT_EGRESS),
            multiplier: Multiplier::default(),
            keep_up_at_peak: false,
        }
    }

    pub(crate) fn peak(&self) -> &Rate {
        self.peak.as_ref().unwrap_or(&self.avg)
    }
}

/// Works out how many partitions a topic needs.
pub fn plan(inputs: &Inputs) -> Result<Plan, PlanError> {
    let Inputs { avg, ingress, egress, multiplier, .. } = inputs;
    let peak = inputs.peak();
    if peak < avg {
        return Err(PlanError::PeakBelowAverage);
    }
    let mut consumer_requirement = Rate(&avg.0 * &multiplier.0);
    if inputs.keep_up_at_peak {
        consumer_requirement = consumer_requirement.max(peak.clone());
    }
    let needed = |demand: &Rate, each: &Rate| {
        if each.0.is_zero() { u64::MAX } else { (&demand.0 / &each.0).ceil() }
    };
    let checked = |count, side| match count {
        0..=MAX_PARTITIONS => Ok(count as u32),
        _ => Err(PlanError::TooMany(side)),
    };
    let consumer_partitions = checked(needed(&consumer_requirement, egress), Side::Consumer)?;
    let producer_partitions = checked(needed(peak, ingress), Side::Producer)?;
    let partitions = producer_partitions.max(consumer_partitions).max(1);
    let to_keep_up = needed(peak, egress);
    let producers_need_more = producer_partitions > consumer_partitions;
    Ok(Plan {
        partitions,
        limited_by: if producers_need_more { Side::Producer } else { Side::Consumer },
        producer_partitions,
        consumer_partitions,
        consumer_requirement,
        partitions_to_keep_up: (to_keep_up > partitions.into()).then_some(to_keep_up),
    })
}

impl Side {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Producer => "producer",
            Self::Consumer => "consumer",
        }
    }
}

impl Plan {
    /// The warnings about this plan, for a topic that has `current` partitions. `how` is added to
    /// the one about lag, and may say how to plan for keeping up.
    pub(crate) fn warnings(&self, current: u32, how: &str) -> Vec<String> {
        let to_keep_up = self.partitions_to_keep_up.filter(|count| *count > current.into());
        let lag = to_keep_up.map(|count| match count {
            ..=MAX_PARTITIONS => {
                format!(
                    "lag will grow during peaks; {count} partitions would keep up with them{how}"
                )
            }
            _ => "lag will grow during peaks, whatever the count".into(),
        });
        let remedy = match self.limited_by {
            Side::Producer => "measure what one partition takes, which may be more than is assumed",
            Side::Consumer => "make the consumers faster, or allow longer to catch up",
        };
        let many = (self.partitions > MANY_PARTITIONS)
            .then(|| format!("over 10,000 partitions are costly to run; {remedy}"));
        lag.into_iter().chain(many).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::planner::exact::Exact;

    fn inputs(avg: &str, peak: &str, (down, up): (u64, u64), egress: &str) -> Inputs {
        let [down, up] = [down, up].map(Duration::from_secs);
        Inputs {
            peak: peak.parse().ok(),
            egress: egress.parse().unwrap(),
            multiplier: Multiplier::for_outage(down, up).unwrap(),
            ..Inputs::new(avg.parse().unwrap())
        }
    }

    #[test]
    fn every_vector_holds() {
        use Side::*;
        let vectors = [
            (inputs("2", "6", (4, 1), "0.1"), 100, Consumer, None),
            (inputs("10", "30", (4, 1), "0.1"), 500, Consumer, None),
            (inputs("2", "20", (4, 1), "0.1"), 100, Consumer, Some(200)),
            (inputs("2", "6", (1, 4), "0.1"), 25, Consumer, Some(60)),
            (inputs("2", "6", (4, 1), "0.02"), 500, Consumer, None),
            (inputs("2", "6", (4, 1), "1"), 10, Consumer, None),
            (inputs("40", "120", (1, 4), "18"), 20, Producer, None),
            (inputs("1.06", "1.06", (4, 1), "0.1"), 53, Consumer, None),
            (inputs("6", "12", (0, 1), "3"), 2, Consumer, Some(4)),
        ];
        for (inputs, partitions, side, to_keep_up) in vectors {
            let found = plan(&inputs).unwrap();
            assert_eq!((found.partitions, found.limited_by), (partitions, side), "{inputs:?}");
            assert_eq!(found.partitions_to_keep_up, to_keep_up);
            let kept_up = plan(&Inputs { keep_up_at_peak: true, ..inputs }).unwrap();
            assert_eq!(u64::from(kept_up.partitions), to_keep_up.unwrap_or(partitions.into()));
            assert_eq!(kept_up.partitions_to_keep_up, None);
        }
    }

    #[test]
    fn the_edges_are_an_answer_or_an_error() {
        let count = |inputs: Inputs| plan(&inputs).map(|plan| plan.partitions);
        let zero = Rate::from_bytes_per_second(0);
        assert_eq!(count(Inputs::new(zero.clone())), Ok(1));
        assert_eq!(count(inputs("2147.483647", "", (0, 1), "1B/s")), Ok(i32::MAX as u32));
        let too_many = Err(PlanError::TooMany(Side::Consumer));
        assert_eq!(count(inputs("2147.4836471", "", (0, 1), "1B/s")), too_many);
        assert_eq!(count(Inputs { egress: zero, ..inputs("1", "", (0, 1), "1") }), too_many);
        assert_eq!(count(inputs("2", "1.9", (4, 1), "1")), Err(PlanError::PeakBelowAverage));
    }

    /// Builds inputs from rates in thousandths of a byte a second, and a multiplier of `1 + extra /
    /// 1000`.
    fn scaled([avg, over, ingress, egress, extra]: [u64; 5], keep_up_at_peak: bool) -> Inputs {
        let rate = |thousandths: u64| Rate(Exact::ratio(thousandths.into(), 1000));
        let multiplier = Multiplier(rate(1000 + extra).0);
        let [avg, peak, ingress, egress] = [avg, avg + over, ingress, egress].map(rate);
        Inputs { avg, peak: Some(peak), ingress, egress, multiplier, keep_up_at_peak }
    }

    fn terms() -> impl Strategy<Value = [u64; 5]> {
        [0..10_000_000_u64, 0..10_000_000, 1..100_000, 1..100_000, 0..20_000]
    }

    proptest! {
        #[test]
        fn the_count_never_falls_as_demand_rises_nor_rises_with_capacity(
            terms in terms(), which in 0..5_usize, by in prop_oneof![1..3_u64, 1..100_000_u64], keep_up: bool,
        ) {
            let mut raised = terms;
            raised[which] += by;
            let [before, after] = [terms, raised].map(|terms| plan(&scaled(terms, keep_up)).unwrap().partitions);
            let is_capacity = matches!(which, 2 | 3);
            prop_assert!(before == after || is_capacity == (after < before), "{before} then {after}");
            prop_assert!(plan(&scaled(terms, true)).unwrap().partitions >= before);
        }

        #[test]
        fn the_count_is_the_least_that_serves_both_sides(terms in terms()) {
            let [avg, over, ingress, egress, extra] = terms;
            let serves = |count: u64| {
                count * ingress >= avg + over && count * egress * 1000 >= avg * (1000 + extra)
            };
            let count = u64::from(plan(&scaled(terms, false)).unwrap().partitions);
            prop_assert!(serves(count) && (count == 1 || !serves(count - 1)));
        }
    }
}
