//! Reads index files by the page, and caches their [outlines](super::outline) and pages. No page is
//! given out unless it agrees with the digest that is recorded for its file.

use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxBuildHasher;
use tokio::sync::Mutex;

use super::outline::Outline;
use crate::base::lru::LruCache;
use crate::base::memory::{Budget, Charge};
use crate::base::{Offset, PartitionId};
use crate::disk::{DiskError, File, Mode};
use crate::storage::StoreEnv;
use crate::storage::partition::{Files, Partition};
use crate::storage::segment::{Digest, IndexKind};

/// The most pages that one read takes. Reads of indexes cannot wait for memory, since their callers
/// hold locks. This and the permits to read bound what they take.
pub const PAGES_PER_READ: usize = 16;
const PAGES_KEPT_FOR: Duration = Duration::from_secs(60);
/// An outline is small, and making it again means reading its whole file.
const OUTLINES_KEPT_FOR: Duration = Duration::from_secs(3600);
/// What an entry of either cache takes, apart from its page or outline.
const ENTRY_BYTES: usize = 200;
const OUTLINING_LOCKS: usize = 16;

/// One index of one segment.
#[derive(Clone, Copy)]
pub struct IndexName<'a> {
    pub partition: &'a Rc<Partition>,
    pub base: Offset,
    pub kind: IndexKind,
}

type FileKey = (PartitionId, Offset, IndexKind);
/// The file's length and CRC up to the page's end tell the page from what it used to be.
type PageKey = (FileKey, u64, u32);

impl IndexName<'_> {
    /// What the file should hold.
    pub fn digest(self) -> Digest {
        self.partition.log().segment_of(self.base).indexes[self.kind]
    }

    pub fn is_active(self) -> bool {
        self.partition.log().active().base == self.base
    }

    pub fn path(self) -> String {
        self.partition.path(self.base, self.kind.extension())
    }

    fn key(self) -> FileKey {
        (self.partition.id, self.base, self.kind)
    }

    fn page_key(self, outline: &Outline, number: usize) -> PageKey {
        let Digest { bytes, crc } = outline.digest_before(number + 1);
        (self.key(), bytes, crc)
    }
}

pub struct IndexFiles {
    env: Rc<StoreEnv>,
    files: Rc<Files>,
    outlines: LruCache<FileKey, (Rc<Outline>, Charge)>,
    pages: LruCache<PageKey, Bytes>,
    /// A file's key picks one of these, so that many readers who arrive together outline it once.
    outlining: [Mutex<()>; OUTLINING_LOCKS],
}

impl IndexFiles {
    pub fn new(env: Rc<StoreEnv>, files: Rc<Files>) -> Self {
        let (outlines, pages, outlining) = Default::default();
        Self { env, files, outlines, pages, outlining }
    }

    /// Gives `None` if the file does not hold what was written to it.
    pub async fn outline(&self, name: IndexName<'_>) -> Result<Option<Rc<Outline>>, DiskError> {
        let cached = || self.outlines.with(&name.key(), |(outline, _)| outline.clone());
        let current = || cached().filter(|outline| outline.digest() == name.digest());
        if let Some(outline) = current() {
            return Ok(Some(outline));
        }
        let lock = FxBuildHasher.hash_one(name.key()) as usize % OUTLINING_LOCKS;
        let _outlining = self.outlining[lock].lock().await;
        if let Some(outline) = current() {
            return Ok(Some(outline));
        }
        // An active segment's index grows, and then only its new part has to be read.
        let grown = cached().filter(|outline| outline.digest().bytes < name.digest().bytes);
        let starts = grown.map(|outline| outline.reopened()).into_iter();
        for start in starts.chain([Outline::new(name.kind)]) {
            if let Some(outline) = unless_damaged(self.complete(name, start).await)? {
                let outline = Rc::new(outline);
                let bytes = ENTRY_BYTES + outline.memory_bytes();
                let charge = self.env.memory.reads.charge(bytes);
                self.outlines.put(name.key(), (outline.clone(), charge), bytes);
                return Ok(Some(outline));
            }
        }
        Ok(None)
    }

    /// Adds the rest of the file to `outline`.
    async fn complete(
        &self,
        name: IndexName<'_>,
        mut outline: Outline,
    ) -> Result<Option<Outline>, DiskError> {
        let digest = name.digest();
        let may_have_grown = name.is_active();
        let _permit = self.files.read_permit().await;
        let file = self.env.volume.open(&name.path(), Mode::BUFFERED).await?;
        let page_bytes = outline.page_bytes();
        let mut last_page = Vec::new();
        while outline.digest().bytes < digest.bytes {
            let from = outline.digest().bytes;
            let to = digest.bytes.min(from + (PAGES_PER_READ * page_bytes) as u64);
            let (pages, _charge) = self.read(&file, from..to).await?;
            pages.chunks(page_bytes).for_each(|page| outline.push(page));
            last_page = pages.chunks(page_bytes).last().unwrap_or_default().to_vec();
        }
        if outline.digest() != digest || (file.opened_len() != digest.bytes && !may_have_grown) {
            return Ok(None);
        }
        // It is the only page of most files, and the one that is wanted most of the others.
        if let Some(last) = outline.pages().len().checked_sub(1) {
            self.cache(name.page_key(&outline, last), last_page);
        }
        Ok(Some(outline))
    }

    /// The first of the pages with these `numbers`. If it has to be read, the others are read with
    /// it and cached. Gives `None`, and forgets the outline, if the file has changed since that was
    /// made.
    pub async fn page(
        &self,
        name: IndexName<'_>,
        outline: &Outline,
        numbers: Range<usize>,
    ) -> Result<Option<Bytes>, DiskError> {
        let key = name.page_key(outline, numbers.start);
        if let Some(page) = self.pages.with(&key, |page| page.clone()) {
            return Ok(Some(page));
        }
        let reading = async {
            let _permit = self.files.read_permit().await;
            let file = self.env.volume.open(&name.path(), Mode::BUFFERED).await?;
            let (pages, _charge) = self.read(&file, outline.place_of(numbers.clone())).await?;
            let mut first = None;
            for (number, page) in numbers.zip(pages.chunks(outline.page_bytes())) {
                if !outline.matches(number, page) {
                    break;
                }
                first.get_or_insert(self.cache(name.page_key(outline, number), page.to_vec()));
            }
            Ok(first)
        };
        let page = unless_damaged(reading.await)?;
        if page.is_none() {
            self.outlines.take(&name.key());
        }
        Ok(page)
    }

    async fn read(&self, file: &File, range: Range<u64>) -> Result<(Bytes, Charge), DiskError> {
        let charge = self.env.memory.reads.charge((range.end - range.start) as usize);
        Ok((file.read(range).await?, charge))
    }

    fn cache(&self, key: PageKey, entries: Vec<u8>) -> Bytes {
        let budget = &self.env.memory.reads;
        let bytes = ENTRY_BYTES + entries.len();
        let page = charged(entries, budget);
        self.pages.put(key, page.clone(), bytes);
        self.pages.shrink_to(budget.limit() / 8);
        page
    }

    /// Frees the page that has gone unused longest. Says whether there was one.
    pub fn drop_oldest_page(&self) -> bool {
        self.pages.drop_oldest()
    }

    /// Frees what has not been used for a while, and what no longer fits the budget.
    pub fn drop_unused(&self) {
        let share = self.env.memory.reads.limit() / 8;
        self.pages.drop_older_than(PAGES_KEPT_FOR);
        self.pages.shrink_to(share);
        self.outlines.drop_older_than(OUTLINES_KEPT_FOR);
        self.outlines.shrink_to(2 * share);
    }
}

/// Makes `entries` count against `budget` for as long as they are in use.
pub fn charged(entries: Vec<u8>, budget: &Arc<Budget>) -> Bytes {
    struct Charged {
        entries: Vec<u8>,
        _charge: Charge,
    }
    impl AsRef<[u8]> for Charged {
        fn as_ref(&self) -> &[u8] {
            &self.entries
        }
    }
    let _charge = budget.charge(ENTRY_BYTES + entries.capacity());
    Bytes::from_owner(Charged { entries, _charge })
}

/// A file that is missing, short or unreadable is as good as wrong, and can be rebuilt. A lack of
/// descriptors or of memory says nothing about the file.
fn unless_damaged<T>(read: Result<Option<T>, DiskError>) -> Result<Option<T>, DiskError> {
    read.or_else(|error| if error.is_shortage() { Err(error) } else { Ok(None) })
}
