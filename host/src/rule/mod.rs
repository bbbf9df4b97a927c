//! Rules: their format, their files, and the checked form in which they run.

mod allow;
pub mod cel;
mod checked;
mod diagnostic;
mod directory;
mod endpoint;
mod glob;
mod literal;
pub mod pack;
mod parsed;
mod plugin_files;
pub mod rbac;
mod reader;
mod scan;
mod selector;
mod source;
mod spec;
mod watch;
pub mod yaml;

pub use self::allow::{Access, Allow, Verb};
pub use self::checked::{Filter, PluginUse, Rule, Trigger};
pub use self::diagnostic::Diagnostic;
pub use self::directory::{RuleDirectory, RuleFiles, is_rule_file};
pub use self::endpoint::{Endpoint, check_header, parse_method};
pub use self::glob::Globs;
pub use self::literal::Literal;
pub use self::parsed::ParsedRule;
pub use self::scan::{Scan, scan, scan_for};
pub use self::selector::{FieldSelector, LabelSelector};
pub use self::source::{Schedule, Source, SourceKind, Webhook};
pub use self::spec::{Delivery, RuleDocument};
pub use self::watch::Watch;
