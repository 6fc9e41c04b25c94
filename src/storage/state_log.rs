//! A small file of checksummed records that fold into a state. The catalog, the checkpoints and
//! the planner's history are kept in these. Integers are little-endian.
//!
//! ```text
//! header, twice  magic "sapwood" 0x01, committed length u64, CRC-32 of those
//! frames         length u32, CRC-32 of the length and the records, records in postcard
//! ```
//!
//! A commit is one frame, so it is wholly there or not at all. The headers are rewritten in turn,
//! each after a commit's sync. A bad frame before the greater of their lengths is damage; one
//! beyond it is a torn write.

use std::cell::RefCell;
use std::marker::PhantomData;

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::task::coop::consume_budget;

use super::StorageError;
use crate::disk::{DiskError, File, Mode, SpacePriority, SyncPoint, Volume};

const MAGIC: &[u8; 8] = b"sapwood\x01";
const HEADER_BYTES: usize = 20;
pub const FRAMES_AT: usize = 2 * HEADER_BYTES;
pub const FRAME_HEADER_BYTES: usize = 8;
/// A file is folded and rewritten when it has grown fourfold, and by this much more.
const SLACK_BYTES: u64 = 1 << 20;
/// Kept ahead of the end, so that a full disk can still take the records that free it.
const RESERVED_BYTES: u64 = 512 << 10;

/// The state that a file's records add up to.
pub trait StateMachine: Default {
    /// An enum, whose variant is the record's kind. A new layout is a new variant at the end.
    type Record: Serialize + DeserializeOwned;

    /// Whether it could have been written. A checksum shows only that it has not changed since.
    fn is_sound(_record: &Self::Record) -> bool {
        true
    }

    fn apply(&mut self, record: Self::Record);

    /// The fewest records that add up to this.
    fn into_records(self) -> Vec<Self::Record>;
}

pub struct StateLog<L> {
    volume: Volume,
    path: String,
    uncommitted: RefCell<Vec<u8>>,
    stored: Mutex<Stored>,
    ledger: PhantomData<L>,
}

struct Stored {
    /// `None` after a failure: what lies past `len` is then unknown, and the file is rewritten.
    file: Option<File>,
    len: u64,
    len_when_folded: u64,
    reserved: u64,
    /// The header to rewrite next. The other one is intact and synced by then.
    stale_header: usize,
}

impl Stored {
    /// Puts `len`, which is synced, in a header. The commit stands even if this fails.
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

impl<L: StateMachine> StateLog<L> {
    /// Reads a file without changing it. What it gives is durable.
    pub async fn load(volume: &Volume, path: &str) -> Result<L, StorageError> {
        let (_, bytes) = read_durable(volume, path).await?;
        Ok(Self::fold(volume, path, &bytes).await?.0)
    }

    /// The same, with no sync. Also gives damage that costs nothing: that of one header.
    pub async fn check(
        volume: &Volume,
        path: &str,
    ) -> Result<(L, Option<StorageError>), StorageError> {
        let bytes = read_from_device(volume, path).await?;
        let flaw = committed_lengths(&bytes).iter().position(Option::is_none).map(|header| {
            let (path, position) = (volume.path(path), (header * HEADER_BYTES) as u64);
            StorageError::Damaged { path, position, what: "a header fails its checksum" }
        });
        Ok((Self::fold(volume, path, &bytes).await?.0, flaw))
    }

    /// Makes a file that holds `ledger`, replacing any other, durably.
    pub async fn create(volume: &Volume, path: &str, ledger: L) -> Result<Self, StorageError> {
        Ok(Self::new(volume, path, Self::store(volume, path, ledger).await?))
    }

    /// Opens a file to add to it. What it gives is durable, and a torn commit is gone for good.
    pub async fn open(volume: &Volume, path: &str) -> Result<(Self, L), StorageError> {
        let (file, bytes) = read_durable(volume, path).await?;
        let (ledger, len) = Self::fold(volume, path, &bytes).await?;
        if len < file.opened_len() {
            file.set_len(len).await?;
            file.sync(SyncPoint::RecordsCut).await?;
        }
        let [first, second] = committed_lengths(&bytes);
        let stale_header = usize::from(second < first);
        let mut stored =
            Stored { file: None, len, len_when_folded: len, reserved: 0, stale_header };
        stored.note_commit(file).await;
        Ok((Self::new(volume, path, stored), ledger))
    }

    fn new(volume: &Volume, path: &str, stored: Stored) -> Self {
        Self {
            volume: volume.clone(),
            path: path.into(),
            uncommitted: RefCell::default(),
            stored: Mutex::new(stored),
            ledger: PhantomData,
        }
    }

    /// Adds a record to the next commit. Records pushed with no wait between share their fate.
    pub fn push(&self, record: &L::Record) {
        self.uncommitted.replace(encode(record, self.uncommitted.take()));
    }

    /// Drops what a failed commit has left for the next.
    pub fn abandon(&self) {
        self.uncommitted.take();
    }

    /// Makes every record pushed so far durable. Callers that overlap share a sync.
    pub async fn commit(&self) -> Result<(), StorageError> {
        let mut stored = self.stored.lock().await;
        if self.uncommitted.borrow().is_empty() {
            return Ok(());
        }
        let file = self.file_to_append_to(&mut stored).await?;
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
            stored.file = (is_cut && error.is_full() && !error.is_failed_sync()).then_some(file);
            return Err(error.into());
        }
        stored.len += frame_bytes as u64;
        let later = self.uncommitted.borrow_mut().split_off(frame_bytes - FRAME_HEADER_BYTES);
        self.uncommitted.replace(later);
        stored.note_commit(file).await;
        Ok(())
    }

    /// Rewrites the file first if it is overgrown, or in doubt after a failure.
    async fn file_to_append_to(&self, stored: &mut Stored) -> Result<File, StorageError> {
        let overgrown = stored.len > 4 * stored.len_when_folded + SLACK_BYTES;
        if let Some(file) = stored.file.take_if(|_| !overgrown) {
            return Ok(file);
        }
        let sound = stored.file.take();
        let bytes = self.volume.read(&self.path).await?;
        // A rewrite that failed late may have left the folded file in place.
        let known = &bytes[..bytes.len().min(stored.len as usize)];
        let (ledger, _) = Self::fold(&self.volume, &self.path, known).await?;
        match (Self::store(&self.volume, &self.path, ledger).await, sound) {
            // With no room for the copy, nothing has been replaced.
            (Err(StorageError::Disk(it)), Some(file)) if it.is_full() && !it.is_failed_sync() => {
                Ok(file)
            }
            (rewritten, _) => {
                *stored = rewritten?;
                Ok(stored.file.take().expect("it has just been opened"))
            }
        }
    }

    async fn store(volume: &Volume, path: &str, ledger: L) -> Result<Stored, StorageError> {
        let records = ledger.into_records().iter().fold(Vec::new(), |out, it| encode(it, out));
        let contents = file_of(&records);
        let len = contents.len() as u64;
        volume.replace(path, contents).await?;
        let file = Some(volume.open(path, Mode::BUFFERED).await?);
        Ok(Stored { file, len, len_when_folded: len, reserved: 0, stale_header: 0 })
    }

    /// Also gives the length of the intact frames. It gives way to appends, since a checkpoint of
    /// many busy partitions runs to tens of megabytes.
    async fn fold(volume: &Volume, path: &str, bytes: &[u8]) -> Result<(L, u64), StorageError> {
        let damaged = |position: usize, what| StorageError::Damaged {
            path: volume.path(path),
            position: position as u64,
            what,
        };
        let committed = committed_lengths(bytes).into_iter().max().flatten();
        let committed = committed.ok_or_else(|| damaged(0, "neither header is valid"))?;
        let (mut ledger, mut at) = (L::default(), FRAMES_AT);
        while let Some(mut records) = bytes.get(at..).and_then(parse_frame) {
            let next = at + FRAME_HEADER_BYTES + records.len();
            while !records.is_empty() {
                let (record, rest) = postcard::take_from_bytes(records)
                    .ok()
                    .filter(|(record, _)| L::is_sound(record))
                    .ok_or_else(|| damaged(at, "a record makes no sense to this version"))?;
                ledger.apply(record);
                records = rest;
                consume_budget().await;
            }
            at = next;
        }
        match (at as u64) < committed {
            true => Err(damaged(at, "a committed record is missing or fails its checksum")),
            false => Ok((ledger, at as u64)),
        }
    }
}

/// A kill can leave a commit, or a rename, that is seen and would not survive a power cut.
async fn read_durable(volume: &Volume, path: &str) -> Result<(File, Bytes), StorageError> {
    let file = volume.open(path, Mode::BUFFERED).await?;
    file.sync(SyncPoint::InheritedRecords).await?;
    volume.sync_parent(path, SyncPoint::InheritedName).await?;
    Ok((file, read_from_device(volume, path).await?))
}

/// After a failed sync, the page cache may show a commit that no later sync will store.
async fn read_from_device(volume: &Volume, path: &str) -> Result<Bytes, DiskError> {
    let file = volume.open(path, Mode::DIRECT).await?;
    file.read(0..file.opened_len()).await
}

fn encode(record: &impl Serialize, out: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(record, out).expect("records hold nothing that postcard cannot encode")
}

pub fn file_of(records: &[u8]) -> Bytes {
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

/// What each header says, if it is intact.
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
    let (len, crc) = (records.len() as u32, frame_crc(records));
    [&len.to_le_bytes(), &crc.to_le_bytes(), records].concat().into()
}

pub fn parse_frame(mut bytes: &[u8]) -> Option<&[u8]> {
    let (len, crc) = (bytes.try_get_u32_le().ok()?, bytes.try_get_u32_le().ok()?);
    bytes.get(..len as usize).filter(|records| frame_crc(records) == crc)
}
