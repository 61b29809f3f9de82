//! A stream step's `where`. It decides as an input's does.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashMap;

use cel::Value;
use slatemill_crds::{Operand, Predicate};
use slatemill_sdk::stream::{Field, Json};

use crate::filter::{Filter, of_json};

pub struct EventFilter {
    filter: Filter,
    /// The members that it reads, unless it may read any.
    members: Option<Vec<(String, Field)>>,
    /// The comparisons that every event must pass. They decide most events without CEL, which is ten times as slow.
    comparisons: Vec<([Side; 2], [bool; 3])>,
    has_only_comparisons: bool,
}

impl EventFilter {
    pub fn new(predicate: Predicate) -> Self {
        let (conditions, filter) = (predicate.conjuncts(), Filter::new(predicate));
        let named = |name: &String| (name.clone(), Field::member(name));
        let members = filter.columns.as_ref().map(|names| names.iter().map(named).collect());
        let comparisons = Vec::from_iter(
            conditions
                .iter()
                .filter_map(Predicate::operands)
                .map(|(sides, passes)| (sides.map(Side::new), passes)),
        );
        Self { has_only_comparisons: comparisons.len() == conditions.len(), filter, members, comparisons }
    }

    /// The error quotes nothing of the value.
    pub fn passes(&self, value: Json) -> Result<bool, String> {
        let mut is_decided = self.has_only_comparisons;
        for ([left, right], passes) in &self.comparisons {
            match compare(left, right, value).map(|order| passes[(order as i8 + 1) as usize]) {
                Some(false) => return Ok(false),
                Some(true) => {}
                None => is_decided = false,
            }
        }
        if is_decided {
            return Ok(true);
        }
        let parse = |json: Json| json.parse().map(of_json).map_err(|_| "`where` cannot read a number in it");
        let row = match self.members.as_ref().filter(|_| value.as_bytes().starts_with(b"{")) {
            Some(members) => {
                let found = members.iter().filter_map(|(name, field)| Some((name, value.get(field)?)));
                let parsed = found.map(|(name, json)| parse(json).map(|parsed| (name.clone(), parsed)));
                parsed.collect::<Result<HashMap<_, _>, _>>()?.into()
            }
            None => parse(value)?,
        };
        self.filter.holds(row).map_err(|unfit| unfit.to_string())
    }
}

enum Side {
    Path(Vec<Field>),
    Constant(Value),
}

enum Scalar<'a> {
    Integer(i64),
    Text(Cow<'a, str>),
}

impl Side {
    fn new(operand: Operand) -> Self {
        match operand {
            Operand::Path(names) => Self::Path(names.iter().map(|name| Field::member(name)).collect()),
            Operand::Constant(constant) => Self::Constant(constant),
        }
    }

    fn first_field(&self) -> Option<&Field> {
        if let Self::Path(fields) = self { fields.first() } else { None }
    }

    /// `value` is what so many of its fields have `followed` to.
    fn of<'a>(&'a self, value: Json<'a>, followed: usize) -> Option<Scalar<'a>> {
        match self {
            Self::Path(fields) => {
                let found = fields[followed..].iter().try_fold(value, |inner, field| inner.get(field))?;
                found.as_i64().map(Scalar::Integer).or_else(|| found.as_str().map(Scalar::Text))
            }
            Self::Constant(Value::Int(number)) => Some(Scalar::Integer(*number)),
            Self::Constant(Value::String(text)) => Some(Scalar::Text(text.as_str().into())),
            Self::Constant(_) => None,
        }
    }
}

/// Decides only between two integers, or two strings.
fn compare(left: &Side, right: &Side, value: Json) -> Option<Ordering> {
    let sides = match left.first_field().zip(right.first_field()) {
        Some(fields) => {
            let [one, other] = value.get_many(fields.into());
            (left.of(one?, 1)?, right.of(other?, 1)?)
        }
        None => (left.of(value, 0)?, right.of(value, 0)?),
    };
    match sides {
        (Scalar::Integer(left), Scalar::Integer(right)) => Some(left.cmp(&right)),
        (Scalar::Text(left), Scalar::Text(right)) => Some(left.cmp(&right)),
        _ => None,
    }
}

#[test]
fn an_event_passes_as_a_row_would() {
    let passes = |condition: &str, value: &str| {
        EventFilter::new(Predicate::parse(condition, "value").unwrap()).passes(Json::new(value).unwrap())
    };
    for (value, expected) in [
        (r#"{"n": 3, "s": "a"}"#, true),
        (r#"{"n": 2.5, "s": "a"}"#, true),
        (r#"{"n": 2, "s": "a"}"#, false),
        (r#"{"n": 3, "s": "b"}"#, false),
        (r#"{"n": null, "s": "a"}"#, false),
        (r#"{"s": "a"}"#, false),
    ] {
        assert_eq!(passes("value.n > 2 && value.s == 'a'", value), Ok(expected), "{value}");
        assert_eq!(passes("value.n > 2 && value.s in ['a']", value), Ok(expected), "{value}");
    }
    for (value, expected) in [
        (r#"{"a": {"n": 2}, "b": {"n": 2}}"#, Some(true)),
        (r#"{"a": {"n": 3}, "b": {"n": 2}}"#, Some(false)),
        (r#"{"a": {"n": 1.5}, "b": {"n": 2}}"#, Some(true)),
        (r#"{"a": {"n": "b"}, "b": {"n": "a"}}"#, Some(false)),
        (r#"{"a": {"n": "1"}, "b": {"n": 2}}"#, None),
    ] {
        // The second is the same condition, in a form that only CEL decides.
        for condition in ["value.a.n <= value.b.n", "value.a.n <= value.b.n || false"] {
            assert_eq!(passes(condition, value).ok(), expected, "{condition} of {value}");
        }
    }
    assert_eq!(passes("value.startsWith('GET')", r#""GET /""#), Ok(true));
    assert!(passes("value.n > 2", r#"{"n": "3"}"#).is_err());
}
