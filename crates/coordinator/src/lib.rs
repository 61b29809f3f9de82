//! Pure state machines that lease work to workers.
