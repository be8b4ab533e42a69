//! Names and numbers as text for a terminal.

use std::borrow::Cow;

use jiff::Timestamp;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::profile::Nanos;
pub use crate::profile::safe;
use crate::query::{Amount, Selection, Unit};

fn bytes_within(chars: impl Iterator<Item = char>, mut columns: usize) -> usize {
    let fits = |c: &char| columns.checked_sub(c.width().unwrap_or(0)).map(|left| columns = left).is_some();
    chars.take_while(fits).map(char::len_utf8).sum()
}

/// Drops the middle of text that is wider than `columns`: both ends of a name or a path tell something.
pub fn fit(text: &str, columns: usize) -> Cow<'_, str> {
    if text.width() <= columns {
        return text.into();
    }
    let room = columns.saturating_sub(1);
    let head = bytes_within(text.chars(), room / 2);
    let tail = bytes_within(text[head..].chars().rev(), room - room / 2);
    format!("{}…{}", &text[..head], &text[text.len() - tail..]).into()
}

/// Keeps the start of text that is wider than `columns`.
pub fn fit_start(text: &str, columns: usize) -> Cow<'_, str> {
    if text.width() <= columns {
        return text.into();
    }
    format!("{}…", &text[..bytes_within(text.chars(), columns.saturating_sub(1))]).into()
}

/// Puts `…` for what is in the brackets that start with one of `openers`: `Map<…>::find(…)`.
fn without_bracketed(name: &str, openers: &[char]) -> String {
    let (mut short, mut depth, mut last) = (String::new(), 0, ' ');
    for c in name.chars() {
        let opens = matches!(c, '<' | '(');
        let follows_name = (last.is_alphanumeric() || matches!(last, '_' | '>')) && !short.ends_with("operator");
        if depth > 0 {
            depth += i32::from(opens) - i32::from(c == ')' || (c == '>' && last != '-'));
        } else if openers.contains(&c) && follows_name {
            short.extend([c, '…']);
            depth = 1;
        }
        if depth == 0 {
            short.push(c);
        }
        last = c;
    }
    if depth == 0 { short } else { name.to_owned() }
}

/// Ever shorter forms of a function's name. It loses its parameters, its type arguments, and then the scopes around
/// its class.
fn shorter_names(name: &str) -> Vec<String> {
    let bare = without_bracketed(name, &['(', '<']);
    let mut forms = vec![without_bracketed(name, &['(']), bare.clone()];
    let bare = bare.replace("(…)", "").replace("<…>", "");
    // A label may end in a file's name, and a function with no name starts with one.
    let path = bare.split(" (").next().filter(|path| !path.contains("+0x")).unwrap_or("");
    let separator = if path.contains("::") { "::" } else { "." };
    // Python's `<locals>` is no class, and Go's packages have folders.
    let scopes = path.match_indices(separator).map(|(at, _)| at + separator.len());
    let scopes = Vec::from_iter(scopes.filter(|&start| !bare[start..].starts_with("<locals>")));
    let package = path.rfind('/').map(|at| at + 1);
    let starts = scopes.iter().rev().skip(1).rev().copied().filter(|&start| Some(start) > package);
    let inner = package.into_iter().chain(starts).map(|start| format!("…{}", &bare[start..]));
    forms.extend([bare.clone()].into_iter().chain(inner));
    forms
}

/// The fewest columns in which a name keeps its class and its function.
pub fn least_name_width(name: &str) -> usize {
    shorter_names(name).last().map_or(0, |form| form.width())
}

/// As [`fit`], but a function keeps its class and its own name for as long as it can.
pub fn fit_name(name: &str, columns: usize) -> Cow<'_, str> {
    if name.width() <= columns {
        return name.into();
    }
    let forms = shorter_names(name);
    let form = forms.iter().find(|form| form.width() <= columns).or(forms.last());
    fit(form.map_or(name, String::as_str), columns).into_owned().into()
}

fn three_digits(number: f64) -> String {
    format!("{number:.*}", usize::from(number < 99.95) + usize::from(number < 9.995))
}

/// `232 ms`, `8.64 s`, `2h05m`.
pub fn time(ns: Nanos) -> String {
    let seconds = ns / 1_000_000_000;
    match ns {
        0 => "0".to_owned(),
        1..1_000 => format!("{ns} ns"),
        1_000..999_500 => format!("{} µs", three_digits(ns as f64 / 1e3)),
        999_500..999_500_000 => format!("{} ms", three_digits(ns as f64 / 1e6)),
        999_500_000..600_000_000_000 => format!("{} s", three_digits(ns as f64 / 1e9)),
        600_000_000_000..3_600_000_000_000 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// The length of the longest wait: `232 ms`, or `≥ 4.00 s` if the recording cut it. Empty if there was none.
pub fn longest(amount: &Amount) -> String {
    match (amount.longest, amount.longest_is_cut) {
        (0, _) => String::new(),
        (ns, true) => format!("≥ {}", time(ns)),
        (ns, false) => time(ns),
    }
}

/// `1,234,567`.
pub fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// `1 thread`, `2 processes`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { ending })
}

pub fn value(value: u64, unit: &Unit) -> String {
    match unit {
        Unit::Nanos => time(value),
        Unit::Events(_) => count(value),
    }
}

pub fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// `28.0%`.
pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * share(part, whole))
}

/// A moment on a selection's time line, as a clock in its zone shows it. `format` is as for strftime.
pub fn clock(selection: &Selection, at: Nanos, format: &str) -> String {
    let unix_time = selection.origin + at;
    let moment = Timestamp::from_nanosecond(unix_time.0.into()).expect("64 bits of nanoseconds end in the year 2554");
    moment.to_zoned_datetime((selection.zone)()).strftime(format).to_string()
}
