//! The sorted-run format: writer, reader, external sort and merge.
