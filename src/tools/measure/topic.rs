//! The topic that each step creates for itself and then deletes. Its retention bounds the disk that
//! it takes.

use std::time::Duration;

use super::Settings;
use crate::client::{Admin, ClientError, Cluster, Result};

const PREFIX: &str = "sapwood-measure-";
/// Hosted clusters refuse segments under 50 MB.
const SEGMENT_BYTES: u64 = 64 << 20;
/// The limit for the whole topic. Each partition keeps its active segment too.
const RETENTION_BYTES: u64 = 512 << 20;
/// How long records are kept after the step, so that a topic that outlives a `kill -9` empties
/// itself.
const RETENTION: Duration = Duration::from_secs(3600);

/// Fails early, before any topic is created, if no broker answers.
pub async fn check_reachable(cluster: &Cluster) -> Result<()> {
    Admin::connect(cluster.clone()).await.map(drop)
}

pub struct ScratchTopic<'a> {
    pub name: String,
    settings: &'a Settings,
    /// False until a creation has been sent, and after the broker has refused it for good.
    may_exist: bool,
}

impl<'a> ScratchTopic<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { name: format!("{PREFIX}{:016x}", fastrand::u64(..)), settings, may_exist: false }
    }

    pub async fn create(&mut self, partitions: u32) -> Result<()> {
        let settings = [
            ("segment.bytes", SEGMENT_BYTES.to_string()),
            ("retention.bytes", (RETENTION_BYTES / u64::from(partitions)).to_string()),
            ("retention.ms", (RETENTION + self.settings.step_time()).as_millis().to_string()),
            ("cleanup.policy", "delete".into()),
        ];
        let settings = settings.map(|(key, value)| (key.into(), value)).into();
        let mut admin = Admin::connect(self.settings.cluster.clone()).await?;
        self.may_exist = true;
        let created =
            admin.create_topics(&self.name, Some(partitions as i32), None, settings).await;
        // The name is random, so a topic that has it is the work of a try whose answer was lost.
        if matches!(created, Err(ClientError::TopicExists(_))) {
            return Ok(());
        }
        // After a timeout or a lost answer, the topic may have been created all the same.
        self.may_exist = created.as_ref().err().is_none_or(ClientError::is_retriable);
        created
    }

    /// Deletes the topic if it may exist, and waits for a broker that is restarting.
    pub async fn remove(&self) -> Result<()> {
        if !self.may_exist {
            return Ok(());
        }
        let mut admin = Admin::connect(self.settings.cluster.clone()).await?;
        match admin.delete_topics(&self.name).await {
            Err(ClientError::NoTopic(_)) => Ok(()),
            result => result,
        }
    }
}
