//! What the machine allows, and how that is shared among the shards.

use std::num::NonZero;
use std::path::Path;

use super::descriptors::Descriptors;
use crate::base::config::{BrokerConfig, ConfigError, both};
use crate::base::memory::Memory;

const DEFAULT_SHARD_MEMORY: usize = 256 << 20;

/// The broker's share of the machine.
pub struct Resources {
    /// How many CPUs the affinity mask and the cgroup's quota allow.
    pub usable_cpus: usize,
    pub shards: usize,
    /// The CPUs to pin the shards to, or `None` if they are not to be pinned.
    pub cpus: Option<Vec<usize>>,
    /// The one budget that all shards borrow from.
    pub memory_bytes: usize,
    pub descriptors: Descriptors,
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
        let fits = both(check_cpus(config, &allowed), budget(config, shards, memory_limit()));
        let (((), memory_bytes), descriptors) = both(fits, Descriptors::of_process(shards))?;

        // Under a quota the CPUs are shared, and every such process would pin itself to the same
        // first few. So shards are pinned by default only if all of the allowed CPUs are usable.
        let own_cpus = Some(allowed).filter(|allowed| (1..=usable_cpus).contains(&allowed.len()));
        Ok(Self {
            usable_cpus,
            shards,
            cpus: config.cpus.clone().or(own_cpus),
            memory_bytes,
            descriptors,
            connections: descriptors.max_connections().min(config.max_connections),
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

/// The memory budget on a machine that has `available` bytes. It holds the largest batch that the
/// settings allow.
fn budget(config: &BrokerConfig, shards: usize, available: usize) -> Result<usize, ConfigError> {
    let batch = config.max_batch_bytes();
    let needed = Memory::needed_for_batch(batch);
    let usual = (available / 4).min(shards * DEFAULT_SHARD_MEMORY);
    match config.memory_bytes {
        Some(given) if given >= needed => Ok(given),
        Some(_) => Err(config.values.error(
            "sapwood.memory.bytes",
            format!("is too little for batches of {batch} bytes; give {needed} or more, or lower message.max.bytes"),
        )),
        None if needed <= available / 4 * 3 => Ok(usual.max(needed)),
        None => Err(config.values.error(
            "message.max.bytes",
            format!("needs {needed} bytes of memory, which is too much of the {available} that this process may have; lower it, or give the process more"),
        )),
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::config::Config;

    const MIB: usize = 1 << 20;

    fn budget_mib(
        settings: &[(&str, &str)],
        shards: usize,
        available: usize,
    ) -> Result<usize, String> {
        let config =
            settings.iter().fold(Config::new(), |config, (key, value)| config.set(key, value));
        let config = BrokerConfig::check(&config, &mut Vec::new()).unwrap();
        budget(&config, shards, available * MIB)
            .map(|bytes| bytes / MIB)
            .map_err(|why| why.to_string())
    }

    #[test]
    fn the_default_budget_follows_the_shards_the_machine_and_the_largest_batch() {
        assert_eq!(budget_mib(&[], 2, 16_384), Ok(512));
        assert_eq!(budget_mib(&[], 48, 1024), Ok(256));
        // No batch is larger than the largest request.
        let unlimited = [("message.max.bytes", "2147483647")];
        assert_eq!(budget_mib(&unlimited, 1, 1024), Ok(312));
        let refusal = budget_mib(&unlimited, 1, 256).unwrap_err();
        assert!(refusal.contains("message.max.bytes") && refusal.contains("lower it"), "{refusal}");
    }
}
