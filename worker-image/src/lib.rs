//! The Slatemill worker, as a library and a binary.
