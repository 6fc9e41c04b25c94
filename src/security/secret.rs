//! Reading the files that security settings name. No error quotes what was read.

use encoding_rs::UTF_8;

use crate::base::config::{ConfigEntry, ConfigError, Source, read_small_file};

fn read_file(entry: &ConfigEntry) -> Result<Vec<u8>, ConfigError> {
    read_small_file(entry.value.as_ref()).map_err(|error| entry.unreadable(&error))
}

/// The contents of the file, or the setting's own value.
pub fn read(source: &Source) -> Result<Vec<u8>, ConfigError> {
    match source {
        Source::File(entry) => read_file(entry),
        Source::Inline(entry) => Ok(entry.value.clone().into()),
    }
}

/// The password in `source`, without the space around it, which Kafka drops too.
pub fn read_password(source: &Source) -> Result<String, ConfigError> {
    Ok(UTF_8.decode(&read(source)?).0.trim().into())
}

/// The one word in the file that `entry` names.
pub fn read_secret(entry: &ConfigEntry) -> Result<String, ConfigError> {
    let bytes = read_file(entry)?;
    let (text, ..) = UTF_8.decode(&bytes);
    let word = text.trim();
    if word.is_empty() || !word.bytes().all(|byte| byte.is_ascii_graphic()) {
        let problem = "must hold one word of ASCII, such as `openssl rand -hex 32` gives";
        return Err(entry.error(problem));
    }
    Ok(word.into())
}
