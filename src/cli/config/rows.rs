//! The fields that are printed for a setting. No secret is among them.

use crate::base::config::is_secret;
use crate::cli::report::{Field, field};
use crate::client::admin::{ConfigOwner, source_name};
use crate::kafka::protocol::messages::configs::DescribedConfig;

pub fn setting_fields(setting: &DescribedConfig) -> Vec<Field<'_>> {
    let mut fields = vec![
        field("setting", &*setting.name).titled("name"),
        field("source", source_name(setting.source)),
    ];
    fields.extend(value_fields(setting, setting.value.as_deref()));
    fields.push(field("read_only", setting.read_only).json_only());
    fields
}

/// A setting in a list of several owners.
pub fn owned_fields((owner, setting): &(ConfigOwner, DescribedConfig)) -> Vec<Field<'_>> {
    let mut fields = vec![
        field("resource_type", owner.kind()).titled("type"),
        field("resource", Some(owner.name()).filter(|name| !name.is_empty())),
        field("setting", &*setting.name),
    ];
    fields.extend(value_fields(setting, setting.value.as_deref()));
    fields
}

/// A row for each place that gives the setting a value, strongest first.
pub fn synonym_rows(setting: &DescribedConfig) -> impl Iterator<Item = Vec<Field<'_>>> {
    setting.synonyms.iter().map(|synonym| {
        let mut fields = vec![
            field("setting", &*setting.name).titled("name"),
            field("synonym", &*synonym.name),
            field("source", source_name(synonym.source)),
        ];
        fields.extend(value_fields(setting, synonym.value.as_deref()));
        fields
    })
}

/// Kafka and sapwood send no secret. One that another broker sends is hidden all the same.
fn value_fields<'a>(setting: &DescribedConfig, value: Option<&'a str>) -> [Field<'a>; 3] {
    let is_hidden = setting.is_sensitive || is_secret(&setting.name);
    [
        field("value", if is_hidden { Some("[hidden]") } else { value }).text_only(),
        field("value", value.filter(|_| !is_hidden)).json_only(),
        field("sensitive", is_hidden).json_only(),
    ]
}
