//! Rows from Parquet. Only the row groups and columns that are wanted are fetched.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use futures::future::try_join_all;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::basic::Type;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader, RowGroupMetaData};
use slatemill_crds::Comparison;
use slatemill_store::{Error, ErrorKind, Object, ObjectReader, Result, Stores};

use crate::Piece;
use crate::columns::ColumnError;
use crate::filter::{may_pass, values};
use crate::selection::Selection;

/// Enough that one request nearly always brings the whole footer.
const TAIL_BYTES: u64 = 64 << 10;
/// Marks a file of Spark's, whose INT96 is an instant. That of other writers has no zone.
const SPARK_SCHEMA: &str = "org.apache.spark.sql.parquet.row.metadata";
const BLOCK_BYTES: u64 = 2 << 20;
const MOST_BLOCK_ROWS: u64 = 32 << 10;

pub(crate) struct ParquetFile {
    source: ObjectReader,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    pub async fn open(source: ObjectReader) -> Result<Self> {
        let (file, size) = (source.object(), source.object().size);
        let tail = source.fetch(size.saturating_sub(TAIL_BYTES)..size).await?;
        let length = tail
            .strip_suffix(b"PAR1")
            .and_then(<[u8]>::last_chunk)
            .map(|length| u64::from(u32::from_le_bytes(*length)));
        let Some(length) = length.filter(|length| length + 12 <= size) else {
            return Err(ErrorKind::Invalid.at(&file.location, "it is not Parquet, or is cut short or encrypted; correct `format`, or leave it out of the path"));
        };
        let footer = match (tail.len() as u64).checked_sub(length + 8) {
            Some(start) => tail.slice(start as usize..tail.len() - 8),
            None => source.fetch(size - 8 - length..size - 8).await?,
        };
        let metadata =
            Arc::new(ParquetMetaDataReader::decode_metadata(&footer).map_err(|error| damaged(file, error))?);
        let plain = ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new())
            .map_err(|error| damaged(file, error))?;
        let mut keys = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let zone = keys.any(|entry| entry.key == SPARK_SCHEMA).then(|| "UTC".into());
        let mut leaves = plain.parquet_schema().columns().iter().map(|column| column.physical_type());
        let fields =
            plain.schema().fields().iter().map(|field| in_micros(field, &zone, &mut leaves)).collect();
        Self { source, metadata: plain }.read_as(fields)
    }

    fn read_as(self, fields: Fields) -> Result<Self> {
        if fields == *self.schema().fields() {
            return Ok(self);
        }
        let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
        let metadata = ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options);
        Ok(Self { metadata: metadata.map_err(|error| damaged(self.source.object(), error))?, ..self })
    }

    /// Has columns decoded straight into their `wanted` types, where that saves a cast.
    pub fn towards(self, wanted: &Schema) -> Result<Self> {
        let stored = self.metadata.parquet_schema().root_schema().get_fields();
        let fields = self.schema().fields().iter().zip(stored).map(|(field, stored)| {
            let wanted = wanted.field_with_name(field.name()).map_or(field.data_type(), Field::data_type);
            let is_direct = match (field.data_type(), wanted) {
                (DataType::Utf8View | DataType::LargeUtf8, DataType::Utf8) => true,
                (DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8, DataType::Dictionary(..)) => true,
                (DataType::Decimal128(precision, scale), wanted) => {
                    *wanted == DataType::Decimal64(*precision, *scale)
                        && stored.get_physical_type() == Type::INT64
                }
                _ => false,
            };
            if is_direct { Arc::new((**field).clone().with_data_type(wanted.clone())) } else { field.clone() }
        });
        let fields = fields.collect();
        self.read_as(fields)
    }

    pub fn rows(&self) -> u64 {
        self.groups().iter().map(|group| group.num_rows() as u64).sum()
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    fn mask(&self, reads: impl Fn(&str) -> bool) -> ProjectionMask {
        let fields = self.schema().fields().iter().enumerate().filter(|(_, field)| reads(field.name()));
        ProjectionMask::roots(self.metadata.parquet_schema(), fields.map(|(index, _)| index))
    }

    /// The columns that are stored in under a byte a row, which text is only as a few values and their indexes.
    pub fn repetitive_columns(&self) -> BTreeSet<String> {
        let is_small = |leaf: usize| {
            let mut chunks = self.groups().iter().map(|group| group.column(leaf));
            chunks.all(|it| it.dictionary_page_offset().is_some() && it.uncompressed_size() < it.num_values())
        };
        let leaves = self.metadata.parquet_schema().columns().iter().enumerate();
        let plain = leaves.filter(|(leaf, column)| column.path().parts().len() == 1 && is_small(*leaf));
        plain.map(|(_, column)| column.name().into()).collect()
    }

    /// The row groups in which `where` may pass a row.
    fn wanted_groups(&self, selection: &Selection) -> Vec<usize> {
        let mut wanted = Vec::from_iter(self.groups().iter().map(|group| group.num_rows() > 0));
        let comparisons = selection.filter.iter().flat_map(|filter| filter.comparisons());
        // Statistics are in the order of the file's own type.
        for comparison in
            comparisons.filter(|comparison| selection.declared.index_of(&comparison.field).is_err())
        {
            wanted
                .iter_mut()
                .zip(self.may_pass(&comparison).unwrap_or_default())
                .for_each(|(wanted, may_pass)| *wanted &= may_pass);
        }
        (0..wanted.len()).filter(|group| wanted[*group]).collect()
    }

    fn may_pass(&self, comparison: &Comparison) -> Option<Vec<bool>> {
        let statistics =
            StatisticsConverter::try_new(&comparison.field, self.schema(), self.metadata.parquet_schema())
                .ok()?;
        let statistics = statistics
            .with_column_orders(self.metadata.metadata().file_metadata().column_orders().map(Vec::as_slice));
        let least = values(&statistics.row_group_mins(self.groups()).ok()?).ok()?;
        let most = values(&statistics.row_group_maxes(self.groups()).ok()?).ok()?;
        Some(least.iter().zip(&most).map(|(least, most)| may_pass(comparison, least, most)).collect())
    }

    /// Even pieces, whose wanted columns come to no more than about `split_bytes` when they are decoded.
    pub fn pieces(&self, selection: &Selection, split_bytes: u64) -> Vec<Piece> {
        let (mask, file) = (self.mask(|name| selection.reads(name)), self.source.object());
        let mut groups =
            Vec::from_iter(self.wanted_groups(selection).into_iter().map(|group| &self.groups()[group]));
        groups.sort_by_key(|group| start(group));
        let total = groups.iter().map(|group| decoded_bytes(group, &mask)).fold(1, u64::saturating_add);
        let each = total.div_ceil(total.div_ceil(split_bytes));
        let (mut cuts, mut before, mut last) = (Vec::new(), 0_u64, None);
        for group in groups {
            let size = decoded_bytes(group, &mask);
            let piece = Some(before.saturating_add(size / 2) / each);
            cuts.extend((std::mem::replace(&mut last, piece) != piece).then(|| start(group)));
            before = before.saturating_add(size);
        }
        if let Some(first) = cuts.first_mut() {
            *first = 0;
        }
        let ends = cuts.iter().skip(1).copied().chain([file.size]);
        cuts.iter().zip(ends).map(|(start, end)| Piece { object: file.clone(), range: *start..end }).collect()
    }

    /// Gives `take` the rows of the groups that start in `range`, each time with the number of the first and how many
    /// bytes have been passed, for as long as it says to go on.
    pub fn read<E: From<Error>>(
        &self,
        stores: &Stores,
        range: Range<u64>,
        selection: &Selection,
        mut take: impl FnMut(RecordBatch, u64, u64) -> Result<bool, E>,
    ) -> Result<(), E> {
        let (mask, file) = (self.mask(|name| selection.reads(name)), self.source.object());
        for index in self
            .wanted_groups(selection)
            .into_iter()
            .filter(|group| range.contains(&start(&self.groups()[*group])))
        {
            let group = &self.groups()[index];
            let block_rows = (BLOCK_BYTES.saturating_mul(group.num_rows() as u64)
                / decoded_bytes(group, &mask).max(1))
            .clamp(1, MOST_BLOCK_ROWS);
            let builder = ParquetPushDecoderBuilder::new_with_metadata(self.metadata.clone())
                .with_projection(mask.clone());
            let mut decoder = builder
                .with_row_groups(vec![index])
                .with_batch_size(block_rows as usize)
                .build()
                .map_err(|error| damaged(file, error))?;
            let mut row = 1 + self.groups()[..index].iter().map(|group| group.num_rows() as u64).sum::<u64>();
            loop {
                match decoder.try_decode().map_err(|error| damaged(file, error))? {
                    DecodeResult::NeedsData(ranges) if ranges.iter().any(|range| range.end > file.size) => {
                        return Err(damaged(file, "a column lies past its end").into());
                    }
                    DecodeResult::NeedsData(ranges) => {
                        let data = stores.block_on(try_join_all(
                            ranges.iter().map(|range| self.source.fetch(range.clone())),
                        ))?;
                        decoder.push_ranges(ranges, data).map_err(|error| damaged(file, error))?;
                    }
                    DecodeResult::Data(rows) => {
                        let first = row;
                        row += rows.num_rows() as u64;
                        if !take(rows, first, start(group) - range.start)? {
                            return Ok(());
                        }
                    }
                    DecodeResult::Finished => break,
                }
            }
        }
        Ok(())
    }
}

/// Gives `take` all of a file's rows, and says whether it was Parquet. It blocks.
pub fn read_all<E: From<Error>>(
    stores: &Stores,
    file: &Object,
    mut take: impl FnMut(RecordBatch) -> Result<(), E>,
) -> Result<bool, E> {
    let source = stores.open(file)?;
    if file.size < 12
        || source.read(0..4)? != b"PAR1"[..]
        || source.read(file.size - 4..file.size)? != b"PAR1"[..]
    {
        return Ok(false);
    }
    let all = Selection { columns: Vec::new(), declared: Schema::empty(), filter: None };
    let parquet = stores.block_on(ParquetFile::open(source))?;
    refuse_intervals(parquet.schema()).map_err(|error| ErrorKind::Invalid.at(&file.location, error))?;
    parquet.read(stores, 0..file.size, &all, |rows, _, _| take(rows).map(|()| true)).map(|()| true)
}

/// arrow-rs reads an interval without its months, and cannot write one.
pub(crate) fn refuse_intervals(schema: &Schema) -> Result<(), ColumnError> {
    let is_interval = |field: &&Field| matches!(field.data_type(), DataType::Interval(_));
    schema.flattened_fields().into_iter().find(is_interval).map_or(Ok(()), |field| {
        Err(ColumnError(format!(
            "the column {} is an interval, which is neither read from Parquet nor written to it; leave it out, or make it a number, as by epoch()",
            field.name()
        )))
    })
}

fn start(group: &RowGroupMetaData) -> u64 {
    let first = group.columns().first().map(|column| {
        column.dictionary_page_offset().filter(|at| *at > 0).unwrap_or(column.data_page_offset())
    });
    first.unwrap_or_default().max(0) as u64
}

/// A dictionary's indexes may take far less room than the values that they stand for.
fn decoded_bytes(group: &RowGroupMetaData, mask: &ProjectionMask) -> u64 {
    let wanted = group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
    let size = |column: &ColumnChunkMetaData| {
        let width = match column.column_type() {
            Type::BOOLEAN => 1,
            Type::INT32 | Type::FLOAT | Type::BYTE_ARRAY => 4,
            Type::INT64 | Type::INT96 | Type::DOUBLE | Type::FIXED_LEN_BYTE_ARRAY => 8,
        };
        column
            .uncompressed_size()
            .max(column.num_values().saturating_mul(width))
            .max(column.unencoded_byte_array_data_bytes().unwrap_or(0)) as u64
    };
    wanted.map(|(_, column)| size(column)).fold(0, u64::saturating_add)
}

/// Has INT96 read as microseconds in `zone`, since nanoseconds end in 2262. `leaves` are the file's columns, in order.
fn in_micros(field: &FieldRef, zone: &Option<Arc<str>>, leaves: &mut impl Iterator<Item = Type>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| in_micros(member, zone, leaves)).collect())
        }
        DataType::List(item) => DataType::List(in_micros(item, zone, leaves)),
        DataType::LargeList(item) => DataType::LargeList(in_micros(item, zone, leaves)),
        DataType::FixedSizeList(item, length) => {
            DataType::FixedSizeList(in_micros(item, zone, leaves), *length)
        }
        DataType::Map(entry, is_sorted) => DataType::Map(in_micros(entry, zone, leaves), *is_sorted),
        leaf => match (leaves.next(), leaf) {
            (Some(Type::INT96), DataType::Timestamp(_, own)) => {
                DataType::Timestamp(TimeUnit::Microsecond, own.clone().or(zone.clone()))
            }
            _ => leaf.clone(),
        },
    };
    Arc::new((**field).clone().with_data_type(data_type))
}

fn damaged(file: &Object, cause: impl Display) -> Error {
    ErrorKind::Invalid.at(&file.location, format!("it cannot be read as Parquet: {cause}"))
}
