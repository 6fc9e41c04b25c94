//! Stands in until `sapwood user` uses [`OfflineCatalog`].

use super::error::Error;
use crate::broker::data_dir::OfflineCatalog;
use crate::catalog::{Draft, Snapshot};

pub struct Offline(OfflineCatalog);

impl Offline {
    pub async fn open(path: &str, may_create: bool) -> Result<Self, Error> {
        OfflineCatalog::open(path, may_create).await.map(Self).map_err(Error::new)
    }

    pub fn catalog(&self) -> std::sync::Arc<Snapshot> {
        self.0.writer.snapshot()
    }

    pub async fn change<T>(&mut self, plan: impl FnOnce(&mut Draft<'_>) -> T) -> Result<T, Error> {
        self.0.writer.change_unpublished(plan).await.map_err(Error::new)
    }
}
