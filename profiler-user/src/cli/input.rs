//! Opens the recordings that a view was given.
