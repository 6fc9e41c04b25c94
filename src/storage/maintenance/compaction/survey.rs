//! The first step of a pass: reading the log, spilling its keys if need be, and merging them.
//! `resolver.rs` has an example.

use std::ops::Range;

use super::chunk::{ChunkReader, Unreadable};
use super::findings::Findings;
use super::memory::PassMemory;
use super::resolver::{self, Losses, RepeatFinder, Resolver};
use super::runs::{Corrupt, Piece, RunWriter};
use super::spill::Spill;
use super::target::{Lent, PassError, Target};
use crate::base::Offset;
use crate::kafka::format::reader::RecordReader;
use crate::storage::StorageError;

pub struct Surveyed {
    /// Where the survey of the dirty part has ended. It stops short only if it cannot spill.
    pub end: Offset,
    pub findings: Findings,
}

pub struct Survey<'a, 'b> {
    pub target: &'a Target<'a>,
    pub memory: &'a PassMemory,
    pub may_spill: bool,
    pub keys: &'b mut Spill<'a>,
    /// Receives the runs of superseded offsets.
    pub superseded: &'b mut Spill<'a>,
}

impl Survey<'_, '_> {
    pub async fn run(mut self, dirty: Range<Offset>) -> Result<Surveyed, PassError> {
        let findings = {
            let closed = &self.target.partition.log().closed;
            let count = closed.partition_point(|segment| segment.base < dirty.end);
            Findings::new(&closed[..count], self.target.context.env.expiry_time())
        };
        if dirty.is_empty() {
            return Ok(Surveyed { end: dirty.end, findings });
        }
        let mut resolver = self.target.lend(Resolver::new(self.memory, dirty.clone(), findings));
        let end = self.read(&mut resolver, dirty.clone(), true).await?;
        self.spill_rest(&mut resolver, end).await?;
        resolver.run(move |resolver| resolver.begin_clean_part(end)).await;
        self.read(&mut resolver, Offset(0)..dirty.start, false).await?;
        self.spill_rest(&mut resolver, dirty.start).await?;
        let losses = resolver.finish(Resolver::into_losses).await;
        let mut losses = self.target.lend(self.find_repeats(losses).await?);
        losses.run(|losses| losses.superseded.end_run()).await;
        self.store_superseded(losses.superseded.take_runs()).await?;
        Ok(Surveyed { end, findings: losses.finish(|losses| losses.findings).await })
    }

    /// Gives the resolver the batches with these offsets, and spills its table whenever that is
    /// full. Gives the offset at which it has stopped.
    async fn read(
        &mut self,
        resolver: &mut Lent<Resolver>,
        offsets: Range<Offset>,
        may_stop_short: bool,
    ) -> Result<Offset, PassError> {
        let target = self.target;
        let mut chunks = ChunkReader::new(target);
        let mut next = offsets.start;
        loop {
            let _maintenance = target.partition.locks.maintenance.lock().await;
            let Some(segment) = target.segment_in(next..offsets.end) else {
                return Ok(offsets.end);
            };
            let mut open = chunks.open(&segment).await?;
            while let Some(chunk) = chunks.next(&mut open).await?
                && chunk.offsets().start < offsets.end
            {
                let _codecs = chunks.reserve_codecs(chunk.decoding_bytes()).await;
                resolver.begin_chunk(chunk);
                let unreadable = |Unreadable| target.unreadable(&segment);
                while let Some(end) = resolver.run(Resolver::read).await.map_err(unreadable)? {
                    if may_stop_short && !self.can_spill(resolver.table_bytes()).await? {
                        return Ok(end);
                    }
                    self.spill(resolver, end).await?;
                }
                self.store_superseded(resolver.losses().superseded.take_runs()).await?;
            }
            next = segment.next;
        }
    }

    /// Whether to spill a table of dirty keys. There must be space left for the clean keys too.
    async fn can_spill(&self, bytes: usize) -> Result<bool, PassError> {
        Ok(self.may_spill && self.keys.has_ample_space_for(bytes).await?)
    }

    /// Spills the last table of a part, unless all the keys have stayed in memory.
    async fn spill_rest(
        &mut self,
        resolver: &mut Lent<Resolver>,
        end: Offset,
    ) -> Result<(), PassError> {
        let is_needed = !self.keys.is_empty() && resolver.table_bytes() > 0;
        if is_needed { self.spill(resolver, end).await } else { Ok(()) }
    }

    async fn spill(&mut self, resolver: &mut Lent<Resolver>, end: Offset) -> Result<(), PassError> {
        // Until now there was one table, which bounded the number of superseded ranges too.
        self.superseded.hold_at_most(self.memory.superseded_bytes());
        self.keys.hold_at_most(0);
        let sorted = resolver.run(move |resolver| resolver.take_table(end)).await;
        let mut state = self.target.lend((sorted, RunWriter::new(self.memory.block_bytes())));
        let mut is_done = false;
        while !is_done {
            let piece = state.run(|(sorted, writer)| {
                let is_last = sorted.write_to(writer);
                writer.take_piece(is_last)
            });
            let piece = piece.await;
            is_done = piece.summary.is_some();
            self.keys.append(piece).await?;
        }
        state.finish(drop).await;
        self.store_superseded(resolver.losses().superseded.take_runs()).await
    }

    async fn find_repeats(&mut self, losses: Losses) -> Result<Losses, PassError> {
        if self.keys.is_empty() {
            return Ok(losses);
        }
        let mut finder = self.target.lend(RepeatFinder::new(self.keys.merge().await?, losses));
        while !finder.merge.has_ended() {
            self.keys.feed(&mut finder.merge).await?;
            finder.run(RepeatFinder::advance).await.map_err(|Corrupt| self.keys.corrupt())?;
            self.store_superseded(finder.losses.superseded.take_runs()).await?;
        }
        Ok(finder.finish(|finder| finder.losses).await)
    }

    async fn store_superseded(&mut self, runs: Vec<Piece>) -> Result<(), PassError> {
        for run in runs {
            self.superseded.append(run).await?;
        }
        Ok(())
    }
}

/// The offset of the first tombstone in the segments with these offsets. That may lie before them,
/// since a pass may have stopped inside a batch.
pub async fn find_tombstone(
    target: &Target<'_>,
    offsets: Range<Offset>,
) -> Result<Option<Offset>, StorageError> {
    let mut reader = target.lend(RecordReader::default());
    let mut chunks = ChunkReader::new(target);
    let mut next = offsets.start;
    loop {
        let _maintenance = target.partition.locks.maintenance.lock().await;
        let Some(segment) = target.segment_in(next..offsets.end) else { return Ok(None) };
        let mut open = chunks.open(&segment).await?;
        while let Some(chunk) = chunks.next(&mut open).await? {
            let _codecs = chunks.reserve_codecs(chunk.decoding_bytes()).await;
            let found = reader.run(|reader| resolver::find_tombstone(reader, chunk)).await;
            if let Some(offset) = found.map_err(|Unreadable| target.unreadable(&segment))? {
                return Ok(Some(offset));
            }
        }
        next = segment.next;
    }
}
