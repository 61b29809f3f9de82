//! One input's files in any format: dividing them among tasks, and reading a task's share as records. It all blocks.

use std::collections::BTreeSet;
use std::io::BufRead;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use slatemill_crds::batch::{FileInput, InputFormat};
use slatemill_sdk::batch::{Block, Lines};
use slatemill_store::{Error, ErrorKind, Location, Object, Result, Stores};

use crate::columns::{self, ColumnError};
use crate::csv::{self, Header};
use crate::hive::partition_columns;
use crate::parquet::{self, ParquetFile};
use crate::selection::{Selection, Selector, with_folders};
use crate::split::{body_start, divide, group};
use crate::{
    FileReader, Piece, Positions, ReadOptions, RecordConsumer, Records, Split, SplitMode, SplitReader, ipc,
    json,
};

const FILES_AT_ONCE: usize = 16;
const JSON_BLOCK_BYTES: usize = 256 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct InputPlan {
    pub splits: Vec<Split>,
    /// Of CSV and Parquet: the columns that are read, over all the files.
    #[serde(default, with = "ipc::schema", skip_serializing_if = "Option::is_none")]
    pub schema: Option<SchemaRef>,
}

pub struct InputReader<'a> {
    stores: &'a Stores,
    root: &'a Location,
    /// The input's field in the job file.
    field: &'a str,
    spec: &'a FileInput,
    options: ReadOptions,
    selection: Selection,
    is_narrow: bool,
}

impl<'a> InputReader<'a> {
    pub fn new(stores: &'a Stores, root: &'a Location, field: &'a str, spec: &'a FileInput) -> Result<Self> {
        let options = ReadOptions::new(&spec.encoding, spec.skip_lines.into())?;
        let selection =
            Selection::new(spec).map_err(|error| ErrorKind::Invalid.at(format_args!("{field}"), error))?;
        Ok(Self { stores, root, field, spec, options, selection, is_narrow: false })
    }

    /// Has Parquet's columns given as [`columns::narrow`] has them.
    #[must_use]
    pub fn narrow_if(self, is_narrow: bool) -> Self {
        Self {
            is_narrow: is_narrow && self.spec.format == InputFormat::Parquet && self.spec.schema.is_empty(),
            ..self
        }
    }

    fn read_schema(&self, plan: &InputPlan, mut repetitive: BTreeSet<String>) -> Option<SchemaRef> {
        // `where` takes plain text.
        repetitive.retain(|name| self.selection.filter.iter().all(|filter| !filter.reads(name)));
        let schema = plan.schema.clone()?;
        Some(if self.is_narrow { columns::narrow(&schema, &repetitive) } else { schema })
    }

    fn folders(&self, file: &Object) -> Vec<(String, Option<String>)> {
        let mut folders = partition_columns(&file.location.display_from(self.root));
        folders.retain(|(name, _)| self.selection.reads(name));
        folders
    }

    /// Divides `files` into splits of about `split_bytes`, in order, less what `where` rules out. `tick` is called as it goes.
    pub fn plan(
        &self,
        mut files: Vec<Object>,
        split_bytes: u64,
        tick: impl Fn() + Sync,
    ) -> Result<InputPlan> {
        if !self.spec.format.is_rows() {
            let mode =
                if self.spec.format.is_whole_files() { SplitMode::WholeFiles } else { SplitMode::Lines };
            let splits =
                self.stores.block_on(crate::splits(self.stores, files, self.options, mode, split_bytes))?;
            return Ok(InputPlan { splits, schema: None });
        }
        // Even when every file is ruled out, one says what the columns are.
        let sample = files.iter().find(|file| file.size > 0).cloned();
        files.retain(|file| file.size > 0 && !self.selection.rules_out(&self.folders(file)));
        let has_rows = !files.is_empty();
        files.extend(sample.filter(|_| !has_rows));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(files.len().clamp(1, FILES_AT_ONCE)).build();
        let pool = pool.map_err(|error| ErrorKind::Unavailable.at(format_args!("{}", self.field), error))?;
        let (mut pieces, mut found, mut schema) = (Vec::new(), Vec::new(), SchemaRef::new(Schema::empty()));
        for files in files.chunks(64 * FILES_AT_ONCE) {
            let divide = |file| self.divide(file, split_bytes.max(1), &tick).inspect(|_| tick());
            for (file, (own, columns)) in
                files.iter().zip(pool.install(|| files.par_iter().map(divide).collect::<Result<Vec<_>>>())?)
            {
                pieces.extend(own.into_iter().filter(|_| has_rows));
                let mut add = || {
                    let columns = with_folders(
                        &RecordBatch::new_empty(columns.clone()),
                        &partition_columns(&file.location.display_from(self.root)),
                    )?
                    .schema();
                    found.extend(
                        columns
                            .fields()
                            .iter()
                            .filter(|field| !found.contains(*field))
                            .cloned()
                            .collect::<Vec<_>>(),
                    );
                    columns::unify(&schema, &self.selection.read_schema(&columns))
                };
                schema = add().map_err(|error| ErrorKind::Invalid.at(&file.location, error))?;
            }
        }
        let schema = self
            .complete(schema, &Schema::new(found))
            .map_err(|error| ErrorKind::Invalid.at(format_args!("{}", self.field), error))?;
        let mut splits = group(pieces, split_bytes);
        // A task with no rows still passes their columns on.
        splits.resize(splits.len().max(1), Split { pieces: Vec::new() });
        Ok(InputPlan { splits, schema })
    }

    /// The schema for the plan. The job may name only columns that are `found` in some file.
    fn complete(&self, read: SchemaRef, found: &Schema) -> Result<Option<SchemaRef>, ColumnError> {
        let Selection { columns, declared, filter } = &self.selection;
        if self.spec.format == InputFormat::Jsonl {
            return Ok(None);
        }
        if found.fields().is_empty() {
            return Ok(Some(self.selection.read_schema(declared)));
        }
        let read_by_filter = filter.iter().flat_map(|filter| filter.columns.iter().flatten());
        columns::require(found, columns.iter().map(String::as_str), "`columns`")?;
        columns::require(found, self.spec.schema.keys().map(String::as_str), "`schema`")?;
        columns::require(found, read_by_filter.map(String::as_str), "`where`")?;
        filter.iter().try_for_each(|filter| filter.require_comparable(&read))?;
        if self.spec.format == InputFormat::Parquet {
            parquet::refuse_intervals(&read)?;
        }
        Ok(Some(read))
    }

    /// A file's pieces, and its columns if its format states them.
    fn divide(&self, file: &Object, split_bytes: u64, tick: &impl Fn()) -> Result<(Vec<Piece>, SchemaRef)> {
        let (stores, source) = (self.stores, self.stores.open(file)?);
        if self.spec.format == InputFormat::Parquet {
            let parquet = stores.block_on(ParquetFile::open(source))?;
            return Ok((parquet.pieces(&self.selection, split_bytes), parquet.schema().clone()));
        }
        let body = if file.size > split_bytes {
            stores.block_on(body_start(&source, self.options))?
        } else {
            file.size
        };
        if self.spec.format == InputFormat::Jsonl {
            let is_array =
                body < file.size && json::is_array(&source.read(body..file.size.min(body + 4096))?);
            return Ok((
                divide(file, if is_array { file.size } else { body }, split_bytes),
                Schema::empty().into(),
            ));
        }
        let header = Header::read(stores, file, self.spec, self.options)?;
        let cuts = divide(file, body, split_bytes)
            .into_iter()
            .skip(1)
            .map(|piece| piece.range.start)
            .inspect(|_| tick());
        let starts = csv::record_starts(stores, file, &header, body, cuts)?;
        let ranges = [&0].into_iter().chain(&starts).zip(starts.iter().chain([&file.size]));
        Ok((
            ranges.map(|(start, end)| Piece { object: file.clone(), range: *start..*end }).collect(),
            header.schema().into(),
        ))
    }

    /// The columns of the rows that it gives, as far as they are known before any is read.
    pub fn schema(&self, plan: &InputPlan) -> SchemaRef {
        let read = self.read_schema(plan, BTreeSet::new());
        self.selection
            .kept_schema(&read.unwrap_or_else(|| self.selection.read_schema(&self.selection.declared)))
    }

    /// Reads a split's pieces in order, calling `begin` before each.
    pub fn read<C: RecordConsumer>(
        &self,
        plan: &InputPlan,
        split: &Split,
        consumer: &mut C,
        mut begin: impl FnMut(&mut C, &Piece) -> Result<(), C::Error>,
    ) -> Result<(), C::Error> {
        if self.spec.format == InputFormat::Parquet {
            return self.read_parquet(plan, split, consumer, begin);
        }
        let mut texts = SplitReader::new(self.stores, split, self.options);
        for piece in &split.pieces {
            let Some(mut text) = texts.next_file()? else { break };
            begin(consumer, piece)?;
            let (file, folders) = (&piece.object.location, &self.folders(&piece.object));
            let (selection, schema) = (&self.selection, plan.schema.as_ref());
            self.read_text(&mut text, piece, &mut Selector { selection, schema, file, folders, consumer })?;
        }
        Ok(())
    }

    /// All of a split's rows have one schema, so its first file decides which columns are dictionaries.
    fn read_parquet<C: RecordConsumer>(
        &self,
        plan: &InputPlan,
        split: &Split,
        consumer: &mut C,
        mut begin: impl FnMut(&mut C, &Piece) -> Result<(), C::Error>,
    ) -> Result<(), C::Error> {
        let (selection, mut schema) = (&self.selection, None);
        for piece in &split.pieces {
            begin(consumer, piece)?;
            let parquet = self.stores.block_on(ParquetFile::open(self.stores.open(&piece.object)?))?;
            schema = schema.or_else(|| self.read_schema(plan, parquet.repetitive_columns()));
            let wanted =
                schema.as_ref().map_or_else(|| self.schema(plan), |read| selection.kept_schema(read));
            let (file, folders) = (&piece.object.location, &self.folders(&piece.object));
            let mut selector = Selector { selection, schema: schema.as_ref(), file, folders, consumer };
            parquet.towards(&wanted)?.read(
                self.stores,
                piece.range.clone(),
                selection,
                |rows, first, bytes| {
                    selector.rows(&rows, &Vec::from_iter(first..first + rows.num_rows() as u64), bytes)
                },
            )?;
        }
        Ok(())
    }

    fn read_text<C: RecordConsumer>(
        &self,
        file: &mut FileReader,
        piece: &Piece,
        selector: &mut Selector<'_, C>,
    ) -> Result<(), C::Error> {
        let whole = match self.spec.format {
            InputFormat::WholeFile => file.read_whole()?,
            InputFormat::Bytes => file.read_bytes()?,
            InputFormat::Csv => {
                return csv::read(
                    file,
                    piece,
                    &Header::read(self.stores, &piece.object, self.spec, self.options)?,
                    selector,
                );
            }
            InputFormat::Jsonl => return read_json(file, piece, selector),
            InputFormat::Lines | InputFormat::Parquet => {
                let progress = file.progress();
                while let Some(block) = file.next_block()?
                    && selector.consumer.take(
                        Records::Block(Block::Lines(block.bytes), Positions::From(block.first_line)),
                        progress(),
                    )?
                {}
                return Ok(());
            }
        };
        selector.consumer.take(Records::Whole(&whole), piece.bytes()).map(drop)
    }

    /// What the [`Positions`] of a piece count, and how many of those come before it, unless that is too costly to tell.
    pub fn numbering(&self, piece: &Piece) -> (&'static str, Option<u64>) {
        let open = || FileReader::open(self.stores, piece, self.options).ok();
        let is_array = || open().is_some_and(|mut file| file.as_text().fill_buf().is_ok_and(json::is_array));
        match self.spec.format {
            InputFormat::Parquet => ("row", Some(0)),
            InputFormat::Jsonl if piece.range.start == 0 && is_array() => ("row", Some(0)),
            _ => ("line", open().and_then(|file| file.lines_before())),
        }
    }
}

fn read_json<C: RecordConsumer>(
    file: &mut FileReader,
    piece: &Piece,
    selector: &mut Selector<'_, C>,
) -> Result<(), C::Error> {
    let (at, first_line, progress) = (selector.file, file.first_line(), file.progress());
    let mut text = file.as_text();
    let is_whole = piece.bytes() == piece.object.size;
    let is_array = is_whole && json::is_array(text.fill_buf().map_err(|error| Error::from_io(at, error))?);
    let (mut lines, mut positions, mut position) =
        (Vec::new(), Vec::new(), if is_array { 1 } else { first_line });
    let mut add = |line: &[u8]| {
        position += 1;
        match json::check_row(line) {
            Ok(()) => {
                lines.extend(line.iter().chain(b"\n"));
                positions.push(position - 1);
            }
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(cause) => selector.refuse(position - 1, line, cause)?,
        }
        if lines.len() < JSON_BLOCK_BYTES {
            return Ok(true);
        }
        selector.json(&std::mem::take(&mut lines), &std::mem::take(&mut positions), progress())
    };
    if is_array {
        json::for_each_element(text, at, add)?;
    } else {
        let mut line = Vec::new();
        while text.read_until(b'\n', &mut line).map_err(|error| Error::from_io(at, error))? > 0
            && add(Lines::new(&line).next().unwrap_or_default())?
        {
            line.clear();
        }
    }
    if lines.is_empty() { Ok(()) } else { selector.json(&lines, &positions, progress()).map(drop) }
}
