//! An input's `where`: which rows pass, and where none can.

use std::collections::{BTreeSet, HashMap};

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Float64Type, Int64Type, TimestampMicrosecondType, UInt64Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_cast::cast;
use arrow_cast::parse::Parser;
use arrow_schema::{ArrowError, DataType, Schema, TimeUnit};
use cel::{ExecutionError, Value};
use slatemill_crds::{Comparison, Predicate};
use slatemill_sdk::batch::{Block, Lines};

use crate::columns::ColumnError;

const CHECK_TYPES: &str = "check its types: CSV and folders give text unless `schema` types it, and a date is text such as '2026-01-05'";

/// Why rows cannot be selected.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unfit {
    /// One of them has a bad value.
    #[error(transparent)]
    Row(#[from] ColumnError),
    /// No row with columns of these types could be.
    #[error(transparent)]
    Types(ColumnError),
}

pub(crate) struct Filter {
    predicate: Predicate,
    /// The columns that it reads, unless it may read any.
    pub columns: Option<BTreeSet<String>>,
    constants: Vec<(String, Value)>,
    /// The conditions that `&&` joins in it, if they are several.
    conjuncts: Vec<Filter>,
}

impl Filter {
    pub fn new(predicate: Predicate) -> Self {
        let several = Some(predicate.conjuncts()).filter(|conjuncts| conjuncts.len() > 1);
        let conjuncts = several.into_iter().flatten().map(Self::new).collect();
        Self { columns: predicate.fields(), constants: predicate.constants(), conjuncts, predicate }
    }

    fn parts(&self) -> &[Self] {
        if self.conjuncts.is_empty() { std::slice::from_ref(self) } else { &self.conjuncts }
    }

    pub fn reads(&self, column: &str) -> bool {
        self.columns.as_ref().is_none_or(|columns| columns.contains(column))
    }

    /// As in SQL, a row does not pass where the condition cannot be evaluated for a null or a missing value.
    pub fn passes(&self, row: HashMap<String, Value>) -> Result<bool, Unfit> {
        self.holds(row.into())
    }

    pub fn holds(&self, row: Value) -> Result<bool, Unfit> {
        use ExecutionError::*;
        let has_null = holds_null(&row);
        let failed = || ColumnError(format!("`where` cannot be evaluated; {CHECK_TYPES}"));
        match self.predicate.holds(row) {
            Ok(passes) => Ok(passes),
            Err(NoSuchKey(_)) => Ok(false),
            Err(UnsupportedBinaryOperator(..)) => Err(Unfit::Types(failed())),
            Err(DivisionByZero(_) | RemainderByZero(_) | Overflow(..)) => {
                Err(Unfit::Row(ColumnError("`where` divides by zero or overflows".into())))
            }
            Err(_) if has_null => Ok(false),
            Err(_) => Err(Unfit::Row(failed())),
        }
    }

    /// Refuses a constant that the values of a column would never equal, or would be ordered against by accident.
    pub fn require_comparable(&self, schema: &Schema) -> Result<(), ColumnError> {
        for (column, constant) in &self.constants {
            let Ok(field) = schema.field_with_name(column) else { continue };
            let (held, is_comparable) = match (field.data_type(), constant) {
                (_, Value::Null) => continue,
                (DataType::Date32, Value::String(text)) => {
                    ("a date", text.len() == 10 && Date32Type::parse(text).is_some())
                }
                (DataType::Date32, _) => ("a date", false),
                (DataType::Utf8, _) => ("text", kind(constant) == "text"),
                (DataType::Boolean, _) => ("true or false", matches!(constant, Value::Bool(_))),
                (DataType::Timestamp(..), _) => ("a timestamp", matches!(constant, Value::Timestamp(_))),
                (found, _) if found.is_numeric() => ("a number", kind(constant) == "a number"),
                _ => continue,
            };
            if !is_comparable {
                let wanted = kind(constant);
                return Err(ColumnError(format!(
                    "`where` cannot be evaluated: it compares the column {column}, which holds {held}, with {wanted}; {CHECK_TYPES}"
                )));
            }
        }
        Ok(())
    }

    pub fn passing(&self, rows: &RecordBatch) -> Result<Vec<bool>, Unfit> {
        self.require_comparable(rows.schema_ref()).map_err(Unfit::Types)?;
        let named = rows.schema_ref().fields().iter().map(|field| field.name()).zip(rows.columns());
        let columns =
            named.filter(|(name, _)| self.reads(name)).map(|(name, column)| Ok((name, values(column)?)));
        let columns = columns.collect::<Result<Vec<_>, ColumnError>>()?;
        let row =
            |at: usize| columns.iter().map(|(name, values)| (name.to_string(), values[at].clone())).collect();
        (0..rows.num_rows()).map(|at| self.passes(row(at))).collect()
    }

    /// Whether no row passes that has the values of the one row of `known`.
    pub fn rules_out(&self, known: &RecordBatch) -> bool {
        let is_known = |part: &&Self| {
            part.columns
                .as_ref()
                .is_some_and(|read| read.iter().all(|name| known.column_by_name(name).is_some()))
        };
        let mut parts = self.parts().iter().filter(is_known);
        parts.any(|part| part.passing(known).is_ok_and(|passing| passing == [false]))
    }

    /// The comparisons that every row must pass.
    pub fn comparisons(&self) -> Vec<Comparison> {
        self.parts().iter().filter_map(|part| part.predicate.comparison()).collect()
    }
}

/// Whether a value from `least` to `most` could pass.
pub(crate) fn may_pass(
    Comparison { passes, constant, .. }: &Comparison,
    least: &Value,
    most: &Value,
) -> bool {
    let Some((least, most)) = least.partial_cmp(constant).zip(most.partial_cmp(constant)) else {
        return true;
    };
    (least as i8..=most as i8).any(|order| passes[(order + 1) as usize])
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Int(_) | Value::UInt(_) | Value::Float(_) => "a number",
        Value::String(_) => "text",
        Value::Bool(_) => "true or false",
        Value::Timestamp(_) => "a timestamp",
        _ => "another kind of value",
    }
}

fn holds_null(value: &Value) -> bool {
    match value {
        Value::Map(members) => members.map.values().any(holds_null),
        other => matches!(other, Value::Null),
    }
}

pub(crate) fn of_json(value: serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match value {
        Json::Null => Value::Null,
        Json::Bool(value) => value.into(),
        Json::Number(number) => number
            .as_i64()
            .map(Value::Int)
            .or(number.as_u64().map(Value::UInt))
            .or(number.as_f64().map(Value::Float))
            .into(),
        Json::String(text) => text.into(),
        Json::Array(items) => Vec::from_iter(items.into_iter().map(of_json)).into(),
        Json::Object(members) => {
            HashMap::<_, _>::from_iter(members.into_iter().map(|(name, value)| (name, of_json(value)))).into()
        }
    }
}

/// A column's values as CEL has them. A decimal is a double, and what CEL has no type for is as in JSON.
pub(crate) fn values(column: &ArrayRef) -> Result<Vec<Value>, ArrowError> {
    fn all<T: Into<Value>>(values: impl IntoIterator<Item = Option<T>>) -> Vec<Value> {
        values.into_iter().map(Value::from).collect()
    }
    Ok(match column.data_type() {
        DataType::Boolean => all(column.as_boolean()),
        DataType::UInt64 => all(column.as_primitive::<UInt64Type>()),
        found if found.is_integer() => all(cast(column, &DataType::Int64)?.as_primitive::<Int64Type>()),
        // Widened by its bits, 0.1 would not equal 0.1.
        DataType::Float32 => values(&cast(&cast(column, &DataType::Utf8)?, &DataType::Float64)?)?,
        found if found.is_numeric() => all(cast(column, &DataType::Float64)?.as_primitive::<Float64Type>()),
        DataType::Utf8 | DataType::Date32 => all(cast(column, &DataType::Utf8)?.as_string::<i32>()),
        DataType::Timestamp(_, zone) => {
            let micros = cast(column, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
            let micros = micros.as_primitive::<TimestampMicrosecondType>();
            let time = |at| micros.value_as_datetime(at).filter(|_| micros.is_valid(at));
            all((0..micros.len())
                .map(|at| time(at).map(|time| Value::Timestamp(time.and_utc().fixed_offset()))))
        }
        _ => {
            let block = Block::Rows(RecordBatch::try_from_iter([("it", column.clone())])?);
            let text = block.text().map_err(|error| ArrowError::JsonError(error.to_string()))?;
            let parse = |line| {
                serde_json::from_slice::<serde_json::Value>(line)
                    .ok()
                    .map(|mut row| of_json(row["it"].take()))
            };
            all(Lines::new(&text).map(parse))
        }
    })
}
