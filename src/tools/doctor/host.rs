//! The kernel, and what it allows this process.

use super::Finding;
use crate::base::config::{BrokerConfig, IoBackend};
use crate::base::metrics::units::Many;
use crate::broker::server::Resources;
use crate::broker::shard::ring_remedy;
use crate::disk::{Blocking, Uring};

/// The first with every ring operation that the broker uses.
const RING_KERNEL: (u32, u32) = (5, 6);
const AMPLE_DESCRIPTORS: usize = 16_384;
const AMPLE_MEMORY_EACH: usize = 64 << 20;

pub fn examine(config: &BrokerConfig) -> Vec<Finding> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut findings = vec![kernel(&release), ring(config.io_backend)];
    match Resources::decide(config) {
        Ok(it) => findings.extend([cpus(&it), memory(&it), descriptors(&it)]),
        Err(error) => findings.push(Finding::ok("settings", error).fail("Edit the settings")),
    }
    findings
}

fn kernel(release: &str) -> Finding {
    let finding = Finding::ok("kernel", format!("Linux {release}"));
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|it| it.parse().unwrap_or(0));
    match (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < RING_KERNEL {
        true => finding.warn("Upgrade to Linux 5.6 or later, for io_uring"),
        false => finding,
    }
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
    let finding =
        Finding::ok("cpus", format!("{usable_cpus} usable; {}, {pinning}", Many(*shards, "shard")));
    if shards > usable_cpus {
        finding.warn(format!(
            "Lower --shards to {usable_cpus}: shards that share a CPU delay each other"
        ))
    } else if cpus.is_none() {
        finding.warn("Give it whole CPUs with a cpuset, or name some in sapwood.cpus")
    } else {
        finding
    }
}

fn memory(Resources { memory_each, .. }: &Resources) -> Finding {
    let finding = Finding::ok("memory", format!("{} MiB for each shard", memory_each >> 20));
    match *memory_each < AMPLE_MEMORY_EACH {
        true => finding.warn("Raise sapwood.memory.bytes or the cgroup's limit, or lower --shards"),
        false => finding,
    }
}

fn descriptors(Resources { descriptor_limit, connections, .. }: &Resources) -> Finding {
    let found = format!("limit {descriptor_limit}, which leaves {connections} for connections");
    match *descriptor_limit < AMPLE_DESCRIPTORS {
        true => Finding::ok("descriptors", found).warn(
            "Raise the hard limit to 100000: ulimit -Hn, LimitNOFILE in systemd, or --ulimit nofile",
        ),
        false => Finding::ok("descriptors", found),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::doctor::Verdict::{Ok, Warn};

    #[test]
    fn kernel_versions_are_compared_as_numbers() {
        let releases = ["4.18.0-553.el8", "5.4.0", "5.6", "5.15.0-91-generic", "6.1-rc1"];
        assert_eq!(releases.map(|it| kernel(it).verdict), [Warn, Warn, Ok, Ok, Ok]);
    }
}
