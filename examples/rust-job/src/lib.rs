//! An example worker with functions written in Rust.
