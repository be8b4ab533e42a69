//! An index of the counted functions, and a page for each source file and each disassembled function.

use html_escape::encode_quoted_attribute as escaped;

use super::listing::{Annotation, Listing};
use super::text::{facts, figure, share_run};
use crate::view::annotate::html::{INDEX, link, page, page_name, warning};
use crate::view::heading::title;
use crate::view::report::place;
use crate::view::text::safe;

fn head(numbers: &[&str], texts: &[&str]) -> String {
    let numbers = numbers.iter().map(|heading| format!("<th class=\"number\">{heading}</th>"));
    let cells = String::from_iter(numbers.chain(texts.iter().map(|heading| format!("<th>{heading}</th>"))));
    format!("<thead><tr>{cells}</tr></thead>\n")
}

/// Each page's file name and text.
pub fn pages(annotation: &Annotation) -> Vec<(String, String)> {
    let (counts, files) = (annotation.counts, annotation.by_file(&annotation.functions));
    let profile = &counts.selection.profile;
    let (mut pages, mut file_rows, mut function_rows) = (Vec::new(), String::new(), String::new());
    for (rank, (&file, lines)) in files.iter().enumerate() {
        let listing = annotation.source(file, lines, true);
        let (name, run) = (page_name("source", rank), share_run(lines.values().map(|line| line.0)));
        let (title, path) = (link(Some(name.clone()), &listing.title), escaped(&listing.subtitle));
        file_rows +=
            &format!("<tr><td class=\"number\">{run}</td><td>{title}</td><td class=\"faint\">{path}</td></tr>\n");
        pages.push((name, listing_page(&listing)));
    }
    for function in &annotation.functions {
        let address = function.place.and_then(|(file, line)| {
            Some(format!("{}#L{line}", page_name("source", files.keys().position(|&other| other == file)?)))
        });
        let at = function.place.map(|(file, line)| place(&profile[file], line)).unwrap_or_default();
        let mut whereabouts = escaped(&safe(&format!("{at} in {}", counts.module_name(function)))).into_owned();
        for listing in annotation.disassemblies_of(function) {
            let name = page_name("code", pages.len() - files.len());
            whereabouts += &format!(" · {}", link(Some(name.clone()), "instructions"));
            pages.push((name, listing_page(&listing)));
        }
        let (calls, run) = (figure(function.calls), share_run(function.lines.values().copied()));
        function_rows += &format!(
            "<tr><td class=\"number\">{calls}</td><td class=\"number\">{run}</td><td>{}</td>\
            <td class=\"faint\">{whereabouts}</td></tr>\n",
            link(address, &safe(&counts.label(function)))
        );
    }
    let body = format!(
        "{}<h2>Functions</h2>\n<table class=\"index counts\">{}{function_rows}</table>\n\
        <h2>Files</h2>\n<table class=\"index counts\">{}{file_rows}</table>\n",
        String::from_iter(annotation.notes().iter().map(|note| warning(note))),
        head(&["Calls", "Lines run"], &["Function", "Where"]),
        head(&["Lines run"], &["File", "Path"]),
    );
    pages.push((INDEX.to_owned(), page(&title(&counts.selection), &facts(counts), &body)));
    pages
}

fn listing_page(listing: &Listing) -> String {
    let most = listing.rows.iter().filter_map(|row| row.count.flatten()).max().unwrap_or(0);
    let mut body = String::from_iter(listing.warning.as_deref().map(warning));
    body += &format!("<table class=\"listing counts\">{}", head(listing.headings, &["", ""]));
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
        let (figures, text) = (String::from_iter((0..listing.headings.len()).map(cell)), escaped(&row.text));
        body += &format!("<tr{id}{look}>{figures}<td class=\"label\">{}</td><td>{text}</td></tr>\n", row.label);
    }
    page(&listing.title, &listing.subtitle, &(body + "</table>\n"))
}
