//! One aggregate of one field. A *part* is its value over some events, as JSON, and is `null` over none.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::Value;
use serde_json::value::RawValue;
use slatemill_sdk::batch::Field as _;
use slatemill_sdk::stream::engine::Entries;
use slatemill_sdk::stream::{Field, Json};
use slatemill_sdk::{Error, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::number::Number;
use crate::operand::Operand;

/// What the entries of a mean's part, and of a distinct count's values, start with.
const MEAN: u8 = b'm';
const DISTINCT: u8 = b'd';
/// A longer value is known by its 128-bit hash.
const LONGEST_DISTINCT: usize = 64;
const ONE: Json = Json::trusted(b"1");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    Count {
        with_nulls: bool,
    },
    Sum,
    Min,
    Max,
    /// Its part is `[sum, count]`.
    Mean,
    /// Its parts cannot be merged.
    Distinct,
    /// Its part is `[value]`, since that may be `null`.
    Last,
    /// The values of the events with the greatest field, in order. Ties are ordered by their text.
    Top {
        count: usize,
        with_ties: bool,
    },
}

/// The last full list that `top` has read, and the rank of its last event. Most events rank lower, and leave it as it is.
pub(super) type LowestRank = Option<(Vec<u8>, Number)>;

pub(super) struct Column {
    /// Its name in JSON, and a colon.
    pub label: String,
    pub function: Function,
    operand: Operand,
    /// Follows the first byte of each of its entries. No edit gives it to another aggregate.
    id: [u8; 8],
}

impl Column {
    pub fn new(name: &str, function: &str, operand: Operand) -> Result<Self> {
        let field = operand.0.as_ref().map(ToString::to_string).unwrap_or_default();
        let id = xxh3_64(format!("{name}={field}").as_bytes()).to_be_bytes();
        let function = match function {
            "count" => Function::Count { with_nulls: false },
            "sum" => Function::Sum,
            "min" => Function::Min,
            "max" => Function::Max,
            "mean" | "avg" => Function::Mean,
            "distinct" => Function::Distinct,
            "last" => Function::Last,
            "top" => Function::Top { count: 1, with_ties: false },
            other => {
                let known = "count, sum, min, max, mean, distinct, last and top";
                return Err(Error::new(format!("there is no aggregate `{other}`; there are {known}")));
            }
        };
        Ok(Self { label: format!("{}:", Value::from(name)), function, operand, id })
    }

    pub fn field(&self) -> Option<&Field> {
        self.operand.0.as_ref()
    }

    /// Appends its value after one more `event`, given that `before` it. The event's field may have been `found` already.
    #[inline]
    pub fn add(
        &self,
        before: Json,
        (event, found): (Json, Option<Json>),
        entries: &mut Entries,
        lowest: &mut LowestRank,
        out: &mut Vec<u8>,
    ) -> Result {
        let found = found.map_or_else(|| self.operand.of(event), Ok)?;
        let number = || self.operand.number(found).map(|number| text_of(found, &number));
        match self.function {
            Function::Last => out.extend_from_slice(found.as_bytes()),
            Function::Count { with_nulls } if with_nulls || !found.is_null() => {
                self.merge(before, ONE, out)?
            }
            _ if found.is_null() => out.extend_from_slice(self.or_empty(before).as_bytes()),
            Function::Count { .. } | Function::Sum | Function::Min | Function::Max => {
                self.merge(before, Json::trusted(&number()?), out)?;
            }
            Function::Mean => {
                let (key, mut part) = (self.entry(MEAN, b""), Vec::new());
                let earlier = entries.get(&key);
                let own = [b"[", &*number()?, b",1]"].concat();
                self.merge(
                    earlier.as_deref().map_or(Json::NULL, Json::trusted),
                    Json::trusted(&own),
                    &mut part,
                )?;
                self.write_result(Json::trusted(&part), out)?;
                entries.set(key, Some(part));
            }
            Function::Distinct => {
                let key = self.entry(DISTINCT, &identity(found)?);
                let is_new = entries.get(&key).is_none();
                (before.as_i64().unwrap_or(0) + i64::from(is_new)).append_to(out);
                if is_new {
                    entries.set(key, Some(Vec::new()));
                }
            }
            Function::Top { count, with_ties } => {
                let rank = self.operand.number(found)?;
                if lowest
                    .as_ref()
                    .is_some_and(|(list, last)| rank.compare(last).is_lt() && list == before.as_bytes())
                {
                    out.extend_from_slice(before.as_bytes());
                } else {
                    let mut ranked = self.ranked(before)?;
                    let last = ranked.last().filter(|_| ranked.len() >= count);
                    *lowest = last.map(|(last, _)| (before.as_bytes().into(), last.clone()));
                    ranked.push((rank, event));
                    write_top(ranked, count, with_ties, out);
                }
            }
        }
        Ok(())
    }

    /// The part that goes with a slate's `value`.
    pub fn part(&self, value: Json, entries: &mut Entries) -> Vec<u8> {
        match self.function {
            Function::Mean => {
                entries.get(&self.entry(MEAN, b"")).unwrap_or_else(|| Json::NULL.as_bytes().into())
            }
            Function::Last => [b"[", value.as_bytes(), b"]"].concat(),
            _ => value.as_bytes().into(),
        }
    }

    /// What the entries of a distinct count's values start with.
    pub fn values_prefix(&self) -> Vec<u8> {
        self.entry(DISTINCT, b"")
    }

    /// Appends the part for the events of two.
    #[inline]
    pub fn merge(&self, earlier: Json, later: Json, out: &mut Vec<u8>) -> Result {
        let number = |json: Json| Number::parse(json.as_bytes()).map_err(|error| error.context("the slate"));
        let chosen = match self.function {
            _ if earlier.is_null() => later,
            _ if later.is_null() => earlier,
            Function::Last | Function::Distinct => later,
            Function::Min if number(later)?.compare(&number(earlier)?).is_lt() => later,
            Function::Max if number(later)?.compare(&number(earlier)?).is_gt() => later,
            Function::Min | Function::Max => earlier,
            Function::Count { .. } | Function::Sum => {
                number(earlier)?.add(&number(later)?).append_to(out);
                return Ok(());
            }
            Function::Mean => {
                let ((sum, count), (more, added)) = (sum_and_count(earlier)?, sum_and_count(later)?);
                return Ok(serde_json::to_writer(out, &(number(sum)?.add(&number(more)?), count + added))?);
            }
            Function::Top { count, with_ties } => {
                write_top([self.ranked(earlier)?, self.ranked(later)?].concat(), count, with_ties, out);
                return Ok(());
            }
        };
        out.extend_from_slice(chosen.as_bytes());
        Ok(())
    }

    /// Appends the value that a part stands for.
    pub fn write_result(&self, part: Json, out: &mut Vec<u8>) -> Result {
        match (self.function, part.as_bytes()) {
            (Function::Last, [b'[', value @ .., b']']) => out.extend_from_slice(value),
            (Function::Mean, _) if !part.is_null() => {
                let (sum, count) = sum_and_count(part)?;
                let mean = sum.as_f64().map(|sum| sum / count as f64).filter(|mean| mean.is_finite());
                serde_json::to_writer(
                    out,
                    &mean.ok_or_else(|| Error::public("a sum is too large for its mean"))?,
                )?;
            }
            _ => out.extend_from_slice(self.or_empty(part).as_bytes()),
        }
        Ok(())
    }

    /// Over no events, a count is 0 and a list is empty.
    fn or_empty<'a>(&self, value: Json<'a>) -> Json<'a> {
        match self.function {
            Function::Count { .. } | Function::Distinct if value.is_null() => Json::trusted(b"0"),
            Function::Top { .. } if value.is_null() => Json::trusted(b"[]"),
            _ => value,
        }
    }

    fn ranked<'a>(&self, list: Json<'a>) -> Result<Vec<(Number, Json<'a>)>> {
        let events = list.parse::<Option<Vec<&RawValue>>>().map_err(|error| error.context("the slate"))?;
        let events = events.into_iter().flatten().map(|event| Json::trusted(event.get().as_bytes()));
        events.map(|event| Ok((self.operand.number(self.operand.of(event)?)?, event))).collect()
    }

    fn entry(&self, kind: u8, rest: &[u8]) -> Vec<u8> {
        [&[kind][..], &self.id, rest].concat()
    }
}

fn write_top(mut ranked: Vec<(Number, Json)>, count: usize, with_ties: bool, out: &mut Vec<u8>) {
    ranked.sort_by(|(a, first), (b, second)| {
        b.compare(a).then_with(|| first.as_bytes().cmp(second.as_bytes()))
    });
    let is_kept = |(place, (rank, _)): &(usize, &(Number, Json))| {
        *place < count || (with_ties && rank.compare(&ranked[count - 1].0) == Ordering::Equal)
    };
    out.push(b'[');
    for (place, (_, event)) in ranked.iter().enumerate().take_while(is_kept) {
        out.extend((place > 0).then_some(b','));
        out.extend_from_slice(event.as_bytes());
    }
    out.push(b']');
}

fn sum_and_count(part: Json<'_>) -> Result<(Json<'_>, u64)> {
    part.parse::<(&RawValue, u64)>().map(|(sum, count)| (Json::trusted(sum.get().as_bytes()), count))
}

/// Equal numbers are written alike.
#[inline]
fn text_of<'a>(found: Json<'a>, number: &Number) -> Cow<'a, [u8]> {
    if found.as_i64().is_some_and(|whole| whole != 0) {
        return found.as_bytes().into();
    }
    let mut text = Vec::new();
    number.append_to(&mut text);
    text.into()
}

/// The same bytes for equal values, however they are written.
fn identity(found: Json) -> Result<Vec<u8>> {
    let bytes = match (found.as_str(), found.as_bytes()) {
        (Some(text), _) => [b"\"", text.as_bytes()].concat(),
        (None, number @ [b'-' | b'0'..=b'9', ..]) => text_of(found, &Number::parse(number)?).into(),
        (None, _) => {
            let mut value = found.parse::<Value>()?;
            value.sort_all_objects();
            value.to_string().into()
        }
    };
    Ok(if bytes.len() > LONGEST_DISTINCT {
        [&b"#"[..], &xxh3_128(&bytes).to_be_bytes()].concat()
    } else {
        bytes
    })
}
