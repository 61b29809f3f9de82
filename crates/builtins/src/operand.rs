//! What a stream built-in reads of an event.

use slatemill_sdk::stream::{Field, Json};
use slatemill_sdk::{Args, Error, Result};

use crate::number::Number;

#[inline]
pub(crate) fn find<'a>(value: Json<'a>, field: &Field) -> Result<Json<'a>> {
    value.get(field).ok_or_else(|| Error::public(format!("the event has no field `{field}`")))
}

/// The part of an event's value that an updater reads: its `field`, or without that argument all of it.
pub(crate) struct Operand(pub Option<Field>);

impl Operand {
    pub fn new(args: &mut Args) -> Result<Self> {
        args.optional::<String>("field")?.as_deref().map(Field::new).transpose().map(Self)
    }

    #[inline]
    pub fn of<'a>(&self, value: Json<'a>) -> Result<Json<'a>> {
        self.0.as_ref().map_or(Ok(value), |field| find(value, field))
    }

    /// Reads what [`of`](Self::of) has found as a number, which may be in quotes.
    #[inline]
    pub fn number(&self, found: Json) -> Result<Number> {
        let text = found.as_str();
        Number::parse(text.as_deref().map_or(found.as_bytes(), str::as_bytes)).map_err(|error| {
            let subject = match &self.0 {
                Some(field) => format!("the field `{field}`"),
                None => "no `field` is given in `args`".into(),
            };
            error.context(&subject).with_summary(format_args!("{subject}: the value is not a number"))
        })
    }
}
