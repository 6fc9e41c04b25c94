//! The rules for topics and for settings. A refusal never tells whether a hidden topic exists.

use super::{Context, Guarded, ON_CLUSTER, ON_GROUP, ON_TOPIC, Verdict, denied, withheld};
use crate::base::Uuid;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::configs::*;
use crate::kafka::protocol::messages::metadata::*;
use crate::kafka::protocol::messages::partitions::*;
use crate::kafka::protocol::messages::topics::*;
use crate::security::acl::Operation;
use crate::security::acl::Operation::*;
use crate::security::acl::Resource::{Cluster, Group, Topic};

impl Guarded for MetadataRequest {
    fn screen(&mut self, cx: &Context, version: i16) -> Verdict<MetadataResponse> {
        let Some(queries) = self.topics.as_mut().filter(|it| version > 0 || !it.is_empty()) else {
            return Verdict::amend(|cx, response: &mut MetadataResponse| {
                response
                    .topics
                    .retain(|it| it.name.as_ref().is_some_and(|name| cx.may_see_topic(name)));
            });
        };
        let creates =
            self.allow_auto_creation && cx.config.auto_create_topics && !cx.may(Create, Cluster);
        let catalog = cx.shard.catalog();
        let refused = withheld(queries, |TopicQuery { id, name }| {
            let is_denied = match name.as_ref().filter(|_| *id == Uuid::ZERO) {
                Some(name) => {
                    cx.denies(Describe, Topic(name))
                        || (creates
                            && catalog.topic(name).is_none()
                            && cx.denies(Create, Topic(name)))
                }
                None => {
                    catalog.topic_by_id(*id).is_some_and(|it| cx.denies(Describe, Topic(&it.name)))
                }
            };
            let name = || name.clone().or_else(|| (version < NULL_NAMES_FROM).then(String::new));
            is_denied.then(|| TopicMetadata {
                error: ON_TOPIC,
                name: name(),
                id: *id,
                ..Default::default()
            })
        });
        // In version 0, a list that has been emptied asks for all.
        let wants_none = queries.is_empty();
        Verdict::amend(move |_, response: &mut MetadataResponse| {
            response.topics.retain(|_| !wants_none);
            response.topics.extend(refused);
        })
    }
}

impl Guarded for DescribeTopicPartitionsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<DescribeTopicPartitionsResponse> {
        let refused = withheld(&mut self.topics, |TopicName { name }| {
            cx.denies(Describe, Topic(name)).then(|| DescribedTopic {
                error: ON_TOPIC,
                name: Some(name.clone()),
                ..Default::default()
            })
        });
        // Hidden topics go before the paging, or a cursor would name them.
        if self.topics.is_empty() && refused.is_empty() {
            let (catalog, from) =
                (cx.shard.catalog(), self.cursor.as_ref().map_or("", |it| &it.topic));
            let visible = catalog.topics_from(from).filter(|it| cx.may_see_topic(&it.name));
            self.topics = visible
                .take(MAX_PAGE_PARTITIONS as usize + 2)
                .map(|it| TopicName { name: it.name.to_string() })
                .collect();
        }
        if let Some(cursor) = self
            .cursor
            .as_mut()
            .filter(|cursor| self.topics.iter().all(|it| it.name != cursor.topic))
        {
            self.topics.retain(|it| it.name > cursor.topic);
            self.cursor = None;
        }
        match self.topics.is_empty() {
            true => Verdict::Refuse(DescribeTopicPartitionsResponse {
                topics: refused,
                ..Default::default()
            }),
            false => Verdict::amend(|_, response: &mut DescribeTopicPartitionsResponse| {
                response.topics.extend(refused)
            }),
        }
    }
}

impl Guarded for CreateTopicsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<CreateTopicsResponse> {
        let creates_any = cx.may(Create, Cluster);
        let refused = withheld(&mut self.topics, |NewTopic { name, .. }| {
            (!creates_any && cx.denies(Create, Topic(name))).then(|| CreatedTopic {
                name: name.clone(),
                error: ON_TOPIC,
                error_message: denied(),
                ..Default::default()
            })
        });
        Verdict::amend(|cx, response: &mut CreateTopicsResponse| {
            for topic in response
                .topics
                .iter_mut()
                .filter(|it| !it.error.is_error() && !cx.may(DescribeConfigs, Topic(&it.name)))
            {
                *topic = CreatedTopic {
                    name: topic.name.clone(),
                    id: topic.id,
                    configs_error: Some(ON_TOPIC),
                    ..Default::default()
                };
            }
            response.topics.extend(refused);
        })
    }
}

impl Guarded for DeleteTopicsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<DeleteTopicsResponse> {
        if cx.may(Delete, Cluster) {
            return Verdict::Pass;
        }
        let catalog = cx.shard.catalog();
        self.topics.extend(
            self.names.drain(..).map(|name| TopicToDelete { name: Some(name), id: Uuid::ZERO }),
        );
        Verdict::withhold(
            &mut self.topics,
            |it| &mut it.topics,
            |TopicToDelete { name, id }| {
                let refuse = |name: Option<&str>, error| {
                    Some(DeletedTopic {
                        name: name.map(Into::into),
                        id: *id,
                        error,
                        error_message: None,
                    })
                };
                match (name.as_deref(), catalog.topic_by_id(*id).map(|it| &*it.name)) {
                    // The handler refuses one that has both, or neither.
                    (name, _) if name.is_some() == (*id != Uuid::ZERO) => None,
                    (None, None) => refuse(None, ErrorCode::UNKNOWN_TOPIC_ID),
                    (Some(name), _) if cx.may_see_topic(name) && catalog.topic(name).is_none() => {
                        refuse(Some(name), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
                    }
                    (Some(name), _) if cx.denies(Describe, Topic(name)) => {
                        refuse(Some(name), ON_TOPIC)
                    }
                    (Some(name), _) | (_, Some(name)) if !cx.denies(Delete, Topic(name)) => None,
                    (name, found) => {
                        refuse(name.or(found.filter(|it| cx.may_see_topic(it))), ON_TOPIC)
                    }
                }
            },
        )
    }
}

impl Guarded for CreatePartitionsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<CreatePartitionsResponse> {
        Verdict::withhold(
            &mut self.topics,
            |it| &mut it.topics,
            |TopicToGrow { name, .. }| {
                cx.denies(Alter, Topic(name)).then(|| GrownTopic {
                    name: name.clone(),
                    error: ON_TOPIC,
                    error_message: denied(),
                })
            },
        )
    }
}

fn refusal_of_settings(
    cx: &Context,
    operation: Operation,
    resource_type: i8,
    name: &str,
) -> Option<ErrorCode> {
    let (resource, error) = match resource_type {
        resource::TOPIC => (Topic(name), ON_TOPIC),
        resource::GROUP => (Group(name), ON_GROUP),
        _ => (Cluster, ON_CLUSTER),
    };
    cx.denies(operation, resource).then_some(error)
}

fn refusal_to_alter(cx: &Context, resource_type: i8, name: &str) -> Option<AlteredResource> {
    let error = refusal_of_settings(cx, AlterConfigs, resource_type, name)?;
    Some(AlteredResource { error, error_message: denied(), resource_type, name: name.into() })
}

impl Guarded for DescribeConfigsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<DescribeConfigsResponse> {
        Verdict::withhold(
            &mut self.resources,
            |it| &mut it.resources,
            |&ConfigQuery { resource_type, ref name, .. }| {
                let error = refusal_of_settings(cx, DescribeConfigs, resource_type, name)?;
                Some(DescribedResource {
                    error,
                    error_message: denied(),
                    resource_type,
                    name: name.clone(),
                    configs: Vec::new(),
                })
            },
        )
    }
}

impl Guarded for AlterConfigsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<AlterConfigsResponse> {
        Verdict::withhold(
            &mut self.resources,
            |it| &mut it.resources,
            |it| refusal_to_alter(cx, it.resource_type, &it.name),
        )
    }
}

impl Guarded for IncrementalAlterConfigsRequest {
    fn screen(&mut self, cx: &Context, _: i16) -> Verdict<AlterConfigsResponse> {
        Verdict::withhold(
            &mut self.resources,
            |it| &mut it.resources,
            |it| refusal_to_alter(cx, it.resource_type, &it.name),
        )
    }
}
