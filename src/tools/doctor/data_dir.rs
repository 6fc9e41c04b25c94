//! Checks the data directory and the disk under it. If the directory does not exist yet, its
//! nearest ancestor is checked instead.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Finding;
use super::systemd::Unit;
use crate::base::config::{BrokerConfig, Review};
use crate::base::metrics::units::{Bytes, Seconds};
use crate::broker::server::{Cause, TemporaryLocation, preflight};
use crate::disk::{AlignedBuf, BLOCK, Blocking, DiskError, Mode, Space, SyncPoint, Volume};
use crate::storage::layout::{self, DataDirState};

/// The latency probe stops after this many writes, or after `SYNCING_TIME`.
const SYNCS: usize = 200;
const SYNCING_TIME: Duration = Duration::from_secs(2);
/// A median above this earns a warning, since every acknowledgement waits for a sync. It is about
/// one turn of a spinning disk.
const SLOW_SYNC: Duration = Duration::from_millis(5);
/// With less free space than this, there is no room for the journal's first files and a checkpoint.
const LEAST_FREE_BYTES: u64 = 64 << 20;
const GOOD_DISK: &str = "Put the data on ext4 or XFS, on a local SSD or a block volume";

pub async fn examine(config: &BrokerConfig, review: &Review, unit: Option<&Unit>) -> Vec<Finding> {
    let path = std::path::absolute(&config.data_dir).unwrap_or(config.data_dir.clone());
    let of_dir = |found: String| Finding::ok("data directory", found);
    let causes = preflight::data_dir(config, review).await;
    let failures = causes.iter().filter_map(|cause| match cause {
        Cause::Access(error) if unit.is_some_and(|unit| unit.will_prepare(&error.path)) => None,
        Cause::Access(error) => Some(of_dir(error.to_string()).fail(error.remedy())),
        cause => Some(of_dir(cause.to_string()).fail("Mend the directory, or edit the settings")),
    });
    let failures = Vec::from_iter(failures);
    if !failures.is_empty() {
        return failures;
    }
    if unit.is_some_and(|unit| unit.will_prepare(&path)) {
        return vec![of_dir(format!("{path:?} will be made ready by systemd"))];
    }

    let dir = path.ancestors().find(|dir| dir.exists()).unwrap_or(&path);
    let volume = Volume::new(Rc::new(Blocking::new(false)), dir);
    let state = match layout::state(&volume).await {
        _ if dir != path => "will be created",
        Ok(DataDirState::New) => "has no data yet",
        _ => "holds sapwood's data",
    };
    let probe = format!(".sapwood-doctor-{}", std::process::id());
    let probed = probe_disk(&volume, &probe).await;
    let _ = volume.remove(&probe).await;
    let mut findings = match probed {
        Ok([direct, syncs]) => vec![of_dir(format!("{path:?} {state}")), direct, syncs],
        Err(error) => {
            vec![of_dir(error.to_string()).fail("Check the disk, or pass another --data-dir")]
        }
    };
    findings.extend(match TemporaryLocation::of(&path) {
        Some(place) if place.is_refused(config.data_dir_config.temporary_storage) => {
            Some(Finding::ok("filesystem", place).fail(GOOD_DISK))
        }
        Some(place) => Some(Finding::ok("filesystem", place).warn(GOOD_DISK)),
        None => rustix::fs::statfs(dir).ok().map(|stat| filesystem(stat.f_type as u32)),
    });
    findings.extend(Space::of(dir.into()).await.ok().map(free_space));
    findings
}

/// Writes the file `name` to check O_DIRECT and the latency of a sync. After a failure, the caller
/// removes it.
async fn probe_disk(volume: &Volume, name: &str) -> Result<[Finding; 2], DiskError> {
    let path = volume.path(name);
    let block = AlignedBuf::padded(&[1; BLOCK]);
    volume.write(name, block.clone()).await?.sync(SyncPoint::Probe).await?;
    let direct =
        Blocking::allows_direct(&path).map_err(|error| DiskError::new("read", &path, error))?;
    let found = if direct { "works" } else { "refused; the page cache is used" };
    let direct_io = Finding::ok("O_DIRECT", found).warn_if(!direct, GOOD_DISK);

    // The probe writes as the journal does: durably, over blocks that the file already has.
    let volume = Volume::new(Rc::new(Blocking::new(direct)), &volume.path(""));
    let file = volume.open(name, Mode::DIRECT).await?;
    // From here on, an interrupted check leaves nothing behind.
    volume.remove(name).await?;
    let began = Instant::now();
    let mut times = Vec::new();
    while times.is_empty() || (times.len() < SYNCS && began.elapsed() < SYNCING_TIME) {
        let began = Instant::now();
        file.write_durably(0, vec![block.clone()], SyncPoint::Probe).await?;
        times.push(began.elapsed());
    }
    Ok([direct_io, sync_latency(times)])
}

fn sync_latency(mut times: Vec<Duration>) -> Finding {
    times.sort_unstable();
    let count = times.len();
    let median = times[count / 2];
    let [usual, worst] = [median, times[count - 1]].map(|time| Seconds(time.as_secs_f64()));
    let found = format!("{usual} in the median, {worst} at worst, over {count} writes of 4 KiB");
    let remedy = "Every acknowledgement waits this long. Use an SSD, or let producers batch more";
    Finding::ok("sync latency", found).warn_if(median > SLOW_SYNC, remedy)
}

/// Judges a filesystem by its magic number in statfs(2).
fn filesystem(magic: u32) -> Finding {
    let found = match magic {
        0xef53 => return Finding::ok("filesystem", "ext4"),
        0x5846_5342 => return Finding::ok("filesystem", "XFS"),
        // NFS, CIFS, SMB2, FUSE and 9P.
        0x6969 | 0xff53_4d42 | 0xfe53_4d42 | 0x6573_5546 | 0x0102_1997 => {
            "network or FUSE: its syncs and locks may not hold"
        }
        // Btrfs and ZFS.
        0x9123_683e | 0x2fc1_2fc1 => "copy-on-write: reserved space may not be there when needed",
        _ => &format!("type {magic:#x}, which is untested"),
    };
    Finding::ok("filesystem", found).warn(GOOD_DISK)
}

/// Warns below 15% free, as the shipped alert does.
fn free_space(Space { total_bytes, usable_bytes }: Space) -> Finding {
    const REMEDY: &str = "Grow the disk, or lower retention.ms or retention.bytes";
    let [free, total] = [usable_bytes, total_bytes].map(Bytes);
    let finding = Finding::ok("free space", format!("{free} of {total}"));
    match usable_bytes {
        ..LEAST_FREE_BYTES => finding.fail(REMEDY),
        _ => finding.warn_if(usable_bytes < total_bytes / 100 * 15, REMEDY),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::doctor::Verdict::{Fail, Ok, Warn};

    #[test]
    fn a_slow_or_nearly_full_disk_is_found_out() {
        let syncs =
            |millis: [u64; 3]| sync_latency(millis.map(Duration::from_millis).into()).verdict;
        assert_eq!([syncs([90, 1, 2]), syncs([9, 1, 8])], [Ok, Warn]);
        let space =
            |usable_bytes| free_space(Space { total_bytes: 100 << 30, usable_bytes }).verdict;
        assert_eq!([50 << 30, 14 << 30, 1 << 20].map(space), [Ok, Warn, Fail]);
    }
}
