//! The script of topics and their settings.

use sapwood::unstable::messages::*;

use super::timer::{Timer, each};
use crate::{Result, applications};

const TIMEOUT_MS: i32 = 60_000;

pub async fn run(timer: &mut Timer, names: &[String]) -> Result<()> {
    let resource_type = resource::TOPIC;
    timer.time(applications::create_topics(names)).await?;
    let topics = each(names, |name| TopicQuery { name: Some(name), ..Default::default() });
    timer.time(MetadataRequest { topics: Some(topics), ..Default::default() }).await?;
    let topics = each(names, |name| TopicName { name });
    timer.time(DescribeTopicPartitionsRequest { topics, ..Default::default() }).await?;
    let resources = each(names, |name| ConfigQuery { resource_type, name, keys: None });
    timer.time(DescribeConfigsRequest { resources, ..Default::default() }).await?;

    let key = || "retention.ms".to_owned();
    let edit = ConfigEdit { name: key(), operation: operation::SET, value: Some("60000".into()) };
    let resources =
        each(names, |name| ResourceEdits { resource_type, name, edits: vec![edit.clone()] });
    timer.time(IncrementalAlterConfigsRequest { resources, validate_only: false }).await?;
    let value = ConfigValue { name: key(), value: Some("120000".into()) };
    let resources =
        each(names, |name| ResourceConfigs { resource_type, name, configs: vec![value.clone()] });
    timer.time(AlterConfigsRequest { resources, validate_only: false }).await?;

    let topics = each(names, |name| TopicToGrow { name, count: 2, assignments: None });
    timer
        .time(CreatePartitionsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only: false })
        .await?;
    let topics = each(names, |name| TopicToDelete { name: Some(name), ..Default::default() });
    timer
        .time(DeleteTopicsRequest { topics, timeout_ms: TIMEOUT_MS, ..Default::default() })
        .await
        .map(drop)
}
