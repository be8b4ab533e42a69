//! An index, a page for each source file, and one for each disassembled function. They have no script.

use html_escape::encode_quoted_attribute as escaped;

use super::listing::{HEADINGS, Kind, Listing, figures};
use super::{Annotation, Disassembly};
use crate::profile::file_name;
use crate::query::lines::{Cost, Place};
use crate::view::flame::THEME;
use crate::view::heading::{only, title};
use crate::view::info::sampling;
use crate::view::text::{counted, safe, share, value};

pub const INDEX: &str = "index.html";
const STYLE: &str = include_str!("annotate.css");
/// On every page, where the text of a name or of a source file cannot be.
const LOGO: &str = r#"<a class="logo" href="index.html" title="The index">spent</a>"#;
/// How many of a page's hottest rows are linked from its top.
const SHORTCUTS: usize = 8;

/// Each page's file name and text.
pub fn pages<'a>(annotation: &'a Annotation) -> impl Iterator<Item = (String, String)> + 'a {
    let total = annotation.lines.total;
    let files = annotation.contents.files.iter().enumerate();
    let files =
        files.map(move |(rank, &file)| (page_name("source", rank), listing(&annotation.file_listing(file), total)));
    let disassemblies = annotation.disassemblies.iter().enumerate().map(move |(rank, disassembly)| {
        (page_name("code", rank), listing(&annotation.disassembly_listing(disassembly, true), total))
    });
    files.chain(disassemblies).chain([(INDEX.to_owned(), index(annotation))])
}

/// A traced process chose the paths, so they have no part in it.
pub fn page_name(kind: &str, rank: usize) -> String {
    format!("{kind}-{}.html", rank + 1)
}

pub fn is_page_name(name: &str) -> bool {
    let parts = name.strip_suffix(".html").and_then(|stem| stem.split_once('-'));
    name == INDEX || parts.is_some_and(|(kind, rank)| matches!(kind, "source" | "code") && rank.parse::<u32>().is_ok())
}

/// Whether a file that starts with `head` is one of these pages.
pub fn is_page(head: &str) -> bool {
    head.starts_with("<!doctype html>") && head.contains(LOGO)
}

pub fn page(title: &str, subtitle: &str, body: &str) -> String {
    let (title, subtitle) = (escaped(title), escaped(subtitle));
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{title} – spent</title>
<style>
{THEME}{STYLE}</style>
<header>{LOGO}<h1>{title}</h1><p>{subtitle}</p></header>
<main>
{body}</main>
</html>
"#
    )
}

pub fn warning(text: &str) -> String {
    format!("<p class=\"warning\">{}</p>\n", escaped(text))
}

fn head(columns: &[&str]) -> String {
    let figures = HEADINGS.map(|heading| format!("<th class=\"number\">{heading}</th>")).concat();
    format!(
        "<thead><tr>{figures}{}</tr></thead>\n",
        String::from_iter(columns.iter().map(|name| format!("<th>{name}</th>")))
    )
}

fn figure_cells(cost: &Cost, total: u64) -> String {
    figures(cost, total).map(|figure| format!("<td class=\"number\">{}</td>", escaped(&figure))).concat()
}

pub fn link(address: Option<String>, text: &str) -> String {
    address.map_or(escaped(text).into_owned(), |address| format!("<a href=\"{address}\">{}</a>", escaped(text)))
}

fn index(annotation: &Annotation) -> String {
    let Annotation { selection, lines, contents, .. } = annotation;
    let profile = &selection.profile;
    let address = |(file, line): Place| {
        let rank = contents.files.iter().position(|&other| other == file)?;
        Some(format!("{}#L{line}", page_name("source", rank)))
    };
    let row = |cost: &Cost, cells: &[String]| {
        format!("<tr>{}<td>{}</td></tr>\n", figure_cells(cost, lines.total), cells.join("</td><td>"))
    };
    let faint = |text: &str| format!("<span class=\"faint\">{}</span>", escaped(&safe(text)));
    let table = |id: &str, heading: &str, columns: &[&str], rows: String| match rows.as_str() {
        "" => String::new(),
        _ => format!("<h2>{heading}</h2>\n<table id=\"{id}\" class=\"index\">{}{rows}</table>\n", head(columns)),
    };

    let hottest = contents.lines.iter().map(|&place| {
        let (source, function) = (annotation.source_row(place), annotation.function_name(lines.lines[&place].function));
        let text = format!("<code>{}</code> {}", escaped(source.text.trim()), faint(&source.remark));
        row(&source.cost, &[link(address(place), &annotation.place_name(place)), link(None, &function), text])
    });
    let functions = contents.functions.iter().map(|&id| {
        let function = &lines.functions[&id];
        let hottest = function.places.iter().max_by_key(|place| lines.lines[place].cost.heat());
        let name = link(hottest.and_then(|&place| address(place)), &annotation.function_name(id));
        row(&function.cost, &[name, faint(profile.module_name(profile[id].module))])
    });
    let files = contents.files.iter().enumerate().map(|(rank, &file)| {
        let path = &profile[file];
        let absence = if annotation.sources.get(path).is_some_and(Result::is_ok) { "" } else { " (no source)" };
        let name = link(Some(page_name("source", rank)), &safe(file_name(path)));
        row(&lines.files[&file], &[name, faint(&format!("{path}{absence}"))])
    });
    let disassemblies = annotation.disassemblies.iter().enumerate().map(|(rank, Disassembly { routine, .. })| {
        let name = link(Some(page_name("code", rank)), &annotation.function_name(routine.function));
        row(&lines.routines[routine], &[name, faint(profile.module_name(routine.module))])
    });
    let left_out = match lines.files.len() - contents.files.len() {
        0 => String::new(),
        count => format!(" Left out: {} with less time; --limit shows more.", counted(count as u64, "file")),
    };
    let body = [
        annotation.notes().iter().map(|note| warning(note)).collect(),
        table("lines", "Hottest lines", &["Line", "Function", "Source"], hottest.collect()),
        table("functions", "Functions", &["Function", "Module"], functions.collect()),
        table("files", "Files", &["File", "Path"], files.collect()),
        table("code", "Disassembly", &["Function", "Module"], disassemblies.collect()),
        format!("<p class=\"faint\">{}.{left_out}</p>\n", escaped(&annotation.quality())),
    ];
    let (samples, amount) = (counted(selection.total().samples, "sample"), value(lines.total, &selection.unit));
    let only = only(selection).map(|only| format!(", {only}")).unwrap_or_default();
    let facts = format!("{} · {samples} · shares are of {amount}{only}", sampling(&selection.facts));
    page(&title(selection), &facts, &body.concat())
}

fn listing(listing: &Listing, total: u64) -> String {
    let mut hottest: Vec<_> = listing.rows.iter().filter(|row| row.cost.total > 0).collect();
    hottest.sort_by_key(|row| std::cmp::Reverse((row.cost.heat(), row.cost.total)));
    let most = hottest.iter().map(|row| row.cost.total).max().unwrap_or(0);
    let shortcuts = hottest.iter().take(SHORTCUTS).map(|row| {
        let [.., figure] = figures(&row.cost, total);
        format!("<a href=\"#L{0}\">{0} <b>{1}</b></a>", row.label, escaped(&figure))
    });

    let mut body = String::from_iter(listing.warning.as_deref().map(warning));
    body += &format!("<nav><span class=\"faint\">Hottest</span>{}</nav>\n", String::from_iter(shortcuts));
    body += &format!("<table class=\"listing\">{}", head(&["", ""]));
    for row in &listing.rows {
        let attributes = match (row.kind, row.cost.total) {
            (Kind::Origin | Kind::Gap, _) => "class=\"origin\"".to_owned(),
            (_, 0) => format!("id=\"L{}\"", row.label),
            // The root keeps small shares visible.
            (_, value) => format!("id=\"L{}\" style=\"--share:{:.2}\"", row.label, share(value, most).sqrt()),
        };
        let remark =
            if row.remark.is_empty() { String::new() } else { format!("<span>{}</span>", escaped(&row.remark)) };
        let (figures, text) = (figure_cells(&row.cost, total), escaped(&row.text));
        body +=
            &format!("<tr {attributes}>{figures}<td class=\"label\">{}</td><td>{text}{remark}</td></tr>\n", row.label);
    }
    page(&listing.title, &listing.subtitle, &(body + "</table>\n"))
}
