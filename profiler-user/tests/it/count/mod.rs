//! Exact execution counts.
