//! Checks that the directory kept from release 0.1 covers every kind of record that it could store.
//! `tests/interop/test_releases.py` serves that directory, and so shows that each still loads.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::path::Path;

use crate::broker::data_dir;
use crate::broker::observer::PlannerHistory;
use crate::catalog::CatalogState;
use crate::storage::Checkpoint;
use crate::storage::layout::{CATALOG, PLANNER_HISTORY};
use crate::storage::state_log::{StateLog, StateMachine};

/// Stands in for the state machine `S`, and notes only which variants of its record occur.
#[derive(Default)]
struct Kinds<S>(BTreeSet<u8>, PhantomData<S>);

impl<S: StateMachine> StateMachine for Kinds<S> {
    type Record = S::Record;

    fn apply(&mut self, record: S::Record) {
        self.0.insert(postcard::to_stdvec(&record).unwrap()[0]);
    }

    fn into_records(self) -> impl IntoIterator<Item = S::Record> {
        Vec::new()
    }
}

async fn kinds_in<S: StateMachine>(path: &str) -> Vec<u8> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/releases/0.1/data");
    let (kinds, _) = StateLog::<Kinds<S>>::check(&data_dir::for_reading(&dir), path).await.unwrap();
    kinds.0.into_iter().collect()
}

#[tokio::test]
async fn the_first_releases_directory_has_every_kind_of_record_that_it_knew() {
    assert_eq!(kinds_in::<CatalogState>(CATALOG).await, Vec::from_iter(0..12));
    assert_eq!(kinds_in::<Checkpoint>(".sapwood/checkpoints/2-0").await, Vec::from_iter(0..14));
    assert_eq!(kinds_in::<PlannerHistory>(PLANNER_HISTORY).await, [0, 1, 2]);
}
