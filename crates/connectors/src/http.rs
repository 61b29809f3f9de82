//! The `http` source: lines that clients post to any worker. Its ledger has the idempotency keys that it has seen, which
//! the members keep by shard.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::{
    Backlog, CheckpointDemand, Lines, Peers, Post, PostQueues, ReadRequest, ReaderContext, RemoteText,
    Result, Source, SourceKind, SourceReader, SplitStatus,
};

pub const SOURCE: SourceKind = SourceKind {
    build: |spec, _| {
        let origin = |what| format!("{what} to {}:", spec.name).into();
        let origins = Origins { one: origin("a post"), joined: origin("several posts") };
        Ok(spec.http.is_some().then(|| Arc::new(PostSource { origins }) as _))
    },
    ledger_prefix: "$keys/",
    ledger_ttl: Some(Duration::from_secs(24 * 3600)),
    position_field: None,
    state_name: "the idempotency keys of the http source",
    has_records: false,
    has_watermark_per_origin: false,
    has_overlapping_origins: false,
    is_pushed: true,
};

/// What a line's number counts within.
#[derive(Clone)]
struct Origins {
    one: Arc<str>,
    joined: Arc<str>,
}

struct PostSource {
    origins: Origins,
}

impl Source for PostSource {
    fn open(&self, context: ReaderContext) -> Result<Box<dyn SourceReader>> {
        let ReaderContext { index, posts, member, .. } = context;
        let (origins, peers) = (self.origins.clone(), member.peers);
        Ok(Box::new(PostReader { index, origins, posts, peers, rest: VecDeque::new() }))
    }
}

struct PostReader {
    index: usize,
    origins: Origins,
    posts: Arc<PostQueues>,
    peers: Option<Arc<dyn Peers>>,
    /// Of the post that was admitted last.
    rest: VecDeque<Lines>,
}

impl PostReader {
    fn lines_of(&self, Post { count, text, blocks, is_joined, .. }: &Post) -> VecDeque<Lines> {
        let origin = if *is_joined { &self.origins.joined } else { &self.origins.one };
        let Some(peers) = self.peers.as_ref().filter(|_| !blocks.is_empty()) else {
            return (*count > 0)
                .then(|| Lines::new(origin.clone(), 1, *count, text.clone()))
                .into_iter()
                .collect();
        };
        let mut next = 1;
        let remote = |&(block, count): &(_, u64)| {
            next += count;
            Lines::remote(origin.clone(), next - count, count, RemoteText::new(block, peers))
        };
        blocks.iter().map(remote).collect()
    }

    /// Admits posts until one has lines.
    ///
    /// The caller is told before the checkpoint's barrier, on the same connection, and no checkpoint commits without the
    /// caller's ack. So under `exactlyOnce` a caller that has not been told knows that its post did not count.
    fn admit(&mut self, request: ReadRequest, demand: &mut CheckpointDemand) -> Result {
        while self.rest.is_empty()
            && let Some((post, on_admission)) = self.posts.pop(self.index)
        {
            let mut lines = self.lines_of(&post);
            // This can fail, and a post that is admitted must reach a tick, or a salvage would not count it as lost.
            lines.front_mut().map(|first| first.fetch_unless(request.whole, u64::MAX)).transpose()?;
            // Even with no lines it may have a key to store.
            (demand.has_changes, demand.is_awaited) = (true, demand.is_awaited || post.wait);
            on_admission.into_iter().for_each(|tell| tell(request.checkpoint));
            self.rest = lines;
        }
        Ok(())
    }
}

impl SourceReader for PostReader {
    /// A post is begun whatever the `request` allows of lines.
    fn poll(&mut self, request: ReadRequest, demand: &mut CheckpointDemand) -> Result<Option<Lines>> {
        self.admit(request, demand)?;
        let Some(block) = self.rest.front_mut() else { return Ok(None) };
        block.fetch_unless(request.whole, u64::MAX)?;
        let lines = block.take(request.bytes, u64::MAX);
        if block.count == 0 {
            self.rest.pop_front();
        }
        Ok(Some(lines))
    }

    fn unfinished_lines(&self) -> u64 {
        self.rest.iter().map(|lines| lines.count).sum()
    }

    fn splits(&self) -> Vec<SplitStatus> {
        let backlog = if self.posts.has_any(self.index) { Backlog::Some } else { Backlog::Empty };
        vec![SplitStatus { backlog, ..SplitStatus::default() }]
    }
}
