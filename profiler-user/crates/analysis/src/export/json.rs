//! JSON that is safe to print. serde_json escapes only the controls below the space; a terminal obeys others too.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// DEL, the C1 controls, and the characters that end a line or reorder the text.
fn needs_escape(c: char) -> bool {
    matches!(c, '\u{7f}'..='\u{9f}' | '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str) -> Cow<'_, str> {
    let is_plain = text.is_ascii() && !text.as_bytes().contains(&0x7f);
    if is_plain {
        return text.into();
    }
    text.chars().map(|c| if needs_escape(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() }).collect()
}

struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        out.write_all(escape(fragment).as_bytes())
    }
}

/// As `serde_json::to_writer`.
pub fn to_writer(out: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut Serializer::with_formatter(out, Escaping))?)
}

/// As `serde_json::to_string_pretty`.
pub fn to_string_pretty(value: &impl Serialize) -> io::Result<String> {
    // Such characters occur only inside strings.
    Ok(escape(&serde_json::to_string_pretty(value)?).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_read_back_the_same() {
        let name = "é\u{1b}\u{7f}\u{9b}2J\u{202e}\"";
        let mut compact = Vec::new();
        to_writer(&mut compact, &name).unwrap();
        for text in [String::from_utf8(compact).unwrap(), to_string_pretty(&name).unwrap()] {
            assert_eq!(text, ["\"é", "u001b", "u007f", "u009b2J", "u202e", "\"\""].join("\\"));
            assert_eq!(serde_json::from_str::<String>(&text).unwrap(), name);
        }
    }
}
