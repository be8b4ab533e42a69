//! Kinds of frame that break unwinders.
