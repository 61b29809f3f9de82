//! Listing, splitting and unpacking input files, and cutting them into lines.
