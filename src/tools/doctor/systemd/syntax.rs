//! The syntax of a unit's files, as systemd.syntax(7) and systemd.service(5) give it.

use std::collections::BTreeMap;
use std::path::Path;

/// The assignments in the `[Service]` sections of a file of the service `stem`, in order.
pub fn service_settings(text: &str, stem: &str) -> Vec<(String, String)> {
    let mut lines = uncommented(text);
    let mut settings = Vec::new();
    let mut is_in_service = false;
    while let Some(first) = lines.next() {
        let mut line = first.to_owned();
        while line.ends_with('\\') {
            line.pop();
            line.extend([" ", lines.next().unwrap_or_default()]);
        }
        if line.starts_with('[') {
            is_in_service = line == "[Service]";
        } else if let Some((key, value)) = line.split_once('=').filter(|_| is_in_service) {
            settings.push((key.trim().into(), resolve_specifiers(value.trim(), stem)));
        }
    }
    settings
}

/// The variables in a file that `EnvironmentFile` names.
pub fn environment_file(text: &str) -> impl Iterator<Item = (String, String)> {
    let assignments = uncommented(text).filter_map(|line| line.split_once('='));
    assignments.map(|(name, value)| (name.trim().into(), words(value).join(" ")))
}

fn uncommented(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.filter(|line| !line.starts_with(['#', ';']))
}

/// Replaces the specifiers that a broker's unit has a use for, and leaves any other as it is.
fn resolve_specifiers(value: &str, stem: &str) -> String {
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let meanings = [
        ("%n", format!("{stem}.service")),
        ("%N", stem.into()),
        ("%p", prefix.into()),
        ("%i", instance.into()),
        ("%I", instance.replace('-', "/")),
        ("%d", format!("/run/credentials/{stem}.service")),
        ("%E", "/etc".into()),
        ("%S", "/var/lib".into()),
        ("%t", "/run".into()),
        ("%H", rustix::system::uname().nodename().to_string_lossy().into()),
    ];
    let resolve = |part: &str| {
        meanings
            .iter()
            .fold(part.to_owned(), |part, (specifier, meaning)| part.replace(specifier, meaning))
    };
    Vec::from_iter(value.split("%%").map(resolve)).join("%")
}

/// Splits a value at the blanks that are neither in quotes nor after a backslash.
pub fn words(value: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut quote = None;
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', _) => word.get_or_insert_default().extend(chars.next()),
            ('"' | '\'', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (_, Some(open)) if c == open => quote = None,
            (_, None) if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}

/// Writes `path` as one word of a list of paths.
pub fn quoted(path: impl AsRef<Path>) -> String {
    let path = path.as_ref().to_string_lossy();
    if path.contains(|c: char| c.is_whitespace() || r#""':\"#.contains(c)) {
        return format!("\"{}\"", path.replace('\\', r"\\").replace('"', "\\\""));
    }
    path.into()
}

/// Puts `variables` into a command line. `$NAME` alone gives any number of words, and `${NAME}` a
/// part of one.
pub fn expand(command: Vec<String>, variables: &BTreeMap<String, String>) -> Vec<String> {
    let value = |name: &str| variables.get(name).map_or("", String::as_str);
    let expand_word = |word: &String| {
        if let Some(name) = word.strip_prefix('$').filter(|name| !name.starts_with(['{', '$'])) {
            return words(value(name));
        }
        let mut parts = word.split("${");
        let mut expanded = parts.next().unwrap_or_default().replace("$$", "$");
        for (name, rest) in parts.filter_map(|part| part.split_once('}')) {
            expanded.extend([value(name), rest]);
        }
        vec![expanded]
    };
    command.iter().flat_map(expand_word).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_services_settings_are_read_however_the_file_was_saved() {
        let text =
            "[Service]\nUser = a\n# User=b\nExecStart=x \\\n; note\n  %i/%%i\n[Unit]\nUser=c";
        for text in [text.into(), format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))] {
            let settings = service_settings(&text, "broker@two");
            let settings =
                Vec::from_iter(settings.iter().map(|(key, value)| format!("{key}|{value}")));
            assert_eq!(settings, ["User|a", "ExecStart|x  two/%i"]);
        }
    }

    #[test]
    fn a_quoted_path_stays_one_word() {
        for path in ["/srv/data", "/srv/my data", r#"/a"b\c'd"#] {
            assert_eq!(words(&quoted(path)), [path]);
        }
    }

    #[test]
    fn a_command_is_split_and_expanded_as_systemd_does() {
        let variables = environment_file("# note\nFLAGS=\"--shards 2\"\nDIR=/a b\n").collect();
        let command = words(r#"serve "a b" c\ d '' $FLAGS $UNSET ${DIR}/e $$f"#);
        let expected = ["serve", "a b", "c d", "", "--shards", "2", "/a b/e", "$f"];
        assert_eq!(expand(command, &variables), expected);
    }
}
