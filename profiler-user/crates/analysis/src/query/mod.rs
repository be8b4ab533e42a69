//! Selects and sums events as they stream from recordings, so memory follows the distinct stacks.
//!
//! [`run`] gives a [`Selection`], and a [`Subset`] is a part of its rows. The other modules group those, and views
//! only lay out the result.

mod bursts;
mod clock;
pub mod diff;
pub mod executor;
mod group;
mod hot_code;
mod idle;
pub mod lines;
mod meanwhile;
pub mod overview;
mod parked;
mod pass;
pub mod path;
mod quality;
mod roles;
mod sample_sums;
mod scan;
pub mod schedule;
mod select;
mod selection;
pub mod slowest;
pub mod stack_tree;
mod subset;
mod sums;
#[cfg(test)]
mod tests;
mod time;
pub mod tree;
pub mod users;
pub mod verdict;
pub mod waits;
pub mod wakers;

pub use group::{Group, Key, Label, group, listed};
pub use quality::{Mismatch, Quality};
pub use scan::{describe, run};
pub use select::{Condition, Select, Split, States, ThreadChoice, Threads, Time};
pub use selection::{Amount, Row, Run, Selection, Unit};
pub use subset::Subset;
pub use time::{EmptyRange, Moment};
