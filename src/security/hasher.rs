//! The one thread that hashes PLAIN passwords. A flood of logins waits for it, and no shard does.

use std::io;

use tokio::sync::{mpsc, oneshot};

use super::sasl::Refusal;
use super::sasl::server::Password;

type Job = (Password, oneshot::Sender<Result<String, Refusal>>);

#[derive(Clone)]
pub struct Hasher(mpsc::Sender<Job>);

impl Hasher {
    /// Not on a shard, whose CPU it would inherit. It ends with its last handle.
    pub fn start() -> io::Result<Self> {
        let (jobs, mut queue) = mpsc::channel::<Job>(1);
        std::thread::Builder::new().name("hasher".into()).spawn(move || {
            while let Some((password, reply)) = queue.blocking_recv() {
                drop(reply.send(password.verify()));
            }
        })?;
        Ok(Self(jobs))
    }

    /// Gives the user.
    pub async fn verify(&self, password: Password) -> Result<String, Refusal> {
        let (reply, verdict) = oneshot::channel();
        let _ = self.0.send((password, reply)).await;
        verdict.await.unwrap_or(Err(Refusal::UnknownUser))
    }
}
