//! RBAC subjects: the service accounts and users that permissions are granted to.

use std::fmt;

use crate::model::names::ServiceAccount;

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Account(ServiceAccount),
    User(String),
}

impl Subject {
    pub(super) fn from_user_name(name: &str) -> Self {
        if name.starts_with(ServiceAccount::USER_PREFIX)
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
            Self::Account(account) => account.fmt(f),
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
