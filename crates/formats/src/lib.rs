//! Finds input files, divides them into splits, and reads them as blocks of lines or rows; and writes rows.
//!
//! However a file was saved (compressed, in UTF-16, with a byte-order mark, with any line ends), a reader of
//! text sees UTF-8 lines that each end in one LF. What a file is follows from its content, never its name, and one that
//! is not of the format asked for is refused. Every read is pinned to the version of the file that was listed.

pub mod columns;
mod compression;
mod content;
mod csv;
mod decode;
mod event_filter;
mod filter;
mod hive;
mod input;
pub mod ipc;
pub mod json;
mod json_lines;
mod json_rows;
mod lines;
mod outline;
mod parquet;
mod pattern;
mod reader;
mod records;
mod selection;
mod split;
#[cfg(test)]
mod tests;
mod writer;

pub use compression::is_compressed;
pub use decode::{ReadOptions, decompressed, decompressed_text};
pub use event_filter::EventFilter;
pub use hive::{LONGEST_FOLDER, partition_columns, partition_folder};
pub use input::{InputPlan, InputReader};
pub use json_lines::JsonLines;
pub use json_rows::{JsonRows, LearnedColumns, RowWriter, write_without};
pub use lines::{Block, MAX_LINE_BYTES, Position};
pub use outline::outline;
pub use parquet::read_all as read_parquet;
pub use pattern::{Listing, Pattern, file_at, list, list_some, without_folder_markers};
pub use reader::{BufferSizes, FileReader, SplitReader};
pub use records::{BadRecord, Positions, RecordConsumer, Records};
pub use split::{Piece, Split, SplitMode, splits};
pub use writer::{FormatWriter, extension};
