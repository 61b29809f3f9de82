//! The actor that drives a coordinator, and its HTTP server.
