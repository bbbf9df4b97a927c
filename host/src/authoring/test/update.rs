//! Rewrites expectations, and leaves every other byte of a test file as it is.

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

/// `changes` are by the position of the case in the file.
pub fn rewrite(text: &str, mut changes: BTreeMap<usize, Summary>) -> Result<String, String> {
    let (mark, body) = text.split_at(text.len() - text.trim_start_matches('\u{feff}').len());
    let unclear = || "its layout is too unusual to update; change the expectations by hand".to_owned();
    let (root, before) = outline(body).zip(meaning(body)).ok_or_else(unclear)?;
    let cases: Vec<&Node> = root
        .children
        .iter()
        .filter_map(|document| document.field("cases"))
        .flat_map(|[_, list]| &list.children)
        .collect();
    if cases.len() != before.len() {
        return Err(unclear());
    }

    // An anchor goes with the expectation that holds it, so those that use it are spelled out.
    let mut lost: Vec<usize> = Vec::new();
    for (position, case) in cases.iter().enumerate() {
        let expect = case.field("expect").map(|[_, value]| value);
        let uses_lost = |node: &Node, lost: &[usize]| node.uses.iter().filter(|anchor| lost.contains(anchor)).count();
        if expect.is_some_and(|expect| uses_lost(expect, &lost) > 0) {
            changes.entry(position).or_insert_with(|| before[position].1.clone());
        }
        lost.extend(expect.filter(|_| changes.contains_key(&position)).iter().flat_map(|expect| &expect.defines));
        if uses_lost(case, &lost) > expect.map_or(0, |expect| uses_lost(expect, &lost)) {
            let name = before[position].0["name"].as_str().unwrap_or_default();
            return Err(format!(
                "the case `{name}` takes its input from an anchor in an `expect` that would change; move the anchor out"
            ));
        }
    }

    let mut rewritten = body.to_owned();
    let line_break = if body.contains("\r\n") { "\r\n" } else { "\n" };
    for (position, summary) in changes.iter().rev() {
        let (range, new) = cases.get(*position).and_then(|case| edit(body, case, summary)).ok_or_else(unclear)?;
        rewritten.get(range.clone()).ok_or_else(unclear)?;
        rewritten.replace_range(range, &new.replace('\n', line_break));
    }

    let intended = before.into_iter().enumerate().map(|(at, (rest, old))| (rest, changes.remove(&at).unwrap_or(old)));
    match meaning(&rewritten) {
        Some(after) if after.iter().cloned().eq(intended) => Ok(format!("{mark}{rewritten}")),
        _ => Err(unclear()),
    }
}

/// For each case, all but its expectation, and then that.
fn meaning(text: &str) -> Option<Vec<(Value, Summary)>> {
    let mut cases = Vec::new();
    for document in yaml::documents(text) {
        let (typed, mut plain) = (document.parse::<TestDocument>().ok()?, document.parse::<Value>().ok()?);
        for (case, rest) in typed.cases.iter().zip(plain.get_mut("cases")?.as_array_mut()?) {
            rest.as_object_mut()?.remove("expect");
            cases.push((rest.take(), Summary::from(&case.value.expect)));
        }
    }
    Some(cases)
}

fn edit(text: &str, case: &Node, summary: &Summary) -> Option<(Range<usize>, String)> {
    let written = case.field("expect").map(|[key, value]| key.start..value.end);
    if case.is_flow {
        let (field, end) = (format!("expect: {}", json!(summary)), case.children.last()?.end);
        return Some(written.map_or((end..end, format!(", {field}")), |range| (range, field)));
    }
    let first_key = text.get(..case.children.first()?.start)?;
    let indent = " ".repeat(first_key.rsplit('\n').next()?.chars().count());
    let field: String = terminal::yaml(summary).lines().map(|line| format!("\n{indent}  {line}")).collect();
    let line_end = text.get(case.end..)?.find(['\r', '\n']).map_or(text.len(), |length| case.end + length);
    Some(match written {
        Some(range) => (range, format!("expect:{field}")),
        None => (line_end..line_end, format!("\n{indent}expect:{field}")),
    })
}

/// The file is replaced whole or not at all.
pub fn save(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::authoring::test::spec::Expect;

    fn update_first(text: &str, expect: Value) -> Result<String, String> {
        let expect: Expect = serde_json::from_value(expect).unwrap();
        rewrite(text, BTreeMap::from([(0, Summary::from(&expect))]))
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
                    format!("\u{feff}# ü\ncases:\n  - name:   'å' # one\n    {expect}{after}").replace('\n', line_break)
                };
                assert_eq!(update_first(&file(old), json!({"verdict": "ignored"})), Ok(file(new)), "{old}");
            }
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
