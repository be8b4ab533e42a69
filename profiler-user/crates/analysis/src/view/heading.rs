//! What pages and listings say at their top. All is safe to show.

use super::report::filters;
use super::text::{fit, safe};
use crate::profile::file_name;
use crate::query::Selection;

/// What was recorded.
pub fn title(selection: &Selection) -> String {
    let header = &selection.facts.header;
    let title = match header.command.split_first() {
        Some((program, arguments)) if header.target.is_empty() => {
            format!("{} {}", file_name(program), arguments.join(" "))
        }
        _ => {
            let mut commands = selection.by_thread.keys().map(|&thread| &selection.profile.process_of(thread).command);
            match commands.next().filter(|&first| commands.all(|other| other == first)) {
                Some(command) => format!("{command} ({})", header.target),
                None => header.target.clone(),
            }
        }
    };
    fit(&safe(title.trim_end()), 200).into_owned()
}

/// What the selection flags left out, if anything.
pub fn only(selection: &Selection) -> Option<String> {
    let filters = filters(selection);
    (!filters.is_empty()).then(|| format!("only {}", safe(&filters.join(", "))))
}
