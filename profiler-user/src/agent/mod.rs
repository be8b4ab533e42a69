//! Continuous profiling: windows on disk, retention, and the push to Pyroscope.
