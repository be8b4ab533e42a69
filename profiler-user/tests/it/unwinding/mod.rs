//! Stacks of unusual code are whole and right, or count as truncated.
