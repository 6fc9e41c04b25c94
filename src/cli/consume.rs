//! `sapwood consume`.

use std::io::{self, Write};

use super::bootstrap::Bootstrap;
use super::{Failure, values};
use crate::client::{Consumer, Start};
use crate::format::record::Record;
use crate::format::{Offset, Timestamp};

/// Print a topic's records, one a line
///
/// Starts at the end and waits for more, unless told otherwise. A null prints as `null`.
#[derive(clap::Args)]
pub struct Consume {
    /// The topic to read
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Read only this partition
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Start at the oldest record
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at this offset, in each partition that is read
    #[arg(long, group = "start", value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Start at this time: 2030-01-31T12:00:00Z, or milliseconds since 1970
    #[arg(long, group = "start", value_parser = values::timestamp)]
    time: Option<Timestamp>,
    /// Print each key, then SEPARATOR, then the value
    #[arg(long, value_name = "SEPARATOR")]
    key_separator: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    max_records: Option<u64>,
    /// Stop at the last record that is there now
    #[arg(long)]
    exit_at_end: bool,
}

impl Consume {
    pub async fn run(self) -> Result<(), Failure> {
        let start = match (self.offset, self.time) {
            (Some(offset), _) => Start::Offset(Offset(offset)),
            (_, Some(time)) => Start::Time(time),
            _ if self.from_beginning => Start::Beginning,
            _ => Start::End,
        };
        let Self { topic, bootstrap, partition, key_separator, exit_at_end, .. } = self;
        let mut consumer =
            Consumer::connect(bootstrap.brokers, topic, partition, start, exit_at_end).await?;
        let mut out = io::BufWriter::new(io::stdout().lock());
        let (mut wanted, mut more) = (self.max_records.unwrap_or(u64::MAX), true);
        while more && wanted > 0 {
            let mut printed = Ok(());
            let polled = consumer.poll(|record| {
                if wanted > 0 && printed.is_ok() {
                    printed = print(&mut out, record, key_separator.as_deref());
                    wanted -= 1;
                }
            });
            more = polled.await?;
            printed.and_then(|()| out.flush()).map_err(Failure::stdout)?;
        }
        Ok(())
    }
}

fn print(out: &mut impl Write, record: Record<'_>, key_separator: Option<&str>) -> io::Result<()> {
    if let Some(separator) = key_separator {
        out.write_all(record.key.unwrap_or(b"null"))?;
        out.write_all(separator.as_bytes())?;
    }
    out.write_all(record.value.unwrap_or(b"null"))?;
    out.write_all(b"\n")
}
