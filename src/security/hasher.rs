//! The one thread that hashes PLAIN passwords. Hashing is slow on purpose, so a flood of logins
//! queues here and takes no time from the shards.

use super::sasl::SaslError;
use super::sasl::server::PlainMessage;
use crate::base::worker::{Priority, Worker};

#[derive(Clone)]
pub struct PasswordHasher(Worker);

impl PasswordHasher {
    /// Starts the thread. Do not call this on a shard, whose one CPU the thread would inherit.
    pub fn start() -> std::io::Result<Self> {
        Worker::start("hasher", Priority::Normal).map(Self)
    }

    /// Checks the password against its user's stored hash, and returns the user's name.
    pub async fn verify(&self, message: PlainMessage) -> Result<String, SaslError> {
        self.0.execute(|| message.verify()).await
    }
}
