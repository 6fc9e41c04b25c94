//! The rules for topics and for settings. A denial never tells whether a hidden topic exists.

use super::{Authorize, Context, Verdict, denial_message, take_denied};
use crate::base::Uuid;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::security::acl::Operation::*;
use crate::security::acl::Resource::{self, Cluster, Group, Topic};

impl Authorize for MetadataRequest {
    fn authorize(&mut self, cx: &Context, version: i16) -> Verdict<Self::Response> {
        let Some(queries) = self.topics.as_mut().filter(|topics| version > 0 || !topics.is_empty())
        else {
            // The request is for all topics, and the handler describes only the visible ones.
            return Verdict::Allow;
        };
        let needs_create =
            self.allow_auto_creation && cx.config.auto_create_topics && !cx.may(Create, Cluster);
        let catalog = cx.shard.catalog();
        let denied = take_denied(queries, |query| {
            let error = match query.by_name() {
                Some(name) if needs_create && catalog.topic(name).is_none() => {
                    cx.denial(Describe, Topic(name)).or_else(|| cx.denial(Create, Topic(name)))?
                }
                Some(name) => cx.denial(Describe, Topic(name))?,
                None => cx.denial(Describe, Topic(&catalog.topic_by_id(query.id)?.name))?,
            };
            Some(query.refuse(error, version))
        });
        // In version 0, the handler takes a list that has been emptied as a request for all topics.
        let wants_none = queries.is_empty();
        Verdict::amend(move |_, response: &mut Self::Response| {
            response.topics.retain(|_| !wants_none);
            response.topics.extend(denied);
        })
    }
}

impl Authorize for DescribeTopicPartitionsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let topics = take_denied(&mut self.topics, |TopicName { name }| {
            let error = cx.denial(Describe, Topic(name))?;
            Some(DescribedTopic { error, name: Some(name.clone()), ..Default::default() })
        });
        // A request for all topics becomes one for the visible ones. If the hidden ones were only
        // taken out of the response, its cursor could name one.
        if self.topics.is_empty() && topics.is_empty() {
            let catalog = cx.shard.catalog();
            let from = self.cursor.as_ref().map_or("", |cursor| &cursor.topic);
            let visible = catalog.topics_from(from).filter(|topic| cx.may_see_topic(&topic.name));
            let page = visible.take(MAX_PAGE_PARTITIONS as usize + 2);
            self.topics = page.map(|topic| TopicName { name: topic.name.to_string() }).collect();
        }
        // If the cursor's topic is not among those left, the page starts at the next one that is.
        let is_left = |name: &str| self.topics.iter().any(|topic| topic.name == name);
        if let Some(cursor) = self.cursor.take_if(|cursor| !is_left(&cursor.topic)) {
            self.topics.retain(|topic| topic.name > cursor.topic);
        }
        if self.topics.is_empty() {
            return Verdict::Deny(DescribeTopicPartitionsResponse { topics, ..Default::default() });
        }
        Verdict::amend(|_, response: &mut Self::Response| response.topics.extend(topics))
    }
}

impl Authorize for CreateTopicsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let may_create_any = cx.may(Create, Cluster);
        let denied = take_denied(&mut self.topics, |NewTopic { name, .. }| {
            let error = if may_create_any { None } else { cx.denial(Create, Topic(name)) }?;
            let error_message = denial_message();
            Some(CreatedTopic { name: name.clone(), error, error_message, ..Default::default() })
        });
        // A client that may create a topic is told its settings only if it may also describe them.
        Verdict::amend(|cx, response: &mut Self::Response| {
            for topic in response.topics.iter_mut().filter(|topic| !topic.error.is_error()) {
                if !cx.may(DescribeConfigs, Topic(&topic.name)) {
                    let name = topic.name.clone();
                    let configs_error = Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
                    *topic =
                        CreatedTopic { name, id: topic.id, configs_error, ..Default::default() };
                }
            }
            response.topics.extend(denied);
        })
    }
}

impl Authorize for DeleteTopicsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        if cx.may(Delete, Cluster) {
            return Verdict::Allow;
        }
        let catalog = cx.shard.catalog();
        let by_name = |name| TopicToDelete { name: Some(name), id: Uuid::ZERO };
        self.topics.extend(self.names.drain(..).map(by_name));
        let deny = |TopicToDelete { name, id }: &_| {
            let (name, error) = match (name.as_deref(), *id != Uuid::ZERO) {
                (Some(name), false) => {
                    let is_missing = catalog.topic(name).is_none();
                    let missing = is_missing.then_some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
                    let error = cx.denial(Describe, Topic(name)).or(missing);
                    (Some(name), error.or_else(|| cx.denial(Delete, Topic(name)))?)
                }
                (None, true) => match catalog.topic_by_id(*id).map(|topic| &*topic.name) {
                    Some(name) => {
                        (cx.may_see_topic(name).then_some(name), cx.denial(Delete, Topic(name))?)
                    }
                    None => (None, ErrorCode::UNKNOWN_TOPIC_ID),
                },
                // The handler refuses a topic that has both a name and an id, or neither.
                _ => return None,
            };
            Some(DeletedTopic { name: name.map(Into::into), id: *id, error, error_message: None })
        };
        Verdict::deny_items(&mut self.topics, deny, |response| &mut response.topics)
    }
}

impl Authorize for CreatePartitionsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let deny = |TopicToGrow { name, .. }: &_| {
            let error = cx.denial(Alter, Topic(name))?;
            Some(GrownTopic { name: name.clone(), error, error_message: denial_message() })
        };
        Verdict::deny_items(&mut self.topics, deny, |response| &mut response.topics)
    }
}

/// The resource whose ACLs decide who may see or change the settings of `name`.
fn config_resource(resource_type: i8, name: &str) -> Resource<'_> {
    match resource_type {
        resource::TOPIC => Topic(name),
        resource::GROUP => Group(name),
        _ => Cluster,
    }
}

fn deny_altering(cx: &Context, resource_type: i8, name: &str) -> Option<AlteredResource> {
    let error = cx.denial(AlterConfigs, config_resource(resource_type, name))?;
    let error_message = denial_message();
    Some(AlteredResource { error, error_message, resource_type, name: name.into() })
}

impl Authorize for DescribeConfigsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let deny = |&ConfigQuery { resource_type, ref name, .. }: &_| {
            let error = cx.denial(DescribeConfigs, config_resource(resource_type, name))?;
            let name = name.clone();
            let error_message = denial_message();
            Some(DescribedResource { error, error_message, resource_type, name, configs: vec![] })
        };
        Verdict::deny_items(&mut self.resources, deny, |response| &mut response.resources)
    }
}

impl Authorize for AlterConfigsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let deny = |asked: &ResourceConfigs| deny_altering(cx, asked.resource_type, &asked.name);
        Verdict::deny_items(&mut self.resources, deny, |response| &mut response.resources)
    }
}

impl Authorize for IncrementalAlterConfigsRequest {
    fn authorize(&mut self, cx: &Context, _: i16) -> Verdict<Self::Response> {
        let deny = |asked: &ResourceEdits| deny_altering(cx, asked.resource_type, &asked.name);
        Verdict::deny_items(&mut self.resources, deny, |response| &mut response.resources)
    }
}
