//! The rules for a topic's name, and the reasons for refusing a change to a topic.

use std::sync::Arc;

/// Kafka's limit.
const MAX_NAME_BYTES: usize = 249;
pub const METADATA_TOPIC: &str = "__cluster_metadata";
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
pub(super) const INTERNAL_TOPICS: [&str; 3] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, METADATA_TOPIC];

/// Why a topic cannot be created, grown or deleted. The text is sent to the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    #[error(
        "A topic's name has 1 to {MAX_NAME_BYTES} ASCII letters, digits, '.', '_' or '-', and is \
         not '.' or '..'."
    )]
    BadName,
    #[error("That name is reserved for the broker's own use.")]
    Reserved,
    #[error("The broker keeps its own state in that topic, which would be lost.")]
    Internal,
    #[error("The name collides with topic '{0}': Kafka's metrics do not tell '.' from '_'.")]
    Collides(Arc<str>),
    #[error("Topic '{0}' already exists.")]
    Exists(Arc<str>),
    #[error("Topic '{0}' is marked for deletion. Try again once its files have been removed.")]
    BeingDeleted(Arc<str>),
    #[error("The topic has {has} partition(s); {asked} would not be an increase.")]
    NoIncrease { has: usize, asked: i32 },
    #[error("The broker has room for {room} more partitions; raise sapwood.partitions.max.")]
    TooManyPartitions { room: usize },
    #[error("The name is too long for a directory of each of that many partitions.")]
    NameTooLongForCount,
}

/// Whether the broker keeps its own state in the topic called `name`.
pub fn is_internal(name: &str) -> bool {
    INTERNAL_TOPICS.contains(&name)
}

/// Applies Kafka's rules. A name that passes them cannot lead out of the data directory.
pub fn check_topic_name(name: &str) -> Result<(), TopicError> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let fits = (1..=MAX_NAME_BYTES).contains(&name.len());
    let is_valid = fits && name.bytes().all(is_legal) && !matches!(name, "." | "..");
    if is_valid { Ok(()) } else { Err(TopicError::BadName) }
}

/// Two names collide if this makes them equal, since Kafka's metrics do not tell `.` from `_`.
pub(super) fn collision_key(name: &str) -> Arc<str> {
    name.replace('.', "_").into()
}
