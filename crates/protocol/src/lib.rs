//! Messages between workers and their coordinator.
