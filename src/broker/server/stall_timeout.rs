//! Decides when a client has stalled in sending a request or in taking responses.

use std::time::Duration;

use tokio::time::Instant;

/// A client that moves nothing for this long is closed, whatever memory it holds.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// A pace at which the whole transfer would take longer than this is a trickle. It is Java's
/// `delivery.timeout.ms`, and clients give up on a single request far sooner.
const LONGEST_TRANSFER: Duration = Duration::from_secs(120);
/// How far behind a client may fall while it keeps others from memory that any client may need. It
/// is long enough for TCP to make up for a lost packet.
pub const SHORT_PATIENCE: Duration = Duration::from_millis(500);
/// The same for memory that only slow clients need. It is long enough for a bad link.
pub const LONG_PATIENCE: Duration = Duration::from_secs(5);

/// The progress of one transfer, measured against the slowest pace that is not a trickle.
///
/// For example, each 10 KB of a request of 1.2 MB is worth a second. A client that sends 80 KB a
/// second keeps up, and one that sends 1 KB falls behind by 0.9 s each second. Nobody can get ahead,
/// so a client that sends nearly all at once and then stops falls behind from that moment.
pub struct StallTimeout {
    total_bytes: usize,
    last_moved: Instant,
    /// The time that the bytes so far are worth. It is never in the future.
    paid_until: Instant,
}

impl StallTimeout {
    pub fn new(total_bytes: usize) -> Self {
        let now = Instant::now();
        Self { total_bytes: total_bytes.max(1), last_moved: now, paid_until: now }
    }

    /// Notes that `bytes` more have been moved, which may be none.
    pub fn note(&mut self, bytes: usize) {
        if bytes > 0 {
            let part = (bytes as f64 / self.total_bytes as f64).min(1.0);
            self.last_moved = Instant::now();
            self.paid_until = self.last_moved.min(self.paid_until + LONGEST_TRANSFER.mul_f64(part));
        }
    }

    /// Notes that the broker has just kept the client waiting for this long.
    pub fn excuse(&mut self, wait: Duration) {
        self.last_moved += wait;
        self.paid_until += wait;
    }

    /// Whether the client is to be closed even if it is in nobody's way.
    pub fn is_silent(&self) -> bool {
        self.last_moved.elapsed() >= LONGEST_SILENCE
    }

    pub fn is_behind_by(&self, patience: Duration) -> bool {
        self.paid_until.elapsed() >= patience
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    /// After how many tenths of a second a client is behind, if it sends `first` bytes of 1.2 MB at
    /// once, and then `each` in every tenth.
    async fn tenths_until_behind(first: usize, each: usize) -> Option<usize> {
        let mut stall_timeout = StallTimeout::new(1_200_000);
        stall_timeout.note(first);
        for tenths in 1..100 {
            sleep(Duration::from_millis(100)).await;
            stall_timeout.note(each);
            if stall_timeout.is_behind_by(SHORT_PATIENCE) {
                return Some(tenths);
            }
        }
        None
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_client_keeps_up_and_a_burst_buys_a_trickle_no_time() {
        assert_eq!(tenths_until_behind(0, 1100).await, None);
        assert_eq!(tenths_until_behind(1_100_000, 0).await, Some(5));
        assert_eq!(tenths_until_behind(1_100_000, 100).await, Some(6));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_for_the_broker_counts_neither_against_a_client_nor_for_it() {
        let mut stall_timeout = StallTimeout::new(1 << 20);
        sleep(LONGEST_SILENCE).await;
        stall_timeout.excuse(LONGEST_SILENCE);
        assert!(!stall_timeout.is_silent() && !stall_timeout.is_behind_by(SHORT_PATIENCE));
        sleep(SHORT_PATIENCE).await;
        assert!(stall_timeout.is_behind_by(SHORT_PATIENCE));
    }

    #[tokio::test(start_paused = true)]
    async fn any_byte_ends_a_silence() {
        let mut stall_timeout = StallTimeout::new(1 << 20);
        sleep(LONGEST_SILENCE).await;
        stall_timeout.note(0);
        assert!(stall_timeout.is_silent());
        stall_timeout.note(1);
        assert!(!stall_timeout.is_silent());
    }
}
