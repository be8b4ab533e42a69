//! lcov's tracefile. It has no way to say "unknown", so such lines are left out.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::query::counts::{Count, Counts, add};

#[derive(Default)]
struct File {
    /// Each one's line and calls.
    functions: BTreeMap<String, (u32, Count)>,
    lines: BTreeMap<u32, Count>,
}

/// A line break would start a record of its own.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub fn write(counts: &Counts, out: &mut dyn Write) -> io::Result<()> {
    let profile = &counts.selection.profile;
    let mut files = BTreeMap::<&str, File>::new();
    for function in &counts.functions {
        if let Some((file, line)) = function.place {
            // A comma would end the name.
            let name = one_line(counts.name(function)).replace(',', ";");
            let functions = &mut files.entry(&profile[file]).or_default().functions;
            add(&mut functions.entry(name).or_insert((line, Some(0))).1, function.calls);
        }
        for ((file, line), count) in function.shown_lines(profile) {
            add(files.entry(&profile[file]).or_default().lines.entry(line).or_insert(Some(0)), count);
        }
    }
    for (path, file) in files {
        writeln!(out, "TN:\nSF:{}", one_line(path))?;
        let functions =
            Vec::from_iter(file.functions.iter().filter_map(|(name, &(line, calls))| Some((name, line, calls?))));
        functions.iter().try_for_each(|(name, line, _)| writeln!(out, "FN:{line},{name}"))?;
        functions.iter().try_for_each(|(name, _, calls)| writeln!(out, "FNDA:{calls},{name}"))?;
        writeln!(out, "FNF:{}\nFNH:{}", functions.len(), functions.iter().filter(|function| function.2 > 0).count())?;
        let lines = Vec::from_iter(file.lines.iter().filter_map(|(line, &count)| Some((line, count?))));
        lines.iter().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        writeln!(out, "LF:{}\nLH:{}\nend_of_record", lines.len(), lines.iter().filter(|line| line.1 > 0).count())?;
    }
    Ok(())
}
