//! Changing the catalog of a broker that is not running, as `sapwood user --data-dir` does.

use std::sync::Arc;

use super::error::DataDirError;
use super::open::{DaemonDir, DataDir, for_reading, format_if_new};
use crate::base::config::{BrokerConfig, Config, Origin};
use crate::catalog;
use crate::storage::layout;

/// A catalog that is open for changes. No daemon can start on its directory until it is dropped.
pub struct OfflineCatalog {
    pub writer: catalog::CatalogWriter,
    _dir: DataDir,
}

impl OfflineCatalog {
    /// With `may_create`, a missing or empty directory becomes a new broker's.
    pub async fn open(path: &str, may_create: bool) -> Result<Self, DataDirError> {
        let mut config = Config::new();
        config.insert("log.dirs", path, Origin::Flag("--data-dir"));
        let config = Arc::new(BrokerConfig::check(&config, &mut Vec::new())?);
        if !may_create {
            layout::expect_formatted(&for_reading(&config.data_dir)).await?;
        }
        let dir = match DaemonDir::open(&config.data_dir).await {
            Err(DataDirError::InUse(path)) => return Err(DataDirError::Running(path)),
            opened => opened?.dir,
        };
        let mut rng = fastrand::Rng::with_seed(u64::from_le_bytes(crate::security::random()));
        format_if_new(&dir.volume, &config, &mut rng).await?;
        let (writer, _) = catalog::CatalogWriter::open(&dir.volume, config, rng).await?;
        Ok(Self { writer, _dir: dir })
    }
}
