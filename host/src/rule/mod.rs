//! Rules: their format, their files, and the checked form in which they run.
//!
//! Loading has three steps. [`scan()`] finds the rule documents in a tree of files, `reader` validates each into a
//! [`ParsedRule`], and [`ParsedRule::load`] starts its plugins to make a [`Rule`]. A step that fails returns a
//! [`Diagnostic`].

mod allow;
pub mod cel;
mod checked;
mod combinations;
mod credentials;
mod delivery;
mod diagnostic;
mod directory;
mod endpoint;
mod error;
mod glob;
pub mod http_request;
mod literal;
pub mod pack;
mod parsed;
mod plugin_config_maps;
mod plugin_files;
pub mod rbac;
mod reader;
mod scan;
mod schedule;
mod selector;
mod setting;
mod source;
mod spec;
pub mod tenant;
mod trigger;
mod watch;
mod webhook;
pub mod yaml;

pub use self::allow::{AccessRequest, Allow, Verb};
pub use self::checked::{Filter, PluginUse, Rule};
pub use self::credentials::{Auth, Basic, OAuth2};
pub use self::delivery::{Batching, Delivery};
pub use self::diagnostic::Diagnostic;
pub use self::directory::{RuleDirectory, RuleFiles, Unreadable, is_rule_file};
pub use self::endpoint::{Endpoint, check_header, has_login, parse_method, parse_url};
pub use self::error::{ErrorCode, RuleError};
pub use self::glob::Globs;
pub use self::literal::Literal;
pub use self::parsed::ParsedRule;
pub use self::plugin_config_maps::{ConfigMapFiles, files_of, is_in_config_map};
pub use self::plugin_files::read_plugin;
pub use self::scan::{Resources, Revision, Scan, scan, scan_for};
pub use self::schedule::Schedule;
pub use self::selector::{FieldSelector, LabelSelector};
pub use self::setting::{Readable, SecretKeyRef, SecretValues};
pub use self::source::{Source, SourceKind};
pub use self::spec::{API_VERSION, GROUP, RuleDocument, rule_resource};
pub use self::tenant::Tenant;
pub use self::trigger::{Trigger, TriggerId, TriggerKind, TriggerTable};
pub use self::watch::Watch;
pub use self::webhook::{Proof, Scheme, Webhook};
