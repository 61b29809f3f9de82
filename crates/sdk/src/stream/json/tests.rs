use proptest::prelude::*;
use serde_json::Value;

use super::*;

fn get(text: &str, path: &str) -> Option<String> {
    Json::new(text).unwrap().get(&Field::new(path).unwrap()).map(|json| json.to_string())
}

fn error(text: &[u8]) -> String {
    Json::new(text).unwrap_err().to_string()
}

#[test]
fn a_field_is_found_only_at_its_own_depth() {
    let text = r#" {"id": 1, "tags": [{"id": 2}], "user": {"id": "é", "of": {"id": 4}}} "#;
    assert_eq!(get(text, "id").unwrap(), "1");
    assert_eq!(get(text, "user.id").unwrap(), r#""é""#);
    assert_eq!(get(text, "user.of").unwrap(), r#"{"id": 4}"#);
    assert_eq!([get(text, "tags.id"), get(text, "of"), get(text, "id.id")], [None, None, None]);
}

#[test]
fn a_name_may_hold_dots_and_nesting_comes_first() {
    for text in [
        r#"{"a.b.c": 1}"#,
        r#"{"a": {"b.c": 1}}"#,
        r#"{"a.b": {"c": 1}, "a": 2}"#,
        r#"{"a.b": {}, "a": {"b.c": 1}}"#,
        r#"{"a": {"b": {"c": 1}}, "a.b.c": 2}"#,
    ] {
        let (_, [scanned]) = Json::scan(text.as_bytes(), [Some(&Field::new("a.b.c").unwrap())]).unwrap();
        assert_eq!([get(text, "a.b.c").unwrap(), scanned.unwrap().to_string()], ["1", "1"], "{text}");
    }
    assert_eq!([get(r#"{"a.b": 1}"#, "a"), get(r#"{"a.b": 1}"#, "a.b.c")], [None, None]);
}

#[test]
fn names_are_compared_after_unescaping_and_the_last_one_counts() {
    assert_eq!(get(r#"{"caf\u00e9": 1}"#, "café").unwrap(), "1");
    assert_eq!(get(r#"{"a": 1, "a": 2}"#, "a").unwrap(), "2");
    assert_eq!(get(r#"{"a": {"b": 1}, "a": 2}"#, "a.b"), None);
}

#[test]
fn scalars_are_keys_and_other_values_are_not() {
    let key = |text| Json::new(text).unwrap().as_key().map(Cow::into_owned);
    assert_eq!(
        ["42", r#""42""#, "true", r#""a\tb""#].map(|text| key(text).unwrap()),
        ["42", "42", "true", "a\tb"]
    );
    assert_eq!(["null", "[1]", "{}", r#""\ud800""#].map(key), [None, None, None, None]);
}

#[test]
fn an_integer_is_exact_or_absent() {
    let integer = |text| Json::new(text).unwrap().as_i64();
    assert_eq!(integer("-9223372036854775808"), Some(i64::MIN));
    assert_eq!(integer("9223372036854775807"), Some(i64::MAX));
    assert_eq!(["9223372036854775808", "1.0", "1e3", r#""1""#].map(integer), [None; 4]);
}

#[test]
fn an_error_names_the_cause_and_the_column() {
    assert_eq!(error(b"{'a': 1}"), "expected a name in double quotes at column 2");
    assert_eq!(error(br#"{"a": 1"#), "expected `,` or `}` at column 8");
    assert_eq!(error(b"\"caf\xe9\""), "bytes that are not UTF-8 at column 5");
    assert_eq!(error(b"{} {}"), "more text after the JSON value at column 4");
    assert_eq!(error(&[b'['; 100_000]), "more than 100 levels of nesting at column 101");
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e9..1e9).prop_map(Value::from),
        "(?s).{0,20}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("[ab\"]", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn fields_equal_those_of_a_parsed_tree(value in values(), pretty: bool) {
        let text = if pretty { format!("{value:#}") } else { value.to_string() };
        let fields = ["a", "a.b", "\".a"].map(|path| Field::new(path).unwrap());
        let found = Json::new(&text).unwrap().get_many(fields.each_ref());
        prop_assert_eq!(
            found.map(|json| json.map(|json| json.parse::<Value>().unwrap())),
            ["/a", "/a/b", "/\"/a"].map(|pointer| value.pointer(pointer).cloned())
        );
    }

    #[test]
    fn a_field_of_a_flat_object_is_the_one_that_a_full_scan_finds(
        members in prop::collection::vec((r#"[ab:,"\\]{0,2}"#, r#"[ab:,{}"\\ ]{0,3}x{0,20}"#, 0..4), 0..5),
        space in "[ \t]?",
    ) {
        let members = members.iter().map(|(name, text, kind)| {
            let value = [Value::from(text.as_str()), Value::from(-1.5), Value::Null, Value::from(7)];
            format!("{space}{}{space}:{space}{}{space}", Value::from(name.as_str()), value[*kind as usize])
        });
        let text = format!("{{{}}}", members.collect::<Vec<_>>().join(","));
        for field in ["a", "ab", ",", ":", "a.b"].map(|path| Field::new(path).unwrap()) {
            let (json, [scanned]) = Json::scan(text.as_bytes(), [Some(&field)]).unwrap();
            prop_assert_eq!(json.get(&field), scanned);
        }
    }

    #[test]
    fn damaged_text_is_judged_as_serde_json_judges_it(
        value in values(),
        at: prop::sample::Index,
        byte in prop_oneof![any::<u8>(), prop::sample::select(&b"\"\\{}[],:-0.eu "[..])],
        cut: bool,
    ) {
        let mut text = value.to_string().into_bytes();
        let at = at.index(text.len());
        if cut { text.truncate(at) } else { text[at] = byte }
        let valid = str::from_utf8(&text).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        prop_assert_eq!(Json::new(&text).is_ok(), valid);
    }
}

#[test]
fn a_long_string_is_checked_at_every_place() {
    for (odd, is_valid) in [("é", true), ("\\\"", true), ("\"", false), ("\t", false), ("\\x", false)] {
        for place in 0..300 {
            let text = format!(r#"{{"a":1,"s":"{}{odd}{}"}}"#, "x".repeat(place), "y".repeat(300 - place));
            let found = Json::new(&text).ok().and_then(|json| json.get(&Field::member("a"))?.as_i64());
            assert_eq!(found, is_valid.then_some(1), "{text}");
        }
    }
}
