#[cfg(test)]
mod tests;

use serde::Serialize;
use slatemill_sdk::stream::{Context, Event, Field, Json, Slate, Update};
use slatemill_sdk::{Error, Registry, Result, quote};

use crate::aggregate::Aggregation;
use crate::number::Number;
use crate::operand::{Operand, find};

pub(crate) fn register(registry: Registry) -> Registry {
    let aggregates = ["aggregate", "distinct", "max", "mean", "min", "top"].into_iter();
    aggregates
        .fold(registry, |registry, name| registry.updater(name, move |args| Aggregation::new(name, args)))
        .stream_mapper("keyBy", |args| {
            let field = Field::new(&args.required::<String>("field")?)?;
            Ok(move |event: &Event, ctx: &mut Context| key_by(&field, event, ctx))
        })
        .updater("count", |_| Ok(running(|_, slate| slate.set(total(slate)?.add(&ONE)))))
        .updater("last", |args| {
            let operand = Operand::new(args)?;
            Ok(running(move |value, slate| slate.set(operand.of(value)?)))
        })
        .updater("sum", |args| {
            Ok(numeric(Operand::new(args)?, |operand, found, slate| {
                slate.set(total(slate)?.add(&operand.number(found)?))
            }))
        })
        .updater("stats", |args| {
            let fields = [Field::new("count")?, Field::new("sum")?, Field::new("min")?, Field::new("max")?];
            Ok(numeric(Operand::new(args)?, move |operand, found, slate| {
                if let Some(stats) = found.as_i64().and_then(|n| Stats::whole(slate.json(), n)) {
                    return stats.store(slate);
                }
                let before = slate.json().map(|json| Stats::read(json, &fields)).transpose()?;
                slate.set(Stats::with(before, operand.number(found)?))
            }))
        })
}

/// The counter of the events that `sum` and `stats` have skipped.
const NULL_VALUES: &str = "nullValues";
const ONE: Number = Number::Exact { digits: 1, scale: 0 };

fn key_by(field: &Field, event: &Event, ctx: &mut Context) -> Result {
    let found = find(event.value(), field)?;
    let key = found.as_key().ok_or_else(|| {
        let rule = "must be a string, a number or a boolean";
        Error::new(format!("the field `{field}` is {}, but a key {rule}", quote(found.as_bytes())))
            .with_summary(format_args!("the field `{field}` {rule}"))
    })?;
    ctx.emit(&key, event.value())
}

/// An updater that folds each event's value into the slate, and emits the result.
fn running(fold: impl Fn(Json, &mut Slate) -> Result + Send) -> impl Update {
    move |event: &Event, slate: &mut Slate, ctx: &mut Context| {
        // Only a function that the step had before an edit can have set a timer.
        if event.is_timer() {
            return Ok(());
        }
        fold(event.value(), slate)?;
        emit_slate(event, slate, ctx)
    }
}

/// As [`running`], for a fold of the operand. An event in which that is `null` is only counted.
fn numeric(operand: Operand, fold: impl Fn(&Operand, Json, &mut Slate) -> Result + Send) -> impl Update {
    move |event: &Event, slate: &mut Slate, ctx: &mut Context| {
        if event.is_timer() {
            return Ok(());
        }
        let found = operand.of(event.value())?;
        if found.is_null() {
            ctx.count(NULL_VALUES, 1);
            return Ok(());
        }
        fold(&operand, found, slate)?;
        emit_slate(event, slate, ctx)
    }
}

#[inline]
fn emit_slate(event: &Event, slate: &Slate, ctx: &mut Context) -> Result {
    if ctx.is_read() { ctx.emit(event.key(), slate.json().unwrap_or(Json::NULL)) } else { Ok(()) }
}

#[inline]
fn total(slate: &Slate) -> Result<Number> {
    let total = slate.json().map_or(Ok(Number::ZERO), |json| Number::parse(json.as_bytes()));
    total.map_err(|error| error.context("the slate"))
}

#[derive(Serialize)]
struct Stats<N = Number> {
    count: N,
    sum: N,
    min: N,
    max: N,
}

const LABELS: [&str; 4] = [r#"{"count":"#, r#","sum":"#, r#","min":"#, r#","max":"#];

impl Stats<i64> {
    /// The usual case, at a fraction of the cost: the slate is as this updater writes it, and all is in 64 bits.
    #[inline]
    fn whole(slate: Option<Json>, n: i64) -> Option<Self> {
        let Some(mut rest) = slate.map(Json::as_bytes) else {
            return Some(Self { count: 1, sum: n, min: n, max: n });
        };
        let stats = Self {
            count: integer_after(LABELS[0], &mut rest)? + 1,
            sum: integer_after(LABELS[1], &mut rest)?.checked_add(n)?,
            min: integer_after(LABELS[2], &mut rest)?.min(n),
            max: integer_after(LABELS[3], &mut rest)?.max(n),
        };
        (rest == b"}").then_some(stats)
    }

    /// Writes what serde would, with no names to escape.
    #[inline]
    fn store(&self, slate: &mut Slate) -> Result {
        let (mut text, mut length) = ([0; 128], 0);
        let mut push = |part: &str| {
            text[length..][..part.len()].copy_from_slice(part.as_bytes());
            length += part.len();
        };
        for (label, n) in LABELS.into_iter().zip([self.count, self.sum, self.min, self.max]) {
            push(label);
            push(itoa::Buffer::new().format(n));
        }
        push("}");
        slate.set(Json::trusted(&text[..length]))
    }
}

/// Takes `label` and an integer of up to 18 digits from the front of `text`.
#[inline(always)]
fn integer_after(label: &str, text: &mut &[u8]) -> Option<i64> {
    let rest = text.strip_prefix(label.as_bytes())?;
    let (sign, rest) = rest.strip_prefix(b"-").map_or((1, rest), |digits| (-1, digits));
    let digits = rest.iter().take(18).take_while(|byte| byte.is_ascii_digit());
    let (length, n) =
        digits.fold((0, 0), |(length, n), digit| (length + 1, n * 10 + i64::from(digit - b'0')));
    *text = &rest[length..];
    (length > 0).then_some(sign * n)
}

impl Stats {
    #[inline]
    fn read(slate: Json, fields: &[Field; 4]) -> Result<Self> {
        let [Some(count), Some(sum), Some(min), Some(max)] = slate.get_many(fields.each_ref()) else {
            const CAUSE: &str = "lacks `count`, `sum`, `min` or `max`";
            let error = Error::new(format!("the slate {} {CAUSE}", quote(slate.as_bytes())));
            return Err(error.with_summary(format!("the slate {CAUSE}")));
        };
        let number = |json: Json| Number::parse(json.as_bytes()).map_err(|error| error.context("the slate"));
        Ok(Self { count: number(count)?, sum: number(sum)?, min: number(min)?, max: number(max)? })
    }

    #[inline]
    fn with(before: Option<Self>, n: Number) -> Self {
        let Some(Self { count, sum, min, max }) = before else {
            return Self { count: ONE, sum: Number::ZERO.add(&n), min: n.clone(), max: n };
        };
        Self {
            count: count.add(&ONE),
            sum: sum.add(&n),
            min: if n.compare(&min).is_lt() { n.clone() } else { min },
            max: if n.compare(&max).is_gt() { n } else { max },
        }
    }
}
