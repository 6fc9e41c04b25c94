//! The running node: its listeners, its requests, its HTTP routes and its shards.
//!
//! A broker has one *control thread*, and one *shard* for each CPU. A shard is a pinned thread that
//! serves some of the connections and owns some of the partitions. The control thread accepts
//! connections, serves HTTP, and writes the *catalog*, which is the stored list of topics, settings
//! and users. No record passes through the control thread.
//!
//! # A Produce, from the socket to the disk
//!
//! 1. `server/listener.rs` accepts the connection, and hands it to a shard for good.
//! 2. `server/connection.rs` runs it. Its `read_requests` takes a frame from `server/requests.rs`,
//!    and calls [`api::handle`].
//! 3. `api/produce.rs` validates each batch, and sends it to the shard that owns its partition with
//!    [`shard::Shard::tell`]. It returns an [`api::Reply`] at once, so the next request is read
//!    while this one waits for the disk.
//! 4. The owner calls `Appender::append` in `storage/write/append.rs`, which gives the batch its
//!    offsets and copies it to the partition's tail in memory.
//! 5. The owner's group commit, in `storage/write/commit.rs`, makes the new bytes durable through
//!    [`crate::disk::File`]. If a partition has less than 128 KiB waiting, that goes into the shard's
//!    *journal*, a file that all its partitions share, and reaches the segment later. Otherwise the
//!    segment itself is written and synced. `Partition::advance`, in `storage/partition/handle.rs`,
//!    completes an append once it and all before it are durable, which makes the reply ready.
//! 6. The connection's `write_responses` takes replies from `server/replies.rs` in the order of
//!    their requests, and `server/responses.rs` writes them to the socket.
//!
//! # Start-up and recovery
//!
//! A *run* lasts from one start of the broker to the next.
//!
//! 1. [`server::Broker::start`] checks the settings, and starts the control thread.
//! 2. `server/run.rs` makes the checks in `server/preflight/`, which `doctor` shares. Then it locks the
//!    data directory and binds the sockets.
//! 3. `server/startup.rs` opens the catalog.
//! 4. `shard/shard_set.rs` starts the shards, and leads them through the next three steps together.
//!    Each shard's side of that is in `shard/init.rs`.
//! 5. The shards recover the last run's partitions from its checkpoints and journals, with
//!    `storage::recover_shard`.
//! 6. The catalog stores a new leader epoch, which begins where each log now ends. Each shard then
//!    writes a new checkpoint for the partitions that it owns in this run.
//! 7. `Run::begin`, in `storage/layout.rs`, switches the *manifest*, the file that names the run to
//!    recover. This is the commit point: a crash before it only repeats the last run's recovery.
//! 8. Each shard calls `OpenedStore::start`, in `storage/store.rs`. Its partitions now take appends,
//!    except those that recovery gave up on, which are offline.
//! 9. `server/run.rs` begins to accept connections.

pub mod api;
pub mod data_dir;
pub mod http;
pub mod observer;
pub mod server;
pub mod shard;
