//! Work on many partitions, a few at a time.

use std::future::ready;

use futures_util::{StreamExt, stream};

use super::StorageError;

/// For work beside the commits. All at once, thousands of files would bury them.
pub const BACKGROUND: usize = 8;
/// For start-up and shutdown, when nothing else wants the disk.
pub const FLAT_OUT: usize = 32;

/// Does `work` for every item, whatever fails, and gives the first failure.
pub async fn paced<T>(
    at_once: usize,
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<(), StorageError>,
) -> Result<(), StorageError> {
    let results = stream::iter(items).map(|item| work(item)).buffer_unordered(at_once);
    results.fold(Ok(()), |first, next| ready(first.and(next))).await
}
