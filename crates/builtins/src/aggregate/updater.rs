//! Reads a built-in's `args`, and folds events into its slate.

use slatemill_sdk::stream::{Context, Event, Field, Json, Slate, Update};
use slatemill_sdk::{Args, Error, Result};

use super::column::{Column, Function, LowestRank};
use crate::operand::Operand;

const DEFAULT_TOP: usize = 10;

pub struct Aggregation {
    pub(super) columns: Vec<Column>,
    /// Each column's member of the slate. There are none if the slate is the one column's value.
    members: Vec<Field>,
    /// For each column.
    ranks: Vec<LowestRank>,
    /// Whether a slate that lacks a column is refused.
    needs_all: bool,
    buffer: Vec<u8>,
}

impl Aggregation {
    /// What the built-in updater `name` computes. `count`, `last`, `stats` and `sum` have faster updaters of their own,
    /// and keep the same slates.
    pub fn new(name: &str, args: &mut Args) -> Result<Self> {
        let named = match name {
            "aggregate" => parse_list(&args.required::<String>("aggregates")?)?,
            "stats" => {
                let field = Operand::new(args)?.0;
                let column = |name: &str| Ok((name.into(), Column::new(name, name, Operand(field.clone()))?));
                ["count", "sum", "min", "max"].into_iter().map(column).collect::<Result<_>>()?
            }
            _ => {
                let mut column = Column::new(name, name, Operand::new(args)?)?;
                if let Function::Top { count, with_ties } = &mut column.function {
                    *count = top_count(args.optional("n")?.unwrap_or(DEFAULT_TOP))?;
                    *with_ties = args.optional("ties")?.unwrap_or(false);
                }
                return Ok(Self::of(vec![column], Vec::new()));
            }
        };
        let (members, columns) =
            named.into_iter().map(|(name, column)| (Field::member(&name), column)).unzip();
        Ok(Self { needs_all: name == "stats", ..Self::of(columns, members) })
    }

    fn of(columns: Vec<Column>, members: Vec<Field>) -> Self {
        Self { ranks: vec![None; columns.len()], columns, members, needs_all: false, buffer: Vec::new() }
    }

    /// An updater whose events are slates of this one, unless its slates do not show all that it keeps, or have no bound.
    pub fn into_merge(self) -> Option<impl Update> {
        let is_plain = |column: &Column| {
            !matches!(
                column.function,
                Function::Mean | Function::Distinct | Function::Last | Function::Top { with_ties: true, .. }
            )
        };
        let mut after = Vec::new();
        self.columns.iter().all(is_plain).then_some(
            move |event: &Event, slate: &mut Slate, _: &mut Context| {
                let before = slate.json();
                after.clear();
                let (mut own, mut other) = (self.values_in(before), self.values_in(Some(event.value())));
                let this = &self;
                self.write_slate(&mut after, move |index, out| {
                    let own = own(index);
                    if this.needs_all && before.is_some() && own.is_null() {
                        return Err(Error::public("the slate lacks `count`, `sum`, `min` or `max`"));
                    }
                    this.columns[index].merge(own, other(index), out)
                })?;
                slate.set(Json::trusted(&after))
            },
        )
    }

    /// As opposed to events, or their values.
    pub fn keeps_only_numbers(&self) -> bool {
        let is_number =
            |function| !matches!(function, Function::Distinct | Function::Last | Function::Top { .. });
        self.columns.iter().all(|column| is_number(column.function))
    }

    /// Whether its result is the same for the same events in any order.
    pub fn is_order_free(&self) -> bool {
        self.columns.iter().all(|column| column.function != Function::Last)
    }

    /// What `slate` holds for the column at `index`.
    pub(super) fn value_in<'a>(&self, slate: Option<Json<'a>>, index: usize) -> Json<'a> {
        let found = self.members.get(index).map_or(slate, |member| slate?.get(member));
        found.unwrap_or(Json::NULL)
    }

    /// As [`value_in`](Self::value_in), for each column in turn. It needs no search while the slate is as it was written
    /// here, and its values are whole numbers.
    #[inline]
    fn values_in<'a>(&self, slate: Option<Json<'a>>) -> impl FnMut(usize) -> Json<'a> {
        let mut rest = slate.filter(|_| !self.members.is_empty()).map(Json::as_bytes);
        move |index| {
            let value = rest
                .take()
                .and_then(|rest| rest.get(1..)?.strip_prefix(self.columns[index].label.as_bytes()));
            match value
                .and_then(|value| Some(value.split_at(value.iter().position(|byte| !byte.is_ascii_digit())?)))
            {
                Some((digits, after @ [b',' | b'}', ..])) => {
                    rest = Some(after);
                    Json::trusted(digits)
                }
                _ => self.value_in(slate, index),
            }
        }
    }

    /// Appends a slate, whose columns `write` appends by their indexes.
    pub(super) fn write_slate(
        &self,
        out: &mut Vec<u8>,
        mut write: impl FnMut(usize, &mut Vec<u8>) -> Result,
    ) -> Result {
        if self.members.is_empty() {
            return write(0, out);
        }
        for (index, column) in self.columns.iter().enumerate() {
            out.push(if index == 0 { b'{' } else { b',' });
            out.extend_from_slice(column.label.as_bytes());
            write(index, out)?;
        }
        out.push(b'}');
        Ok(())
    }
}

impl Update for Aggregation {
    fn update(&mut self, event: &Event, slate: &mut Slate, ctx: &mut Context) -> Result {
        // Only a function that the step had before an edit can have set a timer.
        if event.is_timer() {
            return Ok(());
        }
        let (mut after, mut ranks) = (std::mem::take(&mut self.buffer), std::mem::take(&mut self.ranks));
        after.clear();
        let (before, mut entries) = slate.json_and_entries();
        let (mut before, mut next) = (self.values_in(before), None);
        let written = self.write_slate(&mut after, |index, out| {
            // One pass over the event finds this column's field and the next one's.
            let field = |index: usize| self.columns.get(index)?.field();
            let found = next.take().or_else(|| {
                let found;
                [found, next] = event.value().get_many([field(index)?, field(index + 1)?]);
                found
            });
            self.columns[index].add(
                before(index),
                (event.value(), found),
                &mut entries,
                &mut ranks[index],
                out,
            )
        });
        drop(before);
        (self.buffer, self.ranks) = (after, ranks);
        written?;
        let after = Json::trusted(&self.buffer);
        if after.is_null() {
            return Ok(());
        }
        slate.set(after)?;
        ctx.emit(event.key(), after)
    }
}

/// Reads `total=sum(price), best=top(price, 3)`.
fn parse_list(mut rest: &str) -> Result<Vec<(String, Column)>> {
    let mut columns = Vec::<(String, Column)>::new();
    while !rest.trim().is_empty() || columns.is_empty() {
        let malformed = || {
            Error::new(format!(
                "`aggregates` cannot be read at {:?}; write it like \"total=sum(price), n=count()\"",
                rest.trim()
            ))
        };
        let parts = rest.split_once(')').and_then(|(item, after)| {
            let (name, call) = item.split_once('=').filter(|(name, _)| !name.contains(['(', ',']))?;
            let after =
                Some(after.trim()).filter(|after| after.is_empty()).or(after.trim().strip_prefix(','))?;
            Some((Some(name.trim()).filter(|name| !name.is_empty())?, call.split_once('(')?, after))
        });
        let (name, (function, arguments), after) = parts.ok_or_else(malformed)?;
        let (field, more) =
            arguments.split_once(',').map_or((arguments, None), |(field, n)| (field, Some(n)));
        let field =
            Some(field.trim()).filter(|field| !["", "*"].contains(field)).map(Field::new).transpose()?;
        let counts_all = field.is_none();
        let mut column = Column::new(name, &function.trim().to_lowercase(), Operand(field))?;
        match (&mut column.function, more) {
            (Function::Top { count, .. }, Some(n)) => {
                *count = top_count(n.trim().parse().map_err(|_| malformed())?)?
            }
            (Function::Top { .. }, None) | (_, Some(_)) => return Err(malformed()),
            (Function::Count { with_nulls }, None) => *with_nulls = counts_all,
            _ => {}
        }
        if columns.iter().any(|(other, _)| other == name) {
            return Err(Error::new(format!("`aggregates` has the name {name:?} twice")));
        }
        columns.push((name.into(), column));
        rest = after;
    }
    Ok(columns)
}

fn top_count(count: usize) -> Result<usize> {
    Some(count)
        .filter(|count| (1..=1000).contains(count))
        .ok_or_else(|| Error::new("top keeps from 1 to 1000 events"))
}
