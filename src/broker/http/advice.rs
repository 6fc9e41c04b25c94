//! `/advice`: the planner's formula, applied to this broker's own observations.

use hyper::StatusCode;

use super::lag::{self, Detail};
use super::scrape::in_the_background;
use super::{Refusal, Sources, planner};
use crate::catalog::is_internal;
use crate::planner::advice::{Advice, Assumptions};
use crate::planner::{Multiplier, ParseError, syntax};

pub struct Question {
    topic: Option<String>,
    assumed: Assumptions,
}

impl Question {
    /// The parameters are the flags of `sapwood advise`, with `_` for `-`.
    pub fn parse(query: &str) -> Result<Self, Refusal> {
        let refuse = |why| (StatusCode::BAD_REQUEST, why);
        let (mut topic, mut assumed) = (None, Assumptions::default());
        let (mut downtime, mut catch_up, mut multiplier) = (None, None, None);
        for (name, text) in form_urlencoded::parse(query.as_bytes()) {
            let invalid =
                |why: ParseError| refuse(format!("invalid value {text:?} for {name}: {why}"));
            match &*name {
                "topic" => topic = Some(text.to_string()),
                "ingress" => assumed.ingress = Some(syntax::flow(&text).map_err(invalid)?),
                "egress" => assumed.egress = Some(syntax::flow(&text).map_err(invalid)?),
                "downtime" => downtime = Some(syntax::duration(&text).map_err(invalid)?),
                "catch_up" => catch_up = Some(syntax::nonzero_duration(&text).map_err(invalid)?),
                "multiplier" => multiplier = Some(text.parse().map_err(invalid)?),
                _ => {
                    let known = "topic, ingress, egress, downtime, catch_up or multiplier";
                    return Err(refuse(format!(
                        "there is no parameter {name:?}; expected {known}"
                    )));
                }
            }
        }
        if multiplier.is_some() && downtime.or(catch_up).is_some() {
            return Err(refuse("give multiplier, or downtime and catch_up, but not both".into()));
        }
        assumed.multiplier =
            multiplier.unwrap_or_else(|| Multiplier::or_default(downtime, catch_up));
        Ok(Self { topic, assumed })
    }
}

impl Sources {
    pub(super) async fn advise(
        self,
        Question { topic, assumed }: Question,
    ) -> Result<Vec<u8>, Refusal> {
        let topics: Vec<_> = match topic {
            None => self.catalog.topics().filter(|it| !is_internal(&it.name)).cloned().collect(),
            Some(name) => match self.catalog.topic(&name) {
                Some(topic) => vec![topic.clone()],
                None => return Err((StatusCode::NOT_FOUND, format!("there is no topic {name:?}"))),
            },
        };
        let (survey, findings) = tokio::join!(
            lag::survey(&self.inboxes, &self.catalog, Detail::Advice),
            self.findings()
        );
        // Advice that left out a group would be wrong, and not look it.
        let Some(findings) = findings.filter(|_| survey.silent == 0) else {
            let why = "its history or some of its groups cannot be read just now";
            return Err((StatusCode::SERVICE_UNAVAILABLE, why.into()));
        };
        let making = in_the_background(move || {
            let topics = planner::topics(topics.iter(), &survey, &findings);
            let advice = Advice { topics: topics.map(|it| it.advise(&assumed)).collect() };
            serde_json::to_vec(&advice).expect("it has no map whose keys are not text")
        });
        making.await.map_err(super::not_made)
    }
}
