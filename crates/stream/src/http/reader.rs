//! Reads slates a page at a time: from their owners' memory, or from a checkpoint.

use std::sync::Arc;

use futures::future::join_all;
use slatemill_memory::{Reservation, Use};
use slatemill_protocol::stream::CheckpointId;
use slatemill_state::{CheckpointReader, READ_TIMEOUT, SlatePage, SlateQuery, StateFolder, hash};
use slatemill_store::Error;
use tokio::time::timeout;

use super::buffer::SMALL_BYTES;
use super::error::HttpError;
use super::server::ServerState;
use crate::exchange::Exchange;
use crate::messages::{Call, RpcReply};

/// A page is in memory twice: as slates, and as text.
const COPIES: usize = 2;
/// How many pages of the usual size are read at once.
const AT_ONCE: usize = 2;

pub enum ReadError {
    /// An owner could not answer. The last checkpoint may.
    Owner,
    Refused(HttpError),
}

impl<T: Into<HttpError>> From<T> for ReadError {
    fn from(error: T) -> Self {
        Self::Refused(error.into())
    }
}

enum SlateSource {
    Owners(Arc<Exchange>),
    /// Absent before the job's first.
    Checkpoint(Option<Arc<CheckpointReader>>),
}

/// One request's way to an updater's slates.
pub struct SlateReader<'a> {
    server: &'a ServerState,
    step: &'a str,
    table: usize,
    source: SlateSource,
    /// The size of the slate that the last page left out.
    omitted: Option<usize>,
}

impl<'a> SlateReader<'a> {
    /// Reads live slates if the job is running here, and otherwise the last checkpoint.
    pub async fn open(server: &'a ServerState, step: &'a str) -> Result<Self, HttpError> {
        let stateful = server.step(step)?;
        if stateful.window().is_some() {
            return Err(HttpError::bad_request(format!(
                "step {step:?} has a slate for each window; read /v1/windows/{step}/<key>"
            )));
        }
        let table = stateful.tables.slates;
        let source = match server.live_exchange() {
            Some(exchange) => SlateSource::Owners(exchange),
            None => SlateSource::Checkpoint(last_checkpoint(server).await?),
        };
        Ok(Self { server, step, table, source, omitted: None })
    }

    /// Turns to the last checkpoint.
    pub async fn fall_back(&mut self) -> Result<(), HttpError> {
        (self.source, self.omitted) = (SlateSource::Checkpoint(last_checkpoint(self.server).await?), None);
        Ok(())
    }

    /// The checkpoint that it reads, if it does.
    pub fn checkpoint(&self) -> Option<CheckpointId> {
        let SlateSource::Checkpoint(Some(snapshot)) = &self.source else { return None };
        Some(snapshot.id())
    }

    /// The start of what answers `query`, and the memory for it. The first page of live slates needs none, so
    /// that small reads never wait for large ones: a group's lock lets only one read load a slate. Nothing does so for a
    /// checkpoint. Each later page has room for the slate that the last left out.
    pub async fn next(
        &mut self,
        query: &SlateQuery,
    ) -> Result<(SlatePage<String>, Option<Reservation>), ReadError> {
        let owners = match (&self.source, query) {
            (SlateSource::Owners(exchange), SlateQuery::Key(key)) => {
                vec![exchange.members.routes.member(hash(key.as_bytes()))]
            }
            (SlateSource::Owners(exchange), SlateQuery::Page { .. }) => exchange.members.all().collect(),
            (SlateSource::Checkpoint(_), _) => Vec::new(),
        };
        let (pool, parts) = (self.server.memory.pool(Use::Reads), owners.len().max(1));
        let (bytes, mut reserved) = match (self.omitted, &self.source) {
            (None, SlateSource::Owners(_)) => (SMALL_BYTES, None),
            (omitted, _) => {
                let bytes = omitted.unwrap_or(0).max(pool.capacity() / AT_ONCE / COPIES / parts);
                (bytes, Some(pool.reserve(bytes * parts * COPIES).await))
            }
        };
        let page = match &self.source {
            SlateSource::Owners(exchange) => {
                let read = || Call::Read(self.table, query.clone(), bytes);
                let calls = owners.iter().map(|owner| exchange.call(*owner, read()));
                let mut all = SlatePage::default();
                for answer in timeout(READ_TIMEOUT, join_all(calls)).await.map_err(|_| ReadError::Owner)? {
                    let RpcReply::Slates(more) = answer else { return Err(ReadError::Owner) };
                    all = all.join(more, query.limit(), usize::MAX);
                }
                all
            }
            SlateSource::Checkpoint(Some(snapshot)) => {
                let (snapshot, step, query) = (snapshot.clone(), self.step.to_owned(), query.clone());
                // The read goes on if its client leaves, so it takes the reservation along.
                let held = reserved.take();
                let reading =
                    tokio::task::spawn_blocking(move || (snapshot.read(&step, &query, bytes), held));
                let (page, held) = reading.await.map_err(Error::from)?;
                reserved = held;
                page?
            }
            SlateSource::Checkpoint(None) => SlatePage::default(),
        };
        self.omitted = page.omitted.as_ref().map(|(_, size)| *size);
        Ok((page, reserved))
    }
}

async fn last_checkpoint(server: &ServerState) -> Result<Option<Arc<CheckpointReader>>, Error> {
    let view = server.view.borrow().clone();
    let known =
        view.checkpoint.max(view.exchange.and_then(|exchange| exchange.control.status.borrow().published));
    let last = match known {
        Some(id) => Some((server.plan.state.clone(), id)),
        None => StateFolder::newest(&server.stores, &server.plan.state.path).await?,
    };
    let Some((state, id)) = last else { return Ok(None) };
    let mut cached = server.snapshot.lock().await;
    if cached.as_ref().is_none_or(|snapshot| snapshot.id() != id) {
        *cached = Some(Arc::new(CheckpointReader::open(&server.stores, &state, id).await?));
    }
    Ok(cached.clone())
}
