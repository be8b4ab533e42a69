//! An index, a page for each source file, and one for each disassembled function. They have no script.

use html_escape::encode_quoted_attribute as escaped;

use super::links::{Links, RowLinks, page_name};
use super::listing::{HEADINGS, Kind, Listing, figures};
use super::{Annotation, Disassembly};
use crate::profile::file_name;
use crate::query::lines::Cost;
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
    let Annotation { selection, lines, contents, disassemblies, .. } = annotation;
    let paths = contents.files.iter().map(|&file| &selection.profile[file]);
    let links =
        Links::new(paths, disassemblies, |it, one| lines.instruction(it.routine.module, one.offsets.clone()).total);
    let index = (INDEX.to_owned(), index(annotation, &links));
    let files = contents.files.len();
    let pages = (0..files + disassemblies.len()).map(move |rank| match rank.checked_sub(files) {
        None => (page_name("source", rank), annotation.file_listing(contents.files[rank], &links)),
        Some(rank) => (page_name("code", rank), annotation.disassembly_listing(&disassemblies[rank], Some(&links))),
    });
    pages.map(|(name, rows)| (name, listing(&rows, lines.total))).chain([index])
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

/// The last cells of a listing's row: its label, a link to its instructions, and its text with its remark.
pub fn text_cells(label: &str, text: &str, remark: &str, links: &RowLinks) -> String {
    let code = links.code.as_ref().map(|to| format!("<a href=\"{to}\" title=\"Its instructions\">asm</a>"));
    let remark =
        if remark.is_empty() { String::new() } else { format!("<span>{}</span>", link(links.remark.clone(), remark)) };
    let (code, text) = (code.unwrap_or_default(), link(links.text.clone(), text));
    format!("<td class=\"label\">{label}</td><td class=\"code\">{code}</td><td>{text}{remark}</td>")
}

fn index(annotation: &Annotation, links: &Links) -> String {
    let Annotation { selection, lines, contents, .. } = annotation;
    let profile = &selection.profile;
    let row = |cost: &Cost, cells: &[String]| {
        format!("<tr>{}<td>{}</td></tr>\n", figure_cells(cost, lines.total), cells.join("</td><td>"))
    };
    let faint = |text: &str| format!("<span class=\"faint\">{}</span>", escaped(&safe(text)));
    let table = |id: &str, heading: &str, columns: &[&str], rows: String| match rows.as_str() {
        "" => String::new(),
        _ => format!("<h2>{heading}</h2>\n<table id=\"{id}\" class=\"index\">{}{rows}</table>\n", head(columns)),
    };

    let hottest = contents.lines.iter().map(|&place| {
        let (source, function) = (annotation.source_row(place, links), lines.lines[&place].function);
        let remark = link(source.links.remark, &source.remark);
        let text = format!("<code>{}</code> <span class=\"faint\">{remark}</span>", escaped(source.text.trim()));
        let line = link(links.line(&profile[place.0], place.1), &annotation.place_name(place));
        row(&source.cost, &[line, link(None, &annotation.function_name(function)), text])
    });
    let functions = contents.functions.iter().map(|&id| {
        let name = link(annotation.address_of(id, links), &annotation.function_name(id));
        row(&lines.functions[&id].cost, &[name, faint(profile.module_name(profile[id].module))])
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
    body += &format!("<table class=\"listing\">{}", head(&["", "", ""]));
    for row in &listing.rows {
        let attributes = match (row.kind, row.cost.total) {
            (Kind::Origin | Kind::Gap, _) => "class=\"origin\"".to_owned(),
            (_, 0) => format!("id=\"L{}\"", row.label),
            // The root keeps small shares visible.
            (_, value) => format!("id=\"L{}\" style=\"--share:{:.2}\"", row.label, share(value, most).sqrt()),
        };
        let cells = figure_cells(&row.cost, total) + &text_cells(&row.label, &row.text, &row.remark, &row.links);
        body += &format!("<tr {attributes}>{cells}</tr>\n");
    }
    page(&listing.title, &listing.subtitle, &(body + "</table>\n"))
}
