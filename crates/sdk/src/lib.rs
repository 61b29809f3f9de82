//! The Rust function API, and the built-in functions written on it.
