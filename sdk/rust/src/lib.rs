//! Write kreflex plugins in Rust.
//!
//! A plugin is a `cdylib` with a function `filter`, a function `trigger` or both, named in
//! [`export!`]. Each takes an [`Event`] with object and config types of your choosing.
//!
//! ```
//! use kreflex_sdk::prelude::*;
//!
//! #[derive(serde::Deserialize)]
//! struct Config {
//!     pods: u32,
//! }
//!
//! fn trigger(event: Event<Value, Config>) -> Result<Apply> {
//!     Ok(Apply::new(json!({
//!         "apiVersion": "v1",
//!         "kind": "ResourceQuota",
//!         "metadata": {"name": "default", "namespace": event.name()},
//!         "spec": {"hard": {"pods": event.config.pods}},
//!     })))
//! }
//!
//! export!(trigger);
//! ```
//!
//! Build it for `wasm32-unknown-unknown` or `wasm32-wasip2`. Its unit tests run natively, on the
//! `testing` module.

#[cfg(target_arch = "wasm32")]
mod abi;
mod actions;
mod call;
#[cfg(target_env = "p2")]
mod component_type;
mod contract;
mod decode;
mod export;
mod log;
mod object;
mod outcome;
pub mod query;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
#[cfg(feature = "k8s-openapi")]
mod typed;

#[cfg(target_arch = "wasm32")]
use abi as host;
#[cfg(not(target_arch = "wasm32"))]
use testing::current as host;

pub use anyhow::{self, Error, Result};
pub use contract::*;
pub use log::log;
pub use object::{Metadata, PartialObject};
pub use serde_json::{self, Value, json};

/// Everything that a typical plugin uses.
pub mod prelude {
    pub use anyhow::{Context as _, anyhow, bail, ensure};

    pub use crate::contract::*;
    pub use crate::{Metadata, PartialObject, Result, Value, json, query};
    pub use crate::{debug, error, export, info, warn};
}

/// What [`export!`] expands to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    #[cfg(target_arch = "wasm32")]
    pub use crate::abi::{Returned, free_returned, serve_filter, serve_trigger};
    pub use crate::call::{filter, trigger};
    #[cfg(target_env = "p2")]
    pub use crate::component_type::{FILTER_WORLD, TRIGGER_WORLD};
}
