//! Counts in `report`, `annotate` and `export`.

use std::collections::BTreeMap;
use std::fs;

use super::{Counts, count};
use crate::support::*;

fn count_branchy(scratch: &Scratch) {
    count(scratch, &["-f", "br_*", "--lines", "--", &c("branchy", &["-O0"])]);
}

/// The first words of the row that has this text.
#[track_caller]
fn row<'a>(listing: &'a str, text: &str) -> Vec<&'a str> {
    let found = listing.lines().find(|line| line.contains(text));
    found.unwrap_or_else(|| panic!("no {text:?} in\n{listing}")).split_whitespace().take(2).collect()
}

case!(listings_show_counts_per_call_and_what_never_ran, Host, X86, Root, Uprobes, Tool("cc"));
fn listings_show_counts_per_call_and_what_never_ran() {
    let scratch = Scratch::new();
    count_branchy(&scratch);
    assert_eq!(row(&scratch.spent(&["report"]).succeeded().stdout, "br_recurse"), ["177", "br_recurse"]);
    let listing = scratch.spent(&["annotate"]).succeeded().stdout;
    assert_eq!(row(&listing, "--*left > 0"), ["150", "5"]);
    assert_eq!(row(&listing, "sink = -1;")[0], "never");
    assert_eq!(row(&scratch.spent(&["annotate", "-f", "drain", "--asm"]).succeeded().stdout, " jle "), ["150", "5"]);

    scratch.spent(&["annotate", "-o", "pages"]).succeeded();
    let page = fs::read_to_string(scratch.path("pages/source-1.html")).unwrap();
    assert!(page.lines().any(|row| row.contains("class=\"never\"") && row.contains("sink = -1;")));
    assert!(page.lines().any(|row| row.contains(">150<") && row.contains("--*left &gt; 0")));
}

case!(genhtml_accepts_the_lcov_export, Host, X86, Root, Uprobes, Tool("cc"), Tool("genhtml"));
fn genhtml_accepts_the_lcov_export() {
    let scratch = Scratch::new();
    count_branchy(&scratch);
    scratch.spent(&["export", "--format", "lcov", "-o", "counts.info"]).succeeded();
    assert!(fs::read_to_string(scratch.path("counts.info")).unwrap().contains("\nFNDA:177,br_recurse\n"));
    let ran = run(scratch.command("genhtml").args(["counts.info", "-o", "pages"])).succeeded();
    assert!(ran.stdout.contains("(9 of 10 functions)") && !ran.stderr.contains("WARNING"), "{ran:?}");
}

case!(in_the_lcov_export_a_function_was_called_if_its_lines_ran, Host, X86, Root, Uprobes, Tool("cc"));
fn in_the_lcov_export_a_function_was_called_if_its_lines_ran() {
    let scratch = Scratch::new();
    count(&scratch, &["-f", "both", "-f", "unused", "-f", "caller", "--lines", "--", &c("inlined_calls", &[])]);
    let export = scratch.spent(&["export", "--format", "lcov", "-o", "-"]).succeeded().stdout;
    let records = |kind: &'static str| export.lines().filter_map(move |line| line.strip_prefix(kind)?.split_once(','));
    let numbered = |(line, rest): (&str, &str)| (line.parse::<u32>().unwrap(), rest.to_owned());
    let (functions, lines): (BTreeMap<_, _>, BTreeMap<_, _>) =
        (records("FN:").map(numbered).collect(), records("DA:").map(numbered).collect());
    let calls = |name: &str| records("FNDA:").find(|record| record.1 == name).map(|record| record.0);

    // These are the checks of lcov 2, which takes a function to reach to the next one.
    for (&start, name) in &functions {
        let end = functions.range(start + 1..).next().map_or(u32::MAX, |(&next, _)| next);
        assert!(lines.contains_key(&start), "{export}");
        assert_eq!(calls(name) != Some("0"), lines.range(start..end).any(|(_, count)| count != "0"), "{export}");
    }
    assert_eq!(["both [inlined]", "unused", "caller"].map(calls), ["7", "0", "7"].map(Some), "{export}");
}

case!(beside_a_recording_of_time_they_give_the_time_per_call, Host, X86, Root, Uprobes, Tool("cc"));
fn beside_a_recording_of_time_they_give_the_time_per_call() {
    let (scratch, program) = (Scratch::new(), c("slices", &[]));
    scratch.spent(&["count", "-f", "slice", "--lines", "-o", "counts.spent", "--", &program]).succeeded();
    let profile = scratch.record(&["--", &program]);
    let counts = Counts::read(&scratch, &["--counts", "counts.spent"]);
    let per_call = counts.functions[0].total_per_call.unwrap();
    // The report rounds to a nanosecond.
    assert_near("the time per call", per_call, profile.weight(|row| row.has("slice")) / 15.0, 1.0);
    // On a busy machine it can gain or lose a sample of 1 ms at each of its 100 or so switches.
    profile.assert_cpu_time("the time of all calls", 15.0 * per_call, 300e6, 30e6);
    let listing = scratch.spent(&["annotate", "--counts", "counts.spent"]).succeeded().stdout;
    let line = listing.lines().find(|line| line.contains("burn(20);")).unwrap();
    assert!(row(line, "burn") == ["15", "1"] && line.contains(" ms "), "{listing}");
}
