//! The SELECT flags.
