//! The catalog of a broker that is not running.

use std::sync::Arc;

use super::core::format_if_new;
use super::data_dir::DataDir;
use super::error::{Cause, Error};
use super::host;
use crate::base::config::{BrokerConfig, Config, Origin};
use crate::broker::data_dir;
use crate::catalog::{self, Draft, Snapshot};
use crate::storage::layout;

pub struct Offline {
    writer: catalog::Writer,
    _data_dir: DataDir,
}

impl Offline {
    pub async fn open(path: &str, may_create: bool) -> Result<Self, Error> {
        let mut config = Config::new();
        config.insert("log.dirs", path, Origin::Flag("--data-dir"));
        let opening = async {
            let config = Arc::new(BrokerConfig::check(&config, &mut Vec::new())?);
            if !may_create {
                layout::expect_formatted(&data_dir::for_reading(&config.data_dir)).await?;
            }
            let (data_dir, _) = DataDir::open(&config).await.map_err(|cause| match cause {
                Cause::InUse(path) => Cause::Running(path),
                cause => cause,
            })?;
            let mut rng = host::random_source();
            format_if_new(&data_dir.volume, &config, &mut rng).await?;
            let (writer, _) = catalog::Writer::open(&data_dir.volume, config, rng).await?;
            Ok::<_, Cause>(Self { writer, _data_dir: data_dir })
        };
        opening.await.map_err(Error::new)
    }

    pub fn catalog(&self) -> Arc<Snapshot> {
        self.writer.snapshot()
    }

    pub async fn change<T>(&mut self, plan: impl FnOnce(&mut Draft<'_>) -> T) -> Result<T, Error> {
        self.writer.change_unpublished(plan).await.map_err(Error::new)
    }
}
