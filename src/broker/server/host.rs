//! What the machine allows, and how that is shared among the shards.

use std::num::NonZero;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::base::config::{BrokerConfig, ConfigError, both};

const DEFAULT_SHARD_MEMORY: usize = 256 << 20;
/// With less memory, a shard could not take a batch of the default largest size.
const MIN_SHARD_MEMORY: usize = 5 << 20;
/// The descriptors kept for the standard streams, listeners, scrapes, locks and the catalog.
const PROCESS_DESCRIPTORS: usize = 48;
/// The descriptors kept for each shard's ring, poller, journal and checkpoint.
const SHARD_DESCRIPTORS: usize = 12;
const MAX_SEGMENT_DESCRIPTORS: usize = 16_384;

/// The broker's share of the machine.
pub struct Resources {
    /// How many CPUs the affinity mask and the cgroup's quota allow.
    pub usable_cpus: usize,
    /// The process's limit on open files.
    pub descriptor_limit: usize,
    pub shards: usize,
    /// The CPUs to pin the shards to, or `None` if they are not to be pinned.
    pub cpus: Option<Vec<usize>>,
    pub shard_memory: usize,
    /// How many segment files each shard may keep open.
    pub shard_descriptors: usize,
    /// How many clients may be connected at once.
    pub connections: usize,
}

impl Resources {
    /// Works out the shares from the settings and the machine. It also raises the soft limit on
    /// open files.
    pub fn decide(config: &BrokerConfig) -> Result<Self, ConfigError> {
        let cores = core_affinity::get_core_ids().unwrap_or_default();
        let allowed: Vec<_> = cores.iter().map(|core| core.id).collect();
        // The standard library counts the cgroup's quota too.
        let usable_cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
        let shards = config.shards.or(config.cpus.as_ref().map(Vec::len)).unwrap_or(usable_cpus);
        let shard_memory = match config.memory_bytes {
            Some(bytes) => bytes / shards,
            None => (memory_limit() / 4 / shards).clamp(MIN_SHARD_MEMORY, DEFAULT_SHARD_MEMORY),
        };
        let descriptor_limit = raise_descriptor_limit();
        let fits = both(check_cpus(config, &allowed), check_memory(config, shards, shard_memory));
        let (_, spare) = both(fits, spare_descriptors(descriptor_limit, shards))?;

        // Under a quota the CPUs are shared, and every such process would pin itself to the same
        // first few. So shards are pinned by default only if all of the allowed CPUs are usable.
        let own_cpus = Some(allowed).filter(|allowed| (1..=usable_cpus).contains(&allowed.len()));
        // Connections get only what storage leaves, so a roll or a sync never lacks a descriptor.
        let shard_descriptors = (spare / 2 / shards).min(MAX_SEGMENT_DESCRIPTORS);
        Ok(Self {
            usable_cpus,
            descriptor_limit,
            shards,
            cpus: config.cpus.clone().or(own_cpus),
            shard_memory,
            shard_descriptors,
            connections: (spare - shard_descriptors * shards).min(config.max_connections),
        })
    }
}

fn check_cpus(config: &BrokerConfig, allowed: &[usize]) -> Result<(), ConfigError> {
    if config.cpus.iter().flatten().all(|cpu| allowed.contains(cpu)) {
        return Ok(());
    }
    let problem = format!("names a CPU that this process may not use; it has {allowed:?}");
    Err(config.values.error("sapwood.cpus", problem))
}

fn check_memory(config: &BrokerConfig, shards: usize, each: usize) -> Result<(), ConfigError> {
    if each >= MIN_SHARD_MEMORY {
        return Ok(());
    }
    let least = MIN_SHARD_MEMORY * shards;
    let problem =
        format!("is too little for {shards} shards; give {least} or more, or lower sapwood.shards");
    Err(config.values.error("sapwood.memory.bytes", problem))
}

/// How many descriptors are left for segments and connections. There is at least one.
fn spare_descriptors(limit: usize, shards: usize) -> Result<usize, ConfigError> {
    let kept = PROCESS_DESCRIPTORS + shards * SHARD_DESCRIPTORS;
    let spare = limit.checked_sub(kept).filter(|spare| *spare > 0);
    spare.ok_or(ConfigError::FewDescriptors { limit, shards, kept })
}

/// Raises the soft limit on open files to the hard one, and returns the limit that then holds.
fn raise_descriptor_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// The machine's memory, or the tightest limit on this process's cgroup and its ancestors.
///
/// This is read by hand because `procfs` has no limits, and `sysinfo` reads only the root of the
/// cgroup tree, which misses the limit of a systemd unit.
fn memory_limit() -> usize {
    let machine = rustix::system::sysinfo();
    let mut limit = machine.totalram as usize * machine.mem_unit as usize;
    for line in std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        // A line is `id:controllers:path`. Version 2 of cgroups lists no controllers.
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let text = std::fs::read_to_string(Path::new(root).join(group).join(file));
            limit = text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(limit).min(limit);
        }
    }
    limit
}
