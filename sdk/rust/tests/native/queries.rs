use kreflex_sdk::prelude::*;
use kreflex_sdk::query::ErrorKind;
use kreflex_sdk::testing::{TestHost, added};

/// Runs `code` as a plugin would, inside a call.
fn within<T>(host: &mut TestHost, code: impl FnOnce() -> T) -> T {
    let mut result = None;
    let filter = |_: Event| Ok(result.replace(code()).is_none());
    host.filter(filter, &added(json!({}))).unwrap();
    result.unwrap()
}

fn secret(name: &str) -> Target {
    Target::new("v1", "Secret", name)
}

#[test]
fn get_tells_present_from_absent() {
    let mut host = TestHost::new();
    host.answer(secret("a"), json!({"data": {}})).answer(secret("b"), Value::Null);
    let mut get = |name| within(&mut host, || query::get::<Value>(secret(name)));
    assert_eq!(get("a"), Ok(Some(json!({"data": {}}))));
    assert_eq!(get("b"), Ok(None));
}

#[test]
fn list_sends_its_selectors() {
    let pods =
        ListQuery::new("v1", "Pod").namespace("shop").label_selector("app=web").field_selector("spec.nodeName=n1");
    assert_eq!(
        json!(Query::from(pods.clone())),
        json!({"list": {
            "apiVersion": "v1", "kind": "Pod", "namespace": "shop",
            "labelSelector": "app=web", "fieldSelector": "spec.nodeName=n1",
        }})
    );
    let mut host = TestHost::new();
    host.answer(pods.clone(), json!([{}, {}]));
    assert_eq!(within(&mut host, || query::list(pods)), Ok(vec![json!({}); 2]));
}

#[test]
fn http_gives_any_status() {
    let mut host = TestHost::new();
    host.answer(Http::new("api"), json!({"status": 404, "body": "gone"}));
    let response = within(&mut host, || query::http(Http::new("api"))).unwrap();
    assert_eq!((response.status, response.body), (404, json!("gone")));
}

#[test]
fn state_set_by_one_call_is_seen_by_the_next() {
    let count = |_: Event| Ok(SetState::new("n", query::state("n")?.unwrap_or(0) + 1));
    let mut host = TestHost::new();
    for n in 1..=3 {
        let outcome = host.trigger(count, &added(json!({})));
        assert_eq!(outcome, Ok(SetState::new("n", n).into()));
    }
}

#[test]
fn a_failed_outcome_sets_no_state() {
    let give_up = |_: Event| Ok(Outcome::fail("no").with(SetState::new("n", 1)));
    let mut host = TestHost::new();
    host.trigger(give_up, &added(json!({}))).unwrap();
    assert_eq!(within(&mut host, || query::state::<u32>("n")), Ok(None));
}

#[test]
fn errors_keep_their_kind_and_text() {
    let mut host = TestHost::new();
    for (text, kind) in [
        ("denied: not in allow", ErrorKind::Denied),
        ("invalid: no such kind", ErrorKind::Invalid),
        ("unavailable: timed out", ErrorKind::Unavailable),
    ] {
        host.refuse(secret("a"), text);
        let error = within(&mut host, || query::get::<Value>(secret("a"))).unwrap_err();
        assert_eq!((error.to_string().as_str(), error.kind()), (text, kind));
    }
}

#[test]
fn a_response_of_the_wrong_type_is_invalid() {
    let mut host = TestHost::new();
    host.set_state("n", "many");
    let error = within(&mut host, || query::state::<u32>("n")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().ends_with("expected u32"), "{error}");
}

#[test]
fn a_query_with_no_response_fails_and_is_named_in_the_error() {
    let error = within(&mut TestHost::new(), || query::get::<Value>(secret("a"))).unwrap_err();
    assert!(error.to_string().contains(r#""kind":"Secret""#), "{error}");
}
