//! Where an instance keeps its state, as `--state` names it.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::model::names::Instance;
use crate::store::nats::{self, Address, Nats, NatsError};

pub enum StateLocation {
    /// The state directory of a single host.
    Directory(PathBuf),
    /// The streams that replicas share.
    Nats(Box<NatsLocation>),
}

/// A NATS server, how to connect to it, and which instance's streams to use there.
#[derive(Clone)]
pub struct NatsLocation {
    address: Address,
    options: nats::Options,
    instance: Instance,
}

impl StateLocation {
    /// Parses the value of `--state`. Clap must not do this, because its errors would quote a password.
    pub fn parse(state: &Path, options: &nats::Options, instance: Instance) -> anyhow::Result<Self> {
        match state.to_str() {
            Some(url) if url.contains("://") => {
                Ok(Self::Nats(Box::new(NatsLocation { address: url.parse()?, options: options.clone(), instance })))
            }
            _ => Ok(Self::Directory(state.to_owned())),
        }
    }

    pub fn is_nats(&self) -> bool {
        matches!(self, Self::Nats(_))
    }
}

impl NatsLocation {
    pub async fn connect(&self) -> Result<Nats, NatsError> {
        Nats::connect(&self.address, &self.options, &self.instance).await
    }
}

impl fmt::Display for StateLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(directory) => directory.display().fmt(f),
            Self::Nats(location) => location.fmt(f),
        }
    }
}

impl fmt::Display for NatsLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
