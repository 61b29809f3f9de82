//! Hosts for command and Python functions.
