//! A small file of checksummed records that, replayed in order, give a state. The catalog, the
//! checkpoints and the planner's history are kept in these. Integers are little-endian.
//!
//! ```text
//! header, twice  magic "sapwood" 0x01, committed length u64, CRC-32 of those
//! frames         length u32, CRC-32 of the length and the records, records in postcard
//! ```
//!
//! A commit is one frame, so it is wholly there or not at all. After each commit's sync, one of the
//! two headers is rewritten with the new length, and the next commit rewrites the other. So a crash
//! can tear only one of them. A bad frame before the greater of their lengths is damage, and one
//! beyond it is a torn write. If the headers say 100 and 160, a bad frame at 100 is an error, and a
//! bad frame at 160 is cut off.

use std::cell::RefCell;
use std::marker::PhantomData;

use bytes::{Buf, BufMut, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::task::coop::consume_budget;

use super::StorageError;
use crate::disk::{DiskError, File, Mode, SpacePriority, SyncPoint, Volume};

const MAGIC: &[u8; 8] = b"sapwood\x01";
const HEADER_BYTES: usize = 20;
pub const FRAMES_AT: usize = 2 * HEADER_BYTES;
pub const FRAME_HEADER_BYTES: usize = 8;
/// A file is rewritten with the fewest records once it has grown fourfold, and by this much more.
const SLACK_BYTES: u64 = 1 << 20;
/// Space is reserved this far past the end, so that a full disk can still take the records that
/// free it.
const RESERVED_BYTES: u64 = 512 << 10;

/// The state that a file's records add up to.
pub trait StateMachine: Default {
    /// An enum with a variant for each kind of record. Postcard stores a variant by its position,
    /// so a new layout must be a new variant at the end.
    type Record: Serialize + DeserializeOwned;

    /// Whether we could have written this record. Its checksum shows only that it has not changed
    /// since.
    fn is_sound(_record: &Self::Record) -> bool {
        true
    }

    fn apply(&mut self, record: Self::Record);

    /// Returns the fewest records that add up to this state.
    fn into_records(self) -> Vec<Self::Record>;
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

    fn into_records(self) -> Vec<Self::Record> {
        vec![SingleRecord::Value(self)]
    }
}

/// An open file of the records of `S`. The caller keeps the state itself.
pub struct StateLog<S> {
    volume: Volume,
    path: String,
    /// The encoded records that the next commit will write.
    uncommitted: RefCell<Vec<u8>>,
    stored: Mutex<LogFile>,
    state: PhantomData<S>,
}

struct LogFile {
    /// `None` after a failure: what lies past `len` is then unknown, and the file is rewritten.
    file: Option<File>,
    /// The end of the last committed frame.
    len: u64,
    len_when_rewritten: u64,
    /// The position up to which the filesystem has set space aside.
    reserved: u64,
    /// The header to rewrite next. The other one is intact and synced by then.
    stale_header: usize,
}

impl LogFile {
    /// Records `len`, up to which the file is synced, in a header, and renews the reserved space.
    /// The commit stands even if this fails.
    async fn note_commit(&mut self, file: File) {
        let written =
            file.write((self.stale_header * HEADER_BYTES) as u64, vec![header(self.len)]).await;
        self.stale_header ^= 1;
        if self.reserved < self.len + RESERVED_BYTES / 2 {
            let room = self.len..self.len + RESERVED_BYTES;
            self.reserved =
                file.reserve(room.clone(), SpacePriority::Ordinary).await.map_or(0, |()| room.end);
        }
        self.file = written.is_ok().then_some(file);
    }
}

impl<S: StateMachine> StateLog<S> {
    /// Reads a file without changing it. It syncs the file first, so the state that it returns is
    /// durable.
    pub async fn load(volume: &Volume, path: &str) -> Result<S, StorageError> {
        let (_, bytes) = read_durable(volume, path).await?;
        Ok(Self::replay(volume, path, &bytes).await?.0)
    }

    /// Reads a file without syncing it. Beside the state, it returns any damage that loses nothing,
    /// which is damage to one of the two headers.
    pub async fn check(
        volume: &Volume,
        path: &str,
    ) -> Result<(S, Option<StorageError>), StorageError> {
        let bytes = read_from_device(volume, path).await?;
        let flaw = committed_lengths(&bytes).iter().position(Option::is_none).map(|header| {
            damaged(volume, path, header * HEADER_BYTES, "a header fails its checksum")
        });
        Ok((Self::replay(volume, path, &bytes).await?.0, flaw))
    }

    /// Durably creates a file that holds `state`, in place of any other.
    pub async fn create(volume: &Volume, path: &str, state: S) -> Result<Self, StorageError> {
        Ok(Self::new(volume, path, Self::store(volume, path, state).await?))
    }

    /// Opens a file for more commits, and cuts off a torn one. The state that it returns is
    /// durable.
    pub async fn open(volume: &Volume, path: &str) -> Result<(Self, S), StorageError> {
        let (file, bytes) = read_durable(volume, path).await?;
        let (state, len) = Self::replay(volume, path, &bytes).await?;
        if len < file.opened_len() {
            file.set_len(len).await?;
            file.sync(SyncPoint::RecordsCut).await?;
        }
        let [first, second] = committed_lengths(&bytes);
        let stale_header = usize::from(second < first);
        let mut stored =
            LogFile { file: None, len, len_when_rewritten: len, reserved: 0, stale_header };
        stored.note_commit(file).await;
        Ok((Self::new(volume, path, stored), state))
    }

    fn new(volume: &Volume, path: &str, stored: LogFile) -> Self {
        Self {
            volume: volume.clone(),
            path: path.into(),
            uncommitted: RefCell::default(),
            stored: Mutex::new(stored),
            state: PhantomData,
        }
    }

    /// Adds a record to the next commit. Records that are pushed with no `await` between them are
    /// committed together or not at all.
    pub fn push(&self, record: &S::Record) {
        self.uncommitted.replace(encode(record, self.uncommitted.take()));
    }

    /// Drops the records of a failed commit, which the next commit would otherwise write.
    pub fn discard_uncommitted(&self) {
        self.uncommitted.take();
    }

    /// Makes every record pushed so far durable. Callers that overlap share a sync.
    pub async fn commit(&self) -> Result<(), StorageError> {
        let mut stored = self.stored.lock().await;
        if self.uncommitted.borrow().is_empty() {
            return Ok(());
        }
        let file = self.take_file_for_append(&mut stored).await?;
        let frame = frame(&self.uncommitted.borrow());
        let frame_bytes = frame.len();
        let appended = async {
            file.write(stored.len, vec![frame]).await?;
            file.sync(SyncPoint::Records).await
        };
        if let Err(error) = appended.await {
            // The next start must not find a commit that was reported as failed.
            let is_cut = file.set_len(stored.len).await.is_ok();
            stored.reserved = 0;
            stored.file = (is_cut && only_lacks_space(&error)).then_some(file);
            return Err(error.into());
        }
        stored.len += frame_bytes as u64;
        let later = self.uncommitted.borrow_mut().split_off(frame_bytes - FRAME_HEADER_BYTES);
        self.uncommitted.replace(later);
        stored.note_commit(file).await;
        Ok(())
    }

    /// Takes the file out of `stored`. It is rewritten first if it has grown too long, or is in
    /// doubt after a failure.
    async fn take_file_for_append(&self, stored: &mut LogFile) -> Result<File, StorageError> {
        let overgrown = stored.len > 4 * stored.len_when_rewritten + SLACK_BYTES;
        if let Some(file) = stored.file.take_if(|_| !overgrown) {
            return Ok(file);
        }
        let sound = stored.file.take();
        let bytes = self.volume.read(&self.path).await?;
        // A rewrite that failed late may have left the new, shorter file in place.
        let known = &bytes[..bytes.len().min(stored.len as usize)];
        let (state, _) = Self::replay(&self.volume, &self.path, known).await?;
        match (Self::store(&self.volume, &self.path, state).await, sound) {
            // With no room for the copy, nothing has been replaced.
            (Err(StorageError::Disk(error)), Some(file)) if only_lacks_space(&error) => Ok(file),
            (rewritten, _) => {
                *stored = rewritten?;
                Ok(stored.file.take().expect("it has just been opened"))
            }
        }
    }

    /// Durably replaces the file by one that holds the fewest records for `state`.
    async fn store(volume: &Volume, path: &str, state: S) -> Result<LogFile, StorageError> {
        let records = state.into_records().iter().fold(vec![], |out, record| encode(record, out));
        let contents = encode_file(&records);
        let len = contents.len() as u64;
        volume.replace(path, contents).await?;
        let file = Some(volume.open(path, Mode::BUFFERED).await?);
        Ok(LogFile { file, len, len_when_rewritten: len, reserved: 0, stale_header: 0 })
    }

    /// Returns the state, and the position at which the intact frames end. It yields to other
    /// tasks, since the checkpoint of many busy partitions runs to tens of megabytes.
    async fn replay(volume: &Volume, path: &str, bytes: &[u8]) -> Result<(S, u64), StorageError> {
        let damaged = |position, what| damaged(volume, path, position, what);
        let committed = committed_lengths(bytes).into_iter().max().flatten();
        let committed = committed.ok_or_else(|| damaged(0, "neither header is valid"))?;
        let mut state = S::default();
        let mut at = FRAMES_AT;
        while let Some(mut records) = bytes.get(at..).and_then(parse_frame) {
            let next = at + FRAME_HEADER_BYTES + records.len();
            while !records.is_empty() {
                let (record, rest) = postcard::take_from_bytes(records)
                    .ok()
                    .filter(|(record, _)| S::is_sound(record))
                    .ok_or_else(|| damaged(at, "a record makes no sense to this version"))?;
                state.apply(record);
                records = rest;
                consume_budget().await;
            }
            at = next;
        }
        if (at as u64) < committed {
            return Err(damaged(at, "a committed record is missing or fails its checksum"));
        }
        Ok((state, at as u64))
    }
}

fn damaged(volume: &Volume, path: &str, position: usize, what: &'static str) -> StorageError {
    StorageError::Damaged { path: volume.path(path), position: position as u64, what }
}

/// Syncs a file and its name, and then reads it. A kill can leave a commit or a rename that is
/// visible but would not survive a power cut.
async fn read_durable(volume: &Volume, path: &str) -> Result<(File, Bytes), StorageError> {
    let file = volume.open(path, Mode::BUFFERED).await?;
    file.sync(SyncPoint::InheritedRecords).await?;
    volume.sync_parent(path, SyncPoint::InheritedName).await?;
    Ok((file, read_from_device(volume, path).await?))
}

/// Reads past the page cache, which after a failed sync may show a commit that no later sync will
/// store.
async fn read_from_device(volume: &Volume, path: &str) -> Result<Bytes, DiskError> {
    let file = volume.open(path, Mode::DIRECT).await?;
    file.read(0..file.opened_len()).await
}

/// Whether the disk was full, and the file is still sound. After a failed sync it may not be.
fn only_lacks_space(error: &DiskError) -> bool {
    error.is_full() && !error.is_failed_sync()
}

fn encode(record: &impl Serialize, out: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(record, out).expect("records hold nothing that postcard cannot encode")
}

/// The contents of a new file whose only frame holds these encoded records.
pub fn encode_file(records: &[u8]) -> Bytes {
    let frame = frame(records);
    let header = header((FRAMES_AT + frame.len()) as u64);
    [header.clone(), header, frame].concat().into()
}

fn header(committed: u64) -> Bytes {
    let mut header = MAGIC.to_vec();
    header.put_u64_le(committed);
    header.put_u32_le(crc32fast::hash(&header));
    header.into()
}

/// The committed length in each header, or `None` for a header that is not intact.
fn committed_lengths(bytes: &[u8]) -> [Option<u64>; 2] {
    [0, HEADER_BYTES].map(|at| {
        let found = bytes.get(at..at + HEADER_BYTES)?;
        let committed = (&found[MAGIC.len()..]).get_u64_le();
        (header(committed) == found).then_some(committed)
    })
}

fn frame_crc(records: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&(records.len() as u32).to_le_bytes());
    hasher.update(records);
    hasher.finalize()
}

fn frame(records: &[u8]) -> Bytes {
    let len = records.len() as u32;
    [&len.to_le_bytes(), &frame_crc(records).to_le_bytes(), records].concat().into()
}

/// Returns the records of the frame at the start of `bytes`, if it is whole and passes its
/// checksum.
pub fn parse_frame(mut bytes: &[u8]) -> Option<&[u8]> {
    let len = bytes.try_get_u32_le().ok()?;
    let crc = bytes.try_get_u32_le().ok()?;
    bytes.get(..len as usize).filter(|records| frame_crc(records) == crc)
}
