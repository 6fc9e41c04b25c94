//! `--topic TOPIC[:0,1]`, which picks some of a group's partitions.

use std::collections::{BTreeMap, BTreeSet};

use clap::builder::TypedValueParser;

use crate::cli::values;

/// The chosen partitions of a topic. `None` stands for all of them.
pub type Indexes = Option<BTreeSet<i32>>;

#[derive(clap::Args)]
pub struct Selection {
    /// Act only on this topic, or on these partitions of it; may be repeated
    #[arg(long = "topic", value_name = "TOPIC[:0,1]", value_parser = values::wire_text().try_map(parse))]
    topics: Vec<(String, Indexes)>,
}

impl Selection {
    /// Each topic once, with the union of the partitions that were named for it.
    pub fn merged(self) -> BTreeMap<String, Indexes> {
        let mut merged = BTreeMap::new();
        for (name, indexes) in self.topics {
            let all = merged.entry(name).or_insert(Some(BTreeSet::new()));
            *all = all.take().zip(indexes).map(|(earlier, more)| &earlier | &more);
        }
        merged
    }
}

fn parse(text: String) -> Result<(String, Indexes), &'static str> {
    let Some((name, list)) = text.split_once(':') else { return Ok((text, None)) };
    let index = |text: &str| text.trim().parse().ok().filter(|index| *index >= 0);
    let indexes = list.split(',').map(index).collect::<Option<_>>();
    Ok((name.into(), Some(indexes.ok_or("expected a topic, or one with partitions: orders:0,1")?)))
}
