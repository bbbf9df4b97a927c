//! Service accounts: those that hosts run as, and those that rules act as.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{is_dns_label, is_dns_subdomain};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
}

impl ServiceAccount {
    pub const USER_PREFIX: &str = "system:serviceaccount:";

    /// Returns the groups that the API server puts the account in.
    pub fn groups(&self) -> Vec<String> {
        let of_namespace = format!("system:serviceaccounts:{}", self.namespace);
        vec!["system:serviceaccounts".into(), of_namespace, "system:authenticated".into()]
    }
}

impl FromStr for ServiceAccount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix(Self::USER_PREFIX).unwrap_or(text).split_once(':') {
            Some((namespace, name)) if is_dns_label(namespace) && is_dns_subdomain(name) => {
                Ok(Self { namespace: namespace.into(), name: name.into() })
            }
            _ => Err("write the account's namespace and name in lower case, such as kreflex:host"),
        }
    }
}

/// Writes the account's user name, as the API server knows it.
impl fmt::Display for ServiceAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}:{}", Self::USER_PREFIX, self.namespace, self.name)
    }
}

/// The service account that a rule acts as. This type is **stored**.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RuleAccount {
    /// `None` for the host's own, which is not known when a file is read.
    pub namespace: Option<String>,
    pub name: String,
}

impl RuleAccount {
    /// The account of a Rule object that names none.
    pub const DEFAULT_NAME: &str = "kreflex-rules";

    pub fn default_of(tenant: &str) -> Self {
        Self { namespace: Some(tenant.to_owned()), name: Self::DEFAULT_NAME.to_owned() }
    }

    pub fn resolve(&self, host_namespace: &str) -> ServiceAccount {
        let namespace = self.namespace.as_deref().unwrap_or(host_namespace).to_owned();
        ServiceAccount { namespace, name: self.name.clone() }
    }
}
