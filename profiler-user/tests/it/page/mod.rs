//! The flame page, the source view and diff.
