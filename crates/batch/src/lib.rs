//! What a worker does under a batch task's lease.
