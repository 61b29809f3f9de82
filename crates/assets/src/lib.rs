//! What a job's functions get beside their input: its code, its packages and its tables. Batch jobs and streams differ
//! only in when they fix the versions. Everything here blocks.

mod code;
mod failure;
mod table;

pub use code::{CodeInstaller, InstallHost};
pub use table::TableBuilder;
