//! A topic name, under which topics are created, changed and deleted. After a crash, each change
//! must be wholly there or wholly absent, and there if it was acknowledged.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::sync::{Notify, RwLock};

use super::clients::{Client, Existence, Partition};
use super::log::{AllowedDeletions, Log, RETENTION_MS, TOMBSTONE_MS};
use super::{Verdict, World, ensure, one_in, pause, pick};
use crate::base::Uuid;
use crate::base::config::Overrides;
use crate::kafka::protocol::ErrorCode;
use crate::kafka::protocol::messages::*;
use crate::testing::simulator::{Node, requests};

pub const MOST_PARTITIONS: usize = 2;

#[derive(Default)]
pub struct Topic {
    pub name: &'static str,
    /// The values that `cleanup.policy` takes under this name.
    policies: &'static [&'static str],
    /// It never changes, so that the topic's indexes can be checked entry by entry.
    pub index_interval: usize,
    id: Cell<Uuid>,
    /// It is `None` while no topic has the name.
    state: RefCell<Option<TopicState>>,
    /// What the topic would become by a change that has not been acknowledged. `Some(None)` is a
    /// deletion.
    in_doubt: RefCell<Option<Option<TopicState>>>,
    allowed: RefCell<Rc<AllowedDeletions>>,
    pub partitions: RefCell<Vec<Rc<Partition>>>,
    has_grown: Notify,
    /// Offset commits share this lock, and creating a topic waits for them.
    name_lock: RwLock<()>,
}

#[derive(Clone, Debug, PartialEq)]
struct TopicState {
    partitions: usize,
    settings: Overrides,
}

impl Topic {
    pub fn new(name: &'static str, policies: &'static [&'static str]) -> Self {
        Self { name, policies, index_interval: pick(&[0, 300, 4096]), ..Self::default() }
    }

    pub fn exists(&self) -> bool {
        self.state.borrow().is_some()
    }

    /// Checks the topic after a start, and learns what recovery has made of the change in doubt.
    pub fn check_recovery(&self, node: &Node) -> Verdict {
        let found = node.catalog().topic(self.name).cloned();
        let state = found.as_ref().map(|topic| TopicState {
            partitions: topic.partitions.len(),
            settings: (*topic.overrides).clone(),
        });
        let is_possible =
            self.in_doubt.take().as_ref() == Some(&state) || *self.state.borrow() == state;
        ensure(is_possible, format_args!("topic {} is {state:?}", self.name))?;
        let id = found.map_or(Uuid::ZERO, |topic| topic.id);
        ensure(!self.exists() || state.is_none() || id == self.id.get(), "a topic's id changed")?;
        for partition in self.partitions.borrow().iter() {
            partition.existence.set(Existence::Exists);
            partition.is_recovered.set(false);
        }
        self.id.set(id);
        self.set_state(state);
        Ok(())
    }

    fn set_state(&self, state: Option<TopicState>) {
        let count = state.as_ref().map_or(0, |state| state.partitions);
        let mut partitions = self.partitions.borrow_mut();
        if count == 0 {
            partitions.drain(..).for_each(|partition| partition.existence.set(Existence::Deleted));
            self.allowed.take();
        }
        for index in partitions.len()..count {
            partitions.push(Rc::new(Partition {
                topic_name: self.name,
                topic_id: self.id.get(),
                index: index as i32,
                log: Log::new(self.allowed.borrow().clone()).into(),
                existence: Existence::Exists.into(),
                is_recovered: true.into(),
            }));
        }
        self.state.replace(state);
        self.has_grown.notify_waiters();
    }

    /// Runs the clients of whichever partition has this index.
    pub async fn serve(&self, world: &World, node: &Node, index: usize) -> Verdict {
        loop {
            let has_grown = self.has_grown.notified();
            let partition = self.partitions.borrow().get(index).cloned();
            let Some(partition) = partition.filter(|partition| partition.is_recovered.get()) else {
                has_grown.await;
                continue;
            };
            let client = Client { world, node, partition: &partition };
            let clients = async {
                tokio::try_join!(biased; client.produce(), client.consume(), client.commit(&self.name_lock))
            };
            clients.await.map_err(|why| format!("{}-{index}: {why}", self.name))?;
        }
    }

    /// Makes random changes to the topic. It stops at a failure, whose outcome only the next
    /// recovery shows.
    pub async fn administer(&self, world: &World, node: &Node) -> Verdict {
        while self.in_doubt.borrow().is_none() {
            let state = self.state.borrow().clone();
            match (state, fastrand::u8(..10)) {
                (None, _) => self.create(world, node).await?,
                (Some(_), 0) => self.delete(world, node).await?,
                (Some(state), 1) if state.partitions < MOST_PARTITIONS => {
                    self.grow(world, node, state).await?
                }
                (Some(_), 2 | 3) => {
                    let partition =
                        fastrand::choice(self.partitions.borrow().clone()).expect("it has one");
                    Client { world, node, partition: &partition }.delete_some_records().await?;
                }
                (Some(_), _) => self.configure(world, node, &self.some_settings()).await?,
            }
            pause(if self.exists() { 1200 } else { 20 }).await;
        }
        Ok(())
    }

    fn some_settings(&self) -> Vec<(&'static str, &'static str)> {
        vec![
            ("cleanup.policy", pick(self.policies)),
            ("segment.bytes", pick(&["1500", "6000", "100000", "1000000"])),
            ("segment.ms", pick(&["300", "604800000", "604800000"])),
            ("retention.ms", if one_in(3) { "expiring" } else { "-1" }),
            ("retention.bytes", if one_in(16) { "10000" } else { "-1" }),
            ("file.delete.delay.ms", pick(&["0", "300"])),
            ("min.cleanable.dirty.ratio", pick(&["0.0", "0.5"])),
            ("min.compaction.lag.ms", pick(&["0", "200"])),
        ]
    }

    /// Completes the `chosen` settings, and lets the model allow from now on what they allow. A
    /// serial number makes each set of settings different from every other.
    fn propose(&self, world: &World, chosen: &[(&str, &str)]) -> Overrides {
        let fixed = [
            ("index.interval.bytes", self.index_interval as i64),
            ("delete.retention.ms", TOMBSTONE_MS),
            ("flush.ms", world.next_serial()),
        ];
        let chosen = chosen
            .iter()
            .map(|(key, value)| (*key, value.replace("expiring", &RETENTION_MS.to_string())));
        let all = chosen.chain(fixed.map(|(key, value)| (key, value.to_string())));
        let settings: Overrides = all.map(|(key, value)| (key.into(), value)).collect();
        let allowed = self.allowed.borrow();
        let policy = &settings["cleanup.policy"];
        let limits =
            |key| policy.contains("delete") && settings.get(key).is_some_and(|limit| limit != "-1");
        allowed.compaction.update(|had| had || policy.contains("compact"));
        allowed.by_age.update(|had| had || limits("retention.ms"));
        allowed.by_size.update(|had| had || limits("retention.bytes"));
        settings
    }

    /// Makes the change that is in doubt, if its request has worked.
    fn conclude_change(&self, world: &World, what: &str, error: ErrorCode) -> Verdict {
        if world.has_worked(what, error)? {
            self.set_state(self.in_doubt.take().expect("a change was asked for"));
        }
        Ok(())
    }

    async fn create(&self, world: &World, node: &Node) -> Verdict {
        drop(self.name_lock.write().await);
        let partitions = fastrand::usize(1..=MOST_PARTITIONS);
        let settings = self.propose(world, &self.some_settings());
        let pairs = Vec::from_iter(settings.iter().map(|(key, value)| (&**key, &**value)));
        let request = requests::create_topic(self.name, partitions as i32, &pairs);
        self.in_doubt.replace(Some(Some(TopicState { partitions, settings })));
        let answer = node.call(&request).await;
        self.id.set(answer.topics[0].id);
        self.conclude_change(world, "CreateTopics", answer.topics[0].error)
    }

    async fn delete(&self, world: &World, node: &Node) -> Verdict {
        for partition in self.partitions.borrow().iter() {
            partition.existence.set(Existence::Deleting);
        }
        self.in_doubt.replace(Some(None));
        let topics = vec![TopicToDelete { name: None, id: self.id.get() }];
        let answer = node.call(&DeleteTopicsRequest { topics, ..Default::default() }).await;
        self.conclude_change(world, "DeleteTopics", answer.topics[0].error)
    }

    async fn grow(&self, world: &World, node: &Node, state: TopicState) -> Verdict {
        self.in_doubt.replace(Some(Some(TopicState { partitions: MOST_PARTITIONS, ..state })));
        let count = MOST_PARTITIONS as i32;
        let topics = vec![TopicToGrow { name: self.name.into(), count, assignments: None }];
        let answer = node.call(&CreatePartitionsRequest { topics, ..Default::default() }).await;
        self.conclude_change(world, "CreatePartitions", answer.topics[0].error)
    }

    pub async fn configure(&self, world: &World, node: &Node, chosen: &[(&str, &str)]) -> Verdict {
        let Some(state) = self.state.borrow().clone() else { return Ok(()) };
        let settings = self.propose(world, chosen);
        let config = |(name, value)| ConfigValue { name, value: Some(value) };
        let configs = settings.clone().into_iter().map(config).collect();
        let name = self.name.into();
        let resources = vec![ResourceConfigs { resource_type: resource::TOPIC, name, configs }];
        self.in_doubt.replace(Some(Some(TopicState { settings, ..state })));
        let answer = node.call(&AlterConfigsRequest { resources, validate_only: false }).await;
        self.conclude_change(world, "AlterConfigs", answer.resources[0].error)
    }
}
