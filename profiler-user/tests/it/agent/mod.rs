//! Continuous profiling and the live view.
