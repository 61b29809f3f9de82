//! Rows that come as JSON, a few at a time, and go to files that must all have the same columns.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use slatemill_crds::ColumnTypes;
use slatemill_crds::batch::{Compression, OutputFormat};
use slatemill_sdk::batch::Block;
use slatemill_store::{Error, ErrorKind, Location, Result};

use crate::columns::{self, ColumnError};
use crate::json::{self, Members};
use crate::{FormatWriter, ipc};

/// The columns that rows have shown so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LearnedColumns {
    #[serde(with = "ipc::schema")]
    schema: Option<SchemaRef>,
    /// Whether a file has been written with them, so that later rows must fit.
    is_fixed: bool,
}

impl LearnedColumns {
    /// Adds those that other rows have shown.
    pub fn widen(&mut self, other: &Self) -> Result<(), ColumnError> {
        self.schema = match (&self.schema, &other.schema) {
            (Some(own), Some(other)) => Some(columns::unify(own, other)?),
            (own, other) => own.clone().or(other.clone()),
        };
        Ok(())
    }

    /// Does nothing before the first row. A column that has had only nulls becomes text.
    pub fn fix(&mut self) {
        self.schema = self
            .schema
            .take()
            .map(|schema| Schema::new(Vec::from_iter(schema.fields().iter().map(typed))).into());
        self.is_fixed = self.schema.is_some();
    }
}

fn typed(field: &FieldRef) -> FieldRef {
    let found = match field.data_type() {
        DataType::Null => DataType::Utf8,
        DataType::List(item) => DataType::List(typed(item)),
        DataType::Struct(members) => DataType::Struct(members.iter().map(typed).collect()),
        other => other.clone(),
    };
    Arc::new(Field::new(field.name(), found, true))
}

/// How one folder's files are written.
pub struct JsonRows {
    encoding: (OutputFormat, Compression),
    declared: Schema,
}

impl JsonRows {
    pub fn new(encoding: (OutputFormat, Compression), types: &ColumnTypes) -> Result<Self, ColumnError> {
        Ok(Self { encoding, declared: columns::declared(types)? })
    }

    /// Whether its files have columns, as opposed to each line as it is.
    pub fn is_typed(&self) -> bool {
        matches!(self.encoding.0, OutputFormat::Csv | OutputFormat::Parquet)
            || !self.declared.fields().is_empty()
    }

    /// Gives `learned` with what an edit to the declared types has changed.
    pub fn retyped(&self, learned: &LearnedColumns) -> LearnedColumns {
        let schema = learned.schema.as_ref().map(|schema| columns::retype(schema, &self.declared));
        LearnedColumns { schema, ..*learned }
    }

    /// Checks that the rows in `lines` can be written. Gives the columns that they call for, if those are new. The error
    /// quotes no value.
    pub fn check(
        &self,
        lines: &[u8],
        learned: &LearnedColumns,
        folder: &Location,
    ) -> Result<Option<LearnedColumns>, ColumnError> {
        let rows = json::to_rows(lines, &self.declared)?;
        let mut widened = learned.clone();
        widened.widen(&LearnedColumns { schema: Some(rows.schema()), is_fixed: false })?;
        let (before, schema) = (self.schema(learned)?, self.schema(&widened)?);
        let unfit =
            schema.fields().iter().find(|field| before.field_with_name(field.name()).ok() != Some(field));
        if let Some(field) = unfit.filter(|_| learned.is_fixed) {
            let (name, found) = (field.name(), columns::type_name(field.data_type()));
            let earlier = before.field_with_name(name).map(|field| columns::type_name(field.data_type()));
            return Err(ColumnError(format!(
                "it needs the column {name} as {found}, and the files so far have {}; name the column in the sink's `schema`",
                earlier.map_or("no such column".into(), |earlier| format!("it as {earlier}"))
            )));
        }
        columns::conform(&rows, &schema)?;
        if widened == *learned || learned.is_fixed {
            return Ok(None);
        }
        let mut fixed = widened.clone();
        fixed.fix();
        let trial = self.writer(io::sink(), folder, &fixed, 0).and_then(RowWriter::finish);
        trial.map(|_| Some(widened)).map_err(|error| match error {
            Error::Invalid { cause, .. } => ColumnError(cause),
            other => ColumnError(other.to_string()),
        })
    }

    /// Parquet holds up to about `memory` bytes.
    pub fn writer<W: Write + Send>(
        &self,
        out: W,
        file: &Location,
        learned: &LearnedColumns,
        memory: usize,
    ) -> Result<RowWriter<'_, W>> {
        let schema = self.schema(learned).map_err(|error| ErrorKind::Invalid.at(file, error))?;
        if self.is_typed() && schema.fields().is_empty() {
            return Err(ErrorKind::Invalid.at(file, "a row must have a column beside those of partitionBy"));
        }
        let writer = FormatWriter::new(out, file, self.encoding, &schema, memory)?;
        Ok(RowWriter { rows: self, writer, schema, file: file.clone() })
    }

    fn schema(&self, learned: &LearnedColumns) -> Result<SchemaRef, ColumnError> {
        columns::unify(learned.schema.as_deref().unwrap_or(&Schema::empty()), &self.declared)
    }
}

pub struct RowWriter<'a, W: Write + Send> {
    rows: &'a JsonRows,
    writer: FormatWriter<W>,
    schema: SchemaRef,
    file: Location,
}

impl<W: Write + Send> RowWriter<'_, W> {
    /// Takes lines that [`JsonRows::check`] has passed.
    pub fn write(&mut self, lines: &[u8]) -> Result<()> {
        if !self.rows.is_typed() {
            return self.writer.write(&Block::Lines(lines));
        }
        let rows =
            json::to_rows(lines, &self.rows.declared).and_then(|rows| columns::conform(&rows, &self.schema));
        self.writer.write(&Block::Rows(rows.map_err(|error| ErrorKind::Invalid.at(&self.file, error))?))
    }

    pub fn finish(self) -> Result<W> {
        self.writer.finish()
    }
}

/// Appends a row less its members `names`. What is no object is appended as it is.
pub fn write_without(row: &[u8], names: &[String], out: &mut Vec<u8>) {
    let Ok(Members(members)) = serde_json::from_slice(row) else { return out.extend_from_slice(row) };
    let kept = members.iter().filter(|(name, _)| !names.contains(name));
    let kept = Vec::from_iter(
        kept.map(|(name, value)| format!("{}:{value}", serde_json::Value::from(name.as_str()))),
    );
    out.extend(format!("{{{}}}", kept.join(",")).into_bytes());
}
