//! Attaches uprobes, and reads their counts.
