//! How long a new group takes to share out the topic, when all its members start at once.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::client::Client;
use super::owners::Owners;
use super::{MEMBERS, classic, consumer};
use crate::{Result, TIMEOUT};

#[derive(Clone, Copy)]
pub enum Protocol {
    Classic,
    /// KIP-848.
    Consumer,
}

/// The members leave afterwards, so that no session runs out during a later turn.
pub async fn measure(address: &str, group: &str, protocol: Protocol) -> Result<Duration> {
    let mut clients = Vec::new();
    for _ in 0..MEMBERS {
        clients.push(Client::connect(address, group.into()).await?);
    }
    let owners = &Owners::new();
    let started = Instant::now();
    let members = clients.into_iter().enumerate().map(|(number, client)| async move {
        match protocol {
            Protocol::Classic => classic::run_member(client, number, owners).await,
            Protocol::Consumer => consumer::run_member(client, number, owners).await,
        }
    });
    let unsettled = || format!("group {group} at {address} did not settle");
    timeout(TIMEOUT, try_join_all(members)).await.map_err(|_| unsettled())??;
    Ok(owners.settled_at().ok_or_else(unsettled)? - started)
}
