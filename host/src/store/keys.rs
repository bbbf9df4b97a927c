//! The store's layout. Changing a key or a record's shape takes a new format version and a migration.
//!
//! Records are JSON, except where objects follow as text. Names of rules and sources hold no `/`.

/// The cluster that the state belongs to.
pub const CLUSTER: &str = "meta/cluster";
/// The key for digests of Secret values.
pub const REDACTION: &str = "meta/redaction";
/// Never present, so deleting it makes a commit that changes nothing.
pub const NOTHING: &str = "meta/nothing";
/// Present while an import is under way.
pub const IMPORTING: &str = "meta/importing";

/// Each watch's cursor.
pub const INFORMERS: &str = "feed/";
/// Each watch's last known objects.
pub const OBJECTS: &str = "object/";
/// Where each rule was last loaded from.
pub const RULES: &str = "rule/";
/// Each source's options and the kind that they resolved to.
pub const SOURCES: &str = "source/";
/// Events that ran out of tries.
pub const DEAD_LETTERS: &str = "dead/";
/// Values that rules have set.
pub const RULE_STATE: &str = "state/";
/// Prefixes whose records are no longer wanted, and are being deleted.
pub const TRASH: &str = "trash/";
/// The objects that rules hold with their finalizers.
pub const FINALIZERS: &str = "held/";

pub fn rule(rule: &str) -> String {
    format!("{RULES}{rule}")
}

pub fn source(rule: &str, source: &str) -> String {
    format!("{SOURCES}{rule}/{source}")
}

/// How far one source has got with one watch.
pub fn subscription(rule: &str, source: &str, feed: &str) -> String {
    format!("subscription/{rule}/{source}/{feed}")
}

/// A watch's cursor.
pub fn informer(feed: &str) -> String {
    [INFORMERS, feed].concat()
}

/// A watch's last known objects, each under `namespace/name`. A generation is never used twice.
pub fn objects(generation: &str) -> String {
    object(generation, "")
}

pub fn object(generation: &str, place: &str) -> String {
    [OBJECTS, generation, "/", place].concat()
}

/// A rule's pending events, in order of arrival.
pub fn journal(rule: &str) -> String {
    format!("journal/{rule}/")
}

/// How far a pending event has got.
pub fn progress(rule: &str, number: u64) -> String {
    format!("progress/{rule}/{number:016x}")
}

/// The actions that a pending event's current trigger returned.
pub fn outcome(rule: &str, number: u64) -> String {
    format!("result/{rule}/{number:016x}")
}

pub fn dead_letter(rule: &str, id: &str) -> String {
    format!("{DEAD_LETTERS}{rule}/{id}")
}

pub fn rule_state(rule: &str, key: &str) -> String {
    format!("{RULE_STATE}{rule}/{key}")
}

/// What else a rule keeps, which goes when the rule does: `timer/`, `read/` and `reader/` for its
/// requeues and dependencies, `view/`, `schedule/`, `version` and `tied`.
pub fn rule_meta(rule: &str, rest: &str) -> String {
    format!("tie/{rule}/{rest}")
}

/// An object that may have the rule's finalizer. This outlasts the rule until that is released.
pub fn finalizer(rule: &str, uid: &str) -> String {
    format!("{FINALIZERS}{rule}/{uid}")
}

/// The inventories of one parent, each under a digest of its trigger and set. They outlast the rule, as the children do.
pub fn inventories(rule: &str, parent: &str) -> String {
    format!("owned/{rule}/{parent}/")
}

/// An object that has inventories, by which it can be looked for.
pub fn parent(rule: &str, uid: &str) -> String {
    format!("parent/{rule}/{uid}")
}

pub fn trash(prefix: &str) -> String {
    format!("{TRASH}{prefix}")
}

/// The rule that a record belongs to, unless rules share it.
pub fn rule_of(key: &str) -> Option<&str> {
    // The ids of a rule's webhook deliveries are the state of `rule:deliveries`.
    let mut parts = key.split(['/', ':']);
    match parts.next()? {
        "rule" | "source" | "subscription" | "journal" | "progress" | "result" | "dead" | "state" | "tie" | "held"
        | "owned" | "parent" => parts.next(),
        _ => None,
    }
}

/// The watch that a rule's record says it listens to or reads from.
pub fn informer_of(key: &str) -> Option<&str> {
    match key.split('/').collect::<Vec<_>>()[..] {
        ["subscription", _, _, feed] | ["tie", _, "view", feed] => Some(feed),
        _ => None,
    }
}
