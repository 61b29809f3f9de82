//! A reference to a user's function, in one of its five forms.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Problem, schema};

/// A function: exactly one of `builtin`, `command`, `python`, `rust` and `sql`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::exactly_one(&["builtin", "command", "python", "rust", "sql"]))]
#[schemars(transform = schema::require("!has(self.okExitCodes) || has(self.command)", "okExitCodes needs command"))]
#[schemars(transform = schema::require(
    "!(has(self.batch) || has(self.concurrency)) || has(self.python)",
    "batch and concurrency need python"
))]
pub struct Function {
    /// The name of a function shipped with Slatemill.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub builtin: Option<String>,
    /// A program and its arguments, run with no shell in the folder that holds `files`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub command: Option<Vec<String>>,
    /// `module:function`, from `files` or the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(r"^[^:\s]+:[^:\s]+$"))]
    pub python: Option<String>,
    /// The name of a function registered in the worker binary that is the image's entrypoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub rust: Option<String>,
    /// In a batch job: a DuckDB query over one split or one partition, with each `from` and each table as a relation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 65_536))]
    pub sql: Option<String>,
    /// Gives a Python map up to this many records a call: a batch job's rows as a pyarrow.RecordBatch, others as a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10_000_000))]
    pub batch: Option<u32>,
    /// How many calls of a Python map run at once. Their results keep the order of the input.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 4096))]
    pub concurrency: Option<u32>,
    /// Settings for the function: strings, numbers or booleans.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "schema::any_object")]
    pub args: BTreeMap<String, Value>,
    /// The exit codes of `command` that mean success. Default: [0].
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub ok_exit_codes: Option<Vec<i32>>,
}

/// The form that a [`Function`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form<'a> {
    /// A built-in, by name.
    Builtin(&'a str),
    /// A program and its arguments.
    Command(&'a [String]),
    /// `module:function`.
    Python(&'a str),
    /// A function in the user's worker binary, by name.
    Rust(&'a str),
    /// A query.
    Sql(&'a str),
}

impl Function {
    /// The form that is set. Validation leaves exactly one; with none, this is a built-in that no registry has.
    pub fn form(&self) -> Form<'_> {
        (self.command.as_deref().map(Form::Command))
            .or(self.python.as_deref().map(Form::Python))
            .or(self.rust.as_deref().map(Form::Rust))
            .or(self.sql.as_deref().map(Form::Sql))
            .unwrap_or(Form::Builtin(self.builtin.as_deref().unwrap_or_default()))
    }

    /// The exit codes that mean success.
    pub fn ok_exit_codes(&self) -> &[i32] {
        self.ok_exit_codes.as_deref().unwrap_or(&[0])
    }

    /// Refuses `batch` and `concurrency`, in a function that is no map.
    pub(crate) fn map_only_problem(&self, field: &str) -> Option<Problem> {
        let name = self.batch.map(|_| "batch").or(self.concurrency.map(|_| "concurrency"))?;
        Some(Problem::new(format!("{field}.{name}"), "is only for a map"))
    }

    pub(crate) fn problems(&self, field: &str) -> Vec<Problem> {
        let scalar = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
        (self.args.iter().filter(|(_, value)| !scalar(value)))
            .map(|(name, _)| {
                Problem::new(format!("{field}.args.{name}"), "must be a string, number or boolean")
            })
            .collect()
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form() {
            Form::Builtin(name) => write!(f, "builtin {name}"),
            Form::Command(words) => write!(f, "command `{}`", words.join(" ")),
            Form::Python(name) => write!(f, "python {name}"),
            Form::Rust(name) => write!(f, "rust {name}"),
            Form::Sql(_) => f.write_str("sql"),
        }
    }
}
