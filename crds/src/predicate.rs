//! A condition in CEL over the fields of one variable: a row's `value`, or a round's `counters`.

mod operators;

use std::collections::BTreeSet;

use cel::common::ast::operators::{IN, INDEX, LOGICAL_AND, NOT_EQUALS};
use cel::common::ast::{EntryExpr, Expr, LiteralValue};
use cel::{Context, ExecutionError, IdedExpr, Program, Value};

use self::operators::passing_orders;

thread_local! {
    /// CEL's functions, which take longer to register than an expression does to evaluate.
    static FUNCTIONS: Context<'static> = operators::functions();
}

/// A parsed condition.
#[derive(Clone, Debug)]
pub struct Predicate {
    variable: &'static str,
    expression: IdedExpr,
    /// The same, with our own operators.
    evaluated: IdedExpr,
}

/// A condition that compares one field with a constant.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The field.
    pub field: String,
    /// Whether values below the constant, equal to it and above it pass.
    pub passes: [bool; 3],
    /// The constant.
    pub constant: Value,
}

/// One side of a comparison.
#[derive(Clone, Debug)]
pub enum Operand {
    /// The names in `value.a.b`.
    Path(Vec<String>),
    /// What needs no variable.
    Constant(Value),
}

impl Predicate {
    /// The error says what is wrong with `text`.
    pub fn parse(text: &str, variable: &'static str) -> Result<Self, String> {
        let program = Program::compile(text).map_err(|error| format!("is not CEL: {error}"))?;
        let predicate = Self::of(variable, program.expression());
        match program.references().has_variable(variable) {
            true => Ok(predicate),
            false => Err(format!("must test a field of `{variable}`, as in {variable}.n > 0")),
        }
    }

    fn of(variable: &'static str, expression: &IdedExpr) -> Self {
        let mut evaluated = expression.clone();
        operators::replace_in(&mut evaluated);
        Self { variable, expression: expression.clone(), evaluated }
    }

    /// Whether it holds when the variable has this value.
    pub fn holds(&self, value: impl Into<Value>) -> Result<bool, ExecutionError> {
        FUNCTIONS.with(|functions| {
            let mut scope = functions.new_inner_scope();
            scope.add_variable_from_value(self.variable, value.into());
            match scope.resolve(&self.evaluated)? {
                Value::Bool(holds) => Ok(holds),
                _ => Err(ExecutionError::function_error("the condition", "it is neither true nor false")),
            }
        })
    }

    /// The fields that it reads, unless it uses the variable as a whole.
    pub fn fields(&self) -> Option<BTreeSet<String>> {
        let (mut fields, mut unvisited) = (BTreeSet::new(), vec![&self.expression]);
        while let Some(node) = unvisited.pop() {
            if let Some(field) = self.field(node) {
                fields.insert(field);
                continue;
            }
            match &node.expr {
                Expr::Ident(name) if name == self.variable => return None,
                Expr::Call(call) => unvisited.extend(call.args.iter().chain(call.target.as_deref())),
                Expr::Comprehension(each) => unvisited.extend([&each.iter_range, &each.loop_step]),
                Expr::List(list) => unvisited.extend(&list.elements),
                Expr::Select(select) => unvisited.push(&select.operand),
                Expr::Map(map) => unvisited.extend(map.entries.iter().flat_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                    EntryExpr::StructField(field) => vec![&field.value],
                })),
                Expr::Struct(_) => return None,
                Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => {}
            }
        }
        Some(fields)
    }

    /// The conditions that `&&` joins in it.
    pub fn conjuncts(&self) -> Vec<Self> {
        match &self.expression.expr {
            Expr::Call(call) if call.func_name == LOGICAL_AND => {
                call.args.iter().flat_map(|side| Self::of(self.variable, side).conjuncts()).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// It as a comparison, if it is one.
    pub fn comparison(&self) -> Option<Comparison> {
        let Expr::Call(call) = &self.expression.expr else { return None };
        let [left, right] = &call.args[..] else { return None };
        let mut passes = passing_orders(&call.func_name)?;
        let (field, constant) = self.field(left).map(|field| (field, right)).or_else(|| {
            passes.reverse();
            Some((self.field(right)?, left))
        })?;
        Some(Comparison {
            field,
            passes,
            constant: FUNCTIONS.with(|functions| functions.resolve(constant)).ok()?,
        })
    }

    /// As [`comparison`](Self::comparison), where either side may be a field at any depth.
    pub fn operands(&self) -> Option<([Operand; 2], [bool; 3])> {
        let Expr::Call(call) = &self.expression.expr else { return None };
        let [left, right] = &call.args[..] else { return None };
        let operand = |node| {
            let constant = || FUNCTIONS.with(|functions| functions.resolve(node)).ok().map(Operand::Constant);
            self.path(node).map(Operand::Path).or_else(constant)
        };
        Some(([operand(left)?, operand(right)?], passing_orders(&call.func_name)?))
    }

    fn path(&self, node: &IdedExpr) -> Option<Vec<String>> {
        match &node.expr {
            Expr::Ident(name) if name == self.variable => Some(Vec::new()),
            Expr::Select(select) if select.test => None,
            Expr::Select(select) => Some([self.path(&select.operand)?, vec![select.field.clone()]].concat()),
            _ => self.field(node).map(|name| vec![name]),
        }
    }

    /// Each field and constant that it compares.
    pub fn constants(&self) -> Vec<(String, Value)> {
        let (mut found, mut unvisited) = (Vec::new(), vec![&self.expression]);
        while let Some(node) = unvisited.pop() {
            let Expr::Call(call) = &node.expr else { continue };
            unvisited.extend(&call.args);
            let pairs = match (call.func_name.as_str(), &call.args[..]) {
                (name, [left, right]) if name == NOT_EQUALS || passing_orders(name).is_some() => {
                    vec![(left, right), (right, left)]
                }
                (IN, [left, IdedExpr { expr: Expr::List(list), .. }]) => {
                    list.elements.iter().map(|item| (left, item)).collect()
                }
                _ => continue,
            };
            found.extend(pairs.into_iter().filter_map(|(field, constant)| {
                Some((self.field(field)?, FUNCTIONS.with(|functions| functions.resolve(constant)).ok()?))
            }));
        }
        found
    }

    /// The name in `value.name` or `value["name"]`.
    fn field(&self, node: &IdedExpr) -> Option<String> {
        let is_variable = |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if name == self.variable);
        match &node.expr {
            Expr::Select(select) if is_variable(&select.operand) => Some(select.field.clone()),
            Expr::Call(call) if call.func_name == INDEX => match &call.args[..] {
                [map, IdedExpr { expr: Expr::Literal(LiteralValue::String(name)), .. }]
                    if is_variable(map) =>
                {
                    Some(name.inner().to_owned())
                }
                _ => None,
            },
            _ => None,
        }
    }
}
