//! Exact execution counts, with uprobes.
