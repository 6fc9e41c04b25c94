//! `sapwood consume --group`. A record is committed only once the reader of stdout has had it, so a
//! failure can repeat records but never skip them.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::print_records;
use crate::base::Offset;
use crate::cli::report::note;
use crate::cli::signals::StopSignals;
use crate::cli::{Failure, Result};
use crate::client::{ClientError, Consumer, Member, Offsets, ReadEpochs};
use crate::tools::printer::Printer;

/// The longest time from a signal to the exit. Docker sends SIGKILL after ten seconds.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);
const REPEATS: &str = "the group may read the last records again";

pub async fn run(member: Member, consumer: Consumer, printer: Printer) -> Result<()> {
    let stop = StopSignals::catch()?;
    let mut deadline = StopSignals::catch()?;
    let group_consumer =
        GroupConsumer { member, consumer, printer, stop, committed: Offsets::new() };
    let overdue = async {
        deadline.received().await;
        sleep(STOP_TIMEOUT).await;
    };
    tokio::select! {
        result = group_consumer.read_and_leave() => result,
        () = overdue => Err(Failure::new(format!("stopped with the coordinator out of reach; {REPEATS}"))),
    }
}

/// Reads and prints as a member of a group, through any number of rebalances.
struct GroupConsumer {
    member: Member,
    consumer: Consumer,
    printer: Printer,
    stop: StopSignals,
    /// The group's offsets for this member's partitions, as last fetched or committed.
    committed: Offsets,
}

/// What follows the end of a generation.
enum Next {
    Rejoin,
    Exit,
}

impl GroupConsumer {
    async fn read_and_leave(mut self) -> Result<()> {
        let mut result = Ok(Next::Rejoin);
        while let Ok(Next::Rejoin) = result {
            result = self.read_one_generation().await;
        }
        if !matches!(timeout(LEAVE_TIMEOUT, self.member.leave_group()).await, Ok(Ok(()))) {
            note("could not leave the group, which will wait for this member's session to end");
        }
        if self.printer.is_writing() {
            let failure = Failure::new(
                "stopped while stdout was blocked, so its last line may be cut short; discard that line, which the group will read again",
            );
            return Err(failure.after(result.err()));
        }
        result.map(drop)
    }

    /// Joins, prints until a rebalance, a signal or the end, and then commits.
    async fn read_one_generation(&mut self) -> Result<Next> {
        let Self { member, consumer, printer, stop, committed } = self;
        tokio::select! {
            is_ready = take_partitions(member, consumer, printer, committed) => if !is_ready? {
                return Ok(Next::Rejoin);
            },
            () = stop.received() => return Ok(Next::Exit),
        }
        let epochs = consumer.epochs();
        let printing = async {
            tokio::select! {
                result = print_records(consumer, printer) => result,
                () = stop.received() => Ok(()),
            }
        };
        let on_heartbeat =
            async |member: &mut Member| commit(member, printer, &epochs, committed).await;
        let printed = member.heartbeat_during(printing, on_heartbeat).await;
        printer.interrupt().await;
        match (printed?, commit(member, printer, &epochs, committed).await) {
            (None, Ok(())) => Ok(Next::Rejoin),
            (Some(printed), Ok(())) => printed.map(|()| Next::Exit),
            (None, Err(error)) if error.demands_rejoin() => {
                note(format_args!("could not commit before a rebalance, so {REPEATS}: {error}"));
                Ok(Next::Rejoin)
            }
            (printed, Err(error)) => {
                let failure = Failure::new(format!("could not commit, so {REPEATS}: {error}"));
                Err(failure.after(printed.and_then(Result::err)))
            }
        }
    }
}

/// Joins the group, and seeks to where each partition resumes. Returns `false` if the next
/// rebalance came first.
async fn take_partitions(
    member: &mut Member,
    consumer: &mut Consumer,
    printer: &Printer,
    committed: &mut Offsets,
) -> Result<bool> {
    let partitions = member.join().await?;
    let commits = member.committed(&partitions).await?;
    let found: Offsets = commits.iter().map(|(index, commit)| (*index, commit.offset)).collect();
    let seeking = async {
        printer.finish().await.map_err(Failure::stdout)?;
        // What was printed but could not be committed is not repeated, unless another member has
        // moved the partition on.
        let is_untouched = |index: &i32| found.get(index) == committed.get(index);
        let mut resume = found.clone();
        resume.extend(printer.written().into_iter().filter(|(index, _)| is_untouched(index)));
        for (&index, commit) in commits.iter().filter(|(index, _)| resume[index] == found[index]) {
            consumer.epochs().note(index, Offset(commit.offset.0 - 1), commit.leader_epoch);
        }
        consumer.assign(&partitions, &resume).await?;
        consumer.take_notices().into_iter().for_each(note);
        Ok::<_, Failure>(())
    };
    if member.heartbeat_during(seeking, async |_| Ok(())).await?.transpose()?.is_none() {
        return Ok(false);
    }
    // Starting points are committed too, or the next owner of a partition would start at a later end.
    printer.start_from(&consumer.positions());
    *committed = found;
    Ok(true)
}

/// Commits each partition whose delivered offset has moved.
async fn commit(
    member: &mut Member,
    printer: &Printer,
    epochs: &ReadEpochs,
    committed: &mut Offsets,
) -> Result<(), ClientError> {
    let mut moved = printer.delivered();
    moved.retain(|index, offset| committed.get(index) != Some(offset));
    if !moved.is_empty() {
        member.commit(&moved, epochs).await?;
        committed.extend(moved);
    }
    Ok(())
}
