//! Counts the hits of each uprobe.
