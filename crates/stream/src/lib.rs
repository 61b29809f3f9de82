//! What a worker does under a stream's shard lease.
