//! Why an import or an export is refused, or fails.

use std::path::PathBuf;

use crate::base::config::{AlterConfigError, ConfigError};
use crate::broker::data_dir::DataDirError;
use crate::disk::DiskError;
use crate::kafka::protocol::DecodeError;
use crate::storage::StorageError;

#[derive(Debug, thiserror::Error)]
pub enum MigrationError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{0}{remedy}", remedy = remedy(.0))]
    Storage(#[from] StorageError),
    #[error("{0}. Start Kafka and stop it again, so that it checks the log, or restore the file")]
    DamagedSource(StorageError),

    #[error(
        "{0:?} is not one of Kafka's log directories: it has no meta.properties with a node's id"
    )]
    NotALogDir(PathBuf),
    #[error("{0:?} and {1:?} are of different nodes; give the directories of one")]
    SeveralNodes(PathBuf, PathBuf),
    #[error("Kafka is running on {0:?}; stop it first")]
    KafkaRunning(PathBuf),
    #[error(
        "none of the directories has __cluster_metadata-0; give the node's metadata.log.dir too"
    )]
    NoMetadata,
    #[error("{0:?} has a record that this version cannot read: {1}; is this Kafka newer than 4.4?")]
    Unreadable(PathBuf, DecodeError),
    #[error("{0:?} and {1:?} hold the same partition; Kafka would not start either. Move one away")]
    DuplicatePartition(PathBuf, PathBuf),

    #[error("{0:?} is a data directory already; give a new one")]
    Occupied(PathBuf),
    #[error(
        "only other nodes hold {}. Move each to node {node} with kafka-reassign-partitions, or delete its topic",
        some_of(partitions)
    )]
    OnOtherNodes { partitions: Vec<String>, node: i32 },
    #[error(
        "the import may be incomplete: {reasons}. {remedy}. Or accept the loss with --accept-loss={}",
        names.join(",")
    )]
    Incomplete { reasons: String, remedy: &'static str, names: Vec<String> },
    #[error("{0:?} is not the whole output of `kafka-topics --describe`: {1}")]
    BadDescription(PathBuf, String),
    #[error(
        "--source-topics lacks {}, which the node holds. Describe all topics again, or move a deleted topic's directories away",
        some_of(.0)
    )]
    Undescribed(Vec<String>),
    #[error("this node is in KRaft mode, and knows its topics; leave out --source-topics")]
    NeedlessDescription,
    #[error(
        "the directories given lack {}. Give all of log.dirs, and see that the node holds every partition",
        some_of(.0)
    )]
    MissingPartitions(Vec<String>),
    #[error(
        "{0} has remote.storage.enable, so some of its records may not be here; copy it with a client"
    )]
    Tiered(String),
    #[error("{0:?} is not a name that a topic can have")]
    BadName(String),
    #[error("a setting of {0} cannot be taken over. {why}; change it in Kafka", why = .1.to_string().escape_debug())]
    Setting(String, AlterConfigError),
    #[error(
        "topic {0:?} looks compacted, and has no cleanup.policy of its own, so Kafka's default may not be \
         `delete`; give --source-config"
    )]
    UnknownPolicy(String),
    #[error("an ACL on {0:?} is of a kind that this version does not know; delete it in Kafka")]
    UnknownAcl(String),

    #[error("Kafka was not stopped cleanly on {0:?}; start it, and stop it with SIGTERM")]
    UncleanStop(PathBuf),
    #[error("export needs a Kafka in KRaft mode")]
    ZooKeeper,
    #[error(
        "Kafka lacks {}, or has another partition count, or other settings of retention. \
         Create each as `sapwood export --print-topics` says",
        some_of(.0)
    )]
    TopicsNotCreated(Vec<String>),
    #[error("{} must have this node as the only replica; add others afterwards", some_of(.0))]
    HasOtherReplicas(Vec<String>),
}

impl From<DiskError> for MigrationError {
    fn from(error: DiskError) -> Self {
        StorageError::from(error).into()
    }
}

impl MigrationError {
    /// Wraps an error that came from reading Kafka's files, for which our own repair is no remedy.
    pub(super) fn of_source(error: StorageError) -> Self {
        match error {
            StorageError::Damaged { .. } => Self::DamagedSource(error),
            error => error.into(),
        }
    }
}

/// The advice to add to a storage error.
fn remedy(error: &StorageError) -> &'static str {
    match error {
        StorageError::Disk(error) if error.is_full() => "; free some space",
        StorageError::Disk(error) if error.is_failed_link() => {
            "; a link needs both directories on one mount, and a reflink needs XFS or Btrfs. Or leave out --link"
        }
        StorageError::Disk(_) => "; check the path and its owner",
        _ => error.remedy(),
    }
}

/// Lists names for a message: the first few, and how many more there are.
fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 20;
    let shown = names[..names.len().min(SHOWN)].join(", ").escape_debug().to_string();
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

/// A note that is `text` followed by the names, or `None` if there are no names.
pub fn listing(names: &[String], text: &str) -> Option<String> {
    (!names.is_empty()).then(|| format!("{text} {}", some_of(names)))
}

/// Fails with `error`, unless there are no names.
pub fn refuse_any(
    names: Vec<String>,
    error: impl FnOnce(Vec<String>) -> MigrationError,
) -> Result<(), MigrationError> {
    if names.is_empty() { Ok(()) } else { Err(error(names)) }
}
