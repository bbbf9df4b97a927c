//! Volumes of ConfigMaps and Secrets, updated as the kubelet updates them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// Replaces a volume's files in one step, by pointing its `..data` link at a new directory.
///
/// Each file's name is a link through `..data`. The old directory and its leftover links are removed afterwards.
pub fn update_volume(volume: &Path, files: &[(String, Vec<u8>)]) {
    let new_dir = format!("..{}", fastrand::u64(..));
    fs::create_dir(volume.join(&new_dir)).unwrap();
    for (name, content) in files {
        fs::write(volume.join(&new_dir).join(name), content).unwrap();
    }

    let old_dir = fs::read_link(volume.join("..data"));
    symlink(new_dir, volume.join("..data_tmp")).unwrap();
    fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
    for (name, _) in files {
        if !volume.join(name).is_symlink() {
            symlink(format!("..data/{name}"), volume.join(name)).unwrap();
        }
    }

    let Ok(old_dir) = old_dir else { return };
    for old_file in fs::read_dir(volume.join(&old_dir)).unwrap() {
        let link = volume.join(old_file.unwrap().file_name());
        if !link.exists() {
            fs::remove_file(link).unwrap();
        }
    }
    fs::remove_dir_all(volume.join(old_dir)).unwrap();
}

/// The files that a ConfigMap or a Secret puts in a volume, as names and contents.
pub fn files_of(source: &Value) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for (field, is_base64) in [("data", source["kind"] == "Secret"), ("binaryData", true)] {
        for (name, content) in source[field].as_object().into_iter().flatten() {
            let text = content.as_str().unwrap();
            files.push((name.clone(), if is_base64 { BASE64_STANDARD.decode(text).unwrap() } else { text.into() }));
        }
    }
    files
}
