//! The HTTP client of the push and of debuginfod.
