//! An index of the counted functions, and a page for each source file and each disassembled function.

use std::collections::BTreeMap;

use html_escape::encode_quoted_attribute as escaped;
use rustc_hash::FxHashMap;

use super::listing::{Annotation, LineCounts, Listing};
use super::text::{facts, figure, share_run};
use super::{Count, Function};
use crate::profile::FileId;
use crate::view::annotate::html::{INDEX, link, page, text_cells, warning};
use crate::view::annotate::links::{Links, page_name};
use crate::view::heading::title;
use crate::view::report::place;
use crate::view::text::safe;

fn head(numbers: &[&str], texts: &[&str]) -> String {
    let numbers = numbers.iter().map(|heading| format!("<th class=\"number\">{heading}</th>"));
    let cells = String::from_iter(numbers.chain(texts.iter().map(|heading| format!("<th>{heading}</th>"))));
    format!("<thead><tr>{cells}</tr></thead>\n")
}

/// The lines of the function's own body, with the counts that its file's page shows.
fn own_lines(function: &Function, files: &BTreeMap<FileId, LineCounts>) -> impl Iterator<Item = Count> {
    let body = function.place.zip(function.last_line()).into_iter();
    let lines = body.flat_map(|((file, first), last)| function.lines.range((file, first)..=(file, last.max(first))));
    lines.map(|((file, line), _)| files[file][line].0)
}

/// Each page's file name and text.
pub fn pages(annotation: &Annotation) -> Vec<(String, String)> {
    let (counts, files) = (annotation.counts, annotation.by_file(&annotation.functions));
    let profile = &counts.selection.profile;
    let links = Links::new(files.keys().map(|&file| &profile[file]), &annotation.disassemblies, |_, _| 0);
    let run_cell =
        |run: String| if counts.has_blocks() { format!("<td class=\"number\">{run}</td>") } else { String::new() };
    let (mut pages, mut file_rows, mut function_rows) = (Vec::new(), String::new(), String::new());
    for (rank, (&file, lines)) in files.iter().enumerate() {
        let listing = annotation.source(file, lines, Some(&links));
        let (name, run) = (page_name("source", rank), run_cell(share_run(lines.values().map(|line| line.0))));
        let (title, path) = (link(Some(name.clone()), &listing.title), escaped(&listing.subtitle));
        file_rows += &format!("<tr>{run}<td>{title}</td><td class=\"faint\">{path}</td></tr>\n");
        pages.push((name, listing_page(&listing)));
    }
    let disassemblies = FxHashMap::from_iter(annotation.disassemblies.iter().enumerate().map(|it| (it.1.routine, it)));
    for function in &annotation.functions {
        let address = function.place.and_then(|(file, line)| links.line(&profile[file], line));
        let at = function.place.map(|(file, line)| place(&profile[file], line)).unwrap_or_default();
        let mut whereabouts = escaped(&safe(&format!("{at} in {}", counts.module_name(function)))).into_owned();
        for &(rank, disassembly) in function.routines.iter().filter_map(|routine| disassemblies.get(routine)) {
            whereabouts += &format!(" · {}", link(Some(page_name("code", rank)), "instructions"));
            pages
                .push((page_name("code", rank), listing_page(&annotation.instructions(function, disassembly, &links))));
        }
        let (calls, run) = (figure(function.calls), run_cell(share_run(own_lines(function, &files))));
        function_rows += &format!(
            "<tr><td class=\"number\">{calls}</td>{run}<td>{}</td><td class=\"faint\">{whereabouts}</td></tr>\n",
            link(address.or_else(|| links.code_of_function(function.id)), &safe(&counts.label(function)))
        );
    }
    let lines_run: &[&str] = if counts.has_blocks() { &["Lines run"] } else { &[] };
    let body = format!(
        "{}<h2>Functions</h2>\n<table class=\"index counts\">{}{function_rows}</table>\n\
        <h2>Files</h2>\n<table class=\"index counts\">{}{file_rows}</table>\n",
        String::from_iter(annotation.notes().iter().map(|note| warning(note))),
        head(&[&["Calls"], lines_run].concat(), &["Function", "Where"]),
        head(lines_run, &["File", "Path"]),
    );
    pages.push((INDEX.to_owned(), page(&title(&counts.selection), &facts(counts), &body)));
    pages
}

fn listing_page(listing: &Listing) -> String {
    let most = listing.rows.iter().filter_map(|row| row.count.flatten()).max().unwrap_or(0);
    let mut body = String::from_iter(listing.warning.as_deref().map(warning));
    body += &format!("<table class=\"listing counts\">{}", head(listing.headings, &["", "", ""]));
    for row in &listing.rows {
        let look = match row.count {
            None if row.label.is_empty() => " class=\"origin\"".to_owned(),
            None => String::new(),
            Some(None) => " class=\"unknown\"".to_owned(),
            Some(Some(0)) => " class=\"never\"".to_owned(),
            // Counts span many powers of ten.
            Some(Some(count)) => format!(" style=\"--share:{:.2}\"", (count as f64).ln_1p() / (most as f64).ln_1p()),
        };
        let id = if row.label.is_empty() { String::new() } else { format!(" id=\"L{}\"", row.label) };
        let cell = |column| {
            format!("<td class=\"number\">{}</td>", escaped(row.figures.get(column).map_or("", String::as_str)))
        };
        let figures = String::from_iter((0..listing.headings.len()).map(cell));
        body +=
            &format!("<tr{id}{look}>{figures}{}</tr>\n", text_cells(&row.label, &row.text, &row.remark, &row.links));
    }
    page(&listing.title, &listing.subtitle, &(body + "</table>\n"))
}
