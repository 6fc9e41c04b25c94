//! How the limit on open files is shared between connections and segments.
//!
//! Segments are open only in a cache, so they give way. Under a limit of 20,000 with two shards,
//! each shard's cache may have about 4,950 files while there are few connections. The caches shrink
//! ahead of the connections, down to 256 files each, which leaves 19,296 for those. What a shard
//! always keeps is enough for its rolls and syncs.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::base::config::ConfigError;
use crate::broker::http;

/// The descriptors kept for the standard streams, listeners, locks and the catalog.
const PROCESS_DESCRIPTORS: usize = 32;
/// The descriptors kept for each shard's ring, poller, journal, checkpoint and compaction.
const SHARD_DESCRIPTORS: usize = 16;
const MIN_HTTP_CONNECTIONS: usize = 16;
/// A shard reads and writes at full depth with this many.
const MIN_SEGMENT_DESCRIPTORS: usize = 256;
const MAX_SEGMENT_DESCRIPTORS: usize = 16_384;
/// The caches shrink in about this many steps, since each step is a message to every shard.
const STEPS: usize = 32;

#[derive(Clone, Copy)]
pub struct Descriptors {
    /// The process's limit on open files.
    pub limit: usize,
    pub http_connections: usize,
    /// What segments and clients' connections share. There is at least one.
    spare: usize,
    shards: usize,
}

impl Descriptors {
    /// Raises the soft limit on open files to the hard one, and shares out the limit that then holds.
    pub fn of_process(shards: usize) -> Result<Self, ConfigError> {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self::new(limit.min(i32::MAX as u64) as usize, shards)
    }

    fn new(limit: usize, shards: usize) -> Result<Self, ConfigError> {
        let http_connections = (limit / 32).clamp(MIN_HTTP_CONNECTIONS, http::MAX_CONNECTIONS);
        let kept = PROCESS_DESCRIPTORS + http_connections + shards * SHARD_DESCRIPTORS;
        let spare = limit.checked_sub(kept).filter(|spare| *spare > 0);
        let spare = spare.ok_or(ConfigError::FewDescriptors { limit, shards, kept })?;
        Ok(Self { limit, http_connections, spare, shards })
    }

    /// How many clients may be connected at once.
    pub fn max_connections(self) -> usize {
        self.spare - self.shards * self.for_segments(self.spare)
    }

    /// How many descriptors each shard's segments may have beside this many `connections`.
    ///
    /// Together they leave an eighth free for as long as they can. So the alert on descriptors fires
    /// only when connections are near their limit.
    pub fn for_segments(self, connections: usize) -> usize {
        let most = (self.spare / 2 / self.shards).min(MAX_SEGMENT_DESCRIPTORS);
        let next_step = connections.next_multiple_of(self.spare.div_ceil(STEPS));
        let left = (self.spare / 8 * 7).saturating_sub(next_step);
        (left / self.shards).max(MIN_SEGMENT_DESCRIPTORS).min(most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_and_any_allowed_number_of_connections_fit_the_limit_together() {
        for (limit, shards) in [(100, 2), (1024, 1), (20_000, 2), (20_000, 48), (65_536, 16)] {
            let descriptors = Descriptors::new(limit, shards).unwrap();
            for connections in 0..=descriptors.max_connections() {
                let open = connections + shards * descriptors.for_segments(connections);
                assert!(open <= descriptors.spare, "{connections} of {limit} on {shards} shards");
            }
        }
    }

    #[test]
    fn connections_get_nearly_all_of_a_usual_limit() {
        assert_eq!(Descriptors::new(20_000, 2).unwrap().max_connections(), 19_296);
        assert!(Descriptors::new(65_536, 48).unwrap().max_connections() > 50_000);
    }
}
