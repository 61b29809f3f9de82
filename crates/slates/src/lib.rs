//! Slate cache, manifests and compaction.
