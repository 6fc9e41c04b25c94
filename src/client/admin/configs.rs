//! Reads and changes a topic's settings.

use super::{Admin, check, only};
use crate::client::Result;
use crate::kafka::protocol::messages::configs::*;

/// The protocol's number for a value that is set on the topic itself.
const TOPIC_SOURCE: i8 = 1;

/// A key, with its new value or `None` to go back to the broker's.
pub type ConfigChange = (String, Option<String>);

/// The name that is printed for the protocol's number of a setting's source.
pub fn source_name(source: i8) -> &'static str {
    match source {
        TOPIC_SOURCE => "topic",
        2 => "dynamic_broker",
        3 => "dynamic_cluster",
        4 => "static_broker",
        5 => "default",
        _ => "unknown",
    }
}

impl Admin {
    /// All of a topic's settings, in order of name.
    pub async fn describe_configs(&mut self, name: &str) -> Result<Vec<DescribedConfig>> {
        let resources =
            vec![ConfigQuery { resource_type: resource::TOPIC, name: name.into(), keys: None }];
        let request = DescribeConfigsRequest { resources, ..Default::default() };
        let mut answer = only(name, self.brokers.call_any(&request).await?.resources)?;
        check(name, answer.error, answer.error_message)?;
        answer.configs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(answer.configs)
    }

    /// Makes all of the changes to a topic's settings, or none.
    pub async fn incremental_alter_configs(
        &mut self,
        name: &str,
        changes: &[ConfigChange],
    ) -> Result<()> {
        let edit = |(name, value): ConfigChange| {
            let operation = if value.is_some() { operation::SET } else { operation::DELETE };
            ConfigEdit { name, operation, value }
        };
        let edits = changes.iter().cloned().map(edit).collect();
        let resources =
            vec![ResourceEdits { resource_type: resource::TOPIC, name: name.into(), edits }];
        let request = IncrementalAlterConfigsRequest { resources, validate_only: false };
        let answer = only(name, self.brokers.call_any(&request).await?.resources)?;
        check(name, answer.error, answer.error_message)?;
        let shows = async |admin: &mut Self| match admin.describe_configs(name).await {
            Ok(settings) => changes.iter().all(|change| is_made(change, &settings)),
            Err(_) => true, // There is no telling.
        };
        self.await_propagation(shows).await;
        Ok(())
    }
}

/// Whether `settings` show the change. Brokers describe a value in their own spelling, so numbers,
/// case and spaces are normalised first.
fn is_made((key, wanted): &ConfigChange, settings: &[DescribedConfig]) -> bool {
    let spelling = |text: &str| match text.trim().parse::<f64>() {
        Ok(number) => number.to_string(),
        Err(_) => text.replace(' ', "").to_lowercase(),
    };
    let own = settings.iter().find(|config| config.name == *key && config.source == TOPIC_SOURCE);
    own.and_then(|config| config.value.as_deref()).map(spelling) == wanted.as_deref().map(spelling)
}
