//! The cores and memory that this process may use.

use std::fs;
use std::path::Path;
use std::thread;

use rustix::thread::{CpuSet, sched_setaffinity};

/// For a host that does not show its memory.
const ASSUMED_MEMORY_BYTES: u64 = 16 << 30;

/// Respects the affinity, and the quotas of both versions of cgroups.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// One rank's part of the cores.
pub fn cores_for_one_of(ranks: usize) -> usize {
    part_of_cores(cores(), job_cores(), ranks)
}

/// srun and mpirun may have bound the rank to its part already, which must not be divided again.
fn part_of_cores(own_cores: usize, job_cores: usize, ranks: usize) -> usize {
    job_cores.div_ceil(ranks).min(own_cores)
}

/// The cores that the cgroup allows, whatever this process is bound to.
fn job_cores() -> usize {
    // Affinity belongs to a thread, and the kernel cuts a request for all cores down to the cgroup's.
    let count_unbound = || {
        let mut all = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|core| all.set(core));
        sched_setaffinity(None, &all).ok();
        cores()
    };
    thread::Builder::new().spawn(count_unbound).ok().and_then(|counter| counter.join().ok()).unwrap_or_else(cores)
}

/// The host's memory, or the cgroup's limit if that is lower: slots are charged to the daemon.
pub fn memory_bytes() -> u64 {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    // Its first line is `MemTotal: N kB`.
    let host_kib = read("/proc/meminfo").split_whitespace().nth(1).and_then(|total| total.parse::<u64>().ok());
    let host_bytes = host_kib.map_or(ASSUMED_MEMORY_BYTES, |kib| kib << 10);
    cgroup_limit_bytes(&read("/proc/self/cgroup"), Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX).min(host_bytes)
}

/// Each line of `memberships` is `ID:CONTROLLERS:PATH`, with no controllers for version 2.
fn cgroup_limit_bytes(memberships: &str, mounts: &Path) -> Option<u64> {
    let lowest_limit = |membership: &str| {
        let (controllers, group) = membership.split_once(':')?.1.split_once(":/")?;
        let file = match controllers {
            "" => "memory.max",
            _ if controllers.split(',').any(|name| name == "memory") => "memory.limit_in_bytes",
            _ => return None,
        };
        // A container may have its own group mounted as the root, so a group that is not there does not end the search.
        let limit_of = |group| fs::read_to_string(mounts.join(controllers).join(group).join(file)).ok();
        Path::new(group).ancestors().filter_map(|group| limit_of(group)?.trim().parse::<u64>().ok()).min()
    };
    memberships.lines().filter_map(lowest_limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_bytes(memberships: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mounts = tempfile::tempdir().unwrap();
        for (name, limit) in files {
            let path = mounts.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{limit}\n")).unwrap();
        }
        cgroup_limit_bytes(memberships, mounts.path())
    }

    #[test]
    fn the_lowest_limit_above_the_process_holds_in_both_versions_of_cgroups() {
        let version_2 = [("job/task/memory.max", "max"), ("job/memory.max", "700"), ("other/memory.max", "1")];
        assert_eq!(limit_bytes("0::/job/task\n", &version_2), Some(700));
        assert_eq!(limit_bytes("0::/\n", &version_2), None);

        let version_1 = [
            ("memory/job/task/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/job/memory.limit_in_bytes", "500"),
            ("memory/other/memory.limit_in_bytes", "1"),
        ];
        assert_eq!(limit_bytes("5:cpu,cpuacct:/other\n4:memory:/job/task\n0::/\n", &version_1), Some(500));
    }

    #[test]
    fn a_container_finds_its_limit_at_the_root() {
        assert_eq!(limit_bytes("4:memory:/docker/1f\n", &[("memory/memory.limit_in_bytes", "300")]), Some(300));
    }

    #[test]
    fn cores_are_divided_once_whether_or_not_the_launcher_binds_ranks() {
        assert_eq!(part_of_cores(64, 64, 8), 8, "not bound");
        assert_eq!(part_of_cores(32, 64, 8), 8, "bound to a socket");
        assert_eq!(part_of_cores(8, 64, 8), 8, "bound to its part");
        assert_eq!(part_of_cores(4, 64, 8), 4, "bound to less");
        assert_eq!(part_of_cores(2, 2, 8), 1, "more ranks than cores");
    }

    #[test]
    fn a_bound_thread_counts_the_jobs_cores_and_stays_bound() {
        let unbound_cores = job_cores();
        let bound = thread::spawn(|| {
            let mut one = CpuSet::new();
            one.set(rustix::thread::sched_getcpu());
            sched_setaffinity(None, &one).unwrap();
            (job_cores(), cores())
        });
        assert_eq!(bound.join().unwrap(), (unbound_cores, 1));
    }
}
