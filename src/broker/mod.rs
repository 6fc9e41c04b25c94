//! The running node: its listeners, its requests, its HTTP routes and its shards.

pub mod api;
pub mod data_dir;
pub mod http;
pub mod observer;
pub mod server;
pub mod shard;
