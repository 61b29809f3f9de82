//! What a worker's functions have beside their events. It outlasts epochs.

use std::sync::Arc;

use slatemill_functions::{CancelToken, Functions};
use slatemill_protocol::Settings;
use slatemill_state::CodePin;
use slatemill_store::Stores;
use tokio::task::spawn_blocking;

use super::code::CodeCache;
use super::tables::TableCache;
use crate::error::Result;
use crate::messages::TableVersion;
use crate::plan::Plan;

pub struct Assets {
    pub code: CodeCache,
    pub tables: TableCache,
}

impl Assets {
    pub fn new(functions: Functions, stores: &Stores, settings: &Settings) -> Self {
        Self { code: CodeCache::new(functions, stores, settings), tables: TableCache::new(stores, settings) }
    }

    /// The job's functions, with these versions in place.
    pub async fn functions(
        self: &Arc<Self>,
        plan: &Arc<Plan>,
        code: Option<CodePin>,
        tables: Vec<TableVersion>,
        cancel: CancelToken,
    ) -> Result<Functions> {
        let (this, plan) = (self.clone(), plan.clone());
        let prepare = move || {
            Ok(this
                .code
                .install(&plan, code.as_ref(), &cancel)?
                .with_tables(this.tables.load(&plan, &tables)?))
        };
        spawn_blocking(prepare).await?
    }
}
