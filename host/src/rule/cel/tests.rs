//! What expressions give, and how they fail.

use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::model::failure::FailureKind;
use crate::model::object::Object;
use crate::util::memory;

fn event_with(object: Json) -> Event {
    let object = Some(Arc::new(Object::parse(&object.to_string()).unwrap()));
    Event { rule: "r".into(), object, ..Event::default() }
}

pub fn event() -> Event {
    event_with(json!({"apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "web", "labels": {"team": "a", "x.y/z": "${event.id}\"}"}},
        "spec": {"n": 9007199254740993_i64, "half": 0.5, "none": null, "password": "hunter2",
            "ports": [{"port": 80}, {"port": 443}]}}))
}

fn evaluate(source: &str) -> Result<Json, Failure> {
    let expression = Expression::on_event(source).unwrap_or_else(|error| panic!("{error}"));
    Ok(expression.value_for(&event(), &mut Expression::meter_for_load())?.unwrap())
}

#[track_caller]
fn assert_true(sources: &[&str]) {
    for source in sources {
        assert_eq!(evaluate(source).map_err(|failure| failure.message), Ok(json!(true)), "{source}");
    }
}

#[track_caller]
fn assert_gives(cases: &[(&str, Json)]) {
    for (source, wanted) in cases {
        assert_eq!(evaluate(source).map_err(|failure| failure.message).as_ref(), Ok(wanted), "{source}");
    }
}

#[test]
fn reading_only_some_fields_gives_the_same_results() {
    assert_true(&[
        "object.metadata.name == 'web' && event.type == 'Added' && event.rule == 'r'",
        "object.metadata.?labels.?team.orValue('') == 'a'",
        "object.?status.?phase.orValue('none') == 'none'",
        "object.metadata.labels[?'missing'].orValue('') == ''",
        "has(object.spec.n) && !has(object.status) && oldObject == null && object != null",
        "object.spec.ports.exists(p, p.port == 443) && object.spec.ports[0].port == 80",
        "object.spec.ports.all(object, object.port > 1)",
        "'team' in object.metadata.labels && size(object.metadata.labels) == 2",
        "object.metadata.labels['te' + 'am'].upperAscii() == 'A'",
        "object.spec.n == 9007199254740993 && object.spec.n - 1 > 0 && object.spec.half < 1",
        "event.object.metadata.name.startsWith('w') && type(object.spec.n) == int",
        "(true ? object.metadata : object.spec).name.matches('^w')",
        "{'k': object.spec}.k.half == 0.5 && math.greatest(1, 2) == 2 && optional.of(1).hasValue()",
        "oldObject.?spec.n.orValue(1) == 1 && object.?spec.none.deeper.orValue(1) == 1",
        "(object.missing || true) && !(object.missing && false)",
    ]);
}

#[test]
fn parsing_stops_after_the_last_field_that_is_read() {
    let evaluate = |source| {
        let meter = &mut Expression::meter_for_load();
        Expression::on_response(source, meter).unwrap().is_true_for_response(r#"{"a":1,"b":2,"c":?}"#, meter).ok()
    };
    assert_eq!(evaluate("response.b == 2 && response.a == 1"), Some(true));
    assert_eq!(evaluate("has(response.d)"), None);
    assert_eq!(evaluate("size(response) == 2"), None);
}

#[test]
fn every_read_of_the_old_object_is_detected() {
    let reads = |source| Expression::on_event(source).unwrap().reads_old_object();
    for source in [
        "oldObject == null",
        "has(event.oldObject.spec)",
        "event['oldObject'] != null",
        "event['old' + 'Object'] != null",
        "[event].all(e, e.oldObject != null)",
    ] {
        assert!(reads(source), "{source}");
    }
    assert!(!reads("event.type == 'Modified' && event.object.spec == object.oldObject"));
}

#[test]
fn comprehensions_go_through_a_map_in_the_order_of_its_keys() {
    assert_gives(&[
        ("{'b': 1, 'c': 2, 'a': 3}.map(k, k)", json!(["a", "b", "c"])),
        ("{'b': 1, 'a': 2}.transformList(k, v, k + string(v))", json!(["a2", "b1"])),
        ("[1, 2, 3].map(n, n > 1, n * 2) + [1, 2].filter(n, n < 2)", json!([4, 6, 1])),
        ("['x', 'y'].transformMap(i, s, i > 0, s)", json!({"1": "y"})),
        ("['x'].transformMapEntry(i, s, {s: i})", json!({"x": 0})),
        (
            "[[1, 2].exists_one(n, n > 1), [1, 2].existsOne(i, n, n > i), {'a': 1}.all(k, v, v == 1)]",
            json!([true, false, true]),
        ),
        ("cel.bind(n, 2, cel.bind(n, n * n, n + 1))", json!(5)),
        ("[optional.of(1).optMap(n, n + 1), object.?none.optFlatMap(x, x.?y)]", json!([2])),
        ("lists.range(40).sortBy(n, n % 2 * 100 - n).slice(18, 22)", json!([2, 0, 39, 37])),
    ]);
}

#[test]
fn times_and_numbers_print_as_in_kubernetes() {
    assert_gives(&[
        ("timestamp('2026-03-01T01:30:00.250+02:00')", json!("2026-02-28T23:30:00.25Z")),
        ("[duration('1h1.5s'), duration('-.5ms'), duration('0')]", json!(["3601.5s", "-0.0005s", "0s"])),
        ("[2.0, 1234567.0, 0.00002].map(n, string(n))", json!(["2", "1.234567e+06", "2e-05"])),
        ("timestamp('2026-07-01T12:00:00Z').getHours('Europe/Paris')", json!(14)),
        ("'%s is %.1f%% of %d (%x)'.format([['a'], 12.25, 8, 255])", json!("[a] is 12.2% of 8 (ff)")),
        ("[quantity('1.5Gi').add(quantity('512Mi')), quantity('0.25'), quantity('1e3')]", json!(["2Gi", "250m", "1k"])),
        ("toJson({'b': [1, null], 'a': 'x\"'})", json!(r#"{"a":"x\"","b":[1,null]}"#)),
        ("fromJson('{\"a\": [1, 2.5]}').a", json!([1, 2.5])),
    ]);
}

#[test]
fn kubernetes_libraries_give_its_answers() {
    assert_true(&[
        "quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('0.5Ki') == quantity('512')",
        "quantity('2.5k').asInteger() == 2500 && !quantity('2000m').isInteger() && !isQuantity('1GB')",
        "quantity('0.1n') == quantity('1n') && quantity('2e40').isLessThan(quantity('3e40'))",
        "cidr('10.1.0.0/16').containsIP('10.1.2.3') && !cidr('10.1.0.0/16').containsCIDR('10.0.0.0/8')",
        "!isIP('010.0.0.1') && !isIP('::ffff:1.2.3.4') && !ip.isCanonical('FE80::1') && ip('fe80::1').isLinkLocalUnicast()",
        "url('HTTPS://me@Shop.test:443/a b?k=1&k=2').getHost() == 'Shop.test:443' && !isURL('shop.test/a')",
        "url('/a b?k=1&k=2').getEscapedPath() == '/a%20b' && url('/?k=1&k=2').getQuery().k == ['1', '2']",
        "semver('1.0.0-rc.1').isLessThan(semver('1.0.0')) && semver('v01.2', true).minor() == 2 && !isSemver('1.2')",
        "sets.equivalent([1, 2u, 2], [2.0, 1]) && !sets.intersects(['a'], ['b']) && [1, 1.0, 2].distinct() == [1, 2]",
        "[3, 1].sum() == 4 && [3, 1].min() == 1 && ![3, 1].isSorted() && [[1], [[2]]].flatten() == [1, [2]]",
        "format.dns1123Label().validate('a_b').hasValue() && !format.named('labelValue').value().validate('').hasValue()",
        "'añb'.indexOf('b') == 2 && 'añb'.substring(1, 2) == 'ñ' && 'abc'.split('', 2) == ['a', 'bc']",
    ]);
}

#[test]
fn patterns_have_the_syntax_of_re2() {
    assert_true(&[
        r"!'é'.matches('^\\w$') && !'٣'.matches('\\d') && 'é'.matches('^\\pL$') && 'é b'.matches('\\bb\\b')",
        r"'a.b'.matches('^\\Qa.b\\E$') && !'axb'.matches('^\\Qa.b') && '<a>'.matches('^\\<a\\>$')",
        r"'{a}'.matches('^{a}$') && 'aa'.matches('^a{2}$') && 'a{,2}'.matches('^a{,2}$')",
        r"'&'.matches('[a&&b]') && '['.matches('[[]') && '-'.matches('[\\w-.]') && !']'.matches('[^]]')",
        r"'a12é345'.findAll('\\d+') == ['12', '345'] && 'ab'.find('x') == '' && 'aé'.findAll('') == ['', '', '']",
        r"'web'.matches('^' + object.metadata.name + '$') && 'ab ab'.findAll('^ab|b$') == ['ab', 'b']",
    ]);
}

#[test]
fn a_conversion_refuses_what_it_does_not_wholly_understand() {
    for (function, text) in [
        ("duration", "1d"),
        ("duration", "1h foo"),
        ("duration", "90"),
        ("timestamp", "2026-01-01"),
        ("timestamp", "2026-02-30T00:00:00Z"),
        ("int", "1.5"),
        ("int", " 1"),
        ("double", "1e999"),
        ("bool", "yes"),
        ("quantity", "1 Gi"),
        ("fromJson", "{} x"),
    ] {
        assert!(evaluate(&format!("{function}('' + '{text}')")).is_err(), "{function} {text}");
        assert!(Expression::on_event(&format!("{function}('{text}')")).is_err(), "{function} {text}");
    }
}

#[test]
fn errors_are_found_at_load() {
    let error =
        |source: &str| Expression::on_event(source).and_then(Expression::into_condition).unwrap_err().to_string();
    assert_eq!(error("objet.x"), "in the CEL `objet.x`: unknown variable `objet`; did you mean `object`?");
    assert_eq!(error("object.x.startWith('a')"), "in the CEL `object.x.startWith('a')`: unknown function `startWith`");
    for (source, cause) in [
        ("object.x ==", "column"),
        ("object.x.startsWith(1)", "no overload of `startsWith` takes (dyn, int)"),
        ("object.x.split()", "no overload of `split`"),
        ("lowerAscii(object.x)", "write `x.lowerAscii()`"),
        ("'a' + size(object.x)", "no overload of `+` takes (string, int)"),
        ("size(object.x) > '1'", "cannot compare int with string"),
        ("object.x.matches('(')", "not valid in RE2's syntax"),
        ("math.biggest(1)", "unknown function `math.biggest`"),
        ("object.x.size()", "must be true or false"),
        (&format!("{}1{}", "(".repeat(5000), ")".repeat(5000)), "nested"),
        (&format!("1{}", "+1".repeat(900)), "nested"),
    ] {
        assert!(error(source).contains(cause), "{}", error(source));
    }
}

#[test]
fn a_missing_field_is_a_fault_with_a_hint() {
    let failure = evaluate("object.status.phase == 'x'").unwrap_err();
    assert_eq!(failure.kind, FailureKind::Fault);
    assert_eq!(
        failure.message,
        "CEL `object.status.phase == 'x'`: no such key `status`; test it with has(), or read it as `.?status.orValue(…)`"
    );
}

#[test]
fn no_error_shows_a_value() {
    for source in [
        "int(P)",
        "double(P)",
        "bool(P)",
        "duration(P)",
        "timestamp(P)",
        "quantity(P)",
        "url(P)",
        "fromJson(P)",
        "base64.decode(P + '!')",
        "object.spec[P]",
        "{P: 1, P: 2}",
        "P + 1",
        "P < 1",
        "P.x",
        "''.matches(P + '(')",
        "timestamp(0).getHours(P)",
        "(P + '%z').format([P])",
        "P.substring(9)",
        "P ? 1 : 2",
    ] {
        let failure = evaluate(&source.replace('P', "object.spec.password")).unwrap_err();
        assert!(!failure.message.contains("hunter2"), "{failure}");
    }
}

#[tokio::test]
async fn whatever_an_expression_does_it_stops_at_a_limit() {
    // Applies `step` to `x` 34 times.
    let bound = |first: &str, step: &str, last: &str| {
        let steps = (0..34).fold(last.to_owned(), |body, _| format!("cel.bind(x, {step}, {body})"));
        format!("cel.bind(x, {first}, {steps})")
    };
    let text = "lists.range(100000).map(n, n % 3 == 0 ? 'a' : 'b').join()";
    let evaluator = Evaluator::new(Duration::from_millis(300), memory::new_account());
    for source in [
        "cel.bind(l, lists.range(10000), l.all(a, l.all(b, l.all(c, true))))".to_owned(),
        "cel.bind(l, lists.range(10000), l.exists(a, l.exists(b, l.exists(c, c / 0 == 1)))) || true".to_owned(),
        "lists.range(9223372036854775807)".to_owned(),
        bound("'x'", "x + x", "size(x)"),
        bound("[1]", "x + x", "size(x)"),
        bound("'xx'", "x.replace('x', x)", "size(x)"),
        bound("[1]", "[x, x]", "x"),
        bound("[1]", "[x, x]", "x == x"),
        bound("[1]", "[x, x]", "x.flatten(99)"),
        bound("[1]", "[x, x]", "'%s'.format([x])"),
        bound("[1]", "[x, x]", "toJson(x)"),
        bound("[1]", "[x, x]", "x.distinct()"),
        format!("{text}.findAll('[ab]*c|a')"),
    ] {
        let expression = Expression::on_event(&source).unwrap();
        let failure = evaluator.run(move |meter| expression.value_for(&event(), meter)).await.unwrap_err();
        assert_eq!(failure.kind, FailureKind::Fault);
        assert!(failure.message.contains("limit"), "{failure}");
    }
}

#[tokio::test]
async fn a_long_evaluation_moves_to_another_thread_and_gives_its_result() {
    let data: serde_json::Map<_, _> = (0..20_000).map(|n| (format!("k{n}"), json!("v"))).collect();
    let mut event =
        event_with(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data}));
    event.old_object = event.object.clone();
    let source = "object.data.exists(k, oldObject.?data[?k].orValue('') != object.data[k] || !k.matches('^k[0-9]+$'))";
    let expression = Expression::on_event(source).unwrap();
    let evaluator = Evaluator::new(Duration::from_secs(60), memory::new_account());

    assert!(evaluator.try_inline(|meter| expression.is_true_for(&event, meter)).is_none());
    let work = move |meter: &mut Meter| Ok((expression.is_true_for(&event, meter)?, std::thread::current().id()));
    let (verdict, thread) = evaluator.run(work).await.unwrap();
    assert!(!verdict && thread != std::thread::current().id());
}

#[test]
fn a_result_has_a_limit_and_values_that_are_freed_do_not_count() {
    let megabyte = "cel.bind(k, lists.range(1024).map(n, 'x').join(), k.replace('x', k))";
    assert!(
        evaluate(&format!("cel.bind(m, {megabyte}, [m, m, m, m, m])"))
            .unwrap_err()
            .message
            .contains("result is larger")
    );
    assert_true(&[&format!("cel.bind(m, {megabyte}, lists.range(100).all(n, (m + m).startsWith('x')))")]);
}
