//! DescribeConfigs, AlterConfigs, IncrementalAlterConfigs and ListConfigResources.

use crate::kafka::protocol::ErrorCode;

/// The types of resource that have settings.
pub mod resource {
    pub const TOPIC: i8 = 2;
    /// A broker is named by its id. The empty name stands for the default of all brokers.
    pub const BROKER: i8 = 4;
    pub const BROKER_LOGGER: i8 = 8;
    pub const CLIENT_METRICS: i8 = 16;
    pub const GROUP: i8 = 32;
}

/// What a [`ConfigEdit`] does.
pub mod operation {
    pub const SET: i8 = 0;
    pub const DELETE: i8 = 1;
    pub const APPEND: i8 = 2;
    pub const SUBTRACT: i8 = 3;
}

pub type IncrementalAlterConfigsResponse = AlterConfigsResponse;

messages! {
    struct DescribeConfigsRequest {
        resources: Vec<ConfigQuery>,
        include_synonyms: bool,
        include_documentation: bool [3..],
    }

    struct ConfigQuery {
        resource_type: i8,
        name: String,
        /// Null or empty means all settings.
        keys: Option<Vec<String>>,
    }

    struct DescribeConfigsResponse {
        throttle_time_ms: i32,
        resources: Vec<DescribedResource>,
    }

    struct DescribedResource {
        error: ErrorCode,
        error_message: Option<String>,
        resource_type: i8,
        name: String,
        configs: Vec<DescribedConfig>,
    }

    struct DescribedConfig {
        name: String,
        value: Option<String>,
        read_only: bool,
        source: i8 = -1,
        is_sensitive: bool,
        synonyms: Vec<ConfigSynonym>,
        config_type: i8 [3..],
        documentation: Option<String> [3..],
    }

    struct ConfigSynonym {
        name: String,
        value: Option<String>,
        source: i8,
    }

    struct AlterConfigsRequest {
        resources: Vec<ResourceConfigs>,
        validate_only: bool,
    }

    /// These replace all of the resource's own settings.
    struct ResourceConfigs {
        resource_type: i8,
        name: String,
        configs: Vec<ConfigValue>,
    }

    struct ConfigValue {
        name: String,
        value: Option<String>,
    }

    struct IncrementalAlterConfigsRequest {
        resources: Vec<ResourceEdits>,
        validate_only: bool,
    }

    struct ResourceEdits {
        resource_type: i8,
        name: String,
        edits: Vec<ConfigEdit>,
    }

    struct ConfigEdit {
        name: String,
        operation: i8,
        value: Option<String>,
    }

    struct AlterConfigsResponse {
        throttle_time_ms: i32,
        resources: Vec<AlteredResource>,
    }

    struct AlteredResource {
        error: ErrorCode,
        error_message: Option<String>,
        resource_type: i8,
        name: String,
    }

    struct ListConfigResourcesRequest {
        /// Empty means all types. Version 0 lists only client metrics.
        resource_types: Vec<i8> [1..] = vec![resource::CLIENT_METRICS],
    }

    struct ListConfigResourcesResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        resources: Vec<ConfigResource>,
    }

    struct ConfigResource {
        name: String,
        resource_type: i8 [1..] = resource::CLIENT_METRICS,
    }
}
