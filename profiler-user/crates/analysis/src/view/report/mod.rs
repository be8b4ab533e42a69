//! The text and JSON of `spent report`.

mod frame;
pub mod groups;
pub mod json;
pub mod screen;
pub mod slowest;
pub mod tables;
#[cfg(test)]
mod tests;
pub mod tree;
pub mod why;

use std::borrow::Cow;

pub use frame::{cpu_summary, filters, more_rows, next};

use crate::profile::{FrameKind, FunctionId, Profile, file_name};
use crate::query::{Selection, Unit};

/// The width of the first screen, and of all prose.
pub const SCREEN_WIDTH: usize = 100;

/// How a report is laid out.
#[derive(Clone)]
pub struct Layout {
    /// The terminal's, if there is one.
    pub width: Option<usize>,
    /// The rows of the main table, if the reader chose.
    pub limit: Option<usize>,
    /// The FILE arguments that a suggested command needs.
    pub files: Vec<String>,
    /// Its SELECT flags, each with its value if it takes one.
    pub select: Vec<(&'static str, Option<String>)>,
}

impl Layout {
    fn screen_width(&self) -> usize {
        self.width.map_or(SCREEN_WIDTH, |width| width.min(SCREEN_WIDTH))
    }
}

pub fn value_heading(selection: &Selection) -> &'static str {
    if selection.unit == Unit::Nanos { "TIME" } else { "EVENTS" }
}

pub fn name_of(profile: &Profile, function: Option<FunctionId>) -> Cow<'_, str> {
    function.map(|function| profile.label(function)).unwrap_or_default()
}

/// Empty where the function's name already tells.
pub fn module_of(profile: &Profile, function: FunctionId) -> &str {
    let function = &profile[function];
    if function.named && function.kind != FrameKind::Marker { profile.module_name(function.module) } else { "" }
}

pub fn place(file: &str, line: u32) -> String {
    format!("{}:{line}", file_name(file))
}
