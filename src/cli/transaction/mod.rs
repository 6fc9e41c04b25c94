//! `sapwood transaction`. `coordinators` has the commands that go by transactional id, and
//! `partitions` those that go by partition.

mod coordinators;
mod partitions;

use super::Result;
use super::report::Quantity;
use crate::base::Timestamp;
use crate::base::clock::{Clock, SystemClock};

/// List and describe transactions, and end those that hold readers back
#[derive(clap::Subcommand)]
pub enum TransactionCommand {
    List(coordinators::List),
    Describe(coordinators::Describe),
    Terminate(coordinators::Terminate),
    Producers(partitions::Producers),
    FindHanging(partitions::FindHanging),
    Abort(partitions::Abort),
}

impl TransactionCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List(list) => list.run().await,
            Self::Describe(describe) => describe.run().await,
            Self::Terminate(terminate) => terminate.run().await,
            Self::Producers(producers) => producers.run().await,
            Self::FindHanging(find_hanging) => find_hanging.run().await,
            Self::Abort(abort) => abort.run().await,
        }
    }
}

/// How many milliseconds ago `time` was. It is 0 if the broker's clock is ahead of ours.
fn millis_since(time: Timestamp) -> i64 {
    SystemClock.now().0.saturating_sub(time.0).max(0)
}

fn seconds(millis: i64) -> Quantity {
    Quantity::Seconds(millis as f64 / 1000.0)
}
