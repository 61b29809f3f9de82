//! What the engine does for a step, beside calling its function.

use slatemill_builtins::Aggregation;
use slatemill_crds::stream::{Graph, Step, Window};
use slatemill_crds::{Duration, StreamJobSpec};
use slatemill_formats::EventFilter;
use slatemill_sdk::stream::Field;
use slatemill_state::TableSpec;

use super::parser::millis;
use super::window::{FURTHEST, WindowGrid};

/// What the names of a step's further tables start with. No step's own name can.
pub const HELD_TABLE: &str = "$held/";
pub const WINDOW_TABLE: &str = "$windows/";
pub const ENTRY_TABLE: &str = "$entries/";
pub const PARKED_TABLE: &str = "$parked/";
/// With more overlap than this, an event costs less in one pane than in each of its windows.
const MOST_SEPARATE_WINDOWS: u64 = 6;
/// The built-ins that an [`Aggregation`] describes.
const AGGREGATES: [&str; 10] =
    ["aggregate", "count", "distinct", "last", "max", "mean", "min", "stats", "sum", "top"];

/// A step's `where` and `key`.
pub struct Selector {
    pub filter: Option<EventFilter>,
    /// The inner one is absent if all events share one key.
    pub key: Option<Option<Field>>,
}

impl Selector {
    pub fn new(step: &Step) -> Result<Option<Self>, String> {
        let filter = step.predicate()?.map(EventFilter::new);
        let key = step.key.as_deref().map(|path| Field::new(path).ok());
        Ok((filter.is_some() || key.is_some()).then_some(Self { filter, key }))
    }
}

/// An updater or a join.
pub struct StatefulStep {
    /// Its place in the spec.
    pub step: usize,
    pub name: String,
    pub kind: StepKind,
    pub tables: StepTables,
    /// What its stored state depends on, in a job file's words.
    pub shape: String,
    /// The sources that lead to it.
    pub sources: Vec<usize>,
    /// The others whose events can lead to it, less those that it leads back to.
    pub upstream: Vec<usize>,
    /// Whether a key's events may be applied to a partial slate wherever they are, and that be merged into the key's.
    pub combines: bool,
}

pub enum StepKind {
    Plain,
    Window(WindowPlan),
    /// It has the name of its left stream if it is `asOf`.
    Join {
        as_of_left: Option<String>,
    },
}

pub struct WindowPlan {
    pub assigner: WindowAssigner,
    /// Whether events go to panes, and not to each of their windows.
    pub has_panes: bool,
    /// Whether events can be applied as they arrive, because their order makes no difference.
    pub is_order_free: bool,
    /// Whether a slate is a few numbers, whatever its events.
    pub has_small_slates: bool,
}

pub enum WindowAssigner {
    Grid(WindowGrid),
    /// With this gap.
    Sessions(i64),
}

/// Indexes into [`Plan::tables`](super::Plan::tables).
#[derive(Clone, Copy, Debug, Default)]
pub struct StepTables {
    /// Its slates or windows. This is also its place among the stateful steps.
    pub slates: usize,
    pub entries: usize,
    /// The keys that have timers which the end of the input has left unfired.
    pub parked: usize,
    /// Present under `eventTime`.
    pub held: Option<usize>,
    /// Whether a `ttl`, now or after an edit, can leave entries without their slate.
    pub may_expire: bool,
}

impl StepTables {
    pub fn all(self) -> impl Iterator<Item = usize> {
        [self.slates, self.entries, self.parked].into_iter().chain(self.held)
    }
}

impl StatefulStep {
    /// Plans them all. Their tables come first in `tables`, and those that they add last.
    pub fn all(spec: &StreamJobSpec, graph: &Graph, ledgers: Vec<TableSpec>) -> (Vec<Self>, Vec<TableSpec>) {
        let steps = Vec::from_iter(spec.steps.iter().enumerate().filter(|(_, step)| step.is_stateful()));
        let table =
            |prefix: &str, step: &Step, ttl| TableSpec { name: format!("{prefix}{}", step.name), ttl };
        let own = |(_, step): &(usize, &Step)| {
            table(if step.window.is_some() { WINDOW_TABLE } else { "" }, step, step.ttl.map(|ttl| ttl.0))
        };
        let mut tables = Vec::from_iter(steps.iter().map(own).chain(ledgers));
        let after_steps =
            Vec::from_iter(steps.iter().map(|(at, _)| graph.steps_after(&graph.steps[*at..=*at])));
        let after_sources = Vec::from_iter(graph.sources.chunks(1).map(|source| graph.steps_after(source)));
        let planned = steps.iter().enumerate().map(|(slates, &(at, step))| {
            let mut add = |prefix| {
                tables.push(table(prefix, step, None));
                tables.len() - 1
            };
            let (entries, parked) = (add(ENTRY_TABLE), add(PARKED_TABLE));
            let (held, may_expire) = (spec.event_time.map(|_| add(HELD_TABLE)), !step.is_timed());
            let leads_here = |other: &usize| after_steps[*other][at] && !after_steps[slates][steps[*other].0];
            let kind = StepKind::new(step);
            Self {
                step: at,
                name: step.name.clone(),
                shape: shape(step, &kind),
                combines: can_combine(spec, graph, at, &kind),
                kind,
                tables: StepTables { slates, entries, parked, held, may_expire },
                sources: (0..after_sources.len()).filter(|source| after_sources[*source][at]).collect(),
                upstream: (0..steps.len()).filter(leads_here).collect(),
            }
        });
        (planned.collect(), tables)
    }

    pub fn window(&self) -> Option<&WindowPlan> {
        if let StepKind::Window(window) = &self.kind { Some(window) } else { None }
    }

    pub fn is_timed(&self) -> bool {
        !matches!(self.kind, StepKind::Plain)
    }
}

impl StepKind {
    fn new(step: &Step) -> Self {
        let Some(window) = &step.window else {
            let as_of_left = step.join.as_ref().filter(|join| join.as_of).map(|join| join.left.clone());
            return if step.join.is_some() { Self::Join { as_of_left } } else { Self::Plain };
        };
        let aggregation = aggregation_of(step);
        Self::Window(match window.size.map(millis) {
            Some(size) => {
                let grid =
                    WindowGrid::new(size, window.every.map_or(size, millis), window.zone().ok().flatten());
                WindowPlan {
                    has_panes: aggregation.is_some() && grid.overlap() > MOST_SEPARATE_WINDOWS,
                    has_small_slates: aggregation.as_ref().is_some_and(Aggregation::keeps_only_numbers),
                    is_order_free: step.merge.is_some()
                        || aggregation.is_some_and(|aggregation| aggregation.is_order_free()),
                    assigner: WindowAssigner::Grid(grid),
                }
            }
            None => {
                let assigner = WindowAssigner::Sessions(window.gap.map_or(1, millis).min(FURTHEST));
                WindowPlan { assigner, has_panes: false, is_order_free: false, has_small_slates: false }
            }
        })
    }
}

/// Nothing may depend on the order of the step's events, or see its slate after each.
fn can_combine(spec: &StreamJobSpec, graph: &Graph, at: usize, kind: &StepKind) -> bool {
    let (step, streams) = (&spec.steps[at], &graph.steps[at]);
    let emitted = match kind {
        StepKind::Plain if spec.event_time.is_none() => &streams.outputs[..],
        StepKind::Window(WindowPlan { is_order_free: true, .. }) => &streams.outputs[1..],
        _ => return false,
    };
    !streams.on_cycle
        && emitted.iter().all(|stream| graph.stream(*stream).readers.is_empty())
        && (step.merge.is_some() || aggregation_of(step).and_then(Aggregation::into_merge).is_some())
}

/// Absent also if its `args` are wrong, which building the function reports.
pub fn aggregation_of(step: &Step) -> Option<Aggregation> {
    let function = step.update.as_ref()?;
    let name = function.builtin.as_deref().filter(|name| AGGREGATES.contains(name))?;
    Aggregation::new(name, &mut function.args.clone().into_iter().collect()).ok()
}

/// A user's own function may be edited, as it may without a window.
fn shape(step: &Step, kind: &StepKind) -> String {
    let span = |name: &str, span: Option<Duration>| span.map(|span| format!("{name}: {span}"));
    let parts = match (&step.window, &step.join) {
        (Some(Window { size, every, time_zone, gap }), _) => vec![
            span("size", *size),
            span("every", every.filter(|every| Some(*every) != *size)),
            time_zone.as_ref().map(|zone| format!("timeZone: {zone}")),
            span("gap", *gap),
            step.update.as_ref().and_then(|function| {
                let args = serde_json::json!(function.args).to_string().replace(' ', "");
                Some(format!("builtin: {}, args: {args}", function.builtin.as_ref()?))
            }),
            matches!(kind, StepKind::Window(WindowPlan { has_panes: true, .. })).then(|| "in panes".into()),
        ],
        (None, Some(join)) => vec![
            Some(format!("left: {}, right: {}", join.left, join.right)),
            span("within", join.within)
                .map(|within| format!("{within}, type: {}", serde_json::json!(join.kind))),
            join.as_of.then(|| "asOf: true".into()),
        ],
        (None, None) => Vec::new(),
    };
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}
