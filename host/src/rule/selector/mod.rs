//! Label and field selectors. Equal selectors print alike, so that their watches share an informer.

mod field;
mod label;

pub use self::field::FieldSelector;
pub use self::label::LabelSelector;

/// The order of the variants decides the order of a printed field selector, which is hashed into store keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Equality {
    NotEqual,
    Equal,
}

/// A term of the form `key=value`, `key==value` or `key!=value`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Comparison {
    key: String,
    equality: Equality,
    /// As written, with any backslash escapes.
    value: String,
}

impl Comparison {
    fn parse(term: &str) -> Option<Self> {
        let (left, right) = term.split_once('=')?;
        let (key, equality, value) = match left.strip_suffix('!') {
            Some(key) => (key, Equality::NotEqual, right),
            None => (left, Equality::Equal, right.strip_prefix('=').unwrap_or(right)),
        };
        Some(Self { key: key.trim().to_owned(), equality, value: value.trim().to_owned() })
    }
}

/// Splits a selector at the commas that are outside parentheses and not escaped.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut in_parentheses = false;
    let mut escaped = false;
    let is_separator = move |c| {
        in_parentheses = c == '(' || (in_parentheses && c != ')');
        let separates = c == ',' && !in_parentheses && !escaped;
        escaped = c == '\\' && !escaped;
        separates
    };
    selector.split(is_separator).map(str::trim).filter(|term| !term.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::object::Object;

    fn pod() -> Object {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": {"team": "a"}}, "status": {"phase": "Running"}});
        Object::parse(&pod.to_string()).unwrap()
    }

    #[test]
    fn both_forms_of_one_selector_print_alike() {
        let text: LabelSelector = "team == a, stage notin (x, done),!old".parse().unwrap();
        let structured: LabelSelector = serde_json::from_value(json!({"matchLabels": {"team": "a"}, "matchExpressions": [
            {"key": "old", "operator": "DoesNotExist"}, {"key": "stage", "operator": "NotIn", "values": ["done", "x"]}]}))
        .unwrap();
        assert_eq!(text, structured);
        assert_eq!(text.to_string(), "!old,stage notin (done,x),team=a");
        assert!(text.matches(&pod()));
        assert!(!"team in (b,c)".parse::<LabelSelector>().unwrap().matches(&pod()));
    }

    #[test]
    fn odd_names_that_a_store_may_have_still_parse() {
        assert_eq!(String::from("status..phase=a".parse::<FieldSelector>().unwrap()), "status..phase=a");
        assert_eq!("Example-.com/team=a".parse::<LabelSelector>().unwrap().to_string(), "Example-.com/team=a");
    }

    #[test]
    fn a_value_cannot_add_a_term() {
        assert!(serde_json::from_value::<LabelSelector>(json!({"matchLabels": {"team": "a,b"}})).is_err());
        assert!(["a in (b", "a b", "a is (b)", "=b"].iter().all(|text| text.parse::<LabelSelector>().is_err()));
    }

    #[test]
    fn field_terms_print_in_a_fixed_order() {
        let selector: FieldSelector = "b=1, a==2, a!=3".parse().unwrap();
        assert_eq!(String::from(selector), "a!=3,a=2,b=1");
    }

    #[test]
    fn fields_match_as_on_the_server() {
        let matches = |text: &str| text.parse::<FieldSelector>().unwrap().matches(&pod());
        assert!(matches("status.phase=Running,metadata.name!=q,spec.nodeName="));
        assert!(!matches("status.phase!=Running"));
        assert!("status.phase".parse::<FieldSelector>().is_err());
    }
}
