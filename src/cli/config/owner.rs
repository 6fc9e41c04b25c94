//! The flags that say whose settings a command is about.

use crate::cli::values;
use crate::client::admin::ConfigOwner;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct OwnerFlags {
    /// The broker with this node.id
    #[arg(long, value_name = "ID", allow_negative_numbers = true, value_parser = values::index())]
    broker: Option<i32>,
    /// The default of all brokers
    #[arg(long, alias = "broker-defaults")]
    cluster: bool,
    /// This topic
    #[arg(long, value_parser = values::name())]
    topic: Option<String>,
    /// This consumer group, which need not exist yet
    #[arg(long, value_parser = values::name())]
    group: Option<String>,
    /// The levels of the loggers of this Kafka broker
    #[arg(long, value_name = "ID", allow_negative_numbers = true, value_parser = values::index())]
    broker_logger: Option<i32>,
    /// This subscription of a Kafka cluster to its clients' metrics
    #[arg(long, value_name = "NAME", value_parser = values::name())]
    client_metrics: Option<String>,
}

impl OwnerFlags {
    pub fn chosen(self) -> ConfigOwner {
        let choices = [
            self.broker.map(ConfigOwner::Broker),
            self.cluster.then_some(ConfigOwner::Cluster),
            self.topic.map(ConfigOwner::Topic),
            self.group.map(ConfigOwner::Group),
            self.broker_logger.map(ConfigOwner::BrokerLogger),
            self.client_metrics.map(ConfigOwner::ClientMetrics),
        ];
        choices.into_iter().flatten().next().expect("clap demands one")
    }
}
