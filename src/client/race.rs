//! Connects to whichever of several addresses or brokers answers first.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;

use super::{ClientError, Result};

/// How long an attempt runs alone. A host that is gone, or a broker that accepts and never answers,
/// delays the next candidate by only this much.
const HEAD_START: Duration = Duration::from_secs(1);

/// Starts the attempts in order, each when an earlier one has failed or had its head start, and
/// returns the first to succeed. There must be at least one.
///
/// An error that another candidate would repeat, such as a wrong password, ends the race. If all
/// fail, the error is the first in order that `is_telling`, or else the first.
pub async fn first_success<T>(
    attempts: Vec<impl Future<Output = Result<T>>>,
    is_telling: fn(&ClientError) -> bool,
) -> Result<T> {
    let mut waiting = attempts.into_iter().enumerate();
    let mut running = FuturesUnordered::new();
    let mut errors = Vec::new();
    loop {
        if let Some((place, attempt)) = waiting.next() {
            running.push(async move { (place, attempt.await) });
        }
        match timeout(HEAD_START, running.next()).await {
            Ok(Some((place, Err(error)))) if may_differ_elsewhere(&error) => {
                errors.push((place, error));
            }
            Ok(Some((_, outcome))) => return outcome,
            Ok(None) => break,
            Err(_slow) => {}
        }
    }
    let best = errors.into_iter().min_by_key(|(place, error)| (!is_telling(error), *place));
    Err(best.expect("one was tried").1)
}

fn may_differ_elsewhere(error: &ClientError) -> bool {
    error.is_retriable() || matches!(error, ClientError::NotKafka { .. })
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    /// Races attempts that each end in their way after some seconds. Returns the outcome as text,
    /// and how many seconds the race took.
    async fn race(attempts: Vec<(u64, Result<&str>)>) -> (String, u64) {
        let began = Instant::now();
        let attempts = attempts.into_iter().map(async |(seconds, outcome)| {
            sleep(Duration::from_secs(seconds)).await;
            outcome
        });
        let outcome = first_success(attempts.collect(), ClientError::is_retriable).await;
        (outcome.map_or_else(|error| error.to_string(), String::from), began.elapsed().as_secs())
    }

    fn down(name: &str) -> Result<&str> {
        Err(ClientError::no_leader(name.into()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_candidate_costs_its_head_start_and_a_refusing_one_nothing() {
        let attempts = vec![(10, down("a")), (0, down("b")), (10, down("c")), (0, Ok("d"))];
        assert_eq!(race(attempts).await, ("d".into(), 2));
        assert_eq!(race(vec![(5, Ok("slow")), (0, down("b"))]).await, ("slow".into(), 5));
    }

    #[tokio::test(start_paused = true)]
    async fn the_error_is_a_final_one_or_else_the_first_candidates() {
        let (error, _) = race(vec![(10, down("first")), (0, down("second"))]).await;
        assert!(error.contains("first"), "{error}");
        let (error, _) = race(vec![(0, Err(ClientError::BadServerProof)), (0, Ok("b"))]).await;
        assert!(error.contains("password"), "{error}");
    }
}
