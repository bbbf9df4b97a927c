//! Tests that imports run one way through the layers that `lib.rs` lists.

use std::fs;
use std::path::{Path, PathBuf};

fn source_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The lines of the picture in `lib.rs`, one for each layer.
fn picture() -> Vec<&'static str> {
    let lines = include_str!("lib.rs").lines().filter_map(|line| line.strip_prefix("//! "));
    lines.skip_while(|line| *line != "```text").skip(1).take_while(|line| *line != "```").collect()
}

fn layers() -> Vec<&'static str> {
    picture().iter().filter_map(|line| line.split(' ').next()).collect()
}

/// Leaves out links, which lead into the SDKs.
fn rust_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_symlink() {
            continue;
        }
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

#[test]
fn a_layer_imports_only_from_those_above_it() {
    let layers = layers();
    for (depth, layer) in layers.iter().enumerate() {
        let root = source_directory().join(layer);
        for file in rust_files(&root) {
            let code = fs::read_to_string(&file).unwrap();
            // A grouped import, `crate::{a, b}`, has no name here and so is refused too.
            for path in code.split("crate::").skip(1) {
                let used = path.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap();
                assert!(layers[..=depth].contains(&used), "{} must not import crate::{used}", file.display());
            }
            let climbs_out =
                code.contains("super::super") || (file == root.join("mod.rs") && code.contains("\nuse super::"));
            assert!(!climbs_out, "{} must import from other directories with `crate::`", file.display());
        }
    }
}

#[test]
fn every_directory_is_a_layer() {
    let entries = fs::read_dir(source_directory()).unwrap().map(|entry| entry.unwrap().path());
    let mut directories: Vec<_> =
        entries.filter(|path| path.is_dir()).map(|path| path.file_name().unwrap().to_owned()).collect();
    let mut layers = layers();
    directories.sort();
    layers.sort();
    assert_eq!(directories, layers);
}

#[test]
fn the_architecture_page_shows_the_same_picture() {
    let page = fs::read_to_string(source_directory().join("../../docs/architecture.md")).unwrap();
    assert!(page.contains(&picture().join("\n")));
}
