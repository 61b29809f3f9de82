//! Fills ticks from the sources.

use std::sync::Arc;
use std::time::{Duration, Instant};

use slatemill_connectors::{
    Backlog, Lines, PostQueues, ReadRequest, ReaderContext, SourceReader, SourceReport, SplitStatus,
    WholeBlocks,
};
use slatemill_memory::Use;
use slatemill_state::{Manifest, SourcePositions};

use super::ledgers::Ledgers;
use crate::error::{EpochError, Result};
use crate::messages::TickPiece;
use crate::plan::{Plan, SourcePlan};
use crate::progress::{Now, Pacer, RateLimit, WatermarkInput};
use crate::runtime::RuntimeContext;

/// What a file or a post costs of a tick's budget beyond its bytes. It bounds the pieces in a tick.
pub const OVERHEAD_BYTES: usize = 64;

pub struct SourceSet {
    plan: Arc<Plan>,
    posts: Arc<PostQueues>,
    sources: Vec<OpenSource>,
    pub ledgers: Arc<Ledgers>,
    /// When the epoch began.
    pub started: Instant,
    /// How long after that the sources were last asked for lines. Their backlogs are as of then.
    pub asked: Duration,
    /// The source that is served first in the next tick.
    turn: usize,
    /// Only posts that are in line already are still taken.
    pub draining: bool,
    /// A source has failed after others had given lines, which count as read and so must have their tick first.
    failure: Option<EpochError>,
}

struct OpenSource {
    reader: Box<dyn SourceReader>,
    limit: Option<RateLimit>,
    /// When it last had nothing to give.
    caught_up: Duration,
}

impl SourceSet {
    /// Opens every source where the checkpoint `last` left it, with its watermark under `eventTime`.
    pub fn open(runtime: &RuntimeContext, last: &Manifest, watermarks: &[Option<i64>]) -> Result<Self> {
        let RuntimeContext { plan, exchange, memory, .. } = runtime;
        let (mut sources, ledgers) = (Vec::new(), Ledgers::new(&runtime.state));
        for (index, (source, spec)) in plan.sources.iter().zip(&plan.spec.sources).enumerate() {
            let field = source.kind.position_field;
            let reader = source.connector.open(ReaderContext {
                index,
                position: field.and_then(|field| last.positions.get(field, &spec.name)).cloned(),
                ledger: ledgers.of(plan.ledger(index)),
                lines_taken: last.lines,
                posts: exchange.posts.clone(),
                member: runtime.sources().context(index, watermarks.get(index).copied().flatten()),
            })?;
            sources.push(OpenSource {
                reader,
                limit: spec.max_rate.map(RateLimit::new),
                caught_up: Duration::ZERO,
            });
        }
        let (plan, posts, started) = (plan.clone(), exchange.posts.clone(), Instant::now());
        posts.open(plan.spec.sources.iter().map(|source| source.max_rate), memory.share(Use::QueuedPosts));
        let (asked, turn, draining, failure) = Default::default();
        Ok(Self { plan, posts, sources, ledgers, started, asked, turn, draining, failure })
    }

    /// Of a post that is larger than a tick. A post counts whole or not at all, so no barrier comes before them.
    pub fn unfinished_lines(&self) -> u64 {
        self.sources.iter().map(|source| source.reader.unfinished_lines()).sum()
    }

    /// As [`take`](Self::take), but only more of that post.
    pub fn take_unfinished(
        &mut self,
        pacer: &mut Pacer,
        (number, clock): (u64, i64),
        all_map: bool,
    ) -> Result<Vec<(usize, Lines)>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (mut input, mut room) = (Vec::new(), pacer.budget());
        for (index, OpenSource { reader, .. }) in self.sources.iter_mut().enumerate() {
            let whole = all_map.then(|| whole_blocks(&self.plan.sources[index], pacer, clock));
            while room > 0 && reader.unfinished_lines() > 0 {
                let request = ReadRequest { bytes: room, lines: u64::MAX, whole, checkpoint: number };
                let Some(lines) = reader.poll(request, &mut pacer.demand)? else { break };
                room = room.saturating_sub(lines.bytes() + OVERHEAD_BYTES);
                input.push((index, lines));
            }
        }
        Ok(input)
    }

    /// The lines of a tick before the checkpoint `number`, at the time `clock`. A source whose name `must_wait` is passed over.
    /// Blocks stay with the members that hold them only if `all_map`.
    ///
    /// Posts come first, because someone waits for them. Then the others share what is left, taking turns to lead.
    pub fn take(
        &mut self,
        pacer: &mut Pacer,
        (number, clock): (u64, i64),
        all_map: bool,
        must_wait: impl Fn(&str) -> bool,
    ) -> Result<Vec<(usize, Lines)>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (budget, now) = (pacer.budget(), self.started.elapsed());
        let (mut input, mut room) = (Vec::new(), budget);
        self.asked = now;
        self.turn = (self.turn + 1) % self.sources.len();
        let mut order = Vec::from_iter((self.turn..self.sources.len()).chain(0..self.turn));
        order.sort_by_key(|index| !self.plan.sources[*index].kind.is_pushed);
        for index in order {
            let (OpenSource { reader, limit, caught_up }, is_pushed) =
                (&mut self.sources[index], self.plan.sources[index].kind.is_pushed);
            let waits = || must_wait(&self.plan.spec.sources[index].name) && !reader.blocks_others();
            if !is_pushed && (self.draining || waits()) {
                continue;
            }
            // Posts that were taken in are owed a checkpoint, and a drain cannot wait for their rate.
            let limit = limit.as_mut().filter(|_| !self.draining);
            let (allowance, mut taken) = (limit.as_ref().map_or(u64::MAX, |limit| limit.allowance(now)), 0);
            // Even when others have filled the tick, a source gets a share, so that none starves.
            room = room.max(budget / 8);
            let whole = all_map.then(|| WholeBlocks {
                excess_lines: limit.as_deref().map_or(0, RateLimit::excess_lines),
                ..whole_blocks(&self.plan.sources[index], pacer, clock)
            });
            while room > 0 && taken < allowance {
                let request =
                    ReadRequest { bytes: room, lines: allowance - taken, whole, checkpoint: number };
                let lines = match reader.poll(request, &mut pacer.demand).map_err(EpochError::from) {
                    Ok(Some(lines)) => lines,
                    Ok(None) => {
                        let has_backlog = reader.splits().iter().any(|split| split.backlog == Backlog::Some);
                        *caught_up = if has_backlog { *caught_up } else { now };
                        break;
                    }
                    Err(error) if input.is_empty() => return Err(error),
                    Err(error) => {
                        self.failure = Some(error);
                        return Ok(input);
                    }
                };
                taken += lines.count;
                room = room.saturating_sub(lines.bytes() + OVERHEAD_BYTES);
                input.push((index, lines));
            }
            if let Some(limit) = limit.filter(|_| taken > 0) {
                limit.spend(taken + reader.unfinished_lines(), now);
                self.posts.throttle(index, self.started + limit.ready_at());
            }
            if reader.unfinished_lines() > 0 {
                break;
            }
        }
        Ok(input)
    }

    pub fn has_ended(&self) -> bool {
        self.sources.iter().all(|source| source.reader.has_ended())
    }

    /// When each source that has a `maxRate` may next be read.
    pub fn ready_times(&self) -> impl Iterator<Item = Duration> {
        self.sources.iter().filter_map(|source| Some(source.limit.as_ref()?.ready_at()))
    }

    /// Everything that has a watermark of its own, by [`Plan::input_name`].
    pub fn inputs(&self) -> Vec<WatermarkInput> {
        let mut all = Vec::new();
        for (index, (source, spec)) in self.sources.iter().zip(&self.plan.spec.sources).enumerate() {
            for SplitStatus { origin, backlog, floor, has_other_files } in source.reader.splits() {
                let name = self.plan.input_name(index, origin.as_deref().unwrap_or_default());
                all.push(WatermarkInput {
                    name,
                    source: index,
                    backlog,
                    counts: spec.watermark,
                    floor,
                    has_other_files,
                });
            }
        }
        all
    }

    /// How far behind an input is, given the `latest` time that it has given under `eventTime`.
    pub fn lag(&self, input: &WatermarkInput, latest: Option<i64>, now: Now) -> Duration {
        let age = latest.map(|time| Duration::from_millis(now.wall.saturating_sub(time).max(0) as u64));
        let behind = age.unwrap_or(now.elapsed.saturating_sub(self.sources[input.source].caught_up));
        if input.backlog == Backlog::Some { behind } else { Duration::ZERO }
    }

    /// As [`SourceReader::observe_time`].
    pub fn observe(&mut self, piece: &TickPiece, latest: Option<i64>) -> Result<Option<Option<i64>>> {
        Ok(self.sources[piece.source].reader.observe_time(&piece.origin.0, latest)?)
    }

    pub fn positions(&self) -> SourcePositions {
        let mut positions = SourcePositions::default();
        for ((open, source), spec) in self.sources.iter().zip(&self.plan.sources).zip(&self.plan.spec.sources)
        {
            if let Some((field, position)) = source.kind.position_field.zip(open.reader.position()) {
                positions.set(field, &spec.name, position);
            }
        }
        positions
    }

    pub fn report(&mut self, report: &mut SourceReport) {
        self.sources.iter_mut().for_each(|source| source.reader.report(report));
    }
}

fn whole_blocks(source: &SourcePlan, pacer: &Pacer, clock: i64) -> WholeBlocks {
    WholeBlocks {
        bytes: pacer.block_bytes(),
        latest_time: source.parser.latest_allowed(clock),
        excess_lines: 0,
    }
}
