//! The store's key layout. Changing a key or a record's shape takes a new format version and a migration. A new
//! prefix, or a new field with a default, takes no migration.
//!
//! Records are JSON, followed in some cases by objects as text. Source names contain no `/`, and that of
//! a rule is escaped.

use std::borrow::Cow;

use crate::util::digest;

/// The identity of the cluster that the state belongs to.
pub const CLUSTER: &str = "meta/cluster";
/// The secret key for digests of Secret values.
pub const REDACTION: &str = "meta/redaction";
/// The format version that every record has reached. A store of format 1 has no such record.
pub const FORMAT: &str = "meta/format";
/// Never present, so deleting this key makes a commit that changes nothing.
pub const NO_OP: &str = "meta/nothing";
/// Present while an import is in progress.
pub const IMPORTING: &str = "meta/importing";

/// Each informer's cursor.
pub const INFORMERS: &str = "feed/";
/// Each informer's last known objects.
pub const OBJECTS: &str = "object/";
/// Prefixes whose records are being deleted in the background.
pub const TRASH: &str = "trash/";

/// Declares each prefix as a constant, and lists them all in `PER_RULE_PREFIXES` for [`rule_of`].
macro_rules! per_rule_prefixes {
    ($($(#[$doc:meta])* $visibility:vis const $name:ident = $prefix:literal;)+) => {
        $($(#[$doc])* $visibility const $name: &str = $prefix;)+
        const PER_RULE_PREFIXES: &[&str] = &[$($name),+];
    };
}

// Every prefix that is followed by a rule's name belongs here, so that an import can assign its records to a shard.
per_rule_prefixes! {
    /// Where each rule was last loaded from.
    pub const RULES = "rule/";
    /// Each source's options and the kind that they resolved to.
    pub const SOURCES = "source/";
    pub const SUBSCRIPTIONS = "subscription/";
    const ACCOUNTS = "account/";
    const HANDOVERS = "handover/";
    const TRIGGERS = "triggers/";
    pub(super) const JOURNALS = "journal/";
    pub(super) const PROGRESS = "progress/";
    const OUTCOMES = "result/";
    /// Events that the host has given up on.
    pub const DEAD_LETTERS = "dead/";
    /// Values that rules have set with `setState` or `saveAs`.
    pub const RULE_STATE = "state/";
    pub const RULE_META = "tie/";
    /// The objects that rules have added their finalizers to.
    pub const FINALIZERS = "held/";
    pub(super) const INVENTORIES = "owned/";
    /// The inventories' index by child.
    pub const CHILDREN = "child/";
    const PARENTS = "parent/";
}

/// Whether the loss of this record costs no more than one event.
pub fn is_of_one_event(key: &str) -> bool {
    [JOURNALS, PROGRESS, OUTCOMES, DEAD_LETTERS].iter().any(|prefix| key.starts_with(prefix))
}

/// A rule's name as a part of a key. No rule has a `_`.
fn escape(rule: &str) -> Cow<'_, str> {
    if rule.contains('/') { rule.replace('/', "_").into() } else { rule.into() }
}

pub fn unescape(rule: &str) -> Cow<'_, str> {
    if rule.contains('_') { rule.replace('_', "/").into() } else { rule.into() }
}

pub fn rule(rule: &str) -> String {
    format!("{RULES}{}", escape(rule))
}

/// The account that a rule last acted as. The record lasts as long as the rule or its finalizers.
pub fn account(rule: &str) -> String {
    format!("{ACCOUNTS}{}", escape(rule))
}

pub fn source(rule: &str, source: &str) -> String {
    format!("{SOURCES}{}/{source}", escape(rule))
}

pub fn subscriptions(rule: &str) -> String {
    format!("{SUBSCRIPTIONS}{}/", escape(rule))
}

/// The progress of one source with one informer.
pub fn subscription(rule: &str, source: &str, informer: &str) -> String {
    format!("{SUBSCRIPTIONS}{}/{source}/{informer}", escape(rule))
}

/// The prefix of the objects as a rule's source last knew them: through other informers or selectors, or before it fell
/// back to net changes.
pub fn handover(rule: &str, id: &str) -> String {
    format!("{}{id}/", handovers(rule))
}

pub fn handovers(rule: &str) -> String {
    format!("{HANDOVERS}{}/", escape(rule))
}

/// The identities of a rule's triggers. The record lasts as long as the rule, its dead letters or its inventories.
pub fn triggers(rule: &str) -> String {
    format!("{TRIGGERS}{}", escape(rule))
}

/// An informer's cursor.
pub fn informer(informer: &str) -> String {
    [INFORMERS, informer].concat()
}

/// The prefix of an informer's last known objects. A generation is never used twice.
pub fn objects(generation: &str) -> String {
    object(generation, "")
}

/// One last known object. `object_key` is `namespace/name`.
pub fn object(generation: &str, object_key: &str) -> String {
    [OBJECTS, generation, "/", object_key].concat()
}

/// The prefix of a rule's journal entries, which sort in order of arrival.
pub fn journal(rule: &str) -> String {
    format!("{JOURNALS}{}/", escape(rule))
}

/// The delivery progress of a journal entry.
pub fn progress(rule: &str, number: u64) -> String {
    format!("{PROGRESS}{}/{number:016x}", escape(rule))
}

/// The outcome that a journal entry's current trigger returned.
pub fn outcome(rule: &str, number: u64) -> String {
    format!("{OUTCOMES}{}/{number:016x}", escape(rule))
}

/// The prefixes of a rule's pending events and dead letters.
pub fn events(rule: &str) -> [String; 4] {
    [JOURNALS, PROGRESS, OUTCOMES, DEAD_LETTERS].map(|prefix| format!("{prefix}{}/", escape(rule)))
}

pub fn dead_letter(rule: &str, id: &str) -> String {
    format!("{DEAD_LETTERS}{}/{id}", escape(rule))
}

pub fn rule_state(rule: &str, key: &str) -> String {
    format!("{RULE_STATE}{}/{key}", escape(rule))
}

/// The name under which the ids of a rule's webhook calls are kept as rule state. No rule can have it, so they are out
/// of any plugin's reach.
pub fn webhook_ids_of(rule: &str) -> String {
    format!("{rule}:deliveries")
}

/// A rule's other records, which are deleted with the rule. `rest` starts with `timer/` or `share/` for a requeue, `read/` or
/// `reader/` for a dependency, `view/` for a read cache, `schedule/` for a schedule or `claim/` for a `create`, or is
/// `version` for the version that last ran, `tied` for a rule that needs cleanups, or `rekeyed`.
/// `pipeline::waiting` has the rest.
pub fn rule_meta(rule: &str, rest: &str) -> String {
    format!("{RULE_META}{}/{rest}", escape(rule))
}

/// An object that may have the rule's finalizer. The record outlives the rule, until the finalizer is removed.
pub fn finalizer(rule: &str, uid: &str) -> String {
    format!("{FINALIZERS}{}/{uid}", escape(rule))
}

/// An object that has the rule's finalizer and that no watch selects any more.
pub fn followed(rule: &str, uid: &str) -> String {
    rule_meta(rule, &format!("followed/{uid}"))
}

/// An object whose finalizer was removed while the rule was away, and is added again if the rule comes back.
pub fn released(rule: &str, uid: &str) -> String {
    rule_meta(rule, &format!("released/{uid}"))
}

/// The prefix of one parent's inventories, each under a digest of its trigger and set. Like the children that they
/// list, inventories outlive the rule.
pub fn inventories(rule: &str, parent: &str) -> String {
    format!("{INVENTORIES}{}/{parent}/", escape(rule))
}

/// An empty record, which says that an inventory of `parent` lists `child`.
pub fn child(rule: &str, child: &str, parent: &str) -> String {
    format!("{}{}/{parent}", children(rule), digest::id(&[child]))
}

pub fn children(rule: &str) -> String {
    format!("{CHILDREN}{}/", escape(rule))
}

/// What is needed to look up an object that has inventories.
pub fn parent(rule: &str, uid: &str) -> String {
    format!("{PARENTS}{}/{uid}", escape(rule))
}

pub fn trash(prefix: &str) -> String {
    format!("{TRASH}{prefix}")
}

/// Returns the rule that a record belongs to, or `None` for a record that rules share.
pub fn rule_of(key: &str) -> Option<Cow<'_, str>> {
    let rest = PER_RULE_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix))?;
    // The `:` is that of `webhook_ids_of`.
    rest.split(['/', ':']).next().map(unescape)
}

/// Returns the informer that a subscription's or a read cache's record refers to.
pub fn informer_of(key: &str) -> Option<&str> {
    let parts = |prefix| key.strip_prefix(prefix).map(|rest| rest.split('/').collect::<Vec<_>>());
    if let Some(&[_rule, _source, informer]) = parts(SUBSCRIPTIONS).as_deref() {
        return Some(informer);
    }
    if let Some(&[_rule, "view", informer]) = parts(RULE_META).as_deref() {
        return Some(informer);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn per_rule_keys_keep_their_stored_form_and_name_their_rule() {
        for (key, stored) in [
            (rule("r"), "rule/r"),
            (source("r", "s"), "source/r/s"),
            (subscription("r", "s", "i"), "subscription/r/s/i"),
            (journal("r"), "journal/r/"),
            (progress("r", 10), "progress/r/000000000000000a"),
            (outcome("r", 10), "result/r/000000000000000a"),
            (dead_letter("r", "d"), "dead/r/d"),
            (rule_state("r", "k"), "state/r/k"),
            (rule_state("r:deliveries", "k"), "state/r:deliveries/k"),
            (rule_meta("r", "version"), "tie/r/version"),
            (finalizer("r", "u"), "held/r/u"),
            (inventories("r", "p"), "owned/r/p/"),
            (parent("r", "u"), "parent/r/u"),
            (triggers("r"), "triggers/r"),
            (handover("r", "h"), "handover/r/h/"),
            (children("r"), "child/r/"),
        ] {
            assert_eq!(key, stored);
            assert_eq!(rule_of(&key).as_deref(), Some("r"), "{key}");
        }
        assert_eq!(rule_state(&webhook_ids_of("team/r"), "k"), "state/team_r:deliveries/k");
        assert_eq!(rule_of(&dead_letter("team/r", "d")).as_deref(), Some("team/r"));
    }

    #[test]
    fn shared_keys_name_no_rule() {
        for key in [CLUSTER.to_owned(), informer("i"), object("g", "ns/name"), trash(&journal("r"))] {
            assert_eq!(rule_of(&key), None, "{key}");
        }
    }

    #[test]
    fn only_subscriptions_and_read_caches_name_an_informer() {
        assert_eq!(informer_of(&subscription("r", "s", "i")), Some("i"));
        assert_eq!(informer_of(&rule_meta("r", "view/i")), Some("i"));
        assert_eq!(informer_of(&rule_meta("r", "timer/i")), None);
        assert_eq!(informer_of(&rule_state("r", "view/i")), None);
    }
}
