//! Making sure that the data directory is the one that was meant. A volume that has failed to mount
//! leaves an empty directory, and a broker that started there would give out offset 0 again.

use std::io;
use std::path::Path;
use std::rc::Rc;

use super::error::Cause;
use crate::base::config::{BrokerConfig, ClusterId, ConfigError, Given, read_small_file};
use crate::broker::data_dir;
use crate::catalog;
use crate::disk::{Blocking, Volume};
use crate::storage::layout::{self, Run, State};

/// A cluster that the data directory must hold, because a setting or the id file says so.
struct Expected {
    id: String,
    setting: Given,
    /// How an operator who has replaced the data on purpose gets rid of the expectation.
    remedy: &'static str,
}

impl Expected {
    /// Those that a new directory cannot meet.
    fn existing(config: &BrokerConfig) -> Result<Vec<Self>, ConfigError> {
        let mut all = Vec::from_iter(config.place.cluster_id.iter().map(Self::by_setting));
        if let Some(file) = &config.place.cluster_id_file
            && let Some(id) = read_id(file)?
        {
            all.push(Self { id, setting: file.clone(), remedy: "delete that file" });
        }
        Ok(all)
    }

    fn by_setting(id: &ClusterId) -> Self {
        Self { id: id.as_str().into(), setting: id.setting().clone(), remedy: "remove the setting" }
    }

    fn other_than(&self, found: &str, config: &BrokerConfig) -> Cause {
        self.refusal(&config.data_dir, &format!("holds cluster {found}"))
    }

    fn refusal(&self, data_dir: &Path, finding: &str) -> Cause {
        let Self { id, setting, remedy } = self;
        let id = id.escape_debug();
        let problem = format!(
            "expects cluster {id}, but {data_dir:?} {finding}. Mount its volume or restore it. To \
             serve this directory as another cluster, {remedy}"
        );
        setting.error(problem).into()
    }
}

/// Fails if a cluster is expected and the directory holds none. It creates nothing.
pub async fn check_not_missing(config: &BrokerConfig) -> Result<(), Cause> {
    if let Some(expected) = Expected::existing(config)?.first()
        && layout::state(&data_dir::for_reading(&config.data_dir)).await? == State::New
    {
        return Err(expected.refusal(&config.data_dir, "holds no data"));
    }
    Ok(())
}

/// Fails if another cluster than `found` is expected. It changes nothing.
pub fn check_cluster(config: &BrokerConfig, found: &str) -> Result<(), Cause> {
    match Expected::existing(config)?.into_iter().find(|it| it.id != found) {
        Some(expected) => Err(expected.other_than(found, config)),
        None => Ok(()),
    }
}

/// Gives a new cluster its id, checks the id, and remembers it. It comes before recovery, so that
/// another cluster's logs are not changed.
pub async fn establish(
    config: &BrokerConfig,
    catalog: &mut catalog::Writer,
    last_run: Run,
) -> Result<(), Cause> {
    let initial = config.place.initial_cluster_id.as_ref();
    if let Some(id) = initial.filter(|_| last_run.number == 0) {
        // Not when formatting, which `sapwood user add` may have done without the settings.
        catalog.change_unpublished(|draft| draft.rename_unused_cluster(id.as_str())).await?;
    }
    let found = &catalog.snapshot().cluster_id;
    check_cluster(config, found)?;
    if let Some(expected) = initial.map(Expected::by_setting).filter(|it| it.id != *found) {
        return Err(expected.other_than(found, config));
    }
    Ok(remember(config, found).await?)
}

/// Writes the cluster's id to the id file, if there is to be one and it is not there yet.
async fn remember(config: &BrokerConfig, id: &str) -> Result<(), ConfigError> {
    let Some(file) = &config.place.cluster_id_file else { return Ok(()) };
    if read_id(file)?.is_some() {
        return Ok(());
    }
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

fn read_id(file: &Given) -> Result<Option<String>, ConfigError> {
    match read_small_file(file.value.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(file.error(format!("cannot be read: {error}"))),
        Ok(bytes) => {
            let text = String::from_utf8_lossy(&bytes);
            let id = text.trim_start_matches('\u{feff}').trim();
            if id.is_empty() {
                return Err(file.error("is empty; put the cluster's id in it, or delete it"));
            }
            Ok(Some(id.into()))
        }
    }
}
