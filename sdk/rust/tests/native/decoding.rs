//! A plugin's types are read as serde_json would read them.

use std::collections::BTreeMap;

use kreflex_sdk::prelude::*;
use kreflex_sdk::testing::{TestHost, added};
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Everything {
    #[serde(rename = "a \"quoted\" name")]
    quoted: Option<String>,
    number: u8,
    count: i32,
    flag: bool,
    pair: (bool, f64),
    ports: BTreeMap<u16, Port>,
    list: Vec<Strict>,
    strict: Option<Strict>,
    choice: Option<Choice>,
    either: Option<Either>,
    flat: Option<Flat>,
    any: Value,
    next: Option<Box<Everything>>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Port(String);

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Strict {
    name: String,
}

#[derive(Debug, PartialEq, Deserialize)]
enum Choice {
    Plain,
    With { size: i64 },
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Either {
    Number(i32),
    Named(Strict),
}

#[derive(Debug, PartialEq, Deserialize)]
struct Flat {
    known: u8,
    #[serde(flatten)]
    rest: BTreeMap<String, u8>,
}

fn as_config<C: DeserializeOwned>(config: &Value) -> Result<C, String> {
    let mut read = None;
    let keep = |event: Event<Value, C>| Ok(read.replace(event.config).is_none());
    TestHost::new().filter(keep, &Event { config: config.clone(), ..added(json!({})) })?;
    Ok(read.unwrap())
}

#[test]
fn values_and_errors_are_those_of_serde_json() {
    #[derive(Deserialize)]
    struct Whole {
        config: Everything,
    }
    let fields = [
        "a \"quoted\" name",
        "number",
        "count",
        "flag",
        "pair",
        "ports",
        "list",
        "strict",
        "choice",
        "either",
        "flat",
        "any",
        "unread",
    ];
    let values = json!([
        null, true, 7, -300, u64::MAX, "With", 0.5, "Plain", "}\\\"]å", {}, [true, 1.5], {"80": "http"}, {"name": "a"}, {"name": 1},
        {"name": "a", "other": 1}, [{"name": "a"}, {}], {"With": {"size": 1}}, {"With": {"size": "x"}},
        {"known": 1, "more": 2}
    ]);
    for (field, value) in fields.iter().flat_map(|field| values.as_array().unwrap().iter().map(move |v| (field, v))) {
        // serde_json would take a list for a struct's fields in order.
        if *field == "strict" && value.is_array() {
            continue;
        }
        for config in [json!({*field: value}), json!({"next": {"before": [{"x": "]"}], *field: value}, "number": 1})] {
            let json = json!({"config": config}).to_string();
            let expected = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&json))
                .map(|whole: Whole| whole.config)
                .map_err(|error| {
                    format!("cannot read the event: {}", error.to_string().split(" at line").next().unwrap())
                });
            assert_eq!(as_config(&config), expected, "{config}");
        }
    }
}

#[test]
fn a_list_is_no_struct() {
    assert_eq!(
        as_config::<Strict>(&json!(["a"])).unwrap_err(),
        "cannot read the event: config: invalid type: sequence, expected struct Strict"
    );
    assert_eq!(
        as_config::<Everything>(&json!({"next": {"strict": ["a"]}})).unwrap_err(),
        "cannot read the event: config.next.strict: invalid type: sequence, expected struct Strict"
    );
}

#[test]
fn a_recursive_type_has_a_depth_limit() {
    let nested = |depth| (0..depth).fold(json!({}), |inner, _| json!({"next": inner}));
    assert!(as_config::<Everything>(&nested(100)).is_ok());
    assert!(as_config::<Everything>(&nested(200)).unwrap_err().ends_with("recursion limit exceeded"));
}
