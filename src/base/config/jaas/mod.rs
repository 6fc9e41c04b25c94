//! JAAS, in which Kafka's users give passwords: as the value of a `sasl.jaas.config`, or in a file
//! that an option of Java's names. No error quotes either.

mod java_options;
mod syntax;

use std::path::Path;

use encoding_rs::UTF_8;

pub use self::syntax::Options;
use super::{ConfigEntry, ConfigError, Origin, Result, read_small_file};

/// Java's property that names the file, which is our setting for it too.
pub const FILE: &str = "java.security.auth.login.config";
/// The variable from which Kafka's scripts take options for Java.
pub const JAVA_OPTIONS: &str = "KAFKA_OPTS";

/// The entry for the JAAS file that a value of `KAFKA_OPTS` names, if it names one.
pub fn file_in(java_options: &str) -> Option<ConfigEntry> {
    // Java takes a second `=` to mean "this file alone", and takes a URL as well as a path.
    let value = java_options::property(java_options, FILE)?.trim_start_matches('=');
    let path = value.strip_prefix("file://").or(value.strip_prefix("file:")).unwrap_or(value);
    let origin = Origin::Environment(JAVA_OPTIONS.into());
    (!path.is_empty()).then(|| ConfigEntry::new(FILE, path, origin))
}

/// The options in the value of a `sasl.jaas.config`.
pub fn options(entry: &ConfigEntry) -> Result<Options> {
    let expected = r#"expected a login module, required, its options as name="value", and ;"#;
    syntax::lone_module(&entry.value).ok_or_else(|| entry.invalid(expected))
}

/// Reads the JAAS file that `entry` names. It takes the first of the `sections` that the file has,
/// and there the options of the login modules whose class is named `class`. As in Kafka, an earlier
/// module's option beats a later one's.
pub fn options_in_file(entry: &ConfigEntry, sections: &[&str], class: &str) -> Result<Options> {
    let path = Path::new(&entry.value);
    let error_at = |line, problem| ConfigError::Syntax {
        origin: Origin::File { path: path.into(), line },
        problem,
    };
    let bytes = read_small_file(path).map_err(|error| entry.unreadable(&error))?;
    let (text, _, had_errors) = UTF_8.decode(&bytes);
    let mut file = syntax::file(&text).map_err(|bad| error_at(bad.line, bad.problem))?;
    let modules = sections.iter().find_map(|name| file.remove(*name)).ok_or_else(|| {
        entry.error(format!("has no section {}; add one, or name no file", sections.join(" or ")))
    })?;

    let java_options = std::env::var(JAVA_OPTIONS).unwrap_or_default();
    let mut options = Options::new();
    for module in modules.iter().filter(|module| module.class.rsplit('.').next() == Some(class)) {
        for (name, value) in &module.options {
            if had_errors && [name, value].iter().any(|text| text.contains('\u{fffd}')) {
                return Err(error_at(
                    module.line,
                    "this module is not valid text; save the file as UTF-8",
                ));
            }
            let unknown = "this module has a ${placeholder} that no -D in KAFKA_OPTS defines";
            let value = java_options::expand(value, &java_options)
                .ok_or_else(|| error_at(module.line, unknown))?;
            options.entry(name.clone()).or_insert(value);
        }
    }
    Ok(options)
}
