//! The flags that `plan` and `advise` share.

use std::time::Duration;

use super::values::{Typed, typed};
use super::{Failure, Result};
use crate::planner::Multiplier;
use crate::planner::disk::DEFAULT_HEADROOM;
use crate::planner::syntax::{self, Flow};

#[derive(clap::Args)]
pub struct Sizing {
    /// The write rate that one partition sustains [default: 6MB/s]
    #[arg(long, value_name = "RATE", allow_hyphen_values = true, value_parser = typed(syntax::flow))]
    pub ingress: Option<Typed<Flow>>,
    /// The rate at which a consumer reads and processes one partition [default: 0.1MB/s]
    #[arg(long, value_name = "RATE", allow_hyphen_values = true, value_parser = typed(syntax::flow))]
    pub egress: Option<Typed<Flow>>,
    /// The length of the consumer outage to plan for [default: 4d]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = typed(syntax::duration))]
    pub downtime: Option<Typed<Duration>>,
    /// The time allowed to clear that outage's backlog [default: 1d]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true, value_parser = typed(syntax::nonzero_duration))]
    pub catch_up: Option<Typed<Duration>>,
    /// 1 + downtime / catch-up; an alternative to those two flags
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = typed(str::parse::<Multiplier>))]
    pub multiplier: Option<Typed<Multiplier>>,
    /// The share of each disk to leave free [default: 15%]
    #[arg(long, value_name = "SHARE", allow_hyphen_values = true, value_parser = typed(syntax::headroom))]
    pub headroom: Option<Typed<f64>>,
}

impl Sizing {
    pub fn headroom(&self) -> f64 {
        self.headroom.as_ref().map_or(DEFAULT_HEADROOM, |flag| flag.value)
    }

    pub fn multiplier(&self) -> Result<Multiplier> {
        let Some(multiplier) = &self.multiplier else {
            let value = |flag: &Option<Typed<Duration>>| Some(flag.as_ref()?.value);
            return Ok(Multiplier::or_default(value(&self.downtime), value(&self.catch_up)));
        };
        let (flag, value) = match (&self.downtime, &self.catch_up) {
            (Some(downtime), _) => ("--downtime", downtime),
            (_, Some(catch_up)) => ("--catch-up", catch_up),
            _ => return Ok(multiplier.value.clone()),
        };
        Err(Failure::usage(format!(
            "--multiplier {multiplier} cannot be used with {flag} {value}; give either \
             --multiplier 5 or --downtime 4d --catch-up 1d"
        )))
    }
}
