//! Deletions whose files do not go at the first attempt.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::LocalSet;

use super::*;
use crate::base::config::{BrokerConfig, Config, Overrides};
use crate::disk::{Simulated, Volume};
use crate::storage::{StorageError, layout};

struct Fixture {
    disk: Simulated,
    volume: Volume,
    removal_fails: Cell<bool>,
    removal_time: Cell<Duration>,
    /// The names of the topics being deleted, in each snapshot that was published.
    published: RefCell<Vec<String>>,
}

impl Fixture {
    /// Starts with a topic `a.b` that is deleted, but whose files could not be removed.
    async fn run(first: impl AsyncFnOnce(&Self, &Catalog)) -> Self {
        let (disk, volume) = Simulated::with_volume(1);
        let (removal_time, published) = Default::default();
        let fixture = Self { disk, volume, removal_fails: true.into(), removal_time, published };
        let body = async |catalog: &Catalog| {
            create(catalog, "a.b").await.unwrap();
            delete(catalog, "a.b").await;
            first(&fixture, catalog).await;
        };
        fixture.run_writer(body).await;
        fixture
    }

    /// Opens the catalog, runs `body` beside its writer, and ends with a power cut.
    async fn run_writer(&self, body: impl AsyncFnOnce(&Catalog)) {
        let config = Arc::new(BrokerConfig::check(&Config::new(), &mut Vec::new()).unwrap());
        let publish = async |snapshot: Arc<Snapshot>| {
            let deleting = snapshot.deleting().map(|topic| &*topic.name);
            self.published.borrow_mut().push(deleting.collect());
            Ok(())
        };
        let remove = async || {
            tokio::time::sleep(self.removal_time.get()).await;
            if self.removal_fails.get() { Err(StorageError::Closed) } else { Ok(()) }
        };
        let running = async {
            let mut rng = fastrand::Rng::new();
            layout::format(&self.volume).await.unwrap();
            CatalogWriter::format(&self.volume, &config, &mut rng).await.unwrap();
            let (writer, catalog) = CatalogWriter::open(&self.volume, config, rng).await.unwrap();
            tokio::select! {
                () = writer.run(publish, remove) => unreachable!("a handle is alive"),
                () = body(&catalog) => {}
            }
        };
        LocalSet::new().run_until(running).await;
        self.disk.cut_power();
    }
}

async fn create(catalog: &Catalog, name: &'static str) -> Result<(), TopicError> {
    let create =
        |draft: &mut CatalogDraft<'_>| draft.create_topic(name, 1, Overrides::new()).map(drop);
    catalog.change(create).await.unwrap()
}

async fn delete(catalog: &Catalog, name: &'static str) {
    let delete = |draft: &mut CatalogDraft<'_>| {
        let topic = draft.snapshot().topic(name).unwrap().clone();
        draft.delete_topic(&topic).unwrap();
    };
    catalog.change(delete).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_slow_removal_holds_up_only_deletions_and_each_ends_with_its_name_free() {
    Fixture::run(async |fixture, catalog| {
        fixture.removal_fails.set(false);
        create(catalog, "large").await.unwrap();
        create(catalog, "later").await.unwrap();
        tokio::time::sleep(Duration::from_secs(5)).await;
        fixture.removal_time.set(Duration::from_secs(60));
        let delete_and_create = async |name| {
            delete(catalog, name).await;
            assert_eq!(create(catalog, name).await, Ok(()));
        };
        tokio::join!(delete_and_create("large"), async {
            tokio::time::sleep(Duration::from_secs(10)).await;
            catalog.new_producer_id().await.unwrap();
            let is_taken = Err(TopicError::BeingDeleted("large".into()));
            assert_eq!(create(catalog, "large").await, is_taken);
            delete_and_create("later").await;
        });
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_name_ends_when_its_removal_does_or_has_failed() {
    Fixture::run(async |fixture, catalog| {
        let wait_and_create = async |name: &'static str| {
            catalog.change(move |draft| draft.wait_for_name(name)).await.unwrap();
            create(catalog, name).await
        };
        assert_eq!(wait_and_create("a.b").await, Err(TopicError::BeingDeleted("a.b".into())));
        fixture.removal_fails.set(false);
        fixture.removal_time.set(Duration::from_secs(60));
        assert_eq!(wait_and_create("other").await, Ok(()));
        assert_eq!(wait_and_create("other").await, Err(TopicError::Exists("other".into())));
        assert_eq!(create(catalog, "a_b").await, Err(TopicError::BeingDeleted("a.b".into())));
        assert_eq!(wait_and_create("a_b").await, Ok(()));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_name_and_its_look_alikes_stay_taken_until_a_retry_removes_the_files() {
    Fixture::run(async |fixture, catalog| {
        tokio::time::sleep(Duration::from_secs(5)).await;
        for name in ["a.b", "a_b"] {
            assert_eq!(create(catalog, name).await, Err(TopicError::BeingDeleted("a.b".into())));
        }
        fixture.removal_fails.set(false);
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert_eq!(create(catalog, "a_b").await, Ok(()));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_a_power_cut_interrupted_ends_before_the_first_change() {
    let fixture = Fixture::run(async |_, _| {}).await;
    fixture.published.take();
    fixture.removal_fails.set(false);
    fixture.run_writer(async |catalog| assert_eq!(create(catalog, "a.b").await, Ok(()))).await;
    assert_eq!(fixture.published.take(), ["a.b", "", ""]);
}
