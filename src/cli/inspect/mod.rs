//! `sapwood inspect`.

mod rows;

use std::path::{Path, PathBuf};

use super::report::{Cell, Format, Report, field, note};
use super::{Failure, values};
use crate::base::{Offset, Timestamp};
use crate::tools::inspect::{
    Goal, IndexReader, Kind, LogReader, Segment, Summary, Target, look_up,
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
    pub fn run(self) -> Result<(), Failure> {
        let target = Target::find(&self.path)?;
        let goal = self.offset.map(|it| Goal::Offset(Offset(it))).or(self.time.map(Goal::Time));
        self.format.print(|report| match (target, goal) {
            (target, Some(goal)) => route(report, &self.path, target, goal),
            (target, None) if self.records => records(report, &target.segments()),
            (Target::Partition(all), None) => segments(report, &all),
            (Target::File(segment, Kind::Log), None) => batches(report, &segment),
            (Target::File(segment, kind), None) => entries(report, &segment, kind),
        })
    }
}

fn segments(report: &mut Report, segments: &[Segment]) -> Result<(), Failure> {
    report.table("segments")?;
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

fn batches(report: &mut Report, segment: &Segment) -> Result<(), Failure> {
    let (mut log, mut end) = (LogReader::open(segment)?, 0);
    report.table("batches")?;
    while let Some(batch) = log.next()? {
        report.row(&rows::batch(&batch))?;
        end = batch.end();
    }
    if end < log.file_bytes() {
        note(format_args!(
            "the file has {} bytes of padding from byte {end}",
            log.file_bytes() - end
        ));
    }
    Ok(())
}

fn records(report: &mut Report, segments: &[Segment]) -> Result<(), Failure> {
    report.table("records")?;
    for segment in segments {
        let mut log = match LogReader::open(segment) {
            Err(error) if error.is_missing_file() && segments.len() > 1 => {
                note(format_args!("{} has just been removed", segment.file_name(Kind::Log)));
                continue;
            }
            opened => opened?,
        };
        while let Some(batch) = log.next()? {
            log.records(&batch)?.try_for_each(|it| report.row(&rows::record(&batch, it)))?;
        }
    }
    Ok(())
}

fn entries(report: &mut Report, segment: &Segment, kind: Kind) -> Result<(), Failure> {
    let mut index = IndexReader::open(segment, kind)?;
    // Positions are checked against the log, if it is there and has come that far.
    let mut log =
        LogReader::open(segment).ok().filter(|_| matches!(kind, Kind::Index | Kind::Gaps));
    if segment.is_outdated(kind) {
        note("compaction has replaced the log, and has yet to replace this file");
        log = None;
    }
    report.table("entries")?;
    while let Some(entry) = index.next()? {
        report.row(&rows::entry(&entry))?;
        if log.as_mut().map(|log| log.seek(&entry)).transpose()? == Some(false) {
            note(format_args!("the log ends before the batch of entry {}", entry.number));
            log = None;
        }
    }
    Ok(())
}

fn route(report: &mut Report, path: &Path, target: Target, goal: Goal) -> Result<(), Failure> {
    let found = match look_up(&target.segments(), goal) {
        // Compaction may have merged a segment into another since they were listed.
        Err(error) if error.is_missing_file() => look_up(&Target::find(path)?.segments(), goal),
        found => found,
    };
    let mut route = found?.ok_or_else(|| {
        let goal = match goal {
            Goal::Offset(offset) => format!("offset {offset}"),
            Goal::Time(time) => Cell::Time(time).to_string(),
        };
        Failure::new(format!("the files have no record at or after {goal}"))
    })?;
    let (segment, batch) = (&route.segment, &route.batch);
    let file = segment.file_name(Kind::Log);
    let (base, state) = (field("base_offset", segment.base), field("state", segment.state.name()));
    report.object("segment", Some(&[field("file", file), base, state]))?;
    if let Goal::Time(_) = goal {
        report.object("time_index_entry", route.time_entry.as_ref().map(rows::entry).as_deref())?;
    }
    report.object("index_entry", route.index_entry.as_ref().map(rows::entry).as_deref())?;
    let from = route.index_entry.and_then(|entry| entry.position).unwrap_or_default();
    let scan = [field("from_position", from), field("batches_skipped", route.batches_skipped)];
    report.object("scan", Some(&scan))?;
    report.object("batch", Some(&rows::batch(batch)))?;
    let record = route.log.records(batch)?.find(|it| goal.is_met_by(&batch.header, it));
    report.object("record", record.map(|it| rows::record(batch, it)).as_deref())?;
    if let (Goal::Offset(wanted), Some(record)) = (goal, record)
        && batch.header.offset_of(&record) != wanted
    {
        note(format_args!("there is no record at offset {wanted}, so this is the next one"));
    }
    Ok(())
}
