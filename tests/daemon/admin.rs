//! Admin requests: what they change takes effect at once, survives a kill, and stays bounded.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::incremental_alter_configs_request::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::client::*;
use crate::daemon::{Home, eventually};

type Resource<'a> = (i8, &'a str);

const TOPIC: i8 = 2;
const BROKER: Resource = (4, "1");
const CLUSTER: Resource = (4, "");

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

fn query((kind, name): Resource) -> DescribeConfigsResource {
    let query = DescribeConfigsResource::default().with_configuration_keys(None);
    query.with_resource_type(kind).with_resource_name(text(name))
}

fn deletion(topic: &str) -> DeleteTopicsRequest {
    DeleteTopicsRequest::default().with_topic_names(vec![name(topic)])
}

impl Client {
    /// Sends IncrementalAlterConfigs with these operations, keys and values. Returns the error code
    /// and the message.
    fn edit(&mut self, (kind, name): Resource, edits: &[(i8, &str, &str)]) -> (i16, String) {
        let edit = |&(operation, key, value)| {
            let edit = AlterableConfig::default().with_config_operation(operation);
            edit.with_name(text(key)).with_value(Some(text(value)))
        };
        let resource = AlterConfigsResource::default().with_resource_type(kind);
        let resource =
            resource.with_resource_name(text(name)).with_configs(edits.iter().map(edit).collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let answer = self.call(&request, 1).responses.remove(0);
        (answer.error_code, answer.error_message.unwrap_or_default().to_string())
    }

    /// `None` deletes the setting.
    fn configure(&mut self, resource: Resource, key: &str, value: Option<&str>) {
        let edit = (value.is_none().into(), key, value.unwrap_or_default());
        assert_eq!(self.edit(resource, &[edit]), (0, String::new()));
    }

    /// Returns a setting's value and the number of its source.
    fn setting(&mut self, resource: Resource, key: &str) -> (String, i8) {
        let query = query(resource).with_configuration_keys(Some(vec![text(key)]));
        let response = self.call(&DescribeConfigsRequest::default().with_resources(vec![query]), 4);
        let [config] = &response.results[0].configs[..] else { panic!("{response:?}") };
        (config.value.as_ref().unwrap().to_string(), config.config_source)
    }

    fn grow(&mut self, topic: &str, count: i32) -> i16 {
        let topic = CreatePartitionsTopic::default().with_name(name(topic)).with_count(count);
        let topics = vec![topic.with_assignments(None)];
        self.call(&CreatePartitionsRequest::default().with_topics(topics), 3).results[0].error_code
    }

    fn delete(&mut self, topic: &str) -> i16 {
        self.call(&deletion(topic), 5).responses[0].error_code
    }

    fn accepts(&mut self, topic: &str, bytes: usize) -> bool {
        let produced = self.produce(topic, 0, plain_batch(&vec![0; bytes]));
        assert!(matches!(produced, Ok(_) | Err(10)), "{produced:?}");
        produced.is_ok()
    }
}

#[test]
fn a_segment_size_takes_effect_at_once_survives_a_kill_and_can_be_taken_back() {
    let home = Home::new();
    let segments_after = |client: &mut Client, count| {
        (0..count).for_each(|_| assert!(client.accepts("t", 600)));
        home.names("data/t-0", ".log").len()
    };
    let daemon = home.start(&[]);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    assert!(client.accepts("t", 600) && client.accepts("t", 600));
    client.configure((TOPIC, "t"), "segment.bytes", Some("1024"));
    assert_eq!(segments_after(&mut client, 2), 3);
    drop(daemon);

    let daemon = home.start(&[]);
    let mut client = daemon.client();
    assert_eq!(client.setting((TOPIC, "t"), "segment.bytes"), ("1024".into(), 1));
    assert_eq!(segments_after(&mut client, 1), 4);
    client.configure((TOPIC, "t"), "segment.bytes", None);
    assert_eq!(segments_after(&mut client, 3), 4);
}

#[test]
fn each_layer_of_defaults_survives_a_kill_and_gives_way_to_the_next_when_deleted() {
    let home = Home::new();
    let arguments = ["--set", "message.max.bytes=4000", "--shards", "2"];
    let layers = [
        ((TOPIC, "t"), "max.message.bytes", 1000, 1),
        (BROKER, "message.max.bytes", 2000, 2),
        (CLUSTER, "message.max.bytes", 3000, 3),
    ];
    let check = |client: &mut Client, limit: usize, source| {
        assert_eq!(client.setting((TOPIC, "t"), "max.message.bytes"), (limit.to_string(), source));
        assert!(client.accepts("t", limit - 100) && !client.accepts("t", limit));
    };
    let mut daemon = home.start(&arguments);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    for (resource, key, limit, source) in layers.into_iter().rev() {
        client.configure(resource, key, Some(&limit.to_string()));
        check(&mut client, limit, source);
    }
    for (resource, key, limit, source) in layers {
        drop(daemon);
        daemon = home.start(&arguments);
        check(&mut daemon.client(), limit, source);
        daemon.client().configure(resource, key, None);
    }
    check(&mut daemon.client(), 4000, 4);
}

#[test]
fn a_refused_change_is_named_and_takes_its_companions_with_it() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    client.configure(CLUSTER, "log.cleaner.min.compaction.lag.ms", Some("50"));
    for (resource, key, value, code, named) in [
        ((TOPIC, "t"), "segmnet.ms", "1", 40, "segmnet.ms; did you mean segment.ms?"),
        ((TOPIC, "t"), "segment.bytes", "13", 40, "13 for configuration segment.bytes"),
        ((TOPIC, "t"), "max.compaction.lag.ms", "49", 40, "max.compaction.lag.ms (49)"),
        (BROKER, "segment.bytes", "99", 40, "did you mean log.segment.bytes?"),
        (BROKER, "log.cleaner.max.compaction.lag.ms", "49", 42, "max.compaction.lag.ms (49)"),
        (BROKER, "sapwood.shards", "2", 42, "dynamically: [sapwood.shards]"),
        (CLUSTER, "num.io.threads", "2", 42, "dynamically: [num.io.threads]"),
    ] {
        let edits = [(0, "compression.type", "gzip"), (0, key, value)];
        let (error, message) = client.edit(resource, &edits);
        assert!(error == code && message.contains(named), "{key}: {error} {message}");
        assert_eq!(client.setting((TOPIC, "t"), "compression.type"), ("producer".into(), 5));
    }
}

#[test]
fn new_partitions_take_writes_at_once_and_survive_a_kill() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "2", "--set", "sapwood.partitions.max=6"]);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    client.create("between", 1, &[]);
    assert_eq!(client.produce("t", 0, plain_batch(b"before")), Ok(0));
    assert_eq!([6, 5, 5].map(|count| client.grow("t", count)), [44, 0, 37]);
    assert_eq!(client.produce("t", 0, plain_batch(b"after")), Ok(1));
    assert_eq!(client.produce("t", 3, plain_batch(b"new")), Ok(0));
    assert_eq!(
        daemon.metric(r#"sapwood_partition_ingress_records_total{topic="t",partition="0"}"#),
        2.0
    );
    drop(daemon);

    let daemon = home.start(&["--shards", "3"]);
    let mut client = daemon.client();
    assert_eq!(client.read_all("t", 0), ["before", "after"]);
    assert_eq!(client.read_all("t", 3), ["new"]);
    assert_eq!([4, 5].map(|index| client.produce("t", index, plain_batch(b"x"))), [Ok(0), Err(3)]);
}

#[test]
fn a_deleted_topic_leaves_no_files_or_series_and_its_successor_starts_at_zero() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "2", "--set", "sapwood.partitions.max=2"]);
    let mut client = daemon.client();
    client.create("a.b", 2, &[("segment.ms", "5000")]);
    (0..2).for_each(|index| assert_eq!(client.produce("a.b", index, plain_batch(b"old")), Ok(0)));
    assert_eq!([client.delete("a.b"), client.delete("a.b")], [0, 3]);
    assert_eq!(client.produce("a.b", 0, plain_batch(b"late")), Err(3));
    assert!(!daemon.get("/metrics").1.contains("a.b"));
    assert_eq!(home.names("data", ""), [".sapwood"]);

    client.create("a.b", 2, &[]);
    let series = r#"sapwood_partition_ingress_records_total{topic="a.b",partition="0"}"#;
    assert_eq!(daemon.metric(series), 0.0);
    assert_eq!(client.setting((TOPIC, "a.b"), "segment.ms").1, 5);
    assert_eq!(client.produce("a.b", 0, plain_batch(b"new")), Ok(0));
    drop(daemon);

    let daemon = home.start(&[]);
    assert_eq!(daemon.client().read_all("a.b", 0), ["new"]);
    assert_eq!(daemon.client().read_all("a.b", 1).len(), 0);
}

#[test]
fn a_name_can_be_used_again_as_soon_as_its_topic_has_left_the_metadata() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "2"]);
    let mut deleter = daemon.client();
    let mut client = daemon.client();
    let all_topics = MetadataRequest::default().with_topics(None);
    client.create("t", 300, &[]);
    for _ in 0..3 {
        deleter.send(&deletion("t"), 5);
        // A pause between the requests would give the files the time to go.
        assert!((0..1_000_000).any(|_| client.call(&all_topics, 12).topics.is_empty()));
        client.create("t", 100, &[]);
        assert_eq!(deleter.receive::<DeleteTopicsRequest>(5).responses[0].error_code, 0);
        assert!(client.accepts("t", 10));
        assert_eq!(client.read_all("t", 0).len(), 1);
    }
}

#[test]
fn a_topic_is_deleted_by_its_id_unless_the_request_is_ambiguous_or_deletion_is_off() {
    let home = Home::new();
    let daemon = home.start(&["--set", "delete.topic.enable=false"]);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    assert_eq!(
        [2, 3].map(|version| client.call(&deletion("t"), version).responses[0].error_code),
        [42, 73]
    );
    drop(daemon);

    let daemon = home.start(&[]);
    let mut client = daemon.client();
    let id = client.call(&MetadataRequest::default().with_topics(None), 12).topics[0].topic_id;
    let by_id = DeleteTopicState::default().with_topic_id(id);
    let by_name = DeleteTopicState::default().with_name(Some(name("t")));
    let mut delete = |topics| {
        let answers = client.call(&DeleteTopicsRequest::default().with_topics(topics), 6).responses;
        answers.into_iter().map(|answer| (answer.error_code, answer.name)).collect::<Vec<_>>()
    };
    assert_eq!(delete(vec![by_id.clone(), by_name.clone()]), [(42, None), (42, Some(name("t")))]);
    assert_eq!(delete(vec![by_name.with_topic_id(id)]), [(42, Some(name("t")))]);
    assert_eq!(delete(vec![by_id.clone()]), [(0, Some(name("t")))]);
    assert_eq!(delete(vec![by_id]), [(100, None)]);
}

/// Writes records, each with a number of its own, to both partitions of `t` until the daemon is gone.
fn load(address: SocketAddr, sent: &AtomicUsize) -> Option<()> {
    let mut client = Client::connect(address);
    loop {
        let value = plain_batch(sent.fetch_add(1, SeqCst).to_string().as_bytes());
        let request = produce_request("t", [(0, value.clone()), (1, value)]);
        client.try_send(&request, PRODUCE).ok()?;
        client.try_receive::<ProduceRequest>(PRODUCE).ok()?;
    }
}

#[test]
fn a_topic_deleted_and_recreated_under_load_never_shows_old_records_even_after_a_kill() {
    const WRITERS: usize = 3;
    let home = Home::new();
    let sent = AtomicUsize::new(0);
    let numbers = |client: &mut Client| -> BTreeSet<usize> {
        let number = |value: Bytes| str::from_utf8(&value).unwrap().parse().unwrap();
        (0..2).flat_map(|index| client.read_all("t", index)).map(number).collect()
    };
    // What the deleted topics of this name have held, and what the present one was last seen to
    // hold.
    let mut old = BTreeSet::new();
    let mut current = BTreeSet::new();
    for run in 0..6 {
        let daemon = home.start(&["--shards", ["2", "1", "3"][run % 3]]);
        let mut client = daemon.client();
        let address = daemon.address;
        let topics = client.call(&MetadataRequest::default().with_topics(None), 12).topics;
        if topics.is_empty() {
            assert!(run % 2 == 0, "the topic was lost");
            client.create("t", 2, &[("segment.bytes", "500")]);
            old.append(&mut current);
        }
        let recovered = numbers(&mut client);
        assert!(recovered.is_superset(&current) && recovered.is_disjoint(&old), "run {run}");

        std::thread::scope(|scope| {
            // The daemon is dropped first if an assertion fails, which ends the writers.
            let _daemon = daemon;
            (0..WRITERS).for_each(|_| drop(scope.spawn(|| load(address, &sent))));
            for _ in 0..4 {
                old.extend(numbers(&mut client));
                assert_eq!(client.delete("t"), 0);
                client.create("t", 2, &[("segment.bytes", "500")]);
                eventually("the new topic has records", || {
                    current = numbers(&mut client);
                    current.len() > 2 * WRITERS
                });
                assert!(current.is_disjoint(&old), "run {run}: {current:?}");
            }
            // Every other kill lands somewhere in a deletion.
            if run % 2 == 1 {
                client.send(&deletion("t"), 5);
                std::thread::sleep(std::time::Duration::from_millis(run as u64));
            }
        });
    }
}

#[test]
fn short_requests_cannot_ask_for_responses_or_settings_without_end() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "1", "--set", "sapwood.memory.bytes=16777216"]);
    let mut client = daemon.client();
    client.create("t", 2, &[]);
    let mut describe = |queries| {
        let request = DescribeConfigsRequest::default().with_resources(queries);
        client.call(&request.with_include_synonyms(true), 4).results
    };
    assert_eq!(describe(vec![query((TOPIC, "t")); 1000]).len(), 1);

    let key = "leader.replication.throttled.replicas";
    let pairs =
        |from: u32| (from..from + 3000).map(|index| format!("{index}:1,")).collect::<String>();
    assert_eq!(client.edit((TOPIC, "t"), &[(2, key, &pairs(0))]).0, 0);
    assert_eq!(client.edit((TOPIC, "t"), &[(2, key, &pairs(3000))]).0, 40);

    let distinct = |number: u32| {
        let keys = vec![text(key), text(&number.to_string())];
        query((TOPIC, "t")).with_configuration_keys(Some(keys))
    };
    let request =
        DescribeConfigsRequest::default().with_resources((0..1000).map(distinct).collect());
    let codes: Vec<_> =
        client.call(&request, 4).results.iter().map(|result| result.error_code).collect();
    assert_eq!((codes.len(), codes[0], codes[500]), (1000, 0, 44));

    let topic = DescribableLogDirTopic::default().with_topic(name("t"));
    let topics = vec![topic.with_partitions(vec![1, 1, 7, -1]); 1000];
    let request = DescribeLogDirsRequest::default().with_topics(Some(topics));
    let dir = client.call(&request, 4).results.remove(0);
    assert_eq!((dir.topics.len(), dir.topics[0].partitions.len()), (1, 1));
    assert_eq!(
        std::path::Path::new(dir.log_dir.as_str()),
        home.path("data").canonicalize().unwrap()
    );
    assert!(0 < dir.usable_bytes && dir.usable_bytes <= dir.total_bytes);
}

#[test]
fn resources_are_listed_by_type() {
    let home = Home::new();
    let daemon = home.start(&[]);
    let mut client = daemon.client();
    client.create("t", 1, &[]);
    let mut list = |types: &[i8], version| {
        let request = ListConfigResourcesRequest::default().with_resource_types(types.into());
        let response = client.call(&request, version);
        let resources = response.config_resources.iter();
        let resources = resources
            .map(|resource| format!("{}:{}", resource.resource_type, resource.resource_name));
        (response.error_code, resources.collect::<Vec<_>>().join(" "))
    };
    assert_eq!(list(&[], 1), (0, "2:t 4:1 8:1".into()));
    assert_eq!(list(&[2, 2, 32], 1), (0, "2:t".into()));
    assert_eq!(list(&[], 0), (0, String::new()));
    assert_eq!(list(&[2, 3], 1), (35, String::new()));
}
