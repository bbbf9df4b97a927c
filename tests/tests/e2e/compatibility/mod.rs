//! The host gives the answers that Kubernetes gives, and works wherever kubectl does.

mod api_server;
mod endpoints;
mod kubeconfigs;
mod recordings;
