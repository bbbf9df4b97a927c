//! An event's path, from a change in the cluster to the actions that it causes.
//!
//! ```text
//! source ──▶ intake ──▶ journal ──▶  worker  ──▶ evaluate ──▶ executor
//!            (filter)                            delivery     live, dry-run
//!                                                filter       or recording
//!                                                trigger
//!                                                action::plan
//! ```
//!
//! 1. [`source`] watches the cluster, and classifies each change as an event.
//! 2. `intake` runs the filters if they can answer at once, and appends the event to the rule's [`journal`].
//! 3. The rule's [`worker`] takes events from the journal, one at a time for each key, and makes an attempt
//!    at each. The state machine in [`delivery`] decides every step of an attempt, and does no I/O.
//! 4. [`evaluate`] runs that state machine. It calls the `filter`s and `trigger`s, whose plugins may make a
//!    `query`, and has [`action`] check each outcome.
//! 5. An [`executor`] does the rest: it saves progress and performs the actions.
//!
//! Offline runs start at step 4, with an executor that only records.
//!
//! [`runtime::RuleRuntime`] has what one rule needs for this, and [`services::Services`] what all rules share.
//! Everything here runs on one [`thread`].

pub mod action;
pub mod backend;
pub mod context;
pub mod delivery;
mod dependencies;
pub mod evaluate;
pub mod executor;
mod field_check;
mod filter;
pub mod history;
mod intake;
pub mod journal;
pub mod key;
mod loops;
pub mod observer;
mod outdated;
pub mod pending;
mod query;
mod resyncs;
pub mod rule_config_maps;
pub mod runtime;
pub mod secrets;
mod seen_pods;
pub mod services;
pub mod source;
#[cfg(test)]
pub mod testing;
pub mod thread;
mod timers;
mod tracked_reads;
mod trigger;
pub mod waiting;
pub mod worker;
