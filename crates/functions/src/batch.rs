//! Batch functions in child processes. Blocks go in and come out, and no record is parsed here.

mod command;
mod process;
mod python;
mod table;
mod task;
mod values;

pub(crate) use self::command::CommandFunction;
pub use self::python::PackageRequest;
pub(crate) use self::python::{ProcessPool, PythonFunction};
pub use self::table::TableFile;
pub use self::task::TaskInfo;
