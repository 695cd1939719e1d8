//! Picks a quota that suits the memory that the process may use.

use std::{fs, path::Path};

use crate::limits::{BASE_MEMORY_BYTES, DEFAULT_QUOTA_BYTES, MEMORY_PER_QUOTA_BYTE};

/// Returns the quota for a member that is given none, and the memory limit if that is what decided it.
pub(crate) fn default_quota() -> (u64, Option<u64>) {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    match memory_limit(&cgroups, Path::new("/sys/fs/cgroup")) {
        Some(limit) if quota_for(limit) < DEFAULT_QUOTA_BYTES => (quota_for(limit), Some(limit)),
        _ => (DEFAULT_QUOTA_BYTES, None),
    }
}

/// Under a small limit, the base is taken to be three quarters of it. Most of that is needed only under a flood.
fn quota_for(limit_bytes: u64) -> u64 {
    (limit_bytes - BASE_MEMORY_BYTES.min(limit_bytes / 4 * 3)) / MEMORY_PER_QUOTA_BYTE
}

/// Returns the lowest memory limit of the process's control group and of those above it. `cgroups` is the text of
/// `/proc/self/cgroup`. In a container, `root` is the container's own group, and the longer paths do not exist.
fn memory_limit(cgroups: &str, root: &Path) -> Option<u64> {
    let limits_in = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| {
            fs::read_to_string(mount.join(group).join(file))
                .ok()?
                .trim()
                .parse::<u64>()
                .ok()
        };
        Path::new(path.trim_start_matches('/'))
            .ancestors()
            .filter_map(read)
            .min()
    };
    cgroups.lines().filter_map(limits_in).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quota_follows_the_limit() {
        assert_eq!(
            [256, 1024, 2048, 5120].map(|mib: u64| quota_for(mib << 20) >> 20),
            [16, 64, 256, 1024]
        );
    }

    #[test]
    fn the_lowest_limit_above_the_process_counts_in_either_version_of_cgroups() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("slice/memory.max", "700\n"),
            ("slice/unit/memory.max", "max\n"),
            ("other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "900\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let limit = |cgroups| memory_limit(cgroups, root.path());
        assert_eq!(limit("0::/slice/unit\n"), Some(700));
        assert_eq!(limit("5:cpu:/other\n4:memory:/docker/abc\n0::/\n"), Some(900));
        assert_eq!([limit("0::/\n"), limit("")], [None, None]);
    }
}
