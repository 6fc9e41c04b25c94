//! The input is a state log (the catalog, a checkpoint or the observer's), or a coordinator's
//! record. Its first byte chooses which, and whether the rest is a whole file or the records of one
//! sound frame.

use crate::base::clock::in_simulated_time;
use crate::base::config::ConfigValues;
use crate::broker::observer;
use crate::catalog::{CatalogState, Snapshot};
use crate::coordinator::{group, transaction};
use crate::storage::fuzz::{checkpoint, load_state_log, records_in};
use crate::storage::layout::CATALOG;
use crate::testing::simulator::{Machine, Node, requests};

pub fn run(input: &[u8]) {
    let Some((choice, bytes)) = input.split_first() else { return };
    let is_framed = choice & 4 == 0;
    match choice % 4 {
        0 => drop(
            load_state_log::<CatalogState>(bytes, is_framed)
                .map(|state| Snapshot::new(state, ConfigValues::default())),
        ),
        1 => checkpoint(bytes, is_framed),
        2 => drop(load_state_log::<observer::PlannerHistory>(bytes, is_framed)),
        _ => {
            let Some((key_bytes, rest)) = bytes.split_first() else { return };
            let (key, value) = rest.split_at(rest.len().min((*key_bytes).into()));
            let _ = group::GroupLoader::default().replay(key, is_framed.then_some(value), None);
            let _ =
                transaction::TransactionLoader::default().replay(key, is_framed.then_some(value));
        }
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let files = in_simulated_time(0, async {
        let machine = Machine::new(0, &[]);
        let create = async |node: &Node| {
            node.call(&requests::create_topic("t", 2, &[("retention.ms", "1000")])).await;
            node.shard_set.close().await.unwrap();
        };
        machine.with_node(1, create).await;
        [machine.volume.read(CATALOG).await, machine.volume.read(".sapwood/checkpoints/1-0").await]
    });
    let both_ways = (0..).zip(files.map(Result::unwrap)).flat_map(|(choice, file)| {
        [[&[choice][..], &records_in(&file)].concat(), [&[choice | 4][..], &file].concat()]
    });
    let commit = b"\x03\x0c\0\x01\0\x01g\0\x01t\0\0\0\0\0\x03\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\0\0\0\0\0\0\x01";
    both_ways.chain([commit.to_vec(), vec![2, 1]]).collect()
}
