//! `/advice`: the planner's formula, applied to this broker's own observations.

use hyper::StatusCode;

use super::lag::{self, Detail};
use super::{HttpError, PageSources, in_the_background, planner};
use crate::catalog::is_internal;
use crate::planner::advice::{Advice, Assumptions};
use crate::planner::{Multiplier, ParseError, syntax};

pub struct AdviceQuery {
    /// The topic to advise on, or `None` for all but the internal ones.
    topic: Option<String>,
    assumed: Assumptions,
}

impl AdviceQuery {
    /// Parses a URL's query, or says what is wrong with it. The parameters are the flags of
    /// `sapwood advise`, with `_` for `-`.
    pub fn parse(query: &str) -> Result<Self, String> {
        let mut topic = None;
        let mut assumed = Assumptions::default();
        let mut downtime = None;
        let mut catch_up = None;
        let mut multiplier = None;
        for (name, text) in form_urlencoded::parse(query.as_bytes()) {
            let invalid = |why: ParseError| format!("invalid value {text:?} for {name}: {why}");
            match &*name {
                "topic" => topic = Some(text.to_string()),
                "ingress" => assumed.ingress = Some(syntax::flow(&text).map_err(invalid)?),
                "egress" => assumed.egress = Some(syntax::flow(&text).map_err(invalid)?),
                "downtime" => downtime = Some(syntax::duration(&text).map_err(invalid)?),
                "catch_up" => catch_up = Some(syntax::nonzero_duration(&text).map_err(invalid)?),
                "multiplier" => multiplier = Some(text.parse().map_err(invalid)?),
                _ => {
                    let known = "topic, ingress, egress, downtime, catch_up or multiplier";
                    return Err(format!("there is no parameter {name:?}; expected {known}"));
                }
            }
        }
        if multiplier.is_some() && downtime.or(catch_up).is_some() {
            return Err("give multiplier, or downtime and catch_up, but not both".into());
        }
        assumed.multiplier =
            multiplier.unwrap_or_else(|| Multiplier::or_default(downtime, catch_up));
        Ok(Self { topic, assumed })
    }
}

impl PageSources {
    /// Makes the advice, as JSON.
    pub(super) async fn advise(self, query: AdviceQuery) -> Result<Vec<u8>, HttpError> {
        let all = self.catalog.topics().filter(|topic| !is_internal(&topic.name));
        let topics: Vec<_> = match query.topic {
            None => all.cloned().collect(),
            Some(name) => match self.catalog.topic(&name) {
                Some(topic) => vec![topic.clone()],
                None => return Err((StatusCode::NOT_FOUND, format!("there is no topic {name:?}"))),
            },
        };
        let (report, observations) = tokio::join!(
            lag::gather(&self.inboxes, &self.catalog, Detail::Advice),
            self.observations()
        );
        // Advice that left out a group would be wrong without looking wrong.
        let Some(observations) = observations.filter(|_| report.unanswered == 0) else {
            let why = "its history or some of its groups cannot be read just now";
            return Err((StatusCode::SERVICE_UNAVAILABLE, why.into()));
        };
        let make = move || {
            let topics = planner::topics(topics.iter(), &report, &observations);
            let topics = topics.map(|topic| topic.advise(&query.assumed)).collect();
            serde_json::to_vec(&Advice { topics }).expect("every map in it has text for keys")
        };
        in_the_background(make).await
    }
}
