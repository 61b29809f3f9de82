//! One schema for rows that come from many files or tasks, and the casts that lead to it. None loses a value in silence.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType::{self, *};
use arrow_schema::{ArrowError, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use slatemill_crds::{ColumnType, ColumnTypes};

/// What is wrong with a column. It quotes no value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ColumnError(pub String);

impl From<ArrowError> for ColumnError {
    fn from(error: ArrowError) -> Self {
        Self(error.to_string())
    }
}

type Result<T> = std::result::Result<T, ColumnError>;

/// The columns of both, in the order in which they first come, each in a type that holds the values of both.
pub fn unify(one: &Schema, other: &Schema) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::new(unify_fields(one.fields(), other.fields(), "")?)))
}

/// `schema` with every column nullable, and with one layout for each kind of type.
pub fn normalize(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(Fields::from_iter(schema.fields().iter().map(plain_field))))
}

/// `schema` with its decimals in half the bytes, where they fit, and with `repetitive` text as dictionaries.
pub fn narrow(schema: &Schema, repetitive: &BTreeSet<String>) -> SchemaRef {
    let field = |field: &FieldRef| match *field.data_type() {
        Decimal128(precision @ ..=18, scale) => {
            Field::new(field.name(), Decimal64(precision, scale), true).into()
        }
        Utf8 if repetitive.contains(field.name()) && field.metadata().is_empty() => {
            Field::new_dictionary(field.name(), Int32, Utf8, true).into()
        }
        _ => field.clone(),
    };
    Arc::new(Schema::new(Fields::from_iter(schema.fields().iter().map(field))))
}

fn plain_field(field: &FieldRef) -> Field {
    let mut plain = Field::new(field.name(), plain_type(field.data_type()), true);
    let extension = field.metadata().iter().filter(|(key, _)| key.starts_with("ARROW:extension"));
    plain.set_metadata(
        extension
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect::<std::collections::HashMap<_, _>>(),
    );
    plain
}

fn plain_type(found: &DataType) -> DataType {
    match found {
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView => Binary,
        Date64 => Date32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        // Parquet has no seconds.
        Timestamp(TimeUnit::Second, zone) => Timestamp(TimeUnit::Millisecond, zone.clone()),
        Dictionary(_, values) => plain_type(values),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            DataType::new_list(plain_type(item.data_type()), true)
        }
        FixedSizeList(item, length) => {
            DataType::new_fixed_size_list(plain_type(item.data_type()), *length, true)
        }
        Struct(members) => Struct(members.iter().map(plain_field).collect()),
        Map(entry, _) => match entry.data_type() {
            Struct(pair) if pair.len() == 2 => {
                map_of(plain_type(pair[0].data_type()), plain_type(pair[1].data_type()))
            }
            _ => found.clone(),
        },
        other => other.clone(),
    }
}

fn map_of(key: DataType, value: DataType) -> DataType {
    let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
    Map(Arc::new(Field::new_struct("entries", pair, false)), false)
}

fn unify_fields(one: &Fields, other: &Fields, parent: &str) -> Result<Fields> {
    let mut fields = Vec::from_iter(one.iter().map(plain_field));
    for field in other.iter().map(plain_field) {
        match fields.iter_mut().find(|known| known.name() == field.name()) {
            Some(known) if *known == field => {}
            Some(known) if *known.data_type() == Null => *known = field,
            Some(known) => {
                let common =
                    common_type(known.data_type(), field.data_type(), &format!("{parent}{}", field.name()))?;
                known.set_data_type(common);
            }
            None => fields.push(field),
        }
    }
    Ok(fields.into())
}

/// A type that holds the values of both. Only an integer past 2^53 does not fit the float that it may get.
pub fn common_type(one: &DataType, other: &DataType, column: &str) -> Result<DataType> {
    let is_small = |found: &DataType| found.is_integer() && *found != UInt64;
    Ok(match (one, other) {
        _ if one == other => one.clone(),
        (Null, found) | (found, Null) => found.clone(),
        _ if is_small(one) && is_small(other) => Int64,
        _ if [one, other].iter().all(|found| found.is_integer() || found.is_floating())
            && (one.is_floating() || other.is_floating()) =>
        {
            Float64
        }
        (Timestamp(unit, zone), Timestamp(other_unit, other_zone))
            if zone.is_some() == other_zone.is_some() =>
        {
            Timestamp(
                *unit.max(other_unit),
                if zone == other_zone { zone.clone() } else { Some("UTC".into()) },
            )
        }
        (List(item) | FixedSizeList(item, _), List(other) | FixedSizeList(other, _)) => {
            DataType::new_list(common_type(item.data_type(), other.data_type(), column)?, true)
        }
        (Struct(members), Struct(other)) => Struct(unify_fields(members, other, &format!("{column}."))?),
        _ => match digits(one).zip(digits(other)) {
            Some(((whole, scale), (other_whole, other_scale))) => {
                let scale = scale.max(other_scale);
                Decimal128((whole.max(other_whole) + scale).min(38) as u8, scale as i8)
            }
            None => {
                return Err(ColumnError(format!(
                    "the column {column} is {} in some rows and {} in others; give it one type, as by `schema`",
                    type_name(one),
                    type_name(other)
                )));
            }
        },
    })
}

/// The digits of an exact number, before and after its point.
fn digits(found: &DataType) -> Option<(i16, i16)> {
    match found {
        Decimal128(precision, scale) => Some((i16::from(*precision) - i16::from(*scale), i16::from(*scale))),
        _ => found.is_integer().then_some((20, 0)),
    }
}

/// As SQL has it, where it has one.
pub fn type_name(found: &DataType) -> String {
    match found {
        Utf8 => "varchar".into(),
        Binary => "blob".into(),
        Int64 => "bigint".into(),
        Int32 => "integer".into(),
        Float64 => "double".into(),
        Date32 => "date".into(),
        Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        Timestamp(_, zone) => if zone.is_some() { "timestamptz" } else { "timestamp" }.into(),
        List(item) => format!("{}[]", type_name(item.data_type())),
        Struct(_) => "a struct".into(),
        other => other.to_string().to_lowercase(),
    }
}

fn arrow_type(declared: &ColumnType) -> DataType {
    match declared {
        ColumnType::Boolean => Boolean,
        ColumnType::Integer(8) => Int8,
        ColumnType::Integer(16) => Int16,
        ColumnType::Integer(32) => Int32,
        ColumnType::Integer(_) => Int64,
        ColumnType::Float(32) => Float32,
        ColumnType::Float(_) => Float64,
        ColumnType::Decimal(precision, scale) => Decimal128(*precision, *scale),
        ColumnType::Text => Utf8,
        ColumnType::Bytes => Binary,
        ColumnType::Date => Date32,
        ColumnType::Time => Time64(TimeUnit::Microsecond),
        ColumnType::Timestamp => Timestamp(TimeUnit::Microsecond, None),
        ColumnType::Instant => Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        ColumnType::List(item) => DataType::new_list(arrow_type(item), true),
    }
}

/// The columns that a job's `schema` types.
pub fn declared(types: &ColumnTypes) -> Result<Schema> {
    let field = |(name, text): (&String, &String)| {
        Ok(Field::new(name, arrow_type(&text.parse().map_err(ColumnError)?), true))
    };
    Ok(Schema::new(types.iter().map(field).collect::<Result<Vec<_>>>()?))
}

/// `found`, with the `declared` types in place of its own.
pub fn retype(found: &Schema, declared: &Schema) -> SchemaRef {
    let field = |field: &FieldRef| {
        declared.field_with_name(field.name()).cloned().unwrap_or_else(|_| plain_field(field))
    };
    Arc::new(Schema::new(Fields::from_iter(found.fields().iter().map(field))))
}

/// The first of `names` that `schema` lacks, as an error of the job's `field`.
pub fn require<'a>(schema: &Schema, names: impl IntoIterator<Item = &'a str>, field: &str) -> Result<()> {
    let Some(missing) = names.into_iter().find(|name| schema.index_of(name).is_err()) else { return Ok(()) };
    let known = Vec::from_iter(schema.fields().iter().take(50).map(|field| field.name().as_str())).join(", ");
    Err(ColumnError(format!("{field} names the column {missing}, but the rows have only: {known}")))
}

/// `rows` with the columns of `schema`. One that they lack is null.
pub fn conform(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if rows.schema_ref() == schema {
        return Ok(rows.clone());
    }
    let columns = by_name(|name| rows.column_by_name(name), schema.fields(), rows.num_rows())?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// `rows` in a [`normalize`]d schema. Two columns may not share a name.
pub fn normalized(rows: &RecordBatch) -> Result<RecordBatch> {
    let fields = rows.schema_ref().fields();
    match fields
        .iter()
        .enumerate()
        .find(|(at, field)| fields[..*at].iter().any(|other| other.name() == field.name()))
    {
        Some((_, field)) => Err(ColumnError(format!("two columns are called {}; rename one", field.name()))),
        None => conform(rows, &normalize(rows.schema_ref())),
    }
}

fn by_name<'a>(
    find: impl Fn(&str) -> Option<&'a ArrayRef>,
    fields: &Fields,
    rows: usize,
) -> Result<Vec<ArrayRef>> {
    let column = |field: &FieldRef| match find(field.name()) {
        Some(column) => cast(column, field.data_type()).map_err(|_| {
            ColumnError(format!(
                "a value in the column {} is not a {}, or does not fit one",
                field.name(),
                type_name(field.data_type())
            ))
        }),
        None => Ok(new_null_array(field.data_type(), rows)),
    };
    fields.iter().map(column).collect()
}

/// As in SQL, a cast to a decimal or to a narrower float rounds. Any other keeps the value or fails.
fn cast(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    Ok(match (column.data_type(), to) {
        (from, _) if from == to => column.clone(),
        (Null, _) => new_null_array(to, column.len()),
        (Struct(_), Struct(fields)) => {
            let members = by_name(|name| column.as_struct().column_by_name(name), fields, column.len())?;
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                members,
                column.nulls().cloned(),
                column.len(),
            )?)
        }
        (List(_), List(item)) => {
            let (_, offsets, values, nulls) = column.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(item.clone(), offsets, cast(&values, item.data_type())?, nulls)?)
        }
        (LargeList(item) | FixedSizeList(item, _), List(_)) => {
            cast(&cast_with_options(column, &List(item.clone()), &strict)?, to)?
        }
        (Map(..), Map(entry, _)) if let Struct(pair) = entry.data_type() => {
            let map = column.as_map();
            let members =
                vec![cast(map.keys(), pair[0].data_type())?, cast(map.values(), pair[1].data_type())?];
            let entries = StructArray::try_new(pair.clone(), members, None)?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                map.offsets().clone(),
                entries,
                map.nulls().cloned(),
                false,
            )?)
        }
        // Arrow would take each value for a list of one, and a number for a count of some unit of time.
        (from, List(_)) if !from.is_nested() => return Err(ColumnError("it is no list".into())),
        (from, _) if from.is_numeric() && to.is_temporal() => {
            return Err(ColumnError("it has no unit".into()));
        }
        // By its bits, 1.1 would have further digits.
        (Float32 | Float64, Decimal128(..)) => cast(&cast_with_options(column, &Utf8, &strict)?, to)?,
        // Arrow would take the day in UTC.
        (Utf8, Date32) => {
            cast_with_options(column, to, &strict)?;
            let days = column.as_string::<i32>().iter().map(|text| text?.split(['T', 't', ' ']).next());
            cast_with_options(&arrow_array::StringArray::from_iter(days), to, &strict)?
        }
        (from, _) => {
            let cast = cast_with_options(column, to, &strict)?;
            let may_lose = (from.is_integer() && to.is_floating())
                || (from.is_numeric() && !from.is_integer() && to.is_integer());
            if may_lose && cast_with_options(&cast, from, &strict)? != column.clone() {
                return Err(ColumnError("it would change".into()));
            }
            cast
        }
    })
}
