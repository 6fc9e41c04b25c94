//! Checks the kernel, and the CPUs, memory and descriptors that it allows this process.

use super::Finding;
use crate::base::config::{BrokerConfig, IoBackend};
use crate::base::metrics::units::Plural;
use crate::broker::server::Resources;
use crate::broker::shard::ring_remedy;
use crate::disk::{Blocking, Uring};

/// The first version of Linux with every io_uring operation that the broker uses.
const IO_URING_KERNEL: [u32; 2] = [5, 6];
const AMPLE_DESCRIPTORS: usize = 16_384;
const AMPLE_MEMORY: usize = 128 << 20;

/// `resources` is `None` if the settings do not fit the machine.
pub fn examine(config: &BrokerConfig, resources: Option<&Resources>) -> Vec<Finding> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut findings = vec![kernel(&release), ring(config.io_backend)];
    if let Some(resources) = resources {
        findings.extend([cpus, memory, descriptors].map(|check| check(resources)));
    }
    findings
}

fn kernel(release: &str) -> Finding {
    let numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    Finding::ok("kernel", format!("Linux {release}"))
        .warn_if(numbers.lt(IO_URING_KERNEL), "Upgrade to Linux 5.6 or later, for io_uring")
}

fn ring(wanted: IoBackend) -> Finding {
    let finding = |found: &str| Finding::ok("io_uring", found);
    match (Uring::start(Blocking::new(false), None), wanted) {
        (Ok(_), IoBackend::Blocking) => {
            finding("allowed, but turned off").warn("Remove sapwood.io.backend=blocking")
        }
        (Ok(_), _) => finding("allowed"),
        (Err(error), IoBackend::Uring) => {
            finding(&format!("refused: {error}")).fail(ring_remedy(&error))
        }
        (Err(error), _) => finding(&format!("refused: {error}; threads are used, just as durably"))
            .warn(ring_remedy(&error)),
    }
}

fn cpus(Resources { shards, usable_cpus, cpus, .. }: &Resources) -> Finding {
    let pinning = if cpus.is_some() { "pinned" } else { "not pinned, as a quota shares the CPUs" };
    let found = format!("{usable_cpus} usable; {}, {pinning}", Plural(*shards, "shard"));
    let finding = Finding::ok("cpus", found);
    if shards > usable_cpus {
        let why = "shards that share a CPU delay each other";
        return finding.warn(format!("Lower --shards to {usable_cpus}: {why}"));
    }
    finding
        .warn_if(cpus.is_none(), "Give it whole CPUs with a cpuset, or name some in sapwood.cpus")
}

fn memory(Resources { memory_bytes, .. }: &Resources) -> Finding {
    let remedy = "Raise sapwood.memory.bytes or the cgroup's limit";
    let found = format!("a budget of {} MiB", memory_bytes >> 20);
    Finding::ok("memory", found).warn_if(*memory_bytes < AMPLE_MEMORY, remedy)
}

fn descriptors(Resources { descriptors, connections, .. }: &Resources) -> Finding {
    let limit = descriptors.limit;
    let remedy =
        "Raise the hard limit to 100000: ulimit -Hn, LimitNOFILE in systemd, or --ulimit nofile";
    let found = format!("limit {limit}, which leaves {connections} for connections");
    Finding::ok("descriptors", found).warn_if(limit < AMPLE_DESCRIPTORS, remedy)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::doctor::Verdict::{Ok, Warn};

    #[test]
    fn kernel_versions_are_compared_as_numbers() {
        let releases = ["4.18.0-553.el8", "5.4.0", "5.6", "5.15.0-91-generic", "6.1-rc1"];
        assert_eq!(releases.map(|release| kernel(release).verdict), [Warn, Warn, Ok, Ok, Ok]);
    }
}
