//! A still flame graph, drawn by inferno from folded stacks.

use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};
use rustc_hash::FxHashSet;

use super::labels;
use crate::profile::{FrameKind, State, Word};
use crate::query::{Quality, Selection, Split, Threads, Time, Unit};
use crate::view::heading::title;
use crate::view::text::safe;

pub const SPLIT: Split = Split { threads: Threads::ByName, cpus: false, time: Time::Whole, mixed_units: false };

/// A colour, and the ending that gives a name that colour. inferno colours by name, and hides these endings.
type Paint = ([u8; 3], &'static str);

/// By state: user frames, and the kernel's.
const PAINTS: [[Paint; 2]; 3] = [
    [([250, 170, 120], "_[j]"), ([238, 212, 112], "_[k]")],
    [([152, 212, 165], "_[i]"), ([138, 226, 216], " _[i]")],
    [([150, 198, 248], "_[w]"), ([208, 198, 255], " _[w]")],
];
const LABEL_PAINT: Paint = ([222, 225, 231], " _[j]");

/// Adds a frame to a folded stack.
fn push(line: &mut String, palette: &mut PaletteMap, name: &str, (colour, ending): Paint) {
    // The format has no escapes: U+037E looks like a semicolon, and a line that starts with "# " is a comment.
    let name =
        safe(name.trim()).replace(';', "\u{37e}").replace("# ", "#\u{a0}").replace(['\u{fffe}', '\u{ffff}'], "?");
    let name = name + ending;
    if palette.get(&name).is_none() {
        let shade = (crc32fast::hash(name.as_bytes()) % 20) as u8;
        let [r, g, b] = colour.map(|part| part - shade);
        palette.insert(&name, Color { r, g, b });
    }
    line.extend([if line.is_empty() { "" } else { ";" }, &name]);
}

/// The selection must have rows.
pub fn write(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let profile = &selection.profile;
    let commands: FxHashSet<_> = selection.rows.iter().map(|row| &profile.process_of(row.thread).command).collect();
    // inferno's counts are whole numbers.
    let (divisor, count_name) = match &selection.unit {
        Unit::Nanos => (1000, "µs".to_owned()),
        Unit::Events(event) => (1, safe(event).into_owned()),
    };
    let has_waits = selection.has_waits();
    let mut palette = PaletteMap::default();
    let [r, g, b] = LABEL_PAINT.0;
    palette.insert("", Color { r, g, b });
    let folded = selection.rows.iter().map(|row| {
        let (mut line, paints) = (String::new(), PAINTS[row.state as usize]);
        if commands.len() > 1 {
            push(&mut line, &mut palette, &profile.process_of(row.thread).command, LABEL_PAINT);
        }
        if has_waits {
            push(&mut line, &mut palette, row.state.word(), paints[0]);
        }
        for frame in profile.frames(row.stack) {
            push(&mut line, &mut palette, profile.name(frame), paints[usize::from(frame.kind == FrameKind::Kernel)]);
        }
        if row.state == State::Blocked {
            push(&mut line, &mut palette, &labels::wait(&profile[row.cause]), LABEL_PAINT);
        }
        format!("{line} {}", (row.amount.value.saturating_add(divisor / 2) / divisor).max(1))
    });
    let folded: Vec<String> = folded.collect();

    let mut facts = labels::facts(selection, &Quality::of(selection));
    let legend = ["user code is orange, the kernel yellow", "running is orange, runnable green, blocked blue"];
    facts.push(legend[usize::from(has_waits)].to_owned());
    let mut options = Options::default();
    options.title = title(selection);
    options.subtitle = Some(facts.join(" · "));
    options.count_name = count_name;
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 255, g: 255, b: 255 }));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.palette_map = Some(&mut palette);
    from_lines(&mut options, folded.iter().map(String::as_str), out)
}
