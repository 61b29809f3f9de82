//! What a batch job does with its records: steps, their shuffles, and their repetition.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Form, Function, Predicate, Problem, schema};

/// One step of a pipeline: a map, a shuffle and a reducer, each of them optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepSpec {
    /// What later steps, tables and outputs call its result.
    #[schemars(length(max = 63), pattern(crate::schema::NAME))]
    pub name: String,
    /// What it reads: inputs, earlier steps, or their further results as `<step>.<output>`.
    #[schemars(length(min = 1, max = 32), inner(length(max = 127)))]
    pub from: Vec<String>,
    /// Further results, which its functions write with `to=`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 63), pattern(crate::schema::NAME)))]
    pub outputs: Vec<String>,
    /// Turns each record into any number of others. Without it, records pass unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub map: Option<Function>,
    /// Shrinks a map task's output. It sees the whole key, and may run any number of times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub combine: Option<Function>,
    /// How records are partitioned, sorted and grouped.
    #[serde(default)]
    pub shuffle: Shuffle,
    /// Turns each group into the step's result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reduce: Option<Function>,
    /// How many reduce tasks there are. Default: chosen from the size of the inputs that lead to the step.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10_000))]
    pub reducers: Option<u32>,
    /// With false, its tasks and those after them always run, whatever the job's `reuse` has, or a failed job has kept. It
    /// is for a function that reads the clock, a service or random numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<bool>,
}

impl StepSpec {
    /// Its combiner's query, if that is `sql`.
    pub fn sql_combiner(&self) -> Option<String> {
        self.combine.as_ref()?.sql.clone()
    }

    /// Whether it has reduce tasks.
    pub fn has_shuffle(&self) -> bool {
        self.reduce.is_some() || self.shuffle.by.is_some()
    }

    /// Its functions, each with the name of its field.
    pub fn functions(&self) -> impl Iterator<Item = (&'static str, &Function)> {
        let fields = [("map", &self.map), ("combine", &self.combine), ("reduce", &self.reduce)];
        fields.into_iter().filter_map(|(field, function)| Some((field, function.as_ref()?)))
    }

    pub(super) fn problems(&self, field: &str) -> Vec<Problem> {
        let Shuffle { by, order_by, .. } = &self.shuffle;
        let is_sql = |function: &Option<Function>| function.as_ref().is_some_and(|f| f.sql.is_some());
        let counts = |function: &Option<Function>| {
            function.as_ref().is_some_and(|f| f.form() == Form::Builtin("count"))
        };
        let is_for_lines =
            Shuffle { by: None, order_by: Vec::new(), ..self.shuffle.clone() } != Shuffle::default();
        let is_single = by.as_ref().is_some_and(Vec::is_empty);
        let can_write = |function: &Function| !matches!(function.form(), Form::Builtin(_) | Form::Sql(_));
        const SORT: &str = "needs reduce; for a plain sort use {builtin: identity}";
        let faults = [
            (is_for_lines && !self.has_shuffle(), "shuffle", SORT),
            (self.reducers.is_some() && !self.has_shuffle(), "reducers", SORT),
            (self.combine.is_some() && self.reduce.is_none(), "combine", "needs reduce"),
            (
                is_for_lines && by.is_some(),
                "shuffle",
                "has `by`, which is for rows; leave out what is for lines",
            ),
            (
                !order_by.is_empty() && by.is_none(),
                "shuffle.orderBy",
                "needs `by`; for one sorted part use by: []",
            ),
            (is_single && self.reducers.is_some_and(|n| n > 1), "reducers", "must be 1, as `by` is empty"),
            (
                (is_sql(&self.combine) || is_sql(&self.reduce)) && by.is_none(),
                "shuffle.by",
                "must list the columns by which sql groups, or be [] for one partition",
            ),
            (
                by.is_some() && self.combine.as_ref().is_some_and(|function| function.builtin.is_some()),
                "combine",
                "is a built-in, which combines lines; for rows use sql",
            ),
            (
                counts(&self.combine) && counts(&self.reduce),
                "reduce",
                "would count the combiner's counts; use {builtin: sum}",
            ),
            (
                !self.outputs.is_empty() && !self.map.iter().chain(&self.reduce).any(can_write),
                "outputs",
                "needs a map or a reducer in python, command or rust to write them",
            ),
        ];
        let faults = faults.into_iter().filter(|(holds, ..)| *holds);
        let others = self.functions().filter(|(name, _)| *name != "map");
        (faults.map(|(_, name, cause)| Problem::new(format!("{field}.{name}"), cause)))
            .chain(
                others.filter_map(|(name, function)| function.map_only_problem(&format!("{field}.{name}"))),
            )
            .collect()
    }
}

/// Steps that run again and again, each time on their own last result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Repeat {
    /// The steps of a round. They stand together in `steps`, and later steps read their last round.
    #[schemars(length(min = 1, max = 64), inner(length(max = 63)))]
    pub steps: Vec<String>,
    /// For an input, a table or an earlier step: the result that takes its place from the second round on.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 32))]
    pub feed: BTreeMap<String, String>,
    /// The most rounds.
    #[schemars(range(min = 1, max = 100_000))]
    pub max: u32,
    /// A condition in CEL on the round's own `counters`, which makes it the last. A counter that nothing added to is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub until: Option<String>,
}

impl Repeat {
    /// `until`, parsed.
    pub fn predicate(&self) -> Result<Option<Predicate>, String> {
        self.until.as_deref().map(|text| Predicate::parse(text, "counters")).transpose()
    }

    /// Whether `until` holds of a round with these `counters`.
    pub fn has_converged(&self, counters: &crate::Counters) -> Result<bool, String> {
        let Some(until) = self.predicate()? else { return Ok(false) };
        let zeros = until.fields().into_iter().flatten().map(|name| (name, 0));
        let fields = std::collections::HashMap::<_, i64>::from_iter(zeros.chain(counters.clone()));
        until.holds(fields).map_err(|error| format!("repeat.until cannot be evaluated: {error}"))
    }
}

/// How keys reach reducers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = schema::require(
    "!has(self.groupFields) || self.groupFields <= size(self.keyFields)",
    "groupFields cannot exceed the number of keyFields"
))]
pub struct Shuffle {
    /// `hash`, or `range`, with which the parts in name order are sorted as a whole.
    pub partition: Partitioning,
    /// The leading tab-separated fields that make the key, and how each sorts.
    #[schemars(length(min = 1, max = 16))]
    pub key_fields: Vec<KeyOrder>,
    /// Partition and reduce by this many key fields; the others lead each value. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 16))]
    pub group_fields: Option<u32>,
    /// For rows: the columns that group them. With none, all rows are one group, in one partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 253)))]
    pub by: Option<Vec<String>>,
    /// For rows: the columns that order each group, such as `score desc`. Nulls come last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 64), inner(length(min = 1, max = 260)))]
    pub order_by: Vec<String>,
}

impl Default for Shuffle {
    fn default() -> Self {
        Self {
            partition: Partitioning::Hash,
            key_fields: vec![KeyOrder::Text],
            group_fields: None,
            by: None,
            order_by: Vec::new(),
        }
    }
}

impl Shuffle {
    /// Each column of `orderBy`, and whether it descends.
    pub fn order(&self) -> impl Iterator<Item = (&str, bool)> {
        self.order_by.iter().map(|term| match term.rsplit_once(' ') {
            Some((column, word)) if word.eq_ignore_ascii_case("desc") => (column.trim_end(), true),
            Some((column, word)) if word.eq_ignore_ascii_case("asc") => (column.trim_end(), false),
            _ => (term.as_str(), false),
        })
    }
}

/// How a key picks its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Partitioning {
    /// By its hash.
    Hash,
    /// By sampled boundaries.
    Range,
}

/// How one key field sorts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum KeyOrder {
    /// By unsigned bytes, ascending.
    Text,
    /// By unsigned bytes, descending.
    TextDesc,
    /// By value, ascending.
    Number,
    /// By value, descending.
    NumberDesc,
}
