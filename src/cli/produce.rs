//! `sapwood produce`.

use std::fmt::Display;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use tokio::sync::mpsc;

use super::bootstrap::Bootstrap;
use super::{Failure, Result};
use crate::client::Producer;
use crate::kafka::format::compression::Codec;
use crate::tools::lines::{Chunk, LineReader};

/// Write each line of stdin to a topic as one record
///
/// Exits 0 once every line has been acknowledged.
#[derive(clap::Args)]
pub struct Produce {
    /// The topic to write to; it is created if it is missing and the broker allows that
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Split each line into key and value at the first SEPARATOR
    #[arg(long, value_name = "SEPARATOR", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// Write to this partition [default: by key, as Kafka's Java client does]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Compress batches with this codec
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = codecs())]
    compression: Codec,
}

fn codecs() -> impl TypedValueParser<Value = Codec> {
    PossibleValuesParser::new(Codec::ALL.map(Codec::name))
        .try_map(|name| Codec::from_name(&name).ok_or("no such codec"))
}

impl Produce {
    pub async fn run(self) -> Result<()> {
        let Self { topic, bootstrap, key_separator, partition, compression } = self;
        let mut producer =
            Producer::connect(bootstrap.cluster()?, topic, partition, compression).await?;
        let (sender, mut chunks) = mpsc::channel(1);
        std::thread::spawn(move || {
            let mut lines = LineReader::new(std::io::stdin(), key_separator);
            while let Some(chunk) = lines.next_chunk().transpose() {
                if sender.blocking_send(chunk).is_err() {
                    break;
                }
            }
        });
        let stopped = |why: &dyn Display, line: &dyn Display| {
            Failure::new(format!("{why}. The lines before {line} were written"))
        };
        while let Some(chunk) = chunks.recv().await {
            let Chunk { first_line, messages } = chunk.map_err(|why| stopped(&why, &"it"))?;
            let sent = producer.produce(&messages).await;
            sent.map_err(|why| stopped(&why, &format!("line {first_line}")))?;
        }
        Ok(())
    }
}
