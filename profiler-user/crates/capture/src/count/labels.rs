//! gcov gives a count to `case 3:` and `done:`. They have no code, so only the source tells where they are.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use spent_recording::Credentials;
use spent_symbols::binary::source::{Original, Source};
use spent_sys::identity::Identity;

use super::plan::Plan;

static LABEL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(case\b.*|\w+\s*):\s*\{?\s*(//.*|/\*.*\*/)?$").expect("it is a constant"));

/// Absent unless it is here, the program's user may read it, and it is no newer than the build.
pub fn source_of(plan: &Plan, path: &str) -> Option<Source> {
    let Credentials { uid, gid, groups } = plan.user.clone()?;
    let open = || plan.binary.root.open(Path::new(path));
    let is_own = uid == rustix::process::geteuid().as_raw();
    let file = if is_own { open() } else { Identity { uid, gid, groups }.run(open).flatten() };
    let source = Source::read(file.ok()?, Original::Before(plan.binary.modified_ns()));
    source.ok().filter(|source| source.change.is_none())
}

/// The first of the labels that stand right above a line.
pub fn above(source: &Source, line: u32) -> Option<u32> {
    let is_remark =
        |text: &str| ["//", "/*", "* ", "*/"].iter().any(|start| text.starts_with(start)) && !text.ends_with(';');
    let before = (1..line).rev().map_while(|number| Some((number, source.line(number)?.trim())));
    let statements = before.filter(|(_, text)| !matches!(*text, "" | "{") && !is_remark(text));
    statements.take_while(|(_, text)| LABEL.is_match(text)).last().map(|(number, _)| number)
}
