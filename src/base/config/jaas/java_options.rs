//! The properties that a line of options for Java defines, each as `-Dname=value`.

/// The last value that `options` give to `name`. Kafka's scripts split them at white space.
pub fn property<'a>(options: &'a str, name: &str) -> Option<&'a str> {
    // Quotes reach us from a Compose file or an env file, where no shell has removed them.
    let mut words = options.split_whitespace().rev().map(|word| word.trim_matches(['"', '\'']));
    let value =
        words.find_map(|word| word.strip_prefix("-D")?.strip_prefix(name)?.strip_prefix('='));
    value.map(|value| value.trim_start_matches(['"', '\'']))
}

/// Replaces each `${name}` in `text` with that property, as Java does in a JAAS file. `None` if one
/// is not defined.
pub fn expand(mut text: &str, options: &str) -> Option<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        expanded.extend([before, property(options, name)?]);
        text = after;
    }
    Some(expanded + text)
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn a_placeholder_takes_the_last_value_of_its_property() {
        let options = r#"-Xmx1g -Da=1 -Dab=2 -Da=3 "-Db=4" -Dc='5'"#;
        assert_eq!(expand("<${a}${ab}$${b}${c}${", options).as_deref(), Some("<32$45${"));
        assert_eq!(expand("${d}", options), None);
    }
}
