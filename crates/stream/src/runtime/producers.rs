//! A member's transactional Kafka producers, which do as the leader says.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use slatemill_connectors::TransactionalWriter;
use slatemill_memory::Use;
use slatemill_protocol::Settings;
use slatemill_runs::merge_extents;
use slatemill_store::Stores;

use crate::error::{EpochError, Result};
use crate::exchange::{EpochControl, Exchange};
use crate::messages::{ProducerName, ProducerRequest, ProducerState};

struct Producers {
    stores: Stores,
    scratch: PathBuf,
    memory: usize,
    control: Arc<EpochControl>,
    /// By transactional id.
    open: Mutex<HashMap<String, Arc<TransactionalWriter>>>,
}

/// Lets the leader have records sent from here, until the epoch is closed.
pub fn serve_producers(exchange: &Exchange, stores: &Stores, settings: &Settings) {
    let producers = Arc::new(Producers {
        stores: stores.clone(),
        scratch: settings.scratch.clone(),
        memory: settings.memory.share(Use::Sinks),
        control: exchange.control.clone(),
        open: Mutex::default(),
    });
    let closing = producers.clone();
    exchange.producers.get_or_init(|| Box::new(move |name, request| producers.serve(name, request)));
    stores.runtime().spawn(async move {
        closing.control.closed.cancelled().await;
        let open = std::mem::take(&mut *closing.open.lock());
        open.into_values().for_each(|writer| closing.close(writer));
    });
}

impl Producers {
    fn serve(&self, name: &ProducerName, request: ProducerRequest) -> Result<ProducerState> {
        let id = name.target.id_of(name.member);
        let state = match request {
            ProducerRequest::Open => Ok(ProducerState::Open(self.open_anew(name)?.fence()?)),
            ProducerRequest::Send { checkpoint, folder, runs } => {
                let writer = self.open.lock().get(&id).cloned().ok_or(EpochError::OVER)?;
                let extents = runs.iter().map(|run| run.open(&self.stores, &folder));
                let merge = || merge_extents(extents, &*self.scratch, self.memory);
                let mut records = (!runs.is_empty()).then(merge).transpose()?;
                let is_sent = writer.send(checkpoint, records.as_mut());
                is_sent.map(|is_sent| {
                    if is_sent { ProducerState::Open(Some(checkpoint)) } else { ProducerState::Closed }
                })
            }
            ProducerRequest::Close => Ok(ProducerState::Closed),
        };
        if !matches!(state, Ok(ProducerState::Open(_))) {
            self.open.lock().remove(&id).into_iter().for_each(|writer| self.close(writer));
        }
        Ok(state?)
    }

    fn open_anew(&self, ProducerName { target, member }: &ProducerName) -> Result<Arc<TransactionalWriter>> {
        let writer =
            Arc::new(TransactionalWriter::open(target, *member, self.memory, self.control.outages.clone())?);
        let mut open = self.open.lock();
        if self.control.closed.is_cancelled() {
            return Err(EpochError::OVER);
        }
        open.insert(target.id_of(*member), writer.clone())
            .into_iter()
            .for_each(|earlier| self.close(earlier));
        Ok(writer)
    }

    /// Dropping a client may wait for its brokers, so nothing waits for this.
    fn close(&self, writer: Arc<TransactionalWriter>) {
        self.stores.runtime().spawn_blocking(move || writer.abort());
    }
}
