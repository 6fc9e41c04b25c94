//! The commands that list things, on brokers that have ten and a hundred times as many of each.

use std::fs;
use std::path::Path;

use sapwood::unstable::Connection;
use sapwood::unstable::messages::acls::*;
use sapwood::unstable::messages::client_quotas::*;
use sapwood::unstable::messages::committed_offsets::*;
use sapwood::unstable::messages::find_coordinator::FindCoordinatorRequest;
use sapwood::unstable::messages::scram_credentials::*;
use sapwood::unstable::messages::topics::*;
use sapwood::unstable::messages::transactions::InitProducerIdRequest;

use super::time;
use crate::daemon::Daemon;
use crate::session::{self, until};
use crate::{Result, median};

const SETTINGS: [&str; 2] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
];
/// Each prints at least a line for each of the things that it lists. `wide` is a topic with as many
/// partitions as there are other topics, and a group that has read them all.
const LINES: [&str; 11] = [
    "kcat -b $broker -L",
    "$sapwood topic list --bootstrap $broker",
    "$sapwood topic describe wide --bootstrap $broker",
    "$sapwood group list --bootstrap $broker",
    "$sapwood group describe wide --bootstrap $broker",
    "$sapwood user list --bootstrap $broker",
    "$sapwood acl list --bootstrap $broker",
    "$sapwood quota list --bootstrap $broker",
    "$sapwood config list --bootstrap $broker",
    "$sapwood transaction list --bootstrap $broker",
    "$sapwood top --once --interval 100ms --rows 100000 --url http://$metrics",
];
const NAMES_PER_REQUEST: usize = 1000;

pub fn run(scratch: &Path, turns: usize, is_quick: bool) -> Result<()> {
    let counts = if is_quick { [1, 10, 100] } else { [100, 1000, 10_000] };
    let columns = counts.iter().map(|count| measure(scratch, *count, turns));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let [small, medium, large] = counts;
    println!("\n| Command | {small}, ms | {medium} | {large} | Worst growth for ten times |");
    println!("|---|---|---|---|---|");
    for (row, line) in LINES.iter().enumerate() {
        let name = line.trim_start_matches("$sapwood ").split(" --").next().unwrap_or(line);
        let [small, medium, large] = [0, 1, 2].map(|column| columns[column][row] * 1e3);
        let growth = f64::max(medium / small, large / medium);
        println!("| `{name}` | {small:.1} | {medium:.1} | {large:.1} | {growth:.1} |");
    }
    Ok(())
}

/// The median seconds of each of `LINES`, on a broker with `count` of everything.
fn measure(scratch: &Path, count: usize, turns: usize) -> Result<Vec<f64>> {
    let daemon = Daemon::start(scratch, &SETTINGS)?;
    session::runtime()?.block_on(fill(&daemon, count))?;
    let measure_line = |line: &&str| {
        let times = (0..turns).map(|_| time(&daemon, &format!("{line} > output")));
        let seconds = median(times.collect::<Result<Vec<_>>>()?.into_iter());
        if fs::read_to_string(daemon.dir().join("output"))?.lines().count() < count {
            return Err(format!("{line} has listed fewer than {count}").into());
        }
        Ok(seconds)
    };
    LINES.iter().map(measure_line).collect()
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

/// Makes a topic with a setting, a user, an ACL and a quota for each name. The listings show whether
/// that has worked.
async fn add_to_catalog(connection: &mut Connection, names: &[String]) -> Result<()> {
    let topic = |name: &String| NewTopic {
        name: name.clone(),
        partitions: 1,
        replication_factor: 1,
        configs: vec![NewTopicConfig { name: "retention.ms".into(), value: Some("-1".into()) }],
        ..Default::default()
    };
    let user = |name: &String| NewCredential {
        name: name.clone(),
        mechanism: 1,
        iterations: 4096,
        salt: vec![1; 16].into(),
        salted_password: vec![2; 32].into(),
    };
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
    let quota = |name: &String| QuotaEdits {
        entity: vec![EntityPart { entity_type: "user".into(), name: Some(name.clone()) }],
        edits: vec![QuotaEdit { key: "consumer_byte_rate".into(), value: 6e6, removes: false }],
    };
    let topics = names.iter().map(topic).collect();
    connection
        .call(&CreateTopicsRequest { topics, timeout_ms: 25_000, validate_only: false })
        .await?;
    let upsertions = names.iter().map(user).collect();
    connection.call(&AlterUserScramCredentialsRequest { deletions: vec![], upsertions }).await?;
    connection.call(&CreateAclsRequest { acls: names.iter().map(acl).collect() }).await?;
    let entries = names.iter().map(quota).collect();
    connection.call(&AlterClientQuotasRequest { entries, validate_only: false }).await?;
    Ok(())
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
