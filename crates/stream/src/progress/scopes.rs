//! Which sources each watermark goes by, and how far the watermarks let each step go.

use crate::plan::{Plan, StepKind};

/// Each stateful step has a watermark, and so has each source that leads to none.
#[derive(Clone, Debug, Default)]
pub struct Scopes {
    /// The different sets of sources, each by their places in the spec.
    pub source_sets: Vec<Vec<usize>>,
    /// The stateful steps come first.
    pub all: Vec<Scope>,
    pub steps: usize,
}

#[derive(Clone, Debug)]
pub struct Scope {
    pub name: String,
    /// Its own set of sources, and then those of the steps after it. It goes by whichever is furthest: a step whose
    /// sources are idle would otherwise hold up a later one that has others.
    pub sets: Vec<usize>,
}

impl Scopes {
    pub fn new(plan: &Plan) -> Self {
        let (sources, mut scopes) =
            (&plan.spec.sources, Self { steps: plan.stateful.len(), ..Self::default() });
        for step in &plan.stateful {
            // One that reads only rules and commands has no time of its own.
            let has_time = step.sources.iter().any(|source| sources[*source].watermark);
            scopes
                .add(&step.name, if has_time { step.sources.clone() } else { (0..sources.len()).collect() });
        }
        for (later, step) in plan.stateful.iter().enumerate() {
            for &earlier in &step.upstream {
                let (set, sets) = (scopes.all[later].sets[0], &mut scopes.all[earlier].sets);
                sets.extend((!sets.contains(&set)).then_some(set));
            }
        }
        for (index, source) in sources.iter().enumerate().filter(|(_, source)| source.watermark) {
            if plan.stateful.iter().all(|step| !step.sources.contains(&index)) {
                scopes.add(&source.name, vec![index]);
            }
        }
        scopes
    }

    pub fn add(&mut self, name: &str, sources: Vec<usize>) {
        let set = self.source_sets.iter().position(|set| *set == sources).unwrap_or_else(|| {
            self.source_sets.push(sources);
            self.source_sets.len() - 1
        });
        self.all.push(Scope { name: name.into(), sets: vec![set] });
    }

    /// The scopes that a source leads to.
    pub fn of_source(&self, source: usize) -> impl Iterator<Item = usize> {
        (0..self.all.len()).filter(move |scope| self.source_sets[self.all[*scope].sets[0]].contains(&source))
    }

    /// Whether some step waits for both sources.
    pub fn meet(&self, one: usize, other: usize) -> bool {
        self.source_sets.iter().any(|set| set.contains(&one) && set.contains(&other))
    }
}

/// What keeps a stateful step behind its watermark.
#[derive(Clone, Debug, Default)]
pub struct ReleaseOrder {
    upstream: Vec<usize>,
    /// How long before a timer's time it may emit. A window's result is at its last millisecond.
    emits_early: i64,
    /// How far it stays behind. An `asOf` join needs all the events of a time, and more may come at the watermark's.
    stays_behind: i64,
}

impl ReleaseOrder {
    pub fn all(plan: &Plan) -> Vec<Self> {
        let orders = plan.stateful.iter().map(|step| Self {
            upstream: step.upstream.clone(),
            emits_early: step.is_timed().into(),
            stays_behind: matches!(step.kind, StepKind::Join { as_of_left: Some(_) }).into(),
        });
        orders.collect()
    }
}

/// The time up to which a step may take events and fire timers now, if it has any such.
///
/// `pending` is the earliest time that each step has, on any member. A step stays short of that of all its upstream,
/// since those may yet emit at it. That keeps paths of different lengths in order where they join.
pub fn release_limit(
    orders: &[ReleaseOrder],
    pending: &[Option<i64>],
    step: usize,
    watermark: i64,
) -> Option<i64> {
    let own = pending.get(step).copied().flatten()?;
    let bound = |other: &usize| Some(pending[*other]?.saturating_sub(1 + orders[*other].emits_early));
    let bounds = orders[step].upstream.iter().filter_map(bound);
    let mut limit = watermark.saturating_sub(orders[step].stays_behind);
    bounds.take_while(|_| own <= watermark).for_each(|bound| limit = limit.min(bound));
    (own <= limit).then_some(limit)
}

#[test]
fn a_step_waits_for_all_that_may_still_emit_to_it() {
    let mut orders =
        [vec![], vec![0], vec![0, 1]].map(|upstream| ReleaseOrder { upstream, ..Default::default() });
    let limits =
        |orders: &[ReleaseOrder], pending| [0, 1, 2].map(|step| release_limit(orders, pending, step, 9));
    assert_eq!(limits(&orders, &[Some(5), Some(3), Some(3)]), [Some(9), Some(4), None]);
    assert_eq!(limits(&orders, &[Some(10), None, Some(3)]), [None, None, Some(9)]);
    orders[0].emits_early = 1;
    assert_eq!(limits(&orders, &[Some(10), None, Some(3)]), [None, None, Some(8)]);
    orders[2].stays_behind = 1;
    assert_eq!(limits(&orders, &[None, None, Some(9)]), [None; 3]);
}
