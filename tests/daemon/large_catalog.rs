//! Many ACLs and many groups with settings.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::incremental_alter_configs_request::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::daemon::{Daemon, Home};

const ANY: i8 = 1;
const GROUP_RESOURCE: i8 = 32;

fn numbered(prefix: &str, number: usize) -> StrBytes {
    StrBytes::from_string(format!("{prefix}{number}"))
}

fn usage(daemon: &Daemon, limit: &str) -> f64 {
    daemon.metric(&format!(r#"sapwood_limit_usage{{limit="{limit}"}}"#))
}

#[test]
fn twenty_thousand_groups_have_settings_of_their_own_which_count_against_the_budget() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "1"]);
    let setting = AlterableConfig::default()
        .with_name("consumer.session.timeout.ms".into())
        .with_value(Some("50000".into()));
    let resource = |number| {
        AlterConfigsResource::default()
            .with_resource_type(GROUP_RESOURCE)
            .with_resource_name(numbered("g", number))
            .with_configs(vec![setting.clone()])
    };
    let resources = (0..20_000).map(resource).collect();
    let request = IncrementalAlterConfigsRequest::default().with_resources(resources);
    let answers = daemon.client().call(&request, 1).responses;
    assert_eq!(answers.iter().filter(|answer| answer.error_code == 0).count(), 20_000);
    let bytes = usage(&daemon, "group_setting_bytes");
    assert!(bytes > 1e7 && daemon.metric(r#"sapwood_memory_used_bytes{shard="0"}"#) >= bytes);

    drop(daemon);
    assert_eq!(usage(&home.start(&[]), "group_setting_bytes"), bytes);
}

#[test]
fn thousands_of_acls_are_found_by_principal_and_deleted_in_one_request() {
    let home = Home::new();
    let daemon = home.start(&[
        "--set",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "--set",
        "super.users=User:ANONYMOUS",
    ]);
    let mut client = daemon.client();
    // Each allows reading one topic.
    let acl = |number| {
        AclCreation::default()
            .with_resource_type(2)
            .with_resource_name(numbered("t", number))
            .with_resource_pattern_type(3)
            .with_principal(numbered("User:u", number % 100))
            .with_host("*".into())
            .with_operation(3)
            .with_permission_type(3)
    };
    client.call(&CreateAclsRequest::default().with_creations((0..3000).map(acl).collect()), 3);
    let of_one_user = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(Some("User:u7".into()))
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    assert_eq!(client.call(&of_one_user, 3).resources.len(), 30);
    assert!(usage(&daemon, "acl_bytes") > 1e6);

    let filter = |number| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(Some(numbered("t", number)))
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY)
    };
    let request = DeleteAclsRequest::default().with_filters((0..3000).map(filter).collect());
    let results = client.call(&request, 3).filter_results;
    assert_eq!(results.iter().filter(|result| result.matching_acls.len() == 1).count(), 3000);
    assert_eq!(usage(&daemon, "acl_bytes"), 0.0);
}
