//! Tests of the real storage code on the simulated disk and clock.
//!
//! A test makes a [`Machine`], and calls [`Machine::run`] once for each start of the broker. Every
//! run ends in a power cut, so the next one begins with recovery. This file has the names and sizes
//! that most tests share.

mod append_times;
mod backups;
mod batches;
mod clock_jumps;
mod compaction;
mod damage;
mod faults;
mod first_sequences;
mod formats;
mod imports;
mod last_writes;
mod producers;
mod promises;
mod repair;
mod rest;
mod retention;
mod rig;
mod syncs;
mod tails;
mod time_look_ups;
mod transactions;
mod unreadable_batches;

use std::time::Duration;

use tokio::time::{sleep, timeout};

use self::batches::{batch, dated, decode, keyed, sequenced, stored};
use self::rig::{Machine, Node, fill, write};
use crate::base::clock::{Clock, SimulatedClock};
use crate::base::config::LogConfig;
use crate::base::{Offset, Timestamp};
use crate::disk::{DiskCall, SyncPoint};
use crate::kafka::format::batch::{Batch, Producer};
use crate::kafka::format::compression::Codec;
use crate::kafka::format::names;
use crate::kafka::format::record::Record;
use crate::storage::{AppendError, StorageError};

const SECOND: Duration = Duration::from_secs(1);
const YEAR_MS: i64 = 365 * 86_400_000;
/// How often retention and compaction look for work.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// A record of this size is committed through the journal.
const SMALL: usize = 100;
/// A record of this size goes straight to its segment.
const LARGE: usize = 200_000;
/// The first file of the first shard's journal.
const JOURNAL: &str = ".sapwood/journal/0-0";
/// The first segment of partition 0.
const SEGMENT: &str = "t-0/00000000000000000000.log";
