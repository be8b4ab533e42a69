//! Names come from traced processes, and must stay text wherever they are shown.

use std::borrow::Cow;

/// Spells out the characters that would command a terminal, end a line or reorder the text.
pub fn safe(name: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !name.contains(is_unsafe) {
        return name.into();
    }
    name.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
