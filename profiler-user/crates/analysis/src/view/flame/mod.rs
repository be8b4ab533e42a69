//! Flame graphs: a still SVG, and a page to explore that is one file and needs no network.
//!
//! The page's own files are in page/. Its modules become one script, so their top-level names must differ.

mod comparison;
mod data;
mod import;
mod labels;
mod profile;
pub mod svg;
mod timeline;

use std::io::{self, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
pub use data::Data;
use flate2::Compression;
use flate2::write::GzEncoder;
use regex::Regex;
pub use timeline::Timeline;

use crate::query::{Split, Threads, Time};

/// The time strip has at most this many bars.
pub const SPLIT: Split = Split { threads: Threads::Each, cpus: false, time: Time::Slices(300), mixed_units: false };

pub const THEME: &str = include_str!("page/theme.css");

macro_rules! modules {
    ($($name:literal)*) => { concat!($(include_str!(concat!("page/", $name, ".js"))),*) };
}

const MODULES: &str = modules!(
    "data" "view" "history" "format" "dom" "noise" "paths" "selection" "tree" "breakdown" "palette" "axis" "lanes"
    "details" "wait" "graph" "strip" "painter" "timeline" "table" "menus" "breadcrumb" "controls" "main"
);

pub fn write_page(data: &Data, out: &mut dyn Write) -> io::Result<()> {
    let style = format!("<style>\n{THEME}{}</style>", include_str!("page/page.css"));
    let page = include_str!("page/page.html").replace("<!--STYLE-->", &style);
    let (start, end) = page.split_once("<!--SCRIPT-->").expect("the page has a place for its script");
    let script = Regex::new(r"(?ms)^import .*?;\n").expect("the pattern is valid").replace_all(MODULES, "");

    // Base64 has no character that means anything in HTML, whatever the names in it are.
    write!(out, r#"{start}<script id="profile" type="text/plain">"#)?;
    let mut packed = GzEncoder::new(EncoderWriter::new(&mut *out, &STANDARD), Compression::new(4));
    packed.write_all(&data.to_bytes()?)?;
    packed.finish()?.finish()?;
    write!(out, "</script>\n<script type=\"module\">\n{script}</script>{end}")
}
