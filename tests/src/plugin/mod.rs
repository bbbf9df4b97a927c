//! Small real plugins, assembled from WebAssembly text so that tests need no wasm toolchain.

use serde_json::{Value, json};

/// In a plugin's outcome, this string stands for the event that the plugin received.
pub const EVENT: &str = "<event>";
/// In a plugin's outcome, this string stands for the response to the plugin's query.
pub const QUERY_RESPONSE: &str = "<response>";
/// A plugin shows its [`Misbehaviour`] only on events that contain this text, in a name for example.
pub const POISON: &str = "poison";

/// Constant strings lie between this address and the heap, which starts at the second page.
const FIRST_CONSTANT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Module,
    Component,
    Command,
}

impl Form {
    pub const ALL: [Self; 3] = [Self::Module, Self::Component, Self::Command];

    pub fn name(self) -> &'static str {
        match self {
            Self::Module => "module",
            Self::Component => "component",
            Self::Command => "command",
        }
    }
}

/// What a plugin does on an event that contains [`POISON`]. Unless the host stops the call, it then continues.
#[derive(Clone, Copy, Debug)]
pub enum Misbehaviour {
    /// Returns the error "cannot digest this".
    Error,
    Trap,
    Spin,
    /// Calls itself without end.
    Recurse,
    /// Sleeps for a day.
    Sleep,
    /// Allocates this many MiB, and traps if the host refuses.
    Grow(u32),
    /// Logs "flood" this many times.
    FloodLog(u32),
    /// Pads its outcome, which stays valid JSON, with this many MiB of spaces.
    Pad(u32),
}

/// A plugin that exports both `filter` and `trigger`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Plugin {
    form: Form,
    outcome: String,
    needle: String,
    query: Option<Value>,
    log_message: Option<String>,
    misbehaviour: Option<Misbehaviour>,
    spins_at_start: bool,
    import: Option<(String, String)>,
    exports: Vec<&'static str>,
}

impl Plugin {
    /// A core module whose filter passes everything and whose trigger returns this text.
    pub fn returning(outcome: impl ToString) -> Self {
        Self {
            form: Form::Module,
            outcome: outcome.to_string(),
            needle: String::new(),
            query: None,
            log_message: None,
            misbehaviour: None,
            spins_at_start: false,
            import: None,
            exports: vec!["filter", "trigger"],
        }
    }

    pub fn acting(actions: Value) -> Self {
        Self::returning(json!({"actions": actions}))
    }

    /// Posts each event to the endpoint `sink` at `/VERSION`.
    pub fn echo(version: &str) -> Self {
        Self::acting(json!([{"http": {"endpoint": "sink", "path": format!("/{version}"), "body": EVENT}}]))
    }

    /// Posts an empty body to each of these paths of the endpoint `sink`, in order.
    pub fn calling(paths: &[&str]) -> Self {
        Self::acting(paths.iter().map(|path| json!({"http": {"endpoint": "sink", "path": path}})).collect())
    }

    pub fn form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    /// The filter passes only events whose JSON contains this text.
    pub fn matching(self, needle: &str) -> Self {
        Self { needle: needle.into(), ..self }
    }

    /// The trigger first makes this query, and returns its error if it fails.
    pub fn querying(self, query: Value) -> Self {
        Self { query: Some(query), ..self }
    }

    /// Logs this message on every call.
    pub fn logging(self, message: &str) -> Self {
        Self { log_message: Some(message.into()), ..self }
    }

    pub fn on_poison(self, misbehaviour: Misbehaviour) -> Self {
        Self { misbehaviour: Some(misbehaviour), ..self }
    }

    pub fn spinning_at_start(self) -> Self {
        Self { spins_at_start: true, ..self }
    }

    /// Also imports a function. For a component, `module` must be an interface name.
    pub fn importing(self, module: &str, function: &str) -> Self {
        Self { import: Some((module.into(), function.into())), ..self }
    }

    pub fn without_export(mut self, name: &str) -> Self {
        self.exports.retain(|export| *export != name);
        self
    }

    pub fn wasm(&self) -> Vec<u8> {
        wat::parse_str(self.wat()).unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn wat(&self) -> String {
        let (frame, export) = match self.form {
            Form::Module => (include_str!("module.wat"), r#"(export "NAME" (func $NAME))"#),
            Form::Component => (include_str!("component.wat"), r#"(export "NAME" (func $lifted_NAME))"#),
            Form::Command => (include_str!("command.wat"), ""),
        };
        let exports: String = self.exports.iter().map(|name| export.replace("NAME", name)).collect();
        let import = match (&self.import, self.form) {
            (None, _) => String::new(),
            (Some((module, function)), Form::Component) => {
                format!("(import {module:?} (instance (export {function:?} (func))))")
            }
            (Some((module, function)), _) => format!("(import {module:?} {function:?} (func))"),
        };
        frame
            .replace("(;import;)", &import)
            .replace("(;exports;)", &exports)
            .replace("(;heap;)", include_str!("heap.wat"))
            .replace("(;preview1;)", include_str!("preview1.wat"))
            .replace("(;behaviour;)", &self.behaviour())
    }

    fn behaviour(&self) -> String {
        let mut constants = Constants::default();
        let log = self
            .log_message
            .as_ref()
            .map_or(String::new(), |text| format!("(call $write_log {})", constants.add(text)));
        let misbehaviour = match self.misbehaviour {
            None => String::new(),
            Some(Misbehaviour::Error) => format!("(return (call $fail {}))", constants.add("cannot digest this")),
            Some(Misbehaviour::Trap) => "unreachable".into(),
            Some(Misbehaviour::Spin) => "(call $spin)".into(),
            Some(Misbehaviour::Recurse) => "(call $recurse)".into(),
            Some(Misbehaviour::Sleep) => "(call $sleep (i64.const 86_400_000_000_000))".into(),
            Some(Misbehaviour::Grow(mib)) => format!("(drop (call $alloc (i32.const {})))", mib << 20),
            Some(Misbehaviour::FloodLog(lines)) => {
                format!("(call $flood {} (i32.const {lines}))", constants.add("flood"))
            }
            Some(Misbehaviour::Pad(mib)) => format!("(local.set $padding (i32.const {}))", mib << 20),
        };
        let query_code = self.query.as_ref().map_or(String::new(), |query| {
            let query = constants.add(&query.to_string());
            format!("(if (call $send_query {query}) (then (return (call $fail (call $response)))))")
        });
        let start = if self.spins_at_start { "(start $spin)" } else { "" };
        include_str!("behaviour.wat")
            .replace("(;log;)", &log)
            .replace("(;poison;)", &constants.add(POISON))
            .replace("(;misbehaviour;)", &misbehaviour)
            .replace("(;needle;)", &constants.add(&self.needle))
            .replace("(;query;)", &query_code)
            .replace("(;outcome;)", &self.outcome_code(&mut constants))
            .replace("(;start;)", start)
            .replace("(;constants;)", &constants.segment())
    }

    fn outcome_code(&self, constants: &mut Constants) -> String {
        let marked = self
            .outcome
            .replace(&format!("{EVENT:?}"), &format!("\0{EVENT}\0"))
            .replace(&format!("{QUERY_RESPONSE:?}"), &format!("\0{QUERY_RESPONSE}\0"));
        let append = |piece| match piece {
            EVENT => "(call $append (local.get $event) (local.get $length))".to_owned(),
            QUERY_RESPONSE => "(call $append (call $response))".to_owned(),
            text => format!("(call $append {})", constants.add(text)),
        };
        marked.split('\0').map(append).collect()
    }
}

#[derive(Default)]
struct Constants(Vec<u8>);

impl Constants {
    /// Returns code that pushes the text's address and length.
    fn add(&mut self, text: &str) -> String {
        let address = FIRST_CONSTANT + self.0.len();
        self.0.extend(text.as_bytes());
        assert!(address + text.len() < 1 << 16, "the plugin's strings must fit in a page");
        format!("(i32.const {address}) (i32.const {})", text.len())
    }

    fn segment(&self) -> String {
        let bytes: String = self.0.iter().map(|byte| format!("\\{byte:02x}")).collect();
        format!(r#"(data (i32.const {FIRST_CONSTANT}) "{bytes}")"#)
    }
}
