//! Lays out the results of queries. A view gets a result and a `Write`; it never filters or prints.

pub mod annotate;
pub mod diff;
pub mod flame;
pub(crate) mod heading;
pub mod info;
pub mod quality;
pub mod report;
pub mod table;
pub mod text;

pub use crate::count as counts;
