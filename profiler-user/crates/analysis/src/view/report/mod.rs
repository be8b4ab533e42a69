//! The text and JSON of `spent report`.

pub mod cause;
mod frame;
pub mod groups;
pub mod json;
pub mod screen;
pub mod slowest;
pub mod tables;
#[cfg(test)]
mod tests;
mod threads;
pub mod tree;
pub mod wakers;
pub mod why;

use std::borrow::Cow;

pub use frame::{cpu_summary, filters, more_rows, next};

use crate::profile::{FrameKind, FunctionId, OWN_HOOKS, Profile, file_name};
use crate::query::{Selection, Unit};

/// The width of the first screen and of all prose, where there is no terminal to fit.
pub const SCREEN_WIDTH: usize = 100;

/// How a report is laid out.
#[derive(Clone, Default)]
pub struct Layout {
    /// The terminal's, if there is one.
    pub width: Option<usize>,
    pub height: Option<usize>,
    /// The rows of the main table, if the reader chose.
    pub limit: Option<usize>,
    /// The FILE arguments that a suggested command needs.
    pub files: Vec<String>,
    /// Its SELECT flags, each with its value if it takes one.
    pub select: Vec<(&'static str, Option<String>)>,
}

impl Layout {
    pub fn screen_width(&self) -> usize {
        self.width.unwrap_or(SCREEN_WIDTH)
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
    let is_code = function.named && function.kind != FrameKind::Marker && function.name != OWN_HOOKS;
    if is_code { profile.module_name(function.module) } else { "" }
}

pub fn place(file: &str, line: u32) -> String {
    format!("{}:{line}", file_name(file))
}
