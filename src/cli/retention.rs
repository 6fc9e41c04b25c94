//! `sapwood retention`.

use std::io::{self, IsTerminal};

use super::bootstrap::Bootstrap;
use super::confirm::is_confirmed;
use super::report::{self, Format, Quantity, Report, field};
use super::{Failure, Result};
use crate::base::expiry::Hold;
use crate::base::metrics::units::Plural;
use crate::kafka::protocol::messages::retention::SapwoodRetentionResponse;

/// Show or lift the hold on expiry
///
/// A broker stops deleting expired records after a restore, an import with unknown settings, the
/// loss of a retention setting, or a jump of the clock.
#[derive(clap::Subcommand)]
pub enum Retention {
    /// Show whether expiry is on hold, and what would be deleted without the hold
    Status(Common),
    /// Show what would be deleted, and then lift the hold
    ///
    /// On a terminal, it asks for confirmation first.
    Resume {
        #[command(flatten)]
        common: Common,
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    format: Format,
}

impl Retention {
    pub async fn run(self) -> Result<()> {
        let (Self::Status(common) | Self::Resume { common, .. }) = &self;
        let mut admin = common.bootstrap.admin().await?;
        if !admin.has_retention_hold().await? {
            return Err(Failure::new(
                "the broker lacks the request SapwoodRetention, since only sapwood has a hold on expiry; check --bootstrap",
            ));
        }
        let status = admin.sapwood_retention(false).await?;
        let printed = common.format.print(|report| print(report, &status));
        if status.unanswered > 0 {
            let count = Plural(status.unanswered as usize, "partition");
            report::note(format!("{count} did not answer, and may have more that would go"));
        }
        if status.hold.as_deref() == Some(Hold::Restore.name()) {
            report::note(
                "if the backup was restored by a plain copy, the earlier generations in that copy go too",
            );
        }
        let Self::Resume { yes, .. } = self else { return printed };
        // A closed pipe is an error here, or exit code 0 would say that the hold had been lifted.
        printed.map_err(|failure| Failure::new("the hold stays").after(Some(failure)))?;
        if status.hold.is_none() {
            report::note("expiry is not on hold");
        } else if yes || !io::stdin().is_terminal() || is_confirmed("Lift the hold?")? {
            admin.sapwood_retention(true).await?;
            report::note("the hold is lifted; what has expired goes at the next check");
        } else {
            return Err(Failure::new("the hold stays"));
        }
        Ok(())
    }
}

fn print(report: &mut Report<'_>, status: &SapwoodRetentionResponse) -> Result<()> {
    let hold = status.hold.as_deref().map(|reason| {
        [
            field("reason", reason),
            field("clock_lag_seconds", Quantity::Seconds(status.lag_ms as f64 / 1000.0))
                .titled("clock lag"),
            field("explanation", status.explanation.as_deref()),
        ]
    });
    report.object("hold", hold.as_ref().map(|fields| &fields[..]))?;
    report.table("topics", &status.topics, |topic| {
        [
            field("topic", &*topic.name),
            field("retention_ms", topic.retention_ms),
            field("retention_bytes", topic.retention_bytes),
            field("compacted", topic.is_compacted),
            field("records_to_go", topic.records),
            field("bytes_to_go", Quantity::Bytes(topic.bytes as u64)),
            field("records_left", topic.records_left),
        ]
    })?;
    report.table("groups", &status.groups, |group| {
        [field("group", &*group.name), field("offsets_to_go", group.offsets)]
    })
}
