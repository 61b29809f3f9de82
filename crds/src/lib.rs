//! The MapReduceJob and StreamJob resource types.
