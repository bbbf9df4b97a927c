//! The names that users choose, and Kubernetes' rules for names.

mod account;
mod instance;
mod shard;

pub use self::account::{RuleAccount, ServiceAccount};
pub use self::instance::{Instance, LABEL as INSTANCE_LABEL};
pub use self::shard::{LABEL as SHARD_LABEL, Shard};

/// The limit on a label's value, and on each part of a DNS name.
pub const MAX_LABEL_BYTES: usize = 63;
const MAX_SUBDOMAIN_BYTES: usize = 253;

/// Whether `name` is valid for a rule, whose name goes into field managers, labels and store keys.
pub fn is_name(name: &str) -> bool {
    name.len() <= MAX_LABEL_BYTES && is_word(name, is_lower_case_or_digit, "-.")
}

/// Returns the namespace of a Rule object, whose rule is called `NAMESPACE/NAME`, or `None` for a rule from a file.
pub fn tenant_of(rule: &str) -> Option<&str> {
    rule.split_once('/').map(|(namespace, _)| namespace)
}

/// Whether `name` is valid for a namespace.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= MAX_LABEL_BYTES && is_word(name, is_lower_case_or_digit, "-")
}

/// Whether `name` is valid for most kinds of object, such as a ConfigMap or a ServiceAccount.
pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= MAX_SUBDOMAIN_BYTES && name.split('.').all(|part| is_word(part, is_lower_case_or_digit, "-"))
}

pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || (value.len() <= MAX_LABEL_BYTES && is_dotted_name(value))
}

/// Whether `text` is valid for a field's path or the prefix of a label's key. The API server is stricter about
/// prefixes, but selectors are also parsed from the store, where a stricter check would make a saved watch unreadable.
pub fn is_dotted_name(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN_BYTES && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_lower_case_or_digit(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

/// Whether `text` starts and ends with a plain character, and has only those and `punctuation` between.
fn is_word(text: &str, is_plain: fn(char) -> bool, punctuation: &str) -> bool {
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || punctuation.contains(c))
}
