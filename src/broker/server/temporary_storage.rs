//! Whether the data directory outlasts the service, the machine's next boot and its container.

use std::path::Path;

use procfs::process::Process;

use crate::base::config::{BrokerConfig, ConfigError, TemporaryStorage};

/// The types of filesystem, as statfs(2) numbers them.
const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;
const OVERLAY: u32 = 0x794c_7630;

/// A kind of place that does not keep its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemporaryLocation {
    #[error("in memory, where a reboot loses everything")]
    Memory,
    #[error("in the private /tmp of a systemd unit, which is emptied at each stop")]
    PrivateTmp,
    #[error("on an overlay, where the data goes with the container")]
    Container,
    #[error("in /tmp, which many systems empty at boot")]
    Tmp,
}

impl TemporaryLocation {
    /// Returns `None` if `data_dir` is in a place that lasts. If it does not exist yet, its nearest
    /// ancestor is examined.
    pub fn of(data_dir: &Path) -> Option<Self> {
        let path = std::path::absolute(data_dir).ok()?;
        let existing = path.ancestors().find_map(|dir| dir.canonicalize().ok())?;
        let mounts =
            Process::myself().and_then(|process| process.mountinfo()).into_iter().flatten();
        // Of several mounts at one point the last is on top, and `max_by_key` picks the last.
        let mount = mounts
            .filter(|mount| existing.starts_with(&mount.mount_point))
            .max_by_key(|mount| mount.mount_point.as_os_str().len());
        // Kafka's stock settings name a directory right in /tmp. That lasts only if it is a mount
        // of its own.
        let is_in_tmp = path.parent() == Some(Path::new("/tmp"))
            && mount.as_ref().is_none_or(|mount| mount.mount_point != path);
        let is_private_tmp = mount.is_some_and(|mount| mount.root.contains("/systemd-private-"));
        match rustix::fs::statfs(&existing).ok()?.f_type as u32 {
            _ if is_private_tmp => Some(Self::PrivateTmp),
            TMPFS | RAMFS => Some(Self::Memory),
            OVERLAY => Some(Self::Container),
            _ => is_in_tmp.then_some(Self::Tmp),
        }
    }

    /// Whether the broker refuses to start here under this `sapwood.temporary.storage`.
    pub fn is_refused(self, rule: TemporaryStorage) -> bool {
        match self {
            Self::Memory | Self::PrivateTmp => rule != TemporaryStorage::Accept,
            Self::Container => rule == TemporaryStorage::Refuse,
            Self::Tmp => false,
        }
    }
}

/// Refuses a data directory that is temporary, or warns of it, as the settings say.
pub fn check(config: &BrokerConfig) -> Result<(), ConfigError> {
    let Some(place) = TemporaryLocation::of(&config.data_dir) else { return Ok(()) };
    let rule = config.data_dir_config.temporary_storage;
    if place.is_refused(rule) {
        return Err(config.data_dir_config.entry.error(format!(
            "is {place}. Give a directory on a disk or a volume. For data that may be lost, set \
             sapwood.temporary.storage=accept"
        )));
    }
    if rule != TemporaryStorage::Accept {
        tracing::warn!("{:?} is {place}; move it if the data is to last", config.data_dir);
    }
    Ok(())
}
