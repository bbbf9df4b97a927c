//! Who holds rights.

use std::fmt;
use std::str::FromStr;

const ACCOUNT_PREFIX: &str = "system:serviceaccount:";

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
}

impl ServiceAccount {
    /// Those that the API server puts every service account in.
    pub(super) fn groups(&self) -> [String; 3] {
        let of_namespace = format!("system:serviceaccounts:{}", self.namespace);
        ["system:serviceaccounts".into(), of_namespace, "system:authenticated".into()]
    }
}

impl FromStr for ServiceAccount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_label = |label: &str| {
            let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
            label.starts_with(plain) && label.ends_with(plain) && label.chars().all(|c| plain(c) || c == '-')
        };
        match text.strip_prefix(ACCOUNT_PREFIX).unwrap_or(text).split_once(':') {
            Some((namespace, name))
                if namespace.len() <= 63
                    && name.len() <= 253
                    && is_label(namespace)
                    && name.split('.').all(is_label) =>
            {
                Ok(Self { namespace: namespace.into(), name: name.into() })
            }
            _ => Err("write the account's namespace and name in lower case, such as kreflex:host".into()),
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
        let account = Some(name).filter(|name| name.starts_with(ACCOUNT_PREFIX)).and_then(|name| name.parse().ok());
        account.map_or_else(|| Self::User(name.to_owned()), Self::Account)
    }

    /// A name for its roles that no other subject's are likely to have.
    pub fn role_name(&self) -> String {
        match self {
            Self::Account(ServiceAccount { namespace, name }) => format!("kreflex:{namespace}:{name}"),
            Self::User(name) => {
                format!("kreflex:{}", name.replace(|c: char| !c.is_ascii_alphanumeric() && !".:@".contains(c), "-"))
            }
        }
    }
}

/// The user name that the API server knows it by.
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
