//! A name under which topics are made, changed and deleted. Each change is wholly there or wholly
//! not, and there if it was acknowledged.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::sync::{Notify, RwLock};

use super::clients::{Client, Fate, Partition};
use super::log::{Licence, Log, RETENTION_MS, TOMBSTONE_MS};
use super::{Verdict, World, ensure, one_in, pause, pick};
use crate::base::Uuid;
use crate::base::config::Overrides;
use crate::kafka::protocol::messages::configs::*;
use crate::kafka::protocol::messages::topics::*;
use crate::testing::simulator::Node;

pub const MOST_PARTITIONS: usize = 2;

pub struct Topic {
    pub name: &'static str,
    /// The values that `cleanup.policy` takes under this name.
    policies: &'static [&'static str],
    /// Fixed, so that its indexes can be checked entry by entry.
    pub index_interval: usize,
    id: Cell<Uuid>,
    shape: RefCell<Option<Shape>>,
    /// What a change that has not been acknowledged would make it.
    in_doubt: RefCell<Option<Option<Shape>>>,
    licence: RefCell<Rc<Licence>>,
    pub partitions: RefCell<Vec<Rc<Partition>>>,
    has_grown: Notify,
    naming: RwLock<()>,
}

#[derive(Clone, Debug, PartialEq)]
struct Shape {
    partitions: usize,
    settings: Overrides,
}

impl Topic {
    pub fn new(name: &'static str, policies: &'static [&'static str]) -> Self {
        let (id, shape, in_doubt, licence, partitions, has_grown, naming) = Default::default();
        let index_interval = pick(&[0, 300, 4096]);
        Self {
            name,
            policies,
            index_interval,
            id,
            shape,
            in_doubt,
            licence,
            partitions,
            has_grown,
            naming,
        }
    }

    pub fn exists(&self) -> bool {
        self.shape.borrow().is_some()
    }

    /// Learns what recovery has made of the change in doubt.
    pub fn check_recovery(&self, node: &Node) -> Verdict {
        let found = node.catalog().topic(self.name).cloned();
        let shape = found
            .as_ref()
            .map(|it| Shape { partitions: it.partitions.len(), settings: (*it.overrides).clone() });
        let is_possible =
            self.in_doubt.take().as_ref() == Some(&shape) || *self.shape.borrow() == shape;
        ensure(is_possible, format_args!("topic {} is {shape:?}", self.name))?;
        let id = found.map_or(Uuid::ZERO, |it| it.id);
        ensure(!self.exists() || shape.is_none() || id == self.id.get(), "a topic's id changed")?;
        for partition in self.partitions.borrow().iter() {
            partition.fate.set(Fate::Alive);
            partition.is_recovered.set(false);
        }
        self.id.set(id);
        self.take_shape(shape);
        Ok(())
    }

    fn take_shape(&self, shape: Option<Shape>) {
        let (count, mut partitions) =
            (shape.as_ref().map_or(0, |it| it.partitions), self.partitions.borrow_mut());
        if count == 0 {
            partitions.drain(..).for_each(|partition| partition.fate.set(Fate::Gone));
            self.licence.take();
        }
        for index in partitions.len()..count {
            partitions.push(Rc::new(Partition {
                topic: (self.name, self.id.get()),
                index: index as i32,
                log: Log::new(self.licence.borrow().clone()).into(),
                fate: Fate::Alive.into(),
                is_recovered: true.into(),
            }));
        }
        self.shape.replace(shape);
        self.has_grown.notify_waiters();
    }

    /// Runs the clients of whichever partition has this index.
    pub async fn serve(&self, world: &World, node: &Node, index: usize) -> Verdict {
        loop {
            let has_grown = self.has_grown.notified();
            let partition = self.partitions.borrow().get(index).cloned();
            let Some(partition) = partition.filter(|it| it.is_recovered.get()) else {
                has_grown.await;
                continue;
            };
            let client = Client { world, node, partition: &partition };
            let clients = async {
                tokio::try_join!(biased; client.produce(), client.consume(), client.commit(&self.naming))
            };
            clients.await.map_err(|why| format!("{}-{index}: {why}", self.name))?;
        }
    }

    /// It stops at a failure, whose outcome only the next recovery shows.
    pub async fn administer(&self, world: &World, node: &Node) -> Verdict {
        while self.in_doubt.borrow().is_none() {
            let shape = self.shape.borrow().clone();
            match (shape, fastrand::u8(..10)) {
                (None, _) => self.create(world, node).await?,
                (Some(_), 0) => self.delete(world, node).await?,
                (Some(shape), 1) if shape.partitions < MOST_PARTITIONS => {
                    self.grow(world, node, shape).await?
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

    /// No two are alike, and the model allows what they allow from now on.
    fn propose(&self, world: &World, chosen: &[(&str, &str)]) -> Overrides {
        let fixed = [
            ("index.interval.bytes", self.index_interval as i64),
            ("delete.retention.ms", TOMBSTONE_MS),
            ("flush.ms", world.next_serial()),
        ];
        let chosen = chosen
            .iter()
            .map(|(key, it)| (*key, it.replace("expiring", &RETENTION_MS.to_string())));
        let all = chosen.chain(fixed.map(|(key, value)| (key, value.to_string())));
        let settings: Overrides = all.map(|(key, value)| (key.into(), value)).collect();
        let (licence, policy) = (self.licence.borrow(), &settings["cleanup.policy"]);
        let limits =
            |key| policy.contains("delete") && settings.get(key).is_some_and(|it| it != "-1");
        licence.to_compact.update(|had| had || policy.contains("compact"));
        licence.to_expire.update(|had| had || limits("retention.ms"));
        licence.to_cut_to_size.update(|had| had || limits("retention.bytes"));
        settings
    }

    /// `request` gives whether it was acknowledged.
    async fn change(
        &self,
        shape: Option<Shape>,
        request: impl Future<Output = Verdict<bool>>,
    ) -> Verdict {
        self.in_doubt.replace(Some(shape.clone()));
        if request.await? {
            self.in_doubt.take();
            self.take_shape(shape);
        }
        Ok(())
    }

    async fn create(&self, world: &World, node: &Node) -> Verdict {
        drop(self.naming.write().await);
        let (partitions, settings) =
            (fastrand::usize(1..=MOST_PARTITIONS), self.propose(world, &self.some_settings()));
        let configs =
            settings.clone().into_iter().map(|(name, it)| NewTopicConfig { name, value: Some(it) });
        let topic = NewTopic {
            name: self.name.into(),
            partitions: partitions as i32,
            replication_factor: 1,
            configs: configs.collect(),
            ..Default::default()
        };
        let request = async {
            let answer =
                node.call(&CreateTopicsRequest { topics: vec![topic], ..Default::default() }).await;
            self.id.set(answer.topics[0].id);
            world.has_worked("CreateTopics", answer.topics[0].error)
        };
        self.change(Some(Shape { partitions, settings }), request).await
    }

    async fn delete(&self, world: &World, node: &Node) -> Verdict {
        self.partitions.borrow().iter().for_each(|partition| partition.fate.set(Fate::Doomed));
        let request = async {
            let topics = vec![TopicToDelete { name: None, id: self.id.get() }];
            let answer = node.call(&DeleteTopicsRequest { topics, ..Default::default() }).await;
            world.has_worked("DeleteTopics", answer.topics[0].error)
        };
        self.change(None, request).await
    }

    async fn grow(&self, world: &World, node: &Node, shape: Shape) -> Verdict {
        let request = async {
            let topics = vec![TopicToGrow {
                name: self.name.into(),
                count: MOST_PARTITIONS as i32,
                assignments: None,
            }];
            let answer = node.call(&CreatePartitionsRequest { topics, ..Default::default() }).await;
            world.has_worked("CreatePartitions", answer.topics[0].error)
        };
        self.change(Some(Shape { partitions: MOST_PARTITIONS, ..shape }), request).await
    }

    pub async fn configure(&self, world: &World, node: &Node, chosen: &[(&str, &str)]) -> Verdict {
        let Some(shape) = self.shape.borrow().clone() else { return Ok(()) };
        let settings = self.propose(world, chosen);
        let configs =
            settings.clone().into_iter().map(|(name, it)| ConfigValue { name, value: Some(it) });
        let resource = ResourceConfigs {
            resource_type: resource::TOPIC,
            name: self.name.into(),
            configs: configs.collect(),
        };
        let request = async {
            let answer = node
                .call(&AlterConfigsRequest { resources: vec![resource], validate_only: false })
                .await;
            world.has_worked("AlterConfigs", answer.resources[0].error)
        };
        self.change(Some(Shape { settings, ..shape }), request).await
    }
}
