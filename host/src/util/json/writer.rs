//! Writes a JSON object whose values may already be JSON text.

use serde_json::Value;

pub struct Writer(String);

impl Writer {
    pub fn with_capacity(capacity: usize) -> Self {
        let mut text = String::with_capacity(capacity);
        text.push('{');
        Self(text)
    }

    /// Adds a field whose value is JSON text. The caller must know that `json` is valid.
    pub fn raw(&mut self, key: &str, json: &str) {
        self.key(key);
        self.0.push_str(json);
    }

    pub fn string(&mut self, key: &str, value: &str) {
        self.key(key);
        self.quote(value);
    }

    /// Starts a nested object, which [`Self::close`] ends.
    pub fn open(&mut self, key: &str) {
        self.raw(key, "{");
    }

    pub fn close(&mut self) {
        self.0.push('}');
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn finish(mut self) -> String {
        self.close();
        self.0
    }

    fn key(&mut self, key: &str) {
        if !self.0.ends_with('{') {
            self.0.push(',');
        }
        self.quote(key);
        self.0.push(':');
    }

    fn quote(&mut self, text: &str) {
        // Unlike `any`, `fold` has no early exit, so the compiler can vectorise the scan.
        if text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
            self.0.push_str(&Value::from(text).to_string());
        } else {
            self.0.push('"');
            self.0.push_str(text);
            self.0.push('"');
        }
    }
}
