//! The bytes past a segment's recorded end: whole batches stay, and the rest is cut.

use crate::disk::{DiskError, Mode};
use crate::format::Position;
use crate::format::batch::MAX_BYTES;
use crate::storage::files::Files;
use crate::storage::layout::{ASIDE_DIR, Run, STATE_DIR};
use crate::storage::scanner::{Expected, Extent, Scanner};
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
    let extent = Extent { end, largest_batch: MAX_BYTES, leader_epoch: partition.leader_epoch };
    let mut scanner = Scanner::new(segment.size, Expected::Base(segment.next));
    let now = env.clock.now();
    loop {
        match scanner.next(&file, extent, READ_BYTES, &env.memory.reads).await {
            Ok(Some(header)) => partition.log.borrow_mut().adopt(&header, now),
            Ok(None) | Err(StorageError::Damaged { .. }) => break,
            Err(error) => return Err(error),
        }
    }
    let mut log = partition.log.borrow_mut();
    log.marks.written = log.end();
    Ok(log.end().position)
}

/// Keeps a copy of what follows the log's end, unless it is only padding. Here a flipped bit
/// cannot be told from a torn write.
pub async fn set_aside(
    files: &Files,
    partition: &Partition,
    run: Run,
    file_len: u64,
) -> Result<(), DiskError> {
    let (volume, segment) = (&files.volume, partition.log.borrow().active.segment);
    let (file, start) = (files.log(partition, segment.base).await?, u64::from(segment.size));
    let id = partition.id;
    let path = format!("{ASIDE_DIR}/{}-{}-{}-{}", id.topic, id.index, segment.next, run.number);
    let copied = async {
        let mut copy = None;
        for at in (start..file_len).step_by(READ_BYTES) {
            let bytes = file.read(at..file_len.min(at + READ_BYTES as u64)).await?;
            if bytes.iter().all(|byte| *byte == 0) {
                continue;
            }
            if copy.is_none() {
                volume.create_dir(ASIDE_DIR).await?;
                copy = Some(volume.open(&path, Mode::BUFFERED.or_create()).await?);
            }
            if let Some(copy) = &copy {
                copy.write_durably(at - start, vec![bytes]).await?;
            }
        }
        if let Some(copy) = copy {
            volume.sync_dir(ASIDE_DIR).await?;
            volume.sync_dir(STATE_DIR).await?;
            let (name, bytes, kept) = (&partition.name, file_len - start, copy.path());
            tracing::warn!("{name}: cut a torn write of {bytes} bytes, and kept it in {kept:?}");
        }
        Ok::<_, DiskError>(())
    };
    match copied.await {
        Err(error) if error.is_full() => {
            tracing::warn!("{}: cut a torn write, with no room for a copy", partition.name);
            Ok(())
        }
        copied => copied,
    }
}
