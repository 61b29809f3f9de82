//! Seeded simulation of jobs under faults.
