//! A table on the scratch disk, where all of a worker's processes can map it.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use arrow_ipc::reader::FileReader;
use arrow_ipc::writer::FileWriter;
use arrow_schema::SchemaRef;
use serde_json::{Value, json};
use slatemill_sdk::batch::{Block, Table};
use slatemill_sdk::{Error, Result};
use tempfile::{NamedTempFile, TempPath};

use crate::program::Program;

#[derive(Debug)]
pub struct TableFile {
    pub name: String,
    pub schema: SchemaRef,
    key: Option<String>,
    /// In Arrow's file format.
    path: TempPath,
    /// Each is made when a function of its form first asks.
    for_rust: OnceLock<Result<Arc<Table>>>,
    for_commands: OnceLock<Result<TempPath>>,
}

impl TableFile {
    /// Fails as [`Table::new`] does.
    pub fn create(scratch: &Path, name: &str, key: Option<&str>, rows: RecordBatch) -> Result<Self> {
        let file = NamedTempFile::with_prefix_in("table-", std::path::absolute(scratch)?)
            .map_err(Error::of_system)?;
        let mut writer = FileWriter::try_new(BufWriter::new(file.as_file()), rows.schema_ref())?;
        writer.write(&rows)?;
        writer.into_inner()?.flush().map_err(Error::of_system)?;
        let schema = rows.schema();
        Table::new(rows, key).map_err(Error::of_job)?;
        let (name, key, (for_rust, for_commands)) = (name.into(), key.map(String::from), Default::default());
        Ok(Self { name, schema, key, path: file.into_temp_path(), for_rust, for_commands })
    }

    fn rows(&self) -> Result<RecordBatch> {
        let rows = FileReader::try_new_buffered(File::open(&self.path)?, None)?.next().transpose()?;
        rows.ok_or_else(|| Error::public(format!("the file of the table {} is empty", self.name)))
    }

    pub fn table(&self) -> Result<Arc<Table>> {
        self.for_rust.get_or_init(|| Ok(Arc::new(Table::new(self.rows()?, self.key.as_deref())?))).clone()
    }

    /// Where Python finds each of `tables`, by its name.
    pub(crate) fn describe(tables: &[Arc<Self>]) -> Value {
        tables
            .iter()
            .map(|table| {
                (table.name.clone(), json!({"path": table.path.to_string_lossy(), "key": table.key}))
            })
            .collect()
    }

    /// Names a file of its rows in a command's environment.
    pub(crate) fn show_to(&self, program: &mut Program) -> Result {
        program.set_variable("table", &self.name, &self.json()?.to_string_lossy());
        Ok(())
    }

    /// A file of its rows as JSON Lines.
    fn json(&self) -> Result<&Path> {
        let write = || {
            let mut file = NamedTempFile::with_prefix_in("table-", self.path.parent().unwrap_or(&self.path))?;
            file.write_all(&Block::Rows(self.rows()?).text()?)?;
            Ok(file.into_temp_path())
        };
        self.for_commands.get_or_init(write).as_deref().map_err(Clone::clone)
    }
}
