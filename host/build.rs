//! Links the script engine, and sets `cfg(json_schema)`.
//!
//! Under that `cfg` the contract types derive their JSON Schemas. The Rust SDK compiles the same source files without
//! it, so that plugins do not depend on schemars.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, ensure};
use serde_json::Value;
use sha2::{Digest, Sha256};
use wasi_preview1_component_adapter_provider::WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER;
use wit_component::{Linker, StringEncoding};

const ENGINE_WIT: &str = "src/plugin/script/engine.wit";
const QUICKJS_CRATE: &str = "componentize-qjs";
const QUICKJS_FILE: &str = "prebuilt/runtime-sync.wasm";
const QUICKJS_SHA256: &str = "25703f010b80efb806f9c35daf9ee6524ad60320c9781b0bae4e234264f8dac5";
/// Names a copy of that file, for a build that cannot run `cargo metadata`.
const QUICKJS_VARIABLE: &str = "KREFLEX_QUICKJS_WASM";

fn main() -> anyhow::Result<()> {
    println!("cargo::rustc-cfg=json_schema");
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed={ENGINE_WIT}");
    println!("cargo::rerun-if-env-changed={QUICKJS_VARIABLE}");
    let quickjs = read_quickjs().with_context(|| {
        format!("cannot get QuickJS; set {QUICKJS_VARIABLE} to {QUICKJS_FILE} of the crate {QUICKJS_CRATE}")
    })?;
    let engine = link(&quickjs)?;
    println!("cargo::rustc-env=SCRIPT_ENGINE_SHA256={}", hex::encode(Sha256::digest(&engine)));
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("script-engine.wasm"), engine)?)
}

fn read_quickjs() -> anyhow::Result<Vec<u8>> {
    let path = match env::var_os(QUICKJS_VARIABLE) {
        Some(path) => PathBuf::from(path),
        None => manifest_of(QUICKJS_CRATE)?.with_file_name(QUICKJS_FILE),
    };
    let wasm = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(hex::encode(Sha256::digest(&wasm)) == QUICKJS_SHA256, "{} has another SHA-256", path.display());
    Ok(wasm)
}

/// Cargo downloads the crate for this, though it never builds it.
fn manifest_of(name: &str) -> anyhow::Result<PathBuf> {
    let output = Command::new(env::var("CARGO")?).args(["metadata", "--locked", "--format-version=1"]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let package = metadata["packages"].as_array().into_iter().flatten().find(|package| package["name"] == name);
    Ok(package.and_then(|package| package["manifest_path"].as_str()).context("Cargo does not list the crate")?.into())
}

/// Makes a component of QuickJS and the glue for the engine's world.
fn link(quickjs: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut wit = wit_parser::Resolve::default();
    let package = wit.push_file(ENGINE_WIT)?;
    let world = wit.select_world(&[package], None)?;
    let mut glue = wit_dylib::create(&wit, world, None);
    wit_component::embed_component_metadata(&mut glue, &wit, world, StringEncoding::UTF8)?;
    let mut linker = Linker::default();
    linker.library("componentize_qjs_runtime.wasm", quickjs, false)?;
    linker.library("wit-dylib.wasm", &glue, false)?;
    linker.encoder().adapter("wasi_snapshot_preview1", WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?;
    linker.encode()
}
