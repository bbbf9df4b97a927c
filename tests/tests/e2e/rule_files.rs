//! Rule files as people save them, and `check --offline`.

use kreflex_e2e::*;

const CLEAN: &str = "\
apiVersion: kreflex.dev/v1
kind: Rule
metadata:
  name: greet
spec:
  sources:
    - watch:
        kind: ConfigMap
        labelSelector: team
  filters:
    - cel: object.metadata.name != ''
  triggers:
    - actions:
        - log:
            message: |
              hello
              ${object.metadata.name}
  delivery:
    backoff: 1s
";

fn home_with(content: impl AsRef<[u8]>) -> HomeDir {
    let home = HomeDir::default();
    home.write("greet.yaml", content);
    home
}

#[track_caller]
fn assert_greets_once(home: &HomeDir) {
    home.check().succeeds();
    let event = json!({"type": "Added", "object": config_map("a").with(label("team", "7"))});
    let printed = home.replay(&[event]).succeeds().json();
    assert_eq!(printed["action"], json!({"log": {"message": "hello\na\n"}}));
}

/// Asserts that one line of the report names the file, the line and each word.
#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, line: usize, words: &[&str]) {
    let report = home_with(content).check().exits(1).text();
    let location = format!("greet.yaml:{line}");
    let complete = |text: &str| text.contains(&location) && words.iter().all(|word| text.contains(word));
    assert!(report.lines().any(complete), "no line with {location} and {words:?} in:\n{report}");
}

#[test]
fn untidy_files_load_like_clean_ones() {
    let anchors = CLEAN
        .replace("- watch:\n        kind: ConfigMap", "- watch:\n        <<: {kind: ConfigMap}")
        .replace("- cel: object.metadata.name != ''", "- &named {cel: object.metadata.name != ''}\n    - *named");
    let metadata = "  name: greet\n  namespace: ops\n  labels: {a: b}\n  annotations: {c: d}";
    for content in [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("---\n# nothing here\n---\n{CLEAN}---\n...\n"),
        format!("{}\n---\n{CLEAN}", config_map("other")),
        CLEAN.replace("  name: greet", metadata),
        anchors,
    ] {
        eprintln!("{content}");
        assert_greets_once(&home_with(content));
    }
}

#[test]
fn other_files_in_the_directory_are_left_alone() {
    let home = home_with(CLEAN);
    home.write("deployment.yaml", object("apps/v1", "Deployment", "web").to_string());
    home.write("values.yml", "replicas: 2\n");
    home.write("list.json", "[1, 2]");
    home.write("empty.yaml", "");
    for ignored in
        ["greet.test.yaml", ".hidden.yaml", ".git/a.yaml", "target/a.json", "node_modules/a.json", "greet.yaml~"]
    {
        home.write(ignored, CLEAN);
    }
    assert_greets_once(&home);
}

#[test]
fn a_number_where_a_string_is_meant_is_read_as_written() {
    let numbered = CLEAN
        .replace("name: greet", "name: 404")
        .replace("labelSelector: team", "labelSelector: {matchLabels: {team: 7}}");
    assert_greets_once(&home_with(numbered));
}

#[test]
fn an_unknown_field_is_named_with_the_nearest_valid_field() {
    assert_refused(CLEAN.replace("labelSelector", "labelSelecter"), 9, &["labelSelecter", "labelSelector"]);
    assert_refused(CLEAN.replace("triggers", "trigger").replace('\n', "\r\n"), 12, &["triggers"]);
    assert_refused(CLEAN.replace("- log:", "- lgo:"), 14, &["lgo", "log"]);
    assert_refused(format!("kind: Other\n---\n{}", CLEAN.replace("backoff", "backof")), 21, &["backoff"]);
}

#[test]
fn a_bad_value_is_refused_with_its_line_and_cause() {
    let with_watch = |line: &str| CLEAN.replace("labelSelector: team", line);
    assert_refused(with_watch("labelSelector: team in (a"), 9, &["team in (a"]);
    assert_refused(with_watch("events: [Created]"), 9, &["Created", "Added"]);
    assert_refused(with_watch("resync: often"), 9, &["often"]);
    assert_refused(with_watch("changed: ['data[']"), 9, &["data["]);
    assert_refused(with_watch("kind: Secret"), 9, &["kind"]);
    assert_refused(CLEAN.replace("backoff: 1s", "concurrency: 0"), 19, &[]);
    assert_refused(CLEAN.replace("backoff: 1s", "rateLimit: fast"), 19, &["fast"]);
    assert_refused(CLEAN.replace("name != ''", "name !="), 11, &[]);
    assert_refused(CLEAN.replace("cel: object", "cel: objetc"), 11, &["objetc"]);
    assert_refused(CLEAN.replace("kreflex.dev/v1", "kreflex.dev/v9"), 1, &["kreflex.dev/v1"]);
    assert_refused(CLEAN.replace("        kind: C", "\tkind: C"), 8, &[]);
}

#[test]
fn literal_actions_are_checked_against_allow_and_endpoints_before_they_ever_run() {
    let acting = |action| home_with(Rule::new("greet").actions(json!([action])).to_string()).check().exits(1);
    acting(json!({"http": {"endpoint": "chat"}})).prints(&["greet.yaml", "chat"]);
    acting(json!({"log": {"message": "${object.kind"}})).prints(&["greet.yaml", "${"]);
}

#[test]
fn two_rules_or_sources_of_one_name_are_refused() {
    let home = home_with(CLEAN);
    home.write("copy.yaml", CLEAN);
    home.check().exits(1).prints(&["greet.yaml", "copy.yaml"]);

    let source = json!({"watch": {"kind": "ConfigMap"}});
    let twice = Rule::new("greet").spec(json!({"sources": [source, source]}));
    home_with(twice.to_string()).check().exits(1).prints(&["ConfigMap", "name"]);
}

#[test]
fn a_file_that_is_not_text_or_expands_without_end_is_refused() {
    home_with(b"apiVersion: kreflex.dev/v1\nkind: \xff\xfe").check().exits(1).prints(&["greet.yaml"]);

    let mut expanding = format!("{CLEAN}a0: &a0 [x]\n");
    for level in 1..30 {
        let below = level - 1;
        expanding += &format!("a{level}: &a{level} [*a{below}, *a{below}, *a{below}]\n");
    }
    home_with(expanding).check().exits(1).prints(&["greet.yaml"]);
}

#[test]
fn check_reports_every_broken_rule() {
    let home = home_with(CLEAN.replace("filters", "filtres"));
    home.add_rule(Rule::new("second").plugin("absent.wasm"));
    home.add_rule(Rule::new("fine"));
    home.check().exits(1).prints(&["filtres", "absent.wasm"]);
}

#[test]
fn a_rule_that_does_not_load_fails_alone_even_in_a_shared_file() {
    let env = TestEnv::new();
    let broken = env.rule("broken").watch(json!({"lables": "x"}));
    env.write("both.yaml", format!("{broken}\n---\n{}", env.rule("fine")));
    env.write("garbage.yaml", "apiVersion: kreflex.dev/v1\nspec: [");
    let host = env.launch().ready();

    assert!(host.wait_for_state("broken", "Failed").contains("lables"));
    host.wait_for_log("garbage.yaml");
    host.wait_for_state("fine", "Running");
    env.api.create(config_map("a"));
    env.expect(&host, "fine", &["Added a"]);
}
