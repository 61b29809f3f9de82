//! Each member's part in reading the sources: it reads what the leader asks for, and holds blocks until their tick.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use slatemill_connectors::{BlockText, HeldBlock, SplitServer};
use tokio::sync::watch;

use crate::error::{EpochError, Result};
use crate::messages::RpcReply;
use crate::plan::{LineIndex, Plan};

pub struct SourceServers {
    pub plan: Arc<Plan>,
    /// For each source.
    pub servers: Vec<Option<Box<dyn SplitServer>>>,
}

pub type IndexedBlock = (BlockText, Option<Arc<LineIndex>>);

#[derive(Default)]
pub struct SourceHost {
    /// Absent until this member is ready, and once the epoch is closed.
    servers: watch::Sender<Option<Arc<SourceServers>>>,
    /// The last id, and the blocks by theirs.
    blocks: Mutex<(u64, HashMap<u64, IndexedBlock>)>,
    /// Each large post starts one turn later than the last, so that all members get their share.
    pub posts_dealt: AtomicUsize,
}

impl SourceHost {
    pub fn open(&self, servers: SourceServers) {
        self.servers.send_replace(Some(servers.into()));
    }

    pub fn close(&self) {
        self.servers.send_replace(None);
        self.blocks.lock().1.clear();
    }

    /// The leader may ask before this member is ready.
    pub async fn servers(&self) -> Result<Arc<SourceServers>> {
        let ready =
            self.servers.subscribe().wait_for(Option::is_some).await.ok().and_then(|ready| ready.clone());
        ready.ok_or(EpochError::OVER)
    }

    /// Blocks, since it parses the lines if the watermark goes by them.
    pub fn hold(&self, plan: &Plan, (member, source): (usize, usize), text: BlockText) -> HeldBlock {
        let is_timed = plan.spec.event_time.is_some() && plan.spec.sources[source].watermark;
        let parsed = is_timed.then(|| plan.sources[source].parser.times(i64::MAX, &text.lines));
        let (times, index) = parsed.unwrap_or_default();
        let (last_id, blocks) = &mut *self.blocks.lock();
        *last_id += 1;
        let block = HeldBlock { member, id: *last_id, bytes: text.lines.len(), times };
        blocks.insert(block.id, (text, index.map(Arc::new)));
        block
    }

    pub fn block(&self, id: u64) -> Option<IndexedBlock> {
        self.blocks.lock().1.get(&id).cloned()
    }

    pub fn drop_block(&self, id: u64) {
        self.blocks.lock().1.remove(&id);
    }
}

impl SourceServers {
    /// Blocks.
    pub fn serve(&self, source: usize, request: serde_json::Value) -> Result<RpcReply> {
        let server = self.servers.get(source).and_then(Option::as_ref);
        Ok(server.map(|server| server.serve(request)).transpose()?.map_or(RpcReply::Unable, RpcReply::Split))
    }
}
