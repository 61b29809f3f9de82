//! The job's `tables` on this worker. The leader lists their files, and every member reads those versions.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use slatemill_assets::TableBuilder;
use slatemill_formats::{BadRecord, InputReader, Piece, RecordConsumer, Records};
use slatemill_functions::TableFile;
use slatemill_protocol::Settings;
use slatemill_protocol::stream::Ending;
use slatemill_store::{Object, Stores};

use crate::error::{EpochError, Result};
use crate::messages::TableVersion;
use crate::plan::Plan;

/// One table may take this fraction of a worker's budget.
const TABLE_SHARE: usize = 4;

pub struct TableCache {
    stores: Stores,
    scratch: PathBuf,
    memory: usize,
    loaded: Mutex<Vec<(TableVersion, Arc<TableFile>)>>,
}

impl TableCache {
    pub fn new(stores: &Stores, settings: &Settings) -> Self {
        let (stores, scratch) = (stores.clone(), settings.scratch.clone());
        Self { stores, scratch, memory: settings.memory.bytes() / TABLE_SHARE, loaded: Mutex::default() }
    }

    /// Reads those that it does not hold. Blocks.
    pub fn load(&self, plan: &Plan, versions: &[TableVersion]) -> Result<Vec<Arc<TableFile>>> {
        let mut loaded = self.loaded.lock();
        for (index, version) in versions.iter().enumerate() {
            if loaded.get(index).is_some_and(|(own, _)| own == version) {
                continue;
            }
            let file = self.read(plan, index, version).map_err(|error| match error.0 {
                Ending::Failed(failure) => {
                    failure.at(format_args!("table {}", plan.spec.tables[index].name)).into()
                }
                _ => error,
            })?;
            let end = loaded.len().min(index + 1);
            loaded.splice(index..end, [(version.clone(), Arc::new(file))]);
        }
        Ok(loaded.iter().map(|(_, file)| file.clone()).collect())
    }

    fn read(&self, plan: &Plan, index: usize, files: &[Object]) -> Result<TableFile> {
        let (table, field) = (&plan.spec.tables[index], format!("spec.tables[{index}]"));
        let reader = InputReader::new(&self.stores, &plan.root, &field, &table.files)?;
        let input = reader.plan(files.into(), u64::MAX, || {})?;
        let builder = TableBuilder::new(self.memory, "make it a source, and join that with asOf");
        let mut rows = TableRows { reader: &reader, builder, piece: None };
        let begin = |rows: &mut TableRows, piece: &Piece| {
            rows.piece = Some(piece.clone());
            Ok(())
        };
        input.splits.iter().try_for_each(|split| reader.read(&input, split, &mut rows, begin))?;
        let names = (&*table.name, table.key.as_deref());
        Ok(rows.builder.finish(&self.scratch, names, Some(reader.schema(&input)), &table.files.schema)?)
    }
}

struct TableRows<'a> {
    reader: &'a InputReader<'a>,
    builder: TableBuilder,
    piece: Option<Piece>,
}

impl RecordConsumer for TableRows<'_> {
    type Error = EpochError;

    fn take(&mut self, records: Records<'_>, _: u64) -> Result<bool> {
        Ok(self.builder.add(records).map(|()| true)?)
    }

    fn take_bad(&mut self, record: BadRecord) -> Result {
        let place = |piece: &Piece| {
            format!("{} {} {}", piece.object.location, self.reader.numbering(piece).0, record.position)
        };
        Err(TableBuilder::refuse(&record).at(self.piece.as_ref().map(place).unwrap_or_default()).into())
    }
}
