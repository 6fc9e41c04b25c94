//! The bytes past a segment's recorded end: whole batches stay, and the rest is cut.

use crate::disk::DiskError;
use crate::format::Position;
use crate::format::batch::MAX_BYTES;
use crate::storage::aside::Aside;
use crate::storage::files::Files;
use crate::storage::layout::Run;
use crate::storage::scanner::{Expected, Extent, Gaps, Scanner};
use crate::storage::{Env, Partition, StorageError};

const READ_BYTES: usize = 256 << 10;

/// Adds the intact batches at the end of the file to the log, and gives its new end.
pub async fn adopt_batches(
    env: &Env,
    files: &Files,
    partition: &Partition,
    file_len: u64,
) -> Result<Position, StorageError> {
    let segment = partition.log.borrow().active.segment;
    let file = files.log(partition, segment.base).await?;
    let end = Position::START + file_len.min(i32::MAX as u64) as usize;
    let extent = Extent { end, largest_batch: MAX_BYTES, unlisted_to: None };
    let mut scanner = Scanner::new(
        segment.size,
        Expected::Base(segment.next),
        Gaps::None,
        partition.epochs.clone(),
    );
    let now = env.clock.now();
    loop {
        match scanner.next(&file, extent, READ_BYTES, &env.memory.reads).await {
            Ok(Some(header)) => {
                partition.log.borrow_mut().adopt(&header, &scanner.records_of(&header), now)
            }
            Ok(None) | Err(StorageError::Damaged { .. }) => break,
            Err(error) => return Err(error),
        }
    }
    let mut log = partition.log.borrow_mut();
    log.marks.written = log.end();
    Ok(log.end().position)
}

/// Keeps a copy of what follows the log's end, unless it is only padding.
pub async fn set_aside(
    env: &Env,
    files: &Files,
    partition: &Partition,
    run: Run,
    file_len: u64,
) -> Result<(), DiskError> {
    let (id, segment) = (partition.id, partition.log.borrow().active.segment);
    let file = files.log(partition, segment.base).await?;
    let mut aside = Aside::new(format_args!("{}-{}-{}.log", run.number, id.topic, id.index));
    for at in (segment.size.into()..file_len).step_by(READ_BYTES) {
        let bytes = file.read(at..file_len.min(at + READ_BYTES as u64)).await?;
        if bytes.iter().any(|byte| *byte != 0) {
            aside.keep(env, bytes).await?;
        }
    }
    Ok(())
}
