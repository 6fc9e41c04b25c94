//! A file of checksummed records that, replayed in order, give a state. The catalog, the
//! checkpoints and the planner's history are kept in these. `frames.rs` has the layout.
//!
//! A commit is one frame, so it is wholly there or not at all. After each commit's sync, one of the
//! two headers is rewritten with the new length, and the next commit rewrites the other. So a crash
//! can tear only one of them. A bad frame before the greater of their lengths is damage, and one
//! beyond it is a torn write. If the headers say 100 and 160, a bad frame at 100 is an error, and a
//! bad frame at 160 is cut off.
//!
//! A file that has grown fourfold is *folded*: replaced by one with the fewest records that say the
//! same. Commits go on meanwhile. For example, a checkpoint of 20 MB has grown to 81 MB:
//!
//! 1. The fold replays those 81 MB eight times. Each time it applies the records of an eighth of
//!    the partitions, writes their state to a temporary file, and drops it.
//! 2. Commits have added 3 MB by then. The fold copies those frames as they are, and syncs.
//! 3. Only now does it hold up commits. It copies the few frames that have come since, syncs again,
//!    and renames the file into place.

mod frames;
mod machine;
mod replacement;
#[cfg(test)]
mod tests;
mod uncommitted;

use std::cell::{Cell, OnceCell, RefCell};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, Notify};

#[cfg(any(test, fuzzing))]
pub use self::frames::{FRAME_HEADER_BYTES, FRAMES_AT, encode_file, parse_frame};
use self::frames::{HEADER_BYTES, committed_lengths, header};
use self::machine::{Extent, damaged, replay};
pub use self::machine::{SingleValue, StateMachine};
use self::replacement::Replacement;
pub use self::uncommitted::Encoded;
use self::uncommitted::{Uncommitted, into_frame};
use super::StorageError;
use crate::base::memory::Budget;
use crate::disk::{DiskError, File, Mode, SpacePriority, SyncPoint, Volume};

/// A file is folded once it has grown fourfold, and by this much more.
const SLACK_BYTES: u64 = 1 << 20;
/// Space is reserved this far past the end, so that a full disk can still take the records that
/// free it.
const RESERVED_BYTES: u64 = 512 << 10;
const RETRY_FOLD_AFTER: Duration = Duration::from_secs(10);

/// An open file of the records of `S`. The caller keeps the state itself.
pub struct StateLog<S> {
    volume: Volume,
    path: String,
    uncommitted: RefCell<Uncommitted>,
    /// Held for the whole of a fold. It is taken before `stored`.
    folding: Mutex<()>,
    stored: Mutex<LogFile>,
    slack_bytes: Cell<u64>,
    /// What folds are charged to. It is set once [`Self::keep_folded`] is running, and commits then
    /// leave folding to that.
    folding_budget: OnceCell<Arc<Budget>>,
    overgrown: Notify,
    state: PhantomData<S>,
}

struct LogFile {
    /// It has every committed frame, even if a fold that failed late has taken its name.
    file: Rc<File>,
    /// After a failure it is not known what lies past `len`, or which file has the name. Only a
    /// fold ends that.
    is_in_doubt: bool,
    /// The end of the last committed frame.
    len: u64,
    len_when_folded: u64,
    /// The position up to which the filesystem has set space aside.
    reserved: u64,
    /// The header to rewrite next. The other one is intact and synced by then.
    stale_header: usize,
}

impl LogFile {
    fn new(file: File, len: u64) -> Self {
        let file = Rc::new(file);
        Self { file, is_in_doubt: false, len, len_when_folded: len, reserved: 0, stale_header: 0 }
    }

    /// Commits a frame.
    async fn append(&mut self, frame: Vec<Bytes>) -> Result<(), DiskError> {
        let frame_bytes: usize = frame.iter().map(Bytes::len).sum();
        // This stays set if the future is dropped.
        self.is_in_doubt = true;
        let appended = async {
            self.file.write(self.len, frame).await?;
            self.file.sync(SyncPoint::Records).await
        };
        if let Err(error) = appended.await {
            // The next start must not find a commit that was reported as failed.
            let is_cut = self.file.set_len(self.len).await.is_ok();
            self.reserved = 0;
            self.is_in_doubt = !(is_cut && only_lacks_space(&error));
            return Err(error);
        }
        self.len += frame_bytes as u64;
        Ok(())
    }

    /// Records `len`, up to which the file is synced, in a header, and renews the reserved space.
    /// The commit stands even if this fails.
    async fn note_commit(&mut self) {
        let at = (self.stale_header * HEADER_BYTES) as u64;
        self.is_in_doubt = self.file.write(at, vec![header(self.len)]).await.is_err();
        self.stale_header ^= 1;
        if self.reserved < self.len + RESERVED_BYTES / 2 {
            let room = self.len..self.len + RESERVED_BYTES;
            let reserved = self.file.reserve(room.clone(), SpacePriority::Ordinary).await;
            self.reserved = reserved.map_or(0, |()| room.end);
        }
    }
}

/// What reading a whole file gives.
struct Loaded<S> {
    state: S,
    /// Where the intact frames end.
    len: u64,
    headers: [Option<u64>; 2],
}

/// Reading and creating files.
impl<S: StateMachine> StateLog<S> {
    /// Reads a file without changing it. It syncs the file first, so the state that it returns is
    /// durable.
    pub async fn load(volume: &Volume, path: &str) -> Result<S, StorageError> {
        open_synced(volume, path).await?;
        Ok(Self::read(volume, path).await?.state)
    }

    /// Reads a file without syncing it. Beside the state, it returns any damage that loses nothing,
    /// which is damage to one of the two headers.
    pub async fn check(
        volume: &Volume,
        path: &str,
    ) -> Result<(S, Option<StorageError>), StorageError> {
        let Loaded { state, headers, .. } = Self::read(volume, path).await?;
        let flaw = headers.iter().position(Option::is_none).map(|header| StorageError::Damaged {
            path: volume.path(path),
            position: (header * HEADER_BYTES) as u64,
            what: "a header fails its checksum",
        });
        Ok((state, flaw))
    }

    /// Durably creates a file that holds `state`, in place of any other.
    pub async fn create(volume: &Volume, path: &str, state: S) -> Result<Self, StorageError> {
        Self::create_from(volume, path, state.into_records()).await
    }

    /// Like [`Self::create`], for a caller that keeps its state.
    pub async fn create_from(
        volume: &Volume,
        path: &str,
        records: impl IntoIterator<Item = S::Record>,
    ) -> Result<Self, StorageError> {
        let fill = async |mut new: Replacement| {
            new.add(records).await?;
            new.seal().await
        };
        let len = Replacement::write(volume, path, fill).await?;
        let file = Replacement::install(volume, path).await?;
        Ok(Self::new(volume, path, LogFile::new(file, len)))
    }

    /// Opens a file for more commits, and cuts off a torn one. The state that it returns is
    /// durable.
    pub async fn open(volume: &Volume, path: &str) -> Result<(Self, S), StorageError> {
        let file = open_synced(volume, path).await?;
        let Loaded { state, len, headers: [first, second] } = Self::read(volume, path).await?;
        if len < file.opened_len() {
            file.set_len(len).await?;
            file.sync(SyncPoint::RecordsCut).await?;
        }
        let stale_header = usize::from(second < first);
        let mut stored = LogFile { stale_header, ..LogFile::new(file, len) };
        stored.note_commit().await;
        Ok((Self::new(volume, path, stored), state))
    }

    fn new(volume: &Volume, path: &str, stored: LogFile) -> Self {
        Self {
            volume: volume.clone(),
            path: path.into(),
            uncommitted: RefCell::default(),
            folding: Mutex::default(),
            stored: Mutex::new(stored),
            slack_bytes: Cell::new(SLACK_BYTES),
            folding_budget: OnceCell::new(),
            overgrown: Notify::new(),
            state: PhantomData,
        }
    }

    /// Reads past the page cache, which after a failed sync may show a commit that no later sync
    /// will store.
    async fn read(volume: &Volume, path: &str) -> Result<Loaded<S>, StorageError> {
        let file = volume.open(path, Mode::DIRECT).await?;
        let headers = committed_lengths(&file).await?;
        let committed = headers.into_iter().max().flatten();
        let committed = committed.ok_or_else(|| damaged(&file, 0, "neither header is valid"))?;
        let extent = Extent { committed, end: file.opened_len() };
        let (state, len) = replay(&file, extent, |_| true, None).await?;
        Ok(Loaded { state, len, headers })
    }
}

/// Committing.
impl<S: StateMachine> StateLog<S> {
    /// Adds a record to the next commit. Records that are pushed with no `await` between them are
    /// committed together or not at all.
    pub fn push(&self, record: &S::Record) {
        self.uncommitted.borrow_mut().push(record);
    }

    /// Like [`Self::push`], and does not copy a large record.
    pub fn push_encoded(&self, record: Encoded<S::Record>) {
        self.uncommitted.borrow_mut().push_encoded(record);
    }

    /// The size of the records that have been pushed, and are not durable yet.
    pub fn uncommitted_bytes(&self) -> usize {
        self.uncommitted.borrow().bytes()
    }

    /// Drops the records of a failed commit, which the next commit would otherwise write.
    pub fn discard_uncommitted(&self) {
        self.uncommitted.take();
    }

    /// Makes every record pushed so far durable. Callers that overlap share a sync.
    pub async fn commit(&self) -> Result<(), StorageError> {
        if self.folding_budget.get().is_none() && !self.uncommitted.borrow().is_empty() {
            match self.fold_if_due().await {
                // With no room for the copy, the file that we have will do.
                Err(StorageError::Disk(error)) if only_lacks_space(&error) => {}
                folded => folded?,
            }
        }
        loop {
            let mut stored = self.stored.lock().await;
            if self.uncommitted.borrow().is_empty() {
                return Ok(());
            } else if !stored.is_in_doubt {
                return Ok(self.write_uncommitted(&mut stored).await?);
            }
            drop(stored);
            self.fold_if_due().await?;
        }
    }

    async fn write_uncommitted(&self, stored: &mut LogFile) -> Result<(), DiskError> {
        let pieces = self.uncommitted.borrow_mut().pieces();
        let count = pieces.len();
        stored.append(into_frame(pieces).await).await?;
        self.uncommitted.borrow_mut().committed(count);
        stored.note_commit().await;
        if self.is_overgrown(stored) {
            self.overgrown.notify_one();
        }
        Ok(())
    }
}

/// Folding.
impl<S: StateMachine> StateLog<S> {
    /// The task that folds the file whenever it has grown fourfold, and by `slack_bytes` more, or
    /// by [`SLACK_BYTES`] if that is less. Without it, the next commit waits for the fold.
    pub async fn keep_folded(&self, slack_bytes: u64, budget: &Arc<Budget>) {
        self.slack_bytes.set(slack_bytes.clamp(1, SLACK_BYTES));
        self.folding_budget.get_or_init(|| budget.clone());
        let mut was_failing = false;
        loop {
            self.overgrown.notified().await;
            let folded = self.fold_if_due().await;
            if let Err(error) = &folded {
                if !was_failing {
                    let path = self.volume.path(&self.path);
                    tracing::warn!("{path:?} cannot be made shorter: {error}; trying again");
                }
                tokio::time::sleep(RETRY_FOLD_AFTER).await;
            }
            was_failing = folded.is_err();
        }
    }

    fn is_overgrown(&self, stored: &LogFile) -> bool {
        stored.len > 4 * stored.len_when_folded + self.slack_bytes.get()
    }

    async fn fold_if_due(&self) -> Result<(), StorageError> {
        let _folding = self.folding.lock().await;
        let stored = self.stored.lock().await;
        if !stored.is_in_doubt && !self.is_overgrown(&stored) {
            return Ok(());
        }
        let old = stored.file.clone();
        let folded_end = stored.len;
        drop(stored);

        let fill = async |mut new: Replacement| {
            self.write_folded(&old, folded_end, &mut new).await?;
            let len_when_folded = new.len();
            let copied_end = self.stored.lock().await.len;
            new.copy(&old, folded_end..copied_end).await?;
            new.sync().await?;
            // Commits wait from here on.
            let stored = self.stored.lock().await;
            new.copy(&old, copied_end..stored.len).await?;
            Ok::<_, StorageError>((stored, new.seal().await?, len_when_folded))
        };
        let (mut stored, len, len_when_folded) =
            Replacement::write(&self.volume, &self.path, fill).await?;
        // This stays set if the future is dropped, when either file may have the name.
        let was_in_doubt = std::mem::replace(&mut stored.is_in_doubt, true);
        match Replacement::install(&self.volume, &self.path).await {
            Ok(file) => {
                *stored = LogFile { len_when_folded, ..LogFile::new(file, len) };
                Ok(())
            }
            Err(error) => {
                // Only the rename can lack space, and then it has not happened.
                stored.is_in_doubt = was_in_doubt || !only_lacks_space(&error);
                Err(error.into())
            }
        }
    }

    /// Adds to `new` the fewest records that say what `old` says up to `end`.
    async fn write_folded(
        &self,
        old: &File,
        end: u64,
        new: &mut Replacement,
    ) -> Result<(), StorageError> {
        let parts = (end / self.slack_bytes.get() / 2).clamp(1, S::MOST_PARTS);
        for part in 0..parts {
            let is_in_part = |record: &S::Record| S::key_of(record) % parts == part;
            let extent = Extent { committed: end, end };
            let mut charge = self.folding_budget.get().map(|budget| budget.charge(0));
            let (state, _) = replay::<S>(old, extent, is_in_part, charge.as_mut()).await?;
            // Even an empty state may have records, which belong to another part.
            new.add(state.into_records().into_iter().filter(is_in_part)).await?;
        }
        Ok(())
    }
}

/// Opens a file, and syncs it and its name. A kill can leave a commit or a rename that is visible
/// but would not survive a power cut.
async fn open_synced(volume: &Volume, path: &str) -> Result<File, DiskError> {
    let file = volume.open(path, Mode::BUFFERED).await?;
    file.sync(SyncPoint::InheritedRecords).await?;
    volume.sync_parent(path, SyncPoint::InheritedName).await?;
    Ok(file)
}

/// Whether the disk was full, and the file is still sound. After a failed sync it may not be.
fn only_lacks_space(error: &DiskError) -> bool {
    error.is_full() && !error.is_failed_sync()
}
