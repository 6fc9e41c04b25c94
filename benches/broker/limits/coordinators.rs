//! Many transactional ids, committed offsets, members and patterns, on one shard with its default
//! memory. Each case runs at a tenth of its size too.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rustix::process::Signal;
use sapwood::unstable::messages::*;
use sapwood::unstable::{Connection, ErrorCode, Offset};

use super::case::{Case, Setup};
use crate::daemon::Daemon;
use crate::{Result, session};

pub const CASES: &[Case] = &[
    ("million-ids", million_ids),
    ("million-offsets", million_offsets),
    ("wide-group", wide_group),
    ("many-members", many_members),
    ("many-patterns", many_patterns),
];

const TOPIC: &str = "orders";
/// Flink names its transactional ids after its operators.
const FLINK_JOB: &str = "Source: orders -> Map -> Filter -> Sink: enriched-orders-\
                         7df19f87deec5680128845fd9a6ca18d";
/// A connection has one request under way, so this many requests can share a sync.
const CONNECTIONS: usize = 400;
/// CPU time is counted in hundredths of a second, so a short request is timed this many times over.
const REPEATS: usize = 10_000;
const PROBE_EVERY: Duration = Duration::from_millis(2);

fn million_ids(setup: &Setup<'_>) -> Result<()> {
    print_heading();
    for ids in [100_000, 1_000_000].map(|full| small_if_quick(setup, full)) {
        session::runtime()?.block_on(async {
            let mut daemon = start(setup, 1).await?;
            let title = |action: &str| format!("{ids} ids: {action}");
            let init = async |connection: &mut Connection, number: usize| {
                let request = InitProducerIdRequest {
                    transactional_id: Some(format!("{FLINK_JOB}-{}-{}", number % 4, number / 4)),
                    transaction_timeout_ms: 60_000,
                    ..Default::default()
                };
                check(connection.call(&request).await?.error)
            };
            measure(&daemon, &title("create"), in_parallel(&daemon, ids, init)).await?;
            restart(&mut daemon, &title("start after a kill")).await?;
            measure(&daemon, &title("list"), async {
                let request = ListTransactionsRequest::default();
                let listed = session::connect(&daemon.address).await?.call(&request).await?;
                expect(listed.transactions.len(), ids)
            })
            .await
        })?;
    }
    Ok(())
}

fn million_offsets(setup: &Setup<'_>) -> Result<()> {
    print_heading();
    for (groups, each) in [(1000, 100), (10_000, 100), (100_000, 1), (1_000_000, 1)] {
        let groups = small_if_quick(setup, groups);
        session::runtime()?.block_on(async {
            let mut daemon = start(setup, each).await?;
            let title = |action: &str| format!("{groups} groups of {each}: {action}");
            let group = |number| format!("console-consumer-{number}");
            let commit_all = async |connection: &mut Connection, number| {
                commit(connection, &group(number), 0..each).await
            };
            measure(&daemon, &title("commit"), in_parallel(&daemon, groups, commit_all)).await?;
            restart(&mut daemon, &title("start after a kill")).await?;
            let mut connection = session::connect(&daemon.address).await?;
            expect(fetch(&mut connection, &group(groups - 1)).await?, each as usize)?;
            measure(&daemon, &title("list"), async {
                expect(connection.call(&ListGroupsRequest::default()).await?.groups.len(), groups)
            })
            .await?;
            for (topic, action) in [("unread", "delete another topic"), (TOPIC, "delete the topic")]
            {
                measure(&daemon, &title(action), async {
                    let topics =
                        vec![TopicToDelete { name: Some(topic.into()), ..Default::default() }];
                    let request = DeleteTopicsRequest { topics, ..Default::default() };
                    check(connection.call(&request).await?.topics[0].error)?;
                    until_idle(&daemon).await
                })
                .await?;
            }
            expect(fetch(&mut connection, &group(0)).await?, 0)
        })?;
    }
    Ok(())
}

fn wide_group(setup: &Setup<'_>) -> Result<()> {
    print_heading();
    let repeats = setup.size(REPEATS);
    for offsets in [10_000, 100_000].map(|full| small_if_quick(setup, full)) {
        session::runtime()?.block_on(async {
            let daemon = start(setup, offsets as i32).await?;
            let title = |action: &str| format!("a group of {offsets}: {action}");
            let mut connection = session::connect(&daemon.address).await?;
            let commit_all = commit(&mut connection, "g", 0..offsets as i32);
            measure(&daemon, &title("commit all"), commit_all).await?;
            let commit_one = async |connection: &mut Connection, number: usize| {
                let index = (number * 7919 % offsets) as i32;
                commit(connection, "g", index..index + 1).await
            };
            let commits = in_parallel(&daemon, repeats, commit_one);
            measure(&daemon, &title(&format!("{repeats} commits of one")), commits).await?;
            let fetch_all = async { expect(fetch(&mut connection, "g").await?, offsets) };
            measure(&daemon, &title("fetch all"), fetch_all).await?;
            measure(&daemon, &title("delete"), async {
                let request = DeleteGroupsRequest { groups: vec!["g".into()] };
                check(connection.call(&request).await?.groups[0].error)
            })
            .await
        })?;
    }
    Ok(())
}

fn many_members(setup: &Setup<'_>) -> Result<()> {
    print_heading();
    for members in [2000, 20_000].map(|full| small_if_quick(setup, full)) {
        session::runtime()?.block_on(async {
            let daemon = start(setup, 1000.min(members as i32)).await?;
            let title = |action: &str| format!("{members} members: {action}");
            for (member_epoch, action) in [(JOIN_EPOCH, "join"), (LEAVE_EPOCH, "leave")] {
                let beat = async |connection: &mut Connection, number: usize| {
                    let request = ConsumerGroupHeartbeatRequest {
                        member_id: format!("member-{number}"),
                        member_epoch,
                        topics: Some(vec![TOPIC.into()]),
                        ..join_of("g")
                    };
                    check(connection.call(&request).await?.error)
                };
                measure(&daemon, &title(action), in_parallel(&daemon, members, beat)).await?;
            }
            Result::Ok(())
        })?;
    }
    Ok(())
}

/// Each group has a pattern of its own, which matches ten topics.
fn many_patterns(setup: &Setup<'_>) -> Result<()> {
    print_heading();
    let rounds = setup.size(20);
    for groups in [100, 1000].map(|full| small_if_quick(setup, full)) {
        session::runtime()?.block_on(async {
            let daemon = start(setup, 1).await?;
            let create = async |connection: &mut Connection, number: usize| {
                let name = format!("service-{}.{number}", number % groups);
                session::create(connection, &name, 1, &[]).await.map(drop)
            };
            in_parallel(&daemon, 10 * groups, create).await?;
            let beat = async |connection: &mut Connection, number: usize| {
                let pattern = Some(format!(r"service-{number}\..*"));
                let request =
                    ConsumerGroupHeartbeatRequest { pattern, ..join_of(&number.to_string()) };
                check(connection.call(&request).await?.error)
            };
            in_parallel(&daemon, groups, beat).await?;
            let mut connection = session::connect(&daemon.address).await?;
            for (creates, action) in [(false, "heartbeats"), (true, "a topic and heartbeats")] {
                let title = format!("{groups} groups: {rounds} times {action}");
                measure(&daemon, &title, async {
                    for round in 0..rounds {
                        if creates {
                            create(&mut connection, 10 * groups + round).await?;
                        }
                        for number in 0..groups {
                            beat(&mut connection, number).await?;
                        }
                    }
                    Ok(())
                })
                .await?;
            }
            Result::Ok(())
        })?;
    }
    Ok(())
}

/// A quick run has many daemons to start, so it gives each very little to do.
fn small_if_quick(setup: &Setup<'_>, full: usize) -> usize {
    setup.size(setup.size(full))
}

/// Starts a daemon with both kinds of coordinator, and with [`TOPIC`] of `partitions`.
async fn start(setup: &Setup<'_>, partitions: i32) -> Result<Daemon> {
    let mut settings = vec!["sapwood.shards=1"];
    if setup.is_quick {
        settings
            .extend(["offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"]);
    }
    let daemon = Daemon::start(setup.scratch, &settings)?;
    let mut connection = session::connect(&daemon.address).await?;
    session::create(&mut connection, TOPIC, partitions, &[]).await?;
    session::create(&mut connection, "unread", 1, &[]).await?;
    for key_type in [find_coordinator::GROUP, find_coordinator::TRANSACTION] {
        let request =
            FindCoordinatorRequest { key_type, keys: vec!["k".into()], ..Default::default() };
        session::until("a coordinator", async || {
            let response = connection.call(&request).await?;
            Ok((!response.coordinators[0].error.is_error()).then_some(()))
        })
        .await?;
    }
    Ok(daemon)
}

fn print_heading() {
    println!("{:<52}{:>8}{:>8}{:>18}{:>14}", "", "s", "CPU s", "longest wait ms", "resident MiB");
}

fn print_row(
    daemon: &Daemon,
    title: &str,
    took: Duration,
    cpu: Duration,
    wait: &str,
) -> Result<()> {
    let resident = daemon.process().status_bytes("VmRSS")? >> 20;
    let [took, cpu] = [took, cpu].map(|time| time.as_secs_f64());
    println!("{title:<52}{took:>8.2}{cpu:>8.2}{wait:>18}{resident:>14}");
    Ok(())
}

/// Prints what `work` costs, and the longest that another client of the shard waits meanwhile.
async fn measure(
    daemon: &Daemon,
    title: &str,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let address = daemon.address.clone();
    let (working, ended) = mpsc::channel::<()>();
    let prober = std::thread::spawn(move || probe(&address, &ended).map_err(|why| why.to_string()));
    let cpu_before = daemon.process().cpu_time()?;
    let began = Instant::now();
    work.await?;
    let took = began.elapsed();
    let cpu = daemon.process().cpu_time()? - cpu_before;
    drop(working);
    let longest = prober.join().map_err(|_| "the prober panicked")??;
    print_row(daemon, title, took, cpu, &longest.as_millis().to_string())
}

fn probe(address: &str, ended: &mpsc::Receiver<()>) -> Result<Duration> {
    session::runtime()?.block_on(async {
        let mut connection = session::connect(address).await?;
        let mut longest = Duration::ZERO;
        while ended.recv_timeout(PROBE_EVERY) == Err(RecvTimeoutError::Timeout) {
            let sent = Instant::now();
            connection.call(&ApiVersionsRequest::default()).await?;
            longest = longest.max(sent.elapsed());
        }
        Ok(longest)
    })
}

/// Prints what it costs until every coordinator has been loaded.
async fn restart(daemon: &mut Daemon, title: &str) -> Result<()> {
    let started = daemon.restart(Signal::KILL)?;
    let mut connection = session::connect(&daemon.address).await?;
    let names = || (0..500).map(|number: u32| number.to_string());
    connection
        .call(&DescribeGroupsRequest { groups: names().collect(), ..Default::default() })
        .await?;
    connection.call(&DescribeTransactionsRequest { ids: names().collect() }).await?;
    print_row(daemon, title, started.elapsed(), daemon.process().cpu_time()?, "")
}

/// Waits until the daemon has finished what it does in the background.
async fn until_idle(daemon: &Daemon) -> Result<()> {
    const SPELL: Duration = Duration::from_millis(100);
    loop {
        let before = daemon.process().cpu_time()?;
        tokio::time::sleep(SPELL).await;
        if daemon.process().cpu_time()? - before <= SPELL / 10 {
            return Ok(());
        }
    }
}

/// Calls `send` for each number below `count`, on many connections.
async fn in_parallel(
    daemon: &Daemon,
    count: usize,
    send: impl AsyncFn(&mut Connection, usize) -> Result<()>,
) -> Result<()> {
    let send_share = async |first: usize| {
        let mut connection = session::connect(&daemon.address).await?;
        for number in (first..count).step_by(CONNECTIONS) {
            send(&mut connection, number).await?;
        }
        Result::Ok(())
    };
    try_join_all((0..CONNECTIONS.min(count)).map(&send_share)).await.map(drop)
}

async fn commit(
    connection: &mut Connection,
    group: &str,
    indexes: std::ops::Range<i32>,
) -> Result<()> {
    let commit =
        |index| PartitionCommit { index, offset: Offset(123_456_789), ..Default::default() };
    let topics =
        vec![TopicCommit { name: TOPIC.into(), partitions: indexes.map(commit).collect() }];
    let request = OffsetCommitRequest { group: group.into(), topics, ..Default::default() };
    connection.call(&request).await?.topics[0]
        .partitions
        .iter()
        .try_for_each(|one| check(one.error))
}

/// How many offsets the group has.
async fn fetch(connection: &mut Connection, group: &str) -> Result<usize> {
    let groups = vec![CommitsQuery { group: group.into(), topics: None, ..Default::default() }];
    let found = connection.call(&OffsetFetchRequest { groups, ..Default::default() }).await?;
    check(found.groups[0].error)?;
    Ok(found.groups[0].topics.iter().map(|topic| topic.partitions.len()).sum())
}

fn join_of(group: &str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group: group.into(),
        member_id: "member".into(),
        member_epoch: JOIN_EPOCH,
        rebalance_timeout_ms: 300_000,
        owned: Some(Vec::new()),
        ..Default::default()
    }
}

fn check(error: ErrorCode) -> Result<()> {
    if error.is_error() {
        Err(format!("a request was refused with {error}").into())
    } else {
        Ok(())
    }
}

fn expect(found: usize, wanted: usize) -> Result<()> {
    if found == wanted { Ok(()) } else { Err(format!("the broker has {found} of {wanted}").into()) }
}
