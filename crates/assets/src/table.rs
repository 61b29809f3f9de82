//! Gathers a table's records into one batch of rows.

use std::path::Path;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use arrow_select::concat::concat_batches;
use slatemill_crds::ColumnTypes;
use slatemill_formats::{BadRecord, Records, columns, ipc, json};
use slatemill_functions::TableFile;
use slatemill_protocol::Failure;
use slatemill_sdk::batch::Block;

use crate::failure::{of_attempt, of_job};

pub struct TableBuilder {
    memory: usize,
    /// What to do with a table that is too large.
    alternative: &'static str,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl TableBuilder {
    /// The table may take `memory` bytes.
    pub fn new(memory: usize, alternative: &'static str) -> Self {
        Self { memory, alternative, batches: Vec::new(), bytes: 0 }
    }

    pub fn add(&mut self, records: Records<'_>) -> Result<(), Failure> {
        let rows = match records {
            Records::Block(Block::Rows(rows), _) => rows,
            Records::Block(Block::Lines(text) | Block::Json(text), _) | Records::Whole(text) => {
                json::to_rows(text, &Schema::empty()).map_err(of_job)?
            }
        };
        self.bytes += ipc::size(&rows);
        self.batches.push(rows);
        if self.bytes <= self.memory {
            return Ok(());
        }
        Err(of_job(format!(
            "it takes more than the {} MiB of memory that a table may; read fewer `columns`, raise resources.limits.memory, or {}",
            self.memory >> 20,
            self.alternative
        )))
    }

    /// A row that is set aside would change every look-up in silence.
    pub fn refuse(record: &BadRecord) -> Failure {
        of_job(&record.cause).with_detail(slatemill_sdk::quote(record.text.as_bytes()))
    }

    /// `known` has the columns that its files state, and `types` is its `schema`.
    pub fn finish(
        self,
        scratch: &Path,
        (name, key): (&str, Option<&str>),
        known: Option<SchemaRef>,
        types: &ColumnTypes,
    ) -> Result<TableFile, Failure> {
        let known = known.unwrap_or_else(|| Schema::empty().into());
        let found =
            self.batches.iter().try_fold(known, |known, rows| columns::unify(&known, rows.schema_ref()));
        let (found, declared) = (found.map_err(of_job)?, columns::declared(types).map_err(of_job)?);
        let schema =
            if found.fields().is_empty() { declared.into() } else { columns::retype(&found, &declared) };
        let batches: Result<Vec<_>, _> =
            self.batches.into_iter().map(|rows| columns::conform(&rows, &schema)).collect();
        let whole = concat_batches(&schema, &batches.map_err(of_job)?)
            .map_err(|error| of_job("the rows cannot be processed").with_detail(error))?;
        let file = TableFile::create(scratch, name, key, whole);
        file.map_err(|error| if error.is_of_job() { of_job(error) } else { of_attempt(error) })
    }
}
