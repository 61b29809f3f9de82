//! A partition's rows, as a reducer or a combiner takes them: in one schema for each source, and sorted into groups.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{RecordBatch, new_null_array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, Field, Schema, SchemaRef, SortOptions};
use arrow_select::concat::concat_batches;
use slatemill_crds::Function;
use slatemill_crds::batch::Shuffle;
use slatemill_formats::{columns, ipc};
use slatemill_runs::{Cursor, Sorter};
use slatemill_sdk::batch::{Block, RowGroups, RowRun, RowSource};

use super::row_keys::comparable;
use crate::task::{
    FunctionCall, FunctionFactory, RecordSink, Result, TaskContext, TaskEffects, TaskError, Work, is_identity,
};

const BLOCK_BYTES: usize = 256 << 10;

/// The next batch, with the index of its source.
pub(crate) type NextRows<'a> = dyn FnMut() -> Result<Option<(usize, RecordBatch)>> + 'a;

/// The schema of each source, from those that its rows were `found` in: the `by` columns get one type in all of them.
/// A source that had no rows at all has only those columns, and is marked so for `sql`.
pub(crate) fn align(
    shuffle: &Shuffle,
    names: &[String],
    found: &[Option<SchemaRef>],
) -> Result<Vec<SchemaRef>> {
    let mut keys = Vec::new();
    for column in shuffle.by.iter().flatten() {
        let mut common = DataType::Null;
        for (name, schema) in
            names.iter().zip(found).filter_map(|(name, schema)| Some((name, schema.as_ref()?)))
        {
            columns::require(schema, [column.as_str()], &format!("for {name}, shuffle.by"))?;
            common = columns::common_type(&common, schema.field_with_name(column)?.data_type(), column)?;
        }
        keys.push(Field::new(column, common, true));
    }
    if let Some(all) = found
        .iter()
        .flatten()
        .map(|schema| schema.fields().to_vec())
        .reduce(|one, other| [one, other].concat())
    {
        columns::require(&Schema::new(all), shuffle.order().map(|(column, _)| column), "shuffle.orderBy")?;
    }
    let keys = Schema::new(keys);
    let unknown = if found.iter().all(Option::is_none) { Schema::empty() } else { keys.clone() };
    let unknown = Arc::new(unknown.with_metadata(HashMap::from([("no_rows".to_owned(), String::new())])));
    let retyped = |schema: &SchemaRef| {
        let fields = schema.fields().iter().map(|field| match keys.field_with_name(field.name()) {
            Ok(key) => (**field).clone().with_data_type(key.data_type().clone()),
            Err(_) => (**field).clone(),
        });
        Arc::new(Schema::new(Vec::from_iter(fields)))
    };
    Ok(found.iter().map(|schema| schema.as_ref().map_or(unknown.clone(), retyped)).collect())
}

/// Runs `function` over the rows that `next` gives, which have the aligned `schemas`. With none, they pass on in order.
pub(crate) fn reduce_rows<'a>(
    (task, functions, effects): (&'a TaskContext<'a>, &FunctionFactory<'_>, &'a TaskEffects<'a>),
    function: Option<&'a Function>,
    schemas: &[SchemaRef],
    next: &mut NextRows<'_>,
    sink: &mut impl RecordSink,
) -> Result {
    let (shuffle, function) = (&task.step.spec.shuffle, function.filter(|function| !is_identity(function)));
    let (call, is_sql) =
        (&FunctionCall::new(function, task.handle, effects), function.is_some_and(|it| it.sql.is_some()));
    let mut functions = functions.clone();
    functions.info.schemas = if is_sql { schemas.into() } else { Vec::new() };
    let mut reducer = function.map(|function| functions.reducer(function)).transpose()?;
    let mut conformed = || {
        next()?
            .map(|(source, rows)| Ok::<_, TaskError>((source, columns::conform(&rows, &schemas[source])?)))
            .transpose()
    };
    let mut run = |next: &mut dyn FnMut() -> Result<Option<RowGroups>>| {
        let by = shuffle.by.as_deref().unwrap_or_default();
        let mut input = Groups { call, sources: &functions.info.sources, by, next };
        call.run(sink, |out| {
            let reduced = match &mut reducer {
                Some(reducer) => reducer.reduce_rows(&mut input, out),
                None => pass_on(&mut input, schemas, out),
            };
            reduced.map_err(|error| call.task_error(error))
        })
    };
    // A query makes its own groups.
    if is_sql && shuffle.order_by.is_empty() {
        let mut batches = std::iter::from_fn(|| conformed().transpose()).fuse();
        return run(&mut || coalesce(&mut batches, schemas)).map(drop);
    }
    let codecs = schemas.iter().map(|schema| RowCodec::new(shuffle, schema)).collect::<Result<Vec<_>>>()?;
    let mut sorter = Sorter::new(task.scratch(), task.sort_memory() / if is_sql { 4 } else { 2 });
    while let Some((source, rows)) = conformed()? {
        codecs[source].push(shuffle, source, &rows, &mut sorter)?;
    }
    let mut sorted =
        SortedRows { records: sorter.finish().map_err(TaskError::scratch)?, codecs: &codecs, group: None };
    run(&mut || task.handle.keep_alive().and_then(|()| sorted.next())).map(drop)
}

/// Joins the next `batches` into one for each source. A wide shuffle brings a few rows from each map task, and a batch costs
/// a query as much as thousands of rows do.
fn coalesce(
    batches: &mut impl Iterator<Item = Result<(usize, RecordBatch)>>,
    schemas: &[SchemaRef],
) -> Result<Option<RowGroups>> {
    let (mut sides, mut bytes) = (vec![Vec::new(); schemas.len()], 0);
    while bytes < BLOCK_BYTES
        && let Some((source, rows)) = batches.next().transpose()?
    {
        bytes += size_of::<RecordBatch>() + ipc::size(&rows);
        sides[source].push(rows);
    }
    let rows = schemas.iter().zip(&sides).map(|(schema, side)| concat_batches(schema, side));
    let rows = rows.collect::<Result<_, _>>()?;
    Ok((bytes > 0).then_some(RowGroups { rows, runs: Vec::new() }))
}

fn pass_on(
    input: &mut dyn RowSource,
    schemas: &[SchemaRef],
    out: &mut slatemill_sdk::batch::Output<'_>,
) -> slatemill_sdk::Result {
    let known = schemas.iter().filter(|schema| !schema.fields().is_empty());
    known.cloned().try_for_each(|schema| out.write_rows(&RecordBatch::new_empty(schema)))?;
    while let Some(RowGroups { rows, runs }) = input.next()? {
        let mut taken = vec![0; rows.len()];
        for runs in runs.chunk_by(|one, other| one.source == other.source) {
            let (source, count) = (runs[0].source, runs.iter().map(|run| run.rows).sum());
            out.write_block(None, Block::Rows(rows[source].slice(taken[source], count)))?;
            taken[source] += count;
        }
    }
    Ok(())
}

struct Groups<'a, 'task> {
    call: &'a FunctionCall<'task>,
    sources: &'a [String],
    by: &'a [String],
    next: &'a mut dyn FnMut() -> Result<Option<RowGroups>>,
}

impl RowSource for Groups<'_, '_> {
    fn sources(&self) -> &[String] {
        self.sources
    }

    fn by(&self) -> &[String] {
        self.by
    }

    fn next(&mut self) -> slatemill_sdk::Result<Option<RowGroups>> {
        let _lap = self.call.handle.time(Work::Shuffle);
        (self.next)().map_err(|error| self.call.placeholder_for(error))
    }
}

/// Makes records of one source's rows. A key is the `by` columns, the source, and the `orderBy` columns. A value is the
/// length of the first of these, and the row.
struct RowCodec {
    schema: SchemaRef,
    by: RowConverter,
    order: RowConverter,
    row: RowConverter,
}

impl RowCodec {
    fn new(shuffle: &Shuffle, schema: &SchemaRef) -> Result<Self> {
        let field = |(name, descending): (&str, bool)| {
            let found =
                schema.field_with_name(name).map_or(DataType::Null, |field| field.data_type().clone());
            SortField::new_with_options(found, SortOptions { descending, nulls_first: false })
        };
        Ok(Self {
            schema: schema.clone(),
            by: RowConverter::new(shuffle.by.iter().flatten().map(|name| field((name, false))).collect())?,
            order: RowConverter::new(shuffle.order().map(field).collect())?,
            row: RowConverter::new(
                schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect(),
            )?,
        })
    }

    fn push(&self, shuffle: &Shuffle, source: usize, rows: &RecordBatch, sorter: &mut Sorter) -> Result {
        let column = |name: &str| {
            rows.column_by_name(name)
                .map_or_else(|| new_null_array(&DataType::Null, rows.num_rows()), comparable)
        };
        let by =
            self.by.convert_columns(&Vec::from_iter(shuffle.by.iter().flatten().map(|name| column(name))))?;
        let order =
            self.order.convert_columns(&Vec::from_iter(shuffle.order().map(|(name, _)| column(name))))?;
        // A converter of no columns gives no rows.
        let (mut by, mut order) = (by.iter().map(|row| row.data()), order.iter().map(|row| row.data()));
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for row in &self.row.convert_columns(rows.columns())? {
            let group = by.next().unwrap_or_default();
            key.clear();
            [group, &[source as u8], order.next().unwrap_or_default()]
                .iter()
                .for_each(|part| key.extend_from_slice(part));
            value.clear();
            [&(group.len() as u32).to_le_bytes(), row.data()]
                .iter()
                .for_each(|part| value.extend_from_slice(part));
            sorter.push(0, &key, &value).map_err(TaskError::scratch)?;
        }
        Ok(())
    }
}

struct SortedRows<'a, C> {
    records: C,
    codecs: &'a [RowCodec],
    /// The `by` columns of the last row.
    group: Option<Vec<u8>>,
}

impl<C: Cursor> SortedRows<'_, C> {
    fn next(&mut self) -> Result<Option<RowGroups>> {
        let mut sides =
            Vec::from_iter(self.codecs.iter().map(|codec| (codec.row.parser(), codec.row.empty_rows(0, 0))));
        let (mut runs, mut bytes) = (Vec::<RowRun>::new(), 0);
        while bytes < BLOCK_BYTES && self.records.advance().map_err(TaskError::scratch)? {
            let (length, row) = self
                .records
                .value()
                .split_first_chunk()
                .ok_or_else(|| TaskError::attempt("a spill is damaged"))?;
            let (group, rest) = self.records.key().split_at(u32::from_le_bytes(*length) as usize);
            let (source, is_first) = (usize::from(rest[0]), self.group.as_deref() != Some(group));
            if is_first {
                group.clone_into(self.group.get_or_insert_default());
            }
            match runs.last_mut() {
                Some(run) if run.source == source && !is_first => run.rows += 1,
                _ => runs.push(RowRun { source, rows: 1, is_first }),
            }
            let (parser, rows) = &mut sides[source];
            rows.push(parser.parse(row));
            bytes += size_of::<RowRun>() + row.len();
        }
        let decode = |(codec, (_, rows)): (&RowCodec, &(_, arrow_row::Rows))| match rows.num_rows() {
            0 => Ok(RecordBatch::new_empty(codec.schema.clone())),
            _ => RecordBatch::try_new(codec.schema.clone(), codec.row.convert_rows(rows)?),
        };
        let rows = self.codecs.iter().zip(&sides).map(decode).collect::<Result<_, _>>()?;
        Ok((!runs.is_empty()).then_some(RowGroups { rows, runs }))
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::cast::AsArray;
    use arrow_array::types::Int64Type;
    use arrow_array::{ArrayRef, Int64Array};

    use super::*;

    #[test]
    fn small_batches_are_joined_by_source_in_order_and_in_bounded_blocks() {
        let batch = |start| {
            let column: ArrayRef = Arc::new(Int64Array::from_iter_values(start..start + 10));
            RecordBatch::try_from_iter([("n", column)]).unwrap()
        };
        let schemas = [batch(0).schema(), Schema::empty().into(), batch(0).schema()];
        let mut batches = (0..10_000).map(|number| Ok((number as usize % 2 * 2, batch(number / 2 * 10))));
        let blocks = Vec::from_iter(std::iter::from_fn(|| coalesce(&mut batches, &schemas).ok()?));
        assert!((4..10).contains(&blocks.len()), "{}", blocks.len());
        for source in [0, 2] {
            let columns = blocks.iter().map(|block| block.rows[source].column(0).as_primitive::<Int64Type>());
            assert!(columns.flatten().flatten().eq(0..50_000));
        }
    }
}
