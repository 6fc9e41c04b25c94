//! The flag that every client command takes.

use crate::config::Endpoint;

#[derive(clap::Args)]
pub struct Bootstrap {
    /// Brokers to ask first, separated by commas; any Kafka-compatible broker will do
    #[arg(
        long = "bootstrap",
        alias = "bootstrap-server",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        default_value = "localhost:9092"
    )]
    pub brokers: Vec<Endpoint>,
}
