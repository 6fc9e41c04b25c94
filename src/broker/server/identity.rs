//! Making sure that the data directory holds the cluster and the node that the operator meant. A
//! volume that has failed to mount leaves an empty directory, and a broker that started there would
//! give out offset 0 again.

use std::io;
use std::rc::Rc;

use super::error::Cause;
use crate::base::config::{BrokerConfig, ClusterId, ConfigEntry, ConfigError, read_small_file};
use crate::broker::data_dir;
use crate::catalog::{CatalogWriter, Snapshot};
use crate::disk::{Blocking, Volume};
use crate::storage::layout::{self, DataDirState, Run};

/// A cluster that the data directory must hold, because a setting or the id file says so.
struct ExpectedCluster {
    id: String,
    setting: ConfigEntry,
    /// How an operator who has replaced the data on purpose gets rid of the expectation.
    remedy: &'static str,
}

impl ExpectedCluster {
    fn by_setting(id: &Option<ClusterId>) -> Option<Self> {
        let remedy = "remove the setting";
        id.as_ref().map(|id| Self { id: id.as_str().into(), setting: id.setting().clone(), remedy })
    }

    /// Reads the id file. Returns `None` if none is configured, or if it has yet to be written.
    fn by_file(config: &BrokerConfig) -> Result<Option<Self>, ConfigError> {
        let Some(file) = &config.data_dir_config.cluster_id_file else { return Ok(None) };
        let bytes = match read_small_file(file.value.as_ref()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| file.unreadable(&error))?,
        };
        let id = encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned();
        if id.is_empty() {
            return Err(file.error("is empty; put the cluster's id in it, or delete it"));
        }
        Ok(Some(Self { id, setting: file.clone(), remedy: "delete that file" }))
    }
}

/// Fails if a cluster is expected and the directory holds none. It creates nothing.
pub async fn check_not_missing(config: &BrokerConfig) -> Result<(), Cause> {
    // A directory that cannot be examined is reported when it is taken.
    match layout::state(&data_dir::for_reading(&config.data_dir)).await {
        Ok(DataDirState::New) => Ok(check(config, None, [ExpectedCluster::by_file(config)?])?),
        _ => Ok(()),
    }
}

/// Fails if [`establish`] would, for the directory that holds `catalog`. It changes nothing.
pub fn check_stored(config: &BrokerConfig, catalog: &Snapshot, last_run: Run) -> Result<(), Cause> {
    // A directory that has never been used takes its ids from the settings.
    let is_unused = last_run.number == 0 && catalog.stored_partitions().next().is_none();
    let initial = config.data_dir_config.initial_cluster_id.as_ref().filter(|_| is_unused);
    let cluster_id = initial.map_or(catalog.cluster_id.as_str(), ClusterId::as_str);
    let node_id = config.node_id.filter(|_| is_unused).unwrap_or(catalog.node_id);
    Ok(check_ids(config, cluster_id, node_id)?)
}

/// Gives a new directory its ids, checks the ids, and writes the id file if that is missing. This
/// comes before recovery, so that another cluster's logs are not changed.
pub async fn establish(
    config: &BrokerConfig,
    catalog: &mut CatalogWriter,
    last_run: Run,
) -> Result<(), Cause> {
    // Formatting is too early for this, since `sapwood user add` does that without the settings.
    let is_first_run = last_run.number == 0;
    if let Some(node_id) = config.node_id.filter(|_| is_first_run) {
        catalog.change_unpublished(|draft| draft.renumber_unused_node(node_id)).await?;
    }
    if let Some(id) = config.data_dir_config.initial_cluster_id.as_ref().filter(|_| is_first_run) {
        catalog.change_unpublished(|draft| draft.rename_unused_cluster(id.as_str())).await?;
    }
    let found = catalog.snapshot();
    check_ids(config, &found.cluster_id, found.node_id)?;
    if let Some(file) = &config.data_dir_config.cluster_id_file
        && ExpectedCluster::by_file(config)?.is_none()
    {
        write_id_file(file, &found.cluster_id).await?;
    }
    Ok(())
}

/// Compares a directory's ids with those that the settings and the id file expect.
fn check_ids(config: &BrokerConfig, cluster_id: &str, node_id: i32) -> Result<(), ConfigError> {
    let initial = ExpectedCluster::by_setting(&config.data_dir_config.initial_cluster_id);
    check(config, Some(cluster_id), [ExpectedCluster::by_file(config)?, initial])?;
    if config.node_id.is_some_and(|id| id != node_id) {
        let key = config.values.given("node.id").map_or("broker.id", |_| "node.id");
        let problem = format!(
            "differs from {node_id}, which {:?} was made with; set it to that, or remove it",
            config.data_dir
        );
        return Err(config.values.error(key, problem));
    }
    Ok(())
}

/// Compares the cluster that the directory holds, if any, with `cluster.id` and then with `others`.
fn check(
    config: &BrokerConfig,
    found: Option<&str>,
    others: impl IntoIterator<Item = Option<ExpectedCluster>>,
) -> Result<(), ConfigError> {
    let all =
        [ExpectedCluster::by_setting(&config.data_dir_config.cluster_id)].into_iter().chain(others);
    let unmet = all.flatten().find(|expected| found != Some(&expected.id));
    let Some(ExpectedCluster { id, setting, remedy }) = unmet else { return Ok(()) };
    let found = found.map_or("no data".into(), |found| format!("cluster {found}"));
    let problem = format!(
        "expects cluster {}, but {:?} holds {found}. Mount its volume or restore it. To serve this \
         directory as another cluster, {remedy}",
        id.escape_debug(),
        config.data_dir
    );
    Err(setting.error(problem))
}

async fn write_id_file(file: &ConfigEntry, id: &str) -> Result<(), ConfigError> {
    let path = std::path::absolute(&file.value).unwrap_or_default();
    let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(file.error("is not the name of a file"));
    };
    let volume = Volume::new(Rc::new(Blocking::new(false)), dir);
    let written = volume.replace(&name.to_string_lossy(), format!("{id}\n").into()).await;
    written.map_err(|error| {
        file.error(format!("cannot be written: {error}; give its directory to the broker's user"))
    })
}
