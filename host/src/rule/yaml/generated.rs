//! Documents that are made from an object in the cluster. Their errors name a field in place of a line.

use std::path::Path;

use serde_json::Value;

use super::Document;
use crate::k8s::ApplyBody;

const INDENT: &str = "  ";

impl Document {
    /// `name` stands where a file's path does.
    pub fn of_object(name: &Path, object: &Value) -> Self {
        let mut text = String::new();
        write(object, 0, &mut text);
        Self { file: name.to_owned(), text, lines_before: 0, is_generated: true }
    }

    /// Returns the path of the value that starts at `line`, such as `spec.triggers[0]`. Returns `None` for a file.
    pub fn field_at(&self, line: usize) -> Option<String> {
        if !self.is_generated {
            return None;
        }
        // For each level, the number of values so far and the key of the last.
        let mut levels: Vec<(usize, Option<String>)> = Vec::new();
        for text in self.text.lines().take(line).skip(1) {
            let content = text.trim_start();
            let depth = (text.len() - content.len()) / INDENT.len();
            levels.resize(depth, (0, None));
            if let Some(level) = levels.last_mut().filter(|_| !content.starts_with([']', '}'])) {
                let entry = content.strip_prefix("? ").unwrap_or_default();
                let key = serde_json::Deserializer::from_str(entry).into_iter().next().and_then(Result::ok);
                *level = (level.0 + 1, key);
            }
        }
        let part = |(count, key): &(usize, Option<String>)| match key {
            Some(key) => format!(".{key}"),
            None => format!("[{}]", count.saturating_sub(1)),
        };
        Some(levels.iter().map(part).collect::<String>().trim_start_matches('.').to_owned())
    }
}

/// Writes flow YAML with each value on a line of its own. A `?` before a key lifts YAML's limit on its length.
fn write(value: &Value, depth: usize, text: &mut String) {
    let ([open, close], children): (_, Vec<_>) = match value {
        Value::Array(items) => (['[', ']'], items.iter().map(|item| (String::new(), item)).collect()),
        Value::Object(fields) => {
            let label = |key: &str| format!("? {}: ", ApplyBody(&key.into()));
            (['{', '}'], fields.iter().map(|(key, field)| (label(key), field)).collect())
        }
        scalar => return *text += &ApplyBody(scalar).to_string(),
    };
    text.push(open);
    for (label, child) in &children {
        text.extend(["\n", &INDENT.repeat(depth + 1), label]);
        write(child, depth + 1, text);
        text.push(',');
    }
    if !children.is_empty() {
        text.extend(["\n", &INDENT.repeat(depth)]);
    }
    text.push(close);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_is_read_back_unchanged() {
        let texts = ["on", "0644", "null", "a\u{85}b\u{2028}\u{7f}", "\n---\n", "\"", "<<", &"k".repeat(2000)];
        let keys: serde_json::Map<_, _> = texts.iter().map(|text| (text.to_string(), json!(text))).collect();
        let object = json!({"keys": keys, "other": [null, 1.5, -3, true, [], {}]});
        assert_eq!(Document::of_object(Path::new(""), &object).parse::<Value>().unwrap(), object);
    }

    #[test]
    fn a_line_is_named_by_its_field() {
        let object = json!({"spec": {"a": [1, {"b": "x"}, [2, "y"]], "c": "z"}});
        let document = Document::of_object(Path::new(""), &object);
        let fields = ["\"x\"", "\"y\"", "\"z\""].map(|word| document.field_at(document.line_of(word, 1)).unwrap());
        assert_eq!(fields, ["spec.a[1].b", "spec.a[2][1]", "spec.c"]);
    }
}
