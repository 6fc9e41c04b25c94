//! `sapwood inspect`, with a function for each of its views. `tools::inspect` does the reading.

mod rows;

use std::path::{Path, PathBuf};

use super::report::{Cell, Format, Report, field, note};
use super::{Failure, Result, values};
use crate::base::{Offset, Timestamp};
use crate::tools::inspect::{
    IndexReader, Kind, LogReader, Query, Segment, Summary, Target, Trace, look_up,
};

/// Show what a partition's files hold, sapwood's or Kafka's
///
/// Prints a partition's segments, a log's batches or an index's entries. It only reads, so it is
/// safe beside a running broker. Exits 1 at damage, and names the file and the byte.
#[derive(clap::Args)]
pub struct Inspect {
    /// A partition's directory, or a .log, .index, .timeindex, .txnindex or .gaps file
    path: PathBuf,
    /// List the records of the log, or of the whole partition
    #[arg(long, group = "view")]
    records: bool,
    /// Show the way to the record at this offset, or the next one
    #[arg(long, group = "view", value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Show the way to the first record from this time: 2030-01-31T12:00:00Z, or milliseconds
    #[arg(long, group = "view", value_parser = values::timestamp)]
    time: Option<Timestamp>,
    #[command(flatten)]
    format: Format,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let target = Target::find(&self.path)?;
        let query = self.offset.map(Offset).map(Query::Offset).or(self.time.map(Query::Time));
        self.format.print(|report| match (target, query) {
            (target, Some(query)) => trace(report, &self.path, target, query),
            (target, None) if self.records => records(report, &target.segments()),
            (Target::Partition(all), None) => segments(report, &all),
            (Target::File(segment, Kind::Log), None) => batches(report, &segment),
            (Target::File(segment, kind), None) => entries(report, &segment, kind),
        })
    }
}

fn segments(report: &mut Report, segments: &[Segment]) -> Result<()> {
    report.start_table("segments")?;
    let mut errors = Vec::new();
    for segment in segments {
        let (summary, result) = Summary::read(segment);
        if !result.as_ref().is_err_and(|error| error.is_missing_file()) {
            report.row(&rows::segment(segment, &summary, result.is_err()))?;
            errors.extend(result.err());
        }
    }
    Failure::of_each(errors)
}

fn batches(report: &mut Report, segment: &Segment) -> Result<()> {
    let mut log = LogReader::open(segment)?;
    let mut end = 0;
    report.start_table("batches")?;
    while let Some(batch) = log.next()? {
        report.row(&rows::batch(&batch))?;
        end = batch.end();
    }
    let padding = log.file_bytes().saturating_sub(end);
    if padding > 0 {
        note(format_args!("the file has {padding} bytes of padding from byte {end}"));
    }
    Ok(())
}

fn records(report: &mut Report, segments: &[Segment]) -> Result<()> {
    report.start_table("records")?;
    for segment in segments {
        let mut log = match LogReader::open(segment) {
            Err(error) if error.is_missing_file() && segments.len() > 1 => {
                note(format_args!("{} has just been removed", segment.file_name(Kind::Log)));
                continue;
            }
            opened => opened?,
        };
        while let Some(batch) = log.next()? {
            log.records(&batch)?
                .try_for_each(|record| report.row(&rows::record(&batch, record)))?;
        }
    }
    Ok(())
}

fn entries(report: &mut Report, segment: &Segment, kind: Kind) -> Result<()> {
    let mut index = IndexReader::open(segment, kind)?;
    // Positions are checked against the log, if it is there and has come that far.
    let mut log =
        LogReader::open(segment).ok().filter(|_| matches!(kind, Kind::Index | Kind::Gaps));
    if segment.is_outdated(kind) {
        note("compaction has replaced the log, and has yet to replace this file");
        log = None;
    }
    report.start_table("entries")?;
    while let Some(entry) = index.next()? {
        report.row(&rows::entry(&entry))?;
        if log.as_mut().map(|log| log.seek(&entry)).transpose()? == Some(false) {
            note(format_args!("the log ends before the batch of entry {}", entry.number));
            log = None;
        }
    }
    Ok(())
}

/// Prints each step of a look-up, and the record that it finds.
fn trace(report: &mut Report, path: &Path, target: Target, query: Query) -> Result<()> {
    let found = match look_up(&target.segments(), query) {
        // Compaction may have merged a segment into another since they were listed.
        Err(error) if error.is_missing_file() => look_up(&Target::find(path)?.segments(), query),
        found => found,
    };
    let mut trace = found?.ok_or_else(|| {
        let query = match query {
            Query::Offset(offset) => format!("offset {offset}"),
            Query::Time(time) => Cell::Time(time).to_string(),
        };
        Failure::new(format!("the files have no record at or after {query}"))
    })?;
    let Trace { ref segment, ref batch, .. } = trace;
    let file = field("file", segment.file_name(Kind::Log));
    let fields = [file, field("base_offset", segment.base), field("state", segment.state.name())];
    report.object("segment", Some(&fields))?;
    if let Query::Time(_) = query {
        report.object("time_index_entry", trace.time_entry.as_ref().map(rows::entry).as_deref())?;
    }
    report.object("index_entry", trace.index_entry.as_ref().map(rows::entry).as_deref())?;
    let from = trace.index_entry.and_then(|entry| entry.position).unwrap_or_default();
    let scan = [field("from_position", from), field("batches_skipped", trace.batches_skipped)];
    report.object("scan", Some(&scan))?;
    report.object("batch", Some(&rows::batch(batch)))?;
    let record = trace.log.records(batch)?.find(|head| query.is_met_by(head));
    report.object("record", record.map(|record| rows::record(batch, record)).as_deref())?;
    if let (Query::Offset(wanted), Some(record)) = (query, record)
        && batch.header.offset_of(&record) != wanted
    {
        note(format_args!("there is no record at offset {wanted}, so this is the next one"));
    }
    Ok(())
}
