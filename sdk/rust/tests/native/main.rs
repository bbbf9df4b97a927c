//! The SDK as a plugin's author uses it, run natively.

mod actions;
mod calls;
mod decoding;
mod queries;
#[cfg(feature = "k8s-openapi")]
mod typed;
