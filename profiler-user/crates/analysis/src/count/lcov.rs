//! lcov's tracefile. It has no way to say "unknown", so such lines are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::RangeInclusive;

use super::{Count, Counts, add};

#[derive(Default)]
struct File {
    functions: BTreeMap<String, Function>,
    lines: BTreeMap<u32, Count>,
}

struct Function {
    /// From its first line to its last counted one.
    lines: RangeInclusive<u32>,
    calls: Count,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Record {
    line: u32,
    name: String,
    calls: u64,
}

impl File {
    /// lcov 2 takes a function to reach to the next one, and refuses a file unless the function's own line has a
    /// count, and it was called if and only if one of its lines ran. Inlined code runs with no call, so it gets a
    /// record that says so, with the count of its first line that ran.
    fn function_records(&mut self) -> Vec<Record> {
        let mut records = Vec::new();
        for (name, function) in &self.functions {
            let (line, Some(calls)) = (*function.lines.start(), function.calls) else { continue };
            let count = self.lines.entry(line).or_default();
            *count = Some(count.filter(|&count| count > 0).unwrap_or(calls));
            records.push(Record { line, name: name.clone(), calls });
        }
        records.sort();

        // A lambda lies within a function, and does not end it.
        let is_outer = |record: &Record| !record.name.contains("{lambda(");
        let starts: BTreeSet<u32> = records.iter().filter(|it| is_outer(it)).map(|it| it.line).collect();
        let mut inlined = Vec::new();
        for on_one_line in records.chunk_by_mut(|one, other| one.line == other.line) {
            if on_one_line.iter().any(|record| record.calls > 0) {
                continue;
            }
            let Some(record) = on_one_line.iter_mut().find(|it| is_outer(it)) else { continue };
            let end = starts.range((Excluded(record.line), Unbounded)).next().map_or(Unbounded, |&next| Excluded(next));
            let mut reached = self.lines.range((Included(record.line), end));
            let Some((&line, &Some(calls))) = reached.find(|(_, count)| count.is_some_and(|count| count > 0)) else {
                continue;
            };
            if self.functions[&record.name].lines.contains(&line) {
                record.name += " [inlined]";
                record.calls = calls;
            } else {
                inlined.push(Record { line, name: format!("[inlined code at line {line}]"), calls });
            }
        }
        records.extend(inlined);
        records
    }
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
            let new = Function { lines: line..=function.last_line().unwrap_or(line), calls: Some(0) };
            let functions = &mut files.entry(&profile[file]).or_default().functions;
            add(&mut functions.entry(name).or_insert(new).calls, function.calls);
        }
        for ((file, line), count) in function.shown_lines(profile) {
            add(files.entry(&profile[file]).or_default().lines.entry(line).or_insert(Some(0)), count);
        }
    }
    for (path, mut file) in files {
        writeln!(out, "TN:\nSF:{}", one_line(path))?;
        let functions = file.function_records();
        functions.iter().try_for_each(|it| writeln!(out, "FN:{},{}", it.line, it.name))?;
        functions.iter().try_for_each(|it| writeln!(out, "FNDA:{},{}", it.calls, it.name))?;
        writeln!(out, "FNF:{}\nFNH:{}", functions.len(), functions.iter().filter(|it| it.calls > 0).count())?;
        let lines = Vec::from_iter(file.lines.iter().filter_map(|(line, &count)| Some((line, count?))));
        lines.iter().try_for_each(|(line, count)| writeln!(out, "DA:{line},{count}"))?;
        writeln!(out, "LF:{}\nLH:{}\nend_of_record", lines.len(), lines.iter().filter(|line| line.1 > 0).count())?;
    }
    Ok(())
}
