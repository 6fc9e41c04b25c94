//! How operations, principals and hosts are typed and printed.

use std::fmt::Debug;
use std::net::Ipv6Addr;

use crate::cli::values;
use crate::security::acl::{Operation, ResourceType};

/// The broker's name for a variant, such as `TransactionalId`, as `transactional_id`.
pub fn snake_case(variant: &impl Debug) -> String {
    let mut name = String::new();
    for c in format!("{variant:?}").chars() {
        if c.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(c.to_ascii_lowercase());
    }
    name
}

/// A type of resource, as it is written in a sentence.
pub fn noun(kind: ResourceType) -> String {
    snake_case(&kind).replace('_', " ")
}

pub fn listed(operations: &[Operation]) -> String {
    Vec::from_iter(operations.iter().map(|operation| format!("{operation:?}"))).join(", ")
}

/// Takes `DescribeConfigs`, `DESCRIBE_CONFIGS` and `describe-configs` alike.
pub fn operation(text: &str) -> Result<Operation, String> {
    let plain = text.trim().replace(['_', '-'], "");
    let mut all = Operation::ALL.iter().copied();
    let found = all.find(|operation| format!("{operation:?}").eq_ignore_ascii_case(&plain));
    found.ok_or_else(|| format!("expected one of {}", listed(Operation::ALL)))
}

pub fn principal(text: &str) -> Result<String, &'static str> {
    values::check_fits(text)?;
    let has_type = text.contains(':');
    if has_type { Ok(text.into()) } else { Err("expected a type and a name, such as User:alice") }
}

/// Spells an IPv6 address as Java does. Kafka compares the text, so `::1` would never match there.
pub fn canonical_host(host: &str) -> String {
    let Ok(address) = host.parse::<Ipv6Addr>() else { return host.into() };
    match address.to_ipv4_mapped() {
        Some(v4) => v4.to_string(),
        None => address.segments().map(|segment| format!("{segment:x}")).join(":"),
    }
}
