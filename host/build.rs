//! Sets `cfg(json_schema)`, under which the contract types derive their JSON Schemas.
//!
//! The Rust SDK compiles the same source files without it, so that plugins do not depend on schemars.

fn main() {
    println!("cargo::rustc-cfg=json_schema");
    println!("cargo::rerun-if-changed=build.rs");
}
