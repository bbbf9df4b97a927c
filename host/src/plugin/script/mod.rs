//! Scripts: JavaScript plugins that need no build.
//!
//! QuickJS, compiled to wasm, runs in the sandbox like any component. `build.rs` links it, and it is compiled once for
//! all scripts. A [`Script`] is an entry module with all that it imports, which is fixed when the rule loads.

mod bundle;
mod instance;
mod modules;

pub use self::bundle::{Position, Script, is_script};
pub(super) use self::instance::{ENGINE_SHA256, ENGINE_WASM, Engine, Instance, Session};
