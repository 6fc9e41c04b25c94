//! A broker that many applications use. Each has a topic with a setting, a user, an ACL, a quota, a
//! group and a transactional id, all named `application-N`. `wide` is a topic with a partition for
//! each application, and a group that is behind on them all.

use std::path::Path;

use sapwood::unstable::Connection;
use sapwood::unstable::messages::acls::*;
use sapwood::unstable::messages::client_quotas::*;
use sapwood::unstable::messages::committed_offsets::*;
use sapwood::unstable::messages::find_coordinator::FindCoordinatorRequest;
use sapwood::unstable::messages::scram_credentials::*;
use sapwood::unstable::messages::topics::*;
use sapwood::unstable::messages::transactions::InitProducerIdRequest;

use crate::Result;
use crate::daemon::Daemon;
use crate::session::{self, until};

const SETTINGS: [&str; 3] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
    "group.initial.rebalance.delay.ms=0",
];
const NAMES_PER_REQUEST: usize = 1000;

pub fn start(scratch: &Path, count: usize) -> Result<Daemon> {
    let daemon = Daemon::start(scratch, &SETTINGS)?;
    session::runtime()?.block_on(fill(&daemon, count))?;
    Ok(daemon)
}

async fn fill(daemon: &Daemon, count: usize) -> Result<()> {
    let connection = &mut session::connect(&daemon.address).await?;
    let names = Vec::from_iter((0..count).map(|number| format!("application-{number}")));
    for names in names.chunks(NAMES_PER_REQUEST) {
        add_to_catalog(connection, names).await?;
    }
    session::create(connection, "wide", count as i32, &[]).await?;
    session::produce(connection, "wide", 0..count as i32, &session::batch(&[None], 100)).await?;
    for key_type in [0, 1] {
        let keys = vec!["wide".into()];
        connection.call(&FindCoordinatorRequest { key_type, keys, ..Default::default() }).await?;
    }
    commit(connection, "wide", count as i32).await?;
    for name in &names {
        commit(connection, name, 1).await?;
        let request = InitProducerIdRequest {
            transactional_id: Some(name.clone()),
            transaction_timeout_ms: 60_000,
            ..Default::default()
        };
        until("a producer id", async || {
            Ok((!connection.call(&request).await?.error.is_error()).then_some(()))
        })
        .await?;
    }
    // The files of new partitions are made in the background, and that must not fall in a turn.
    std::thread::sleep(crate::partitions::SETTLE.mul_f64(count as f64 / 10_000.0));
    Ok(())
}

/// The listings of the commands' benchmark show whether this has worked.
async fn add_to_catalog(connection: &mut Connection, names: &[String]) -> Result<()> {
    connection.call(&create_topics(names)).await?;
    connection.call(&create_users(names)).await?;
    connection.call(&create_acls(names)).await?;
    connection.call(&alter_quotas(names, false)).await?;
    Ok(())
}

pub fn create_topics(names: &[String]) -> CreateTopicsRequest {
    let topic = |name: &String| NewTopic {
        name: name.clone(),
        partitions: 1,
        replication_factor: 1,
        configs: vec![NewTopicConfig { name: "retention.ms".into(), value: Some("-1".into()) }],
        ..Default::default()
    };
    let topics = names.iter().map(topic).collect();
    CreateTopicsRequest { topics, timeout_ms: 25_000, validate_only: false }
}

pub fn create_users(names: &[String]) -> AlterUserScramCredentialsRequest {
    let user = |name: &String| NewCredential {
        name: name.clone(),
        mechanism: 1,
        iterations: 4096,
        salt: vec![1; 16].into(),
        salted_password: vec![2; 32].into(),
    };
    let upsertions = names.iter().map(user).collect();
    AlterUserScramCredentialsRequest { deletions: vec![], upsertions }
}

pub fn create_acls(names: &[String]) -> CreateAclsRequest {
    // The numbers mean a topic, by its exact name, which the user is allowed to read.
    let acl = |name: &String| NewAcl {
        resource_type: 2,
        name: name.clone(),
        pattern_type: 3,
        principal: format!("User:{name}"),
        host: "*".into(),
        operation: 3,
        permission: 3,
    };
    CreateAclsRequest { acls: names.iter().map(acl).collect() }
}

pub fn alter_quotas(names: &[String], removes: bool) -> AlterClientQuotasRequest {
    let quota = |name: &String| QuotaEdits {
        entity: vec![EntityPart { entity_type: "user".into(), name: Some(name.clone()) }],
        edits: vec![QuotaEdit { key: "consumer_byte_rate".into(), value: 6e6, removes }],
    };
    AlterClientQuotasRequest { entries: names.iter().map(quota).collect(), validate_only: false }
}

/// Commits offset 0 for the first `partitions` of `wide`, so that the group is behind on each.
async fn commit(connection: &mut Connection, group: &str, partitions: i32) -> Result<()> {
    let partitions = (0..partitions).map(|index| PartitionCommit { index, ..Default::default() });
    let topic = TopicCommit { name: "wide".into(), partitions: partitions.collect() };
    let request =
        OffsetCommitRequest { group: group.into(), topics: vec![topic], ..Default::default() };
    until("a commit", async || {
        let error = connection.call(&request).await?.topics[0].partitions[0].error;
        Ok((!error.is_error()).then_some(()))
    })
    .await
}
