//! What a state log needs to know of the state that it keeps, and how it replays that.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::yield_now;

use super::frames::{FrameReader, READ_BYTES};
use crate::base::memory::Charge;
use crate::disk::File;
use crate::storage::StorageError;

/// A replay lets other tasks run whenever it has decoded this much, which takes up to a
/// millisecond.
const YIELD_AFTER_BYTES: usize = 64 << 10;

/// The state that a file's records add up to.
pub trait StateMachine: Default {
    /// An enum with a variant for each kind of record. Postcard stores a variant by its position,
    /// so a new layout must be a new variant at the end.
    type Record: Serialize + DeserializeOwned;

    /// Into how many parts a fold may divide the state by [`Self::key_of`], so that it holds only
    /// one of them in memory at a time.
    const MOST_PARTS: u64 = 1;

    /// Records with different keys must have no effect on each other.
    fn key_of(_record: &Self::Record) -> u64 {
        0
    }

    /// Whether we could have written this record. Its checksum shows only that it has not changed
    /// since.
    fn is_sound(_record: &Self::Record) -> bool {
        true
    }

    /// About how much memory the state takes. A fold in the background is charged for that.
    fn memory_bytes(&self) -> usize {
        0
    }

    fn apply(&mut self, record: Self::Record);

    /// Returns the fewest records that add up to this state.
    fn into_records(self) -> impl IntoIterator<Item = Self::Record>;
}

/// A state that is replaced as a whole, so that its file needs only one kind of record.
pub trait SingleValue: Default + Serialize + DeserializeOwned {}

#[derive(Serialize, Deserialize)]
pub enum SingleRecord<T> {
    Value(T),
}

impl<T: SingleValue> StateMachine for T {
    type Record = SingleRecord<T>;

    fn apply(&mut self, SingleRecord::Value(value): Self::Record) {
        *self = value;
    }

    fn into_records(self) -> impl IntoIterator<Item = Self::Record> {
        [SingleRecord::Value(self)]
    }
}

/// Which frames a replay takes.
#[derive(Clone, Copy)]
pub struct Extent {
    /// The frames before this position must be intact.
    pub committed: u64,
    /// Further frames count as far as they are intact, up to here.
    pub end: u64,
}

/// Applies the records that are wanted to an empty state. Returns that, and the position at which
/// the intact frames end. The `charge` follows the state's memory, a read at a time.
pub async fn replay<S: StateMachine>(
    file: &File,
    extent: Extent,
    is_wanted: impl Fn(&S::Record) -> bool,
    mut charge: Option<&mut Charge>,
) -> Result<(S, u64), StorageError> {
    let mut state = S::default();
    let mut frames = FrameReader::new(file, extent.end);
    let mut at = frames.position();
    let mut since_yield = 0;
    let mut charged_at = at;
    while let Some(frame) = frames.next().await? {
        let senseless = || damaged(file, at, "a record makes no sense to this version");
        let mut records = &frame[..];
        while !records.is_empty() {
            let (record, rest) = postcard::take_from_bytes(records).map_err(|_| senseless())?;
            if is_wanted(&record) {
                if !S::is_sound(&record) {
                    return Err(senseless());
                }
                state.apply(record);
            }
            since_yield += records.len() - rest.len();
            records = rest;
            if since_yield >= YIELD_AFTER_BYTES {
                since_yield = 0;
                yield_now().await;
            }
        }
        at = frames.position();
        if let Some(charge) = &mut charge
            && (at >= charged_at + READ_BYTES || at == extent.end)
        {
            charge.resize(state.memory_bytes());
            charged_at = at;
        }
    }
    if at < extent.committed {
        return Err(damaged(file, at, "a committed record is missing or fails its checksum"));
    }
    Ok((state, at))
}

pub fn damaged(file: &File, position: u64, what: &'static str) -> StorageError {
    StorageError::Damaged { path: file.path().into(), position, what }
}
