//! From a recording to an answer: import it, select and group, and show or export the result.
//!
//! It goes by what the recording says, and asks nothing of the machine that it runs on.

#![forbid(unsafe_code)]

pub mod arch;
pub mod count;
pub mod export;
pub mod profile;
pub mod query;
pub mod view;
