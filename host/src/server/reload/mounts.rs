//! Refuses rules that are mounted with `subPath`. The kubelet never updates those, so a removed rule would run on.

use std::path::{Path, PathBuf};

use crate::plugin::has_plugin_extension;
use crate::rule::is_rule_file;

pub fn refuse_sub_paths(rules: &Path) -> anyhow::Result<()> {
    let (Ok(table), Ok(rules)) = (std::fs::read("/proc/self/mountinfo"), rules.canonicalize()) else { return Ok(()) };
    // The table has paths as raw bytes, and an unrelated mount's path need not be UTF-8.
    for mount in sub_paths(&String::from_utf8_lossy(&table), &rules) {
        anyhow::ensure!(
            !(mount.is_dir() || mount == rules || is_rule_file(&mount) || has_plugin_extension(&mount)),
            "{} is mounted with subPath, so changes to it would never arrive; mount the whole volume, or use --configmaps",
            mount.display()
        );
    }
    Ok(())
}

/// Returns the `subPath` mount points that overlap `rules`.
///
/// The kubelet keeps each version of a volume in a directory such as `..2026_01_02_03_04_05.678`. A whole
/// volume is mounted from above that directory, and a `subPath` from within it.
fn sub_paths(mount_table: &str, rules: &Path) -> Vec<PathBuf> {
    let is_version =
        |name: &str| name.strip_prefix("..").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let mount_points = mount_table.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(3);
        let (source, mount_point) = (fields.next()?, fields.next()?);
        source.split('/').any(is_version).then(|| PathBuf::from(mount_point.replace("\\040", " ")))
    });
    mount_points.filter(|mount_point| mount_point.starts_with(rules) || rules.starts_with(mount_point)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sub_paths_that_contain_rules_are_found() {
        let volumes = "/var/lib/kubelet/pods/1/volumes/kubernetes.io~configmap";
        let table = format!(
            "1 0 0:1 / / rw - overlay overlay rw\n\
             2 1 8:1 {volumes}/a /my\\040rules/whole ro - ext4 /dev/sda1 rw\n\
             3 1 8:1 {volumes}/b/..2026_01_02_03_04_05.678/r.yaml//deleted /my\\040rules/r.yaml ro - ext4 /dev/sda1 rw\n\
             4 1 0:9 /..2026_01_02_03_04_05.678/sub /my\\040rules/projected ro - tmpfs tmpfs rw\n\
             5 1 8:1 {volumes}/c/..2026_01_02_03_04_05.678/ca.pem /etc/ca.pem ro - ext4 /dev/sda1 rw\n\
             short line\n"
        );
        assert_eq!(
            sub_paths(&table, Path::new("/my rules")),
            ["/my rules/r.yaml", "/my rules/projected"].map(Path::new)
        );
        assert_eq!(sub_paths(&table, Path::new("/my rules/projected/team")), [Path::new("/my rules/projected")]);
        assert!(sub_paths(&table, Path::new("/my rules/whole")).is_empty());
    }
}
