//! Finds input files, divides them into splits, and reads them as blocks of whole lines.
//!
//! However a file was saved (packed, in UTF-16, with a byte-order mark, with any line ends), a reader sees
//! UTF-8 lines that each end in one LF. Every read is pinned to the version of the file that was listed.

mod cutter;
mod decode;
mod pattern;
mod reader;
mod split;
#[cfg(test)]
mod tests;

pub use cutter::{Block, MAX_LINE_BYTES, Position};
pub use decode::{Reading, unpacked};
pub use pattern::{Listing, Pattern, list};
pub use reader::{FileReader, MAX_WHOLE_FILE_BYTES, SplitReader};
pub use split::{Cut, Piece, Split, splits};
