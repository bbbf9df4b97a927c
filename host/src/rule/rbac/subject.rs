//! RBAC subjects: the service accounts and users that permissions are granted to.

use std::fmt;
use std::str::FromStr;

use crate::model::names::{is_dns_label, is_dns_subdomain};

const ACCOUNT_PREFIX: &str = "system:serviceaccount:";

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
}

impl ServiceAccount {
    /// Returns the groups that the API server puts the account in.
    pub(super) fn groups(&self) -> Vec<String> {
        let of_namespace = format!("system:serviceaccounts:{}", self.namespace);
        vec!["system:serviceaccounts".into(), of_namespace, "system:authenticated".into()]
    }
}

impl FromStr for ServiceAccount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix(ACCOUNT_PREFIX).unwrap_or(text).split_once(':') {
            Some((namespace, name)) if is_dns_label(namespace) && is_dns_subdomain(name) => {
                Ok(Self { namespace: namespace.into(), name: name.into() })
            }
            _ => Err("write the account's namespace and name in lower case, such as kreflex:host"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Account(ServiceAccount),
    User(String),
}

impl Subject {
    pub(super) fn from_user_name(name: &str) -> Self {
        if name.starts_with(ACCOUNT_PREFIX)
            && let Ok(account) = name.parse()
        {
            return Self::Account(account);
        }
        Self::User(name.to_owned())
    }

    /// Returns a name for the subject's roles that is unlikely to clash with another subject's.
    pub fn role_name(&self) -> String {
        match self {
            Self::Account(ServiceAccount { namespace, name }) => format!("kreflex:{namespace}:{name}"),
            Self::User(name) => {
                format!("kreflex:{}", name.replace(|c: char| !c.is_ascii_alphanumeric() && !".:@".contains(c), "-"))
            }
        }
    }
}

/// Writes the subject's user name, as the API server knows it.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account(ServiceAccount { namespace, name }) => write!(f, "{ACCOUNT_PREFIX}{namespace}:{name}"),
            Self::User(name) => f.write_str(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_prefix_makes_a_user_a_service_account() {
        assert_eq!(Subject::from_user_name("system:serviceaccount:a:b.c"), Subject::Account("a:b.c".parse().unwrap()));
        assert_eq!(Subject::from_user_name("oidc:b"), Subject::User("oidc:b".into()));
    }

    #[test]
    fn a_role_name_is_one_path_segment() {
        let user = Subject::from_user_name("arn:aws:iam::1:role/a%b");
        assert_eq!(user.role_name(), "kreflex:arn:aws:iam::1:role-a-b");
    }
}
