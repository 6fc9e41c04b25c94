//! One change among many topics, ACLs, users or quotas.

use std::ops::Range;
use std::time::Duration;

use sapwood::unstable::messages::acls::*;
use sapwood::unstable::messages::client_quotas::*;
use sapwood::unstable::messages::scram_credentials::*;
use sapwood::unstable::messages::topics::*;
use sapwood::unstable::{Connection, ErrorCode};

use super::case::{Case, Setup};
use crate::daemon::Daemon;
use crate::process::Process;
use crate::{Result, session};

pub const CASES: &[Case] = &[("one-change", one_change)];

const FEW: usize = 1000;
/// CPU time is counted in hundredths of a second, so each figure is the mean of many requests.
const CHANGES: usize = 400;
const CHEAP_REQUESTS: usize = 4000;
const QUIET_FOR: Duration = Duration::from_secs(2);
/// A new partition comes to rest this long after its files have been made.
const REST_AFTER: Duration = Duration::from_secs(10);
const PER_REQUEST: usize = 1000;
const SETTINGS: [&str; 3] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found=true",
    "sapwood.shards=2",
];

#[derive(Clone, Copy, Debug)]
enum Entries {
    Topics,
    Acls,
    Users,
    Quotas,
}

#[derive(Clone, Copy)]
enum Action {
    /// Adds an entry, or removes it again. So the number of entries stays as it is.
    AddOrRemove,
    ConfigureTopic,
    /// It changes no entry, and shows what finding a topic costs.
    Produce,
    DescribeAclsOfOneUser,
}

fn one_change(setup: &Setup<'_>) -> Result<()> {
    use {Action::*, Entries::*};
    let cases: [(_, _, &[_]); 4] = [
        (
            Topics,
            20_000,
            &[
                ("create or delete one", AddOrRemove),
                ("change a setting", ConfigureTopic),
                ("write to one", Produce),
            ],
        ),
        (
            Acls,
            50_000,
            &[("create or delete one", AddOrRemove), ("describe a user's", DescribeAclsOfOneUser)],
        ),
        (Users, 50_000, &[("create or delete one", AddOrRemove)]),
        (Quotas, 50_000, &[("create or delete one", AddOrRemove)]),
    ];
    println!(
        "{:<38}{:>14}{:>14}{:>8}{:>14}",
        "CPU, ms", "among 1,000", "among many", "ratio", "bytes each"
    );
    for (entries, many, actions) in cases {
        let [few, many] = [FEW, many].map(|count| setup.size(count));
        let (among_few, _) = measure(setup, entries, few, actions)?;
        let (among_many, bytes) = measure(setup, entries, many, actions)?;
        for (at, (action, _)) in actions.iter().enumerate() {
            let name = format!("{many} {entries:?}: {action}").to_lowercase();
            let [few, many] = [among_few[at], among_many[at]];
            println!("{name:<38}{few:>14.2}{many:>14.2}{:>8.2}{bytes:>14}", many / few);
        }
    }
    Ok(())
}

/// Returns the CPU of each action in ms, on a broker with `count` entries, and the resident memory
/// that each entry has added.
fn measure(
    setup: &Setup<'_>,
    entries: Entries,
    count: usize,
    actions: &[(&str, Action)],
) -> Result<(Vec<f64>, u64)> {
    let daemon = Daemon::start(setup.scratch, &SETTINGS)?;
    let process = daemon.process();
    session::runtime()?.block_on(async {
        let connection = &mut session::connect(&daemon.address).await?;
        let empty = process.status_bytes("VmRSS")?;
        for first in (0..count).step_by(PER_REQUEST) {
            entries.add(connection, first..count.min(first + PER_REQUEST)).await?;
        }
        if !setup.is_quick && matches!(entries, Entries::Topics) {
            settle(process)?;
        }
        let bytes = process.status_bytes("VmRSS")?.saturating_sub(empty) / count as u64;
        let mut costs = Vec::new();
        for (_, action) in actions {
            let is_cheap = matches!(action, Action::DescribeAclsOfOneUser | Action::Produce);
            let repeats = setup.size(if is_cheap { CHEAP_REQUESTS } else { CHANGES });
            let before = process.cpu_time()?;
            for turn in 0..repeats {
                action.run(connection, entries, count, turn).await?;
            }
            costs.push((process.cpu_time()? - before).as_secs_f64() * 1e3 / repeats as f64);
        }
        Ok((costs, bytes))
    })
}

/// Waits for the background work on new partitions: making their files, and later closing them.
pub fn settle(process: Process) -> Result<()> {
    wait_until_idle(process)?;
    std::thread::sleep(REST_AFTER);
    wait_until_idle(process)
}

fn wait_until_idle(process: Process) -> Result<()> {
    loop {
        let before = process.cpu_time()?;
        std::thread::sleep(QUIET_FOR);
        if process.cpu_time()? - before < QUIET_FOR / 50 {
            return Ok(());
        }
    }
}

impl Action {
    async fn run(
        self,
        connection: &mut Connection,
        entries: Entries,
        count: usize,
        turn: usize,
    ) -> Result<()> {
        let new = count + turn / 2;
        let existing = name(turn % count);
        match self {
            Self::AddOrRemove if turn.is_multiple_of(2) => {
                entries.add(connection, new..new + 1).await
            }
            Self::AddOrRemove => entries.remove(connection, new).await,
            Self::ConfigureTopic => {
                let value = (1_000_000 + turn).to_string();
                session::set(connection, &existing, "retention.ms", &value).await
            }
            Self::Produce => {
                session::produce(connection, &name(0), 0..1, &session::batch(&[None], 100)).await
            }
            Self::DescribeAclsOfOneUser => {
                let principal = Some(format!("User:{existing}"));
                let found = connection.call(&AclFilter { principal, ..Default::default() }).await?;
                if found.resources.len() == 1 { Ok(()) } else { Err("an ACL is missing".into()) }
            }
        }
    }
}

impl Entries {
    async fn add(self, connection: &mut Connection, numbers: Range<usize>) -> Result<()> {
        let names = numbers.map(name);
        match self {
            Self::Topics => {
                let topic = |name| NewTopic {
                    name,
                    partitions: 1,
                    replication_factor: 1,
                    ..Default::default()
                };
                let request = CreateTopicsRequest {
                    topics: names.map(topic).collect(),
                    ..Default::default()
                };
                check(connection.call(&request).await?.topics.iter().map(|topic| topic.error))
            }
            Self::Acls => {
                let request = CreateAclsRequest { acls: names.map(reading_own_topic).collect() };
                check(connection.call(&request).await?.results.iter().map(|acl| acl.error))
            }
            Self::Users => {
                let credential = |name| NewCredential {
                    name,
                    mechanism: 1,
                    iterations: 4096,
                    salt: vec![1; 24].into(),
                    salted_password: vec![2; 32].into(),
                };
                let upsertions = names.map(credential).collect();
                let request = AlterUserScramCredentialsRequest { upsertions, deletions: vec![] };
                check(connection.call(&request).await?.users.iter().map(|user| user.error))
            }
            Self::Quotas => alter_quotas(connection, names, false).await,
        }
    }

    async fn remove(self, connection: &mut Connection, number: usize) -> Result<()> {
        let name = name(number);
        match self {
            Self::Topics => {
                let topics = vec![TopicToDelete { name: Some(name), ..Default::default() }];
                let request = DeleteTopicsRequest { topics, ..Default::default() };
                check(connection.call(&request).await?.topics.iter().map(|topic| topic.error))
            }
            Self::Acls => {
                let filters = vec![AclFilter { name: Some(name), ..Default::default() }];
                let response = connection.call(&DeleteAclsRequest { filters }).await?;
                check(response.results.iter().map(|filter| filter.error))
            }
            Self::Users => {
                let deletions = vec![CredentialToDelete { name, mechanism: 1 }];
                let request = AlterUserScramCredentialsRequest { deletions, upsertions: vec![] };
                check(connection.call(&request).await?.users.iter().map(|user| user.error))
            }
            Self::Quotas => alter_quotas(connection, [name].into_iter(), true).await,
        }
    }
}

/// The names do not sort in the order of their numbers, so changes fall all over the catalog.
fn name(number: usize) -> String {
    format!("service-{:08x}", (number as u32).reverse_bits())
}

/// Allows the user called `name` to read the topic of that name.
fn reading_own_topic(name: String) -> NewAcl {
    NewAcl {
        resource_type: 2,
        principal: format!("User:{name}"),
        name,
        pattern_type: 3,
        host: "*".into(),
        operation: 3,
        permission: 3,
    }
}

async fn alter_quotas(
    connection: &mut Connection,
    users: impl Iterator<Item = String>,
    removes: bool,
) -> Result<()> {
    let entry = |user| QuotaEdits {
        entity: vec![EntityPart { entity_type: "user".into(), name: Some(user) }],
        edits: vec![QuotaEdit { key: "producer_byte_rate".into(), value: 1e6, removes }],
    };
    let request =
        AlterClientQuotasRequest { entries: users.map(entry).collect(), validate_only: false };
    check(connection.call(&request).await?.entries.iter().map(|entry| entry.error))
}

fn check(mut errors: impl Iterator<Item = ErrorCode>) -> Result<()> {
    let failed = errors.find(|error| error.is_error());
    failed.map_or(Ok(()), |error| Err(format!("a change failed with {error}").into()))
}
