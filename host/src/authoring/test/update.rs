//! `test --update`: rewrites expectations and keeps the rest of the text, including comments and line ends.

use std::collections::BTreeMap;
use std::io;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use serde_json::{Value, json};

use super::observed::Summary;
use super::outline::{Node, outline};
use super::spec::TestDocument;
use crate::authoring::terminal;
use crate::rule::yaml;

#[derive(Debug, thiserror::Error)]
pub enum UpdateError {
    #[error("its layout is too unusual to update; change the expectations by hand")]
    UnusualLayout,
    #[error("the case `{case}` takes its input from an anchor in an `expect` that would change; move the anchor out")]
    InputUsesAnchor { case: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What a case means, however its YAML is laid out.
#[derive(PartialEq)]
struct ParsedCase {
    /// Every field but `expect`.
    inputs: Value,
    expect: Summary,
}

/// Replaces a range of the text.
struct Edit {
    range: Range<usize>,
    replacement: String,
}

/// Saves `text` to `path` as UTF-8, with new expectations. `changes` is keyed by a case's position in the file.
pub fn update_file(path: &Path, text: &str, changes: BTreeMap<usize, Summary>) -> Result<(), UpdateError> {
    Ok(save(path, &rewrite(text, changes)?)?)
}

fn rewrite(text: &str, mut changes: BTreeMap<usize, Summary>) -> Result<String, UpdateError> {
    let root = outline(text).ok_or(UpdateError::UnusualLayout)?;
    let mut intended = parse_cases(text).ok_or(UpdateError::UnusualLayout)?;
    let cases: Vec<&Node> = root
        .children
        .iter()
        .filter_map(|document| document.field("cases"))
        .flat_map(|[_, list]| &list.children)
        .collect();
    if cases.len() != intended.len() {
        return Err(UpdateError::UnusualLayout);
    }
    expand_lost_anchors(&cases, &intended, &mut changes)?;

    let mut rewritten = text.to_owned();
    let line_break = if text.contains("\r\n") { "\r\n" } else { "\n" };
    // Editing from the end keeps the earlier ranges valid.
    for (position, summary) in changes.into_iter().rev() {
        let edit = cases.get(position).and_then(|case| edit(text, case, &summary));
        let Edit { range, replacement } = edit.ok_or(UpdateError::UnusualLayout)?;
        if rewritten.get(range.clone()).is_none() {
            return Err(UpdateError::UnusualLayout);
        }
        rewritten.replace_range(range, &replacement.replace('\n', line_break));
        intended[position].expect = summary;
    }

    // Reading the result back proves that the edits changed nothing else.
    if parse_cases(&rewritten) != Some(intended) {
        return Err(UpdateError::UnusualLayout);
    }
    Ok(rewritten)
}

/// Rewriting an expectation removes the anchors in it. This adds the expectations that refer to such an anchor
/// to `changes`, so that they are written out in full.
fn expand_lost_anchors(
    cases: &[&Node],
    parsed: &[ParsedCase],
    changes: &mut BTreeMap<usize, Summary>,
) -> Result<(), UpdateError> {
    let count_uses =
        |node: &Node, anchors: &[usize]| node.uses.iter().filter(|anchor| anchors.contains(anchor)).count();
    let mut lost = Vec::new();
    for (position, (case, parsed)) in cases.iter().zip(parsed).enumerate() {
        let mut uses_in_expect = 0;
        if let Some([_, expect]) = case.field("expect") {
            if count_uses(expect, &lost) > 0 {
                changes.entry(position).or_insert_with(|| parsed.expect.clone());
            }
            if changes.contains_key(&position) {
                lost.extend(&expect.defines);
            }
            uses_in_expect = count_uses(expect, &lost);
        }
        if count_uses(case, &lost) > uses_in_expect {
            let case = parsed.inputs["name"].as_str().unwrap_or_default().to_owned();
            return Err(UpdateError::InputUsesAnchor { case });
        }
    }
    Ok(())
}

fn parse_cases(text: &str) -> Option<Vec<ParsedCase>> {
    let mut cases = Vec::new();
    for document in yaml::documents(Path::new(""), text) {
        let typed: TestDocument = document.parse().ok()?;
        let mut untyped: Value = document.parse().ok()?;
        for (case, fields) in typed.cases.iter().zip(untyped.get_mut("cases")?.as_array_mut()?) {
            fields.as_object_mut()?.remove("expect");
            cases.push(ParsedCase { inputs: fields.take(), expect: Summary::from(&case.value.expect) });
        }
    }
    Some(cases)
}

/// Returns the edit that replaces or adds the `expect` field of `case`.
fn edit(text: &str, case: &Node, summary: &Summary) -> Option<Edit> {
    let written = case.field("expect").map(|[key, value]| key.start..value.end);
    if case.is_flow {
        let field = format!("expect: {}", json!(summary));
        let end = case.children.last()?.end;
        return Some(match written {
            Some(range) => Edit { range, replacement: field },
            None => Edit { range: end..end, replacement: format!(", {field}") },
        });
    }
    let before_first_key = text.get(..case.children.first()?.start)?;
    let indent = " ".repeat(before_first_key.rsplit('\n').next()?.chars().count());
    let field: String = terminal::yaml(summary).lines().map(|line| format!("\n{indent}  {line}")).collect();
    let line_end = text.get(case.end..)?.find(['\r', '\n']).map_or(text.len(), |length| case.end + length);
    Some(match written {
        Some(range) => Edit { range, replacement: format!("expect:{field}") },
        None => Edit { range: line_end..line_end, replacement: format!("\n{indent}expect:{field}") },
    })
}

/// Replaces the file atomically, keeping its permissions and any symbolic link to it.
fn save(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::authoring::test::files::read_text;
    use crate::authoring::test::spec::Expect;

    fn update_first(text: &str, expect: Value) -> Result<String, String> {
        let expect: Expect = serde_json::from_value(expect).unwrap();
        rewrite(text, BTreeMap::from([(0, Summary::from(&expect))])).map_err(|error| error.to_string())
    }

    #[test]
    fn only_the_expectation_changes() {
        let new = "expect:\n      verdict: ignored";
        let olds = [
            "expect: {verdict: pass}",
            "expect: { verdict: pass, actions: [], }",
            "expect:",
            "expect: ~",
            "\"expect\": &unused\n      # stale\n      error: 'x'",
            "expect:\n      logs:\n      - a\n      error: |\n        é\n        b",
            "expect:\n      verdict: pass\n      logs:",
        ];
        for (old, after) in olds.into_iter().flat_map(|old| {
            ["", "\n", "\n\n  # nëxt\n  - name: b\n", "\n    # why\n    type: Added # so\n"].map(|after| (old, after))
        }) {
            for line_break in ["\n", "\r\n"] {
                let file = |expect| {
                    format!("# ü\ncases:\n  - name:   'å' # one\n    {expect}{after}").replace('\n', line_break)
                };
                assert_eq!(update_first(&file(old), json!({"verdict": "ignored"})), Ok(file(new)), "{old}");
            }
        }
    }

    #[test]
    fn a_file_as_windows_saves_it_is_written_as_utf8() {
        let text = "\u{feff}cases:\r\n- name: é\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("r.test.yaml");
        for bytes in [text.as_bytes(), &utf16] {
            std::fs::write(&path, bytes).unwrap();
            let expect: Expect = serde_json::from_value(json!({"verdict": "ignored"})).unwrap();
            update_file(&path, &read_text(&path).unwrap(), [(0, Summary::from(&expect))].into()).unwrap();
            assert_eq!(
                std::fs::read_to_string(&path).unwrap(),
                "cases:\r\n- name: é\r\n  expect:\r\n    verdict: ignored\r\n"
            );
        }
    }

    #[test]
    fn a_missing_expectation_is_added() {
        let add = |text| update_first(text, json!({"verdict": "ignored"})).unwrap();
        assert_eq!(
            add("cases:\n- name: a\n  state: {k: 1} # why\n\n# end\n"),
            "cases:\n- name: a\n  state: {k: 1} # why\n  expect:\n    verdict: ignored\n\n# end\n"
        );
        assert_eq!(add("cases: [{name: a }]"), r#"cases: [{name: a, expect: {"verdict":"ignored"} }]"#);
    }

    #[test]
    fn the_users_of_a_lost_anchor_keep_their_meaning() {
        let text = "cases:\n- name: a\n  expect: &e {verdict: filtered}\n- name: b\n  expect: *e\n";
        assert_eq!(
            update_first(text, json!({"verdict": "ignored"})).unwrap(),
            "cases:\n- name: a\n  expect:\n    verdict: ignored\n- name: b\n  expect:\n    verdict: filtered\n"
        );
        let text = "cases:\n- name: a\n  expect: {logs: [&n b]}\n- name: *n\n";
        assert!(update_first(text, json!({})).unwrap_err().ends_with("move the anchor out"));
    }

    #[test]
    fn text_stays_text() {
        let texts = [
            "",
            "no",
            "null",
            "~",
            "010",
            "1e3",
            "0x1",
            "a: b",
            "# c",
            "*d",
            "- e",
            "f\n---\ng",
            " h",
            "\0\u{85}\u{2028}",
            "<<",
        ];
        for text in texts {
            let actions = json!([{"setState": {"key": text, "value": {text: [text, {}, [], [[1.5]], u64::MAX]}}}]);
            // Rewriting reads its own result back, and fails if that means something else.
            assert_eq!(update_first("cases:\n- name: a\n", json!({"actions": actions})).err(), None, "{text:?}");
        }
    }
}
