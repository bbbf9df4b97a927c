//! Finds the memory limit of the process's cgroup.

use std::fs;
use std::path::Path;

/// Version 1 states "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 60;

pub fn limit() -> Option<usize> {
    lowest_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))?.try_into().ok()
}

/// A parent's limit holds too. In a container, the process's own cgroup is mounted at `root`, whatever its path.
fn lowest_limit(memberships: &str, root: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in memberships.lines() {
        let (mount, file, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("", "memory.max", path),
            [_, "memory", path] => ("memory", "memory.limit_in_bytes", path),
            _ => continue,
        };
        for cgroup in Path::new(path.trim_start_matches('/')).ancestors() {
            let text = fs::read_to_string(root.join(mount).join(cgroup).join(file)).unwrap_or_default();
            limits.extend(text.trim().parse::<u64>());
        }
    }
    limits.into_iter().min().filter(|limit| *limit < UNLIMITED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_to_the_root_counts() {
        let limit = |memberships, files: &[(&str, &str)]| {
            let root = tempfile::tempdir().unwrap();
            for (path, text) in files {
                fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
                fs::write(root.path().join(path), text).unwrap();
            }
            lowest_limit(memberships, root.path())
        };
        assert_eq!(limit("0::/\n", &[("memory.max", "1024\n")]), Some(1024));
        assert_eq!(limit("0::/a/b\n", &[("a/memory.max", "7\n"), ("a/b/memory.max", "max\n")]), Some(7));
        assert_eq!(limit("0::/\n", &[("memory.max", "max\n")]), None);
        assert_eq!(limit("4:memory:/pod/x\n1:cpu:/\n", &[("memory/memory.limit_in_bytes", "9\n")]), Some(9));
        assert_eq!(limit("4:memory:/\n", &[("memory/memory.limit_in_bytes", "9223372036854771712\n")]), None);
    }
}
