//! The types of value that a setting can take.

use std::fmt;

/// A type of value. It is displayed as what an error or the manual says is expected.
#[derive(Clone, Copy, Debug)]
pub enum ConfigType {
    Bool,
    /// Kafka's 32-bit integer, with its least and greatest values.
    Int(i32, i32),
    /// Kafka's 64-bit integer, with its least value.
    Long(i64),
    /// A number from 0 to 1.
    Ratio,
    /// Exactly one of these words.
    OneOf(&'static [&'static str]),
    /// One of these words, in upper or lower case.
    Word(&'static [&'static str]),
    /// A comma-separated list of these words, possibly empty.
    AnyOf(&'static [&'static str]),
    /// Any text, which the code that reads it checks. The string describes it for the manual.
    Text(&'static str),
    /// Like `Text`, and comma-separated.
    List(&'static str),
}

impl ConfigType {
    /// The value as Kafka would print it, or `None` if it is not of this type.
    pub fn normalise(self, value: &str) -> Option<String> {
        let value = value.trim();
        match self {
            Self::Bool => value.to_lowercase().parse::<bool>().ok().map(|flag| flag.to_string()),
            Self::Int(min, max) => {
                value.parse().ok().filter(|n| (min..=max).contains(n)).map(|n| n.to_string())
            }
            Self::Long(min) => value.parse().ok().filter(|n| min <= *n).map(|n| n.to_string()),
            Self::Ratio => {
                let ratio = value.parse::<f64>().ok().filter(|n| (0.0..=1.0).contains(n))?;
                Some(format!("{ratio:?}"))
            }
            Self::OneOf(choices) => choices.contains(&value).then(|| value.to_owned()),
            Self::Word(choices) => Self::OneOf(choices).normalise(&value.to_ascii_lowercase()),
            Self::AnyOf(choices) => {
                let items: Vec<_> = list(value).collect();
                items.iter().all(|item| choices.contains(item)).then(|| items.join(","))
            }
            Self::Text(_) | Self::List(_) => Some(value.to_owned()),
        }
    }

    /// Whether `value` is of this type, and is written as `normalise` gives it.
    pub fn is_normal(self, value: &str) -> bool {
        self.normalise(value).is_some_and(|normal| normal == value)
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::AnyOf(_) | Self::List(_))
    }
}

impl fmt::Display for ConfigType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool => write!(f, "true or false"),
            Self::Int(min, max) => write!(f, "a whole number from {min} to {max}"),
            Self::Long(i64::MIN) => write!(f, "a whole number"),
            Self::Long(min) => write!(f, "a whole number, at least {min}"),
            Self::Ratio => write!(f, "a number from 0 to 1"),
            Self::OneOf(choices) | Self::Word(choices) => {
                write!(f, "one of {}", choices.join(", "))
            }
            Self::AnyOf(choices) => write!(f, "any of {}", choices.join(", ")),
            Self::Text(description) | Self::List(description) => f.write_str(description),
        }
    }
}

/// The items of a comma-separated list, without stray spaces or empty ones.
pub fn list(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty())
}
