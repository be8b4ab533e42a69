//! Time goes to the right function, with a whole stack.

use crate::support::*;

case!(functions_get_their_known_shares_through_libc, Both, Root, Tool("cc"));
fn functions_get_their_known_shares_through_libc() {
    let profile = Scratch::new().record(&["--", &c("shares", &[]), "40"]);
    let names = ["half", "fifth", "compare"];
    let total = profile.weight(|row| names.iter().any(|name| row.has(name)));
    let true_total: f64 = names.iter().map(|name| profile.figure(name)).sum();
    // A call lasts 10 to 25 samples and can gain or lose one at each switch, which 40 rounds average to about 0.4%.
    // An emulated timer also skips ticks when the host is busy. What a slow reader lost may be any function's.
    let lost_share = profile.count("lost_samples") / profile.count("samples");
    let tolerance = if in_guest() { 0.05 } else { 0.02 } + lost_share + profile.stolen_ns() / total;
    for name in names {
        assert_near(name, profile.weight(|row| row.has(name)) / total, profile.figure(name) / true_total, tolerance);
    }
    profile.assert_share(1.0, |row| row.has("compare") && row.complete, |row| row.passes(&["main", "sort", "compare"]));
    profile.assert_complete_but_for_copies(NEARLY_ALL);
}

const LIBC_DEBUG: &str = "/usr/share/doc/libc6-dbg";
case!(frames_in_libc_have_files_and_lines, Host, Root, Tool("cc"), Installed(LIBC_DEBUG, "libc6-dbg"));
fn frames_in_libc_have_files_and_lines() {
    let profile = Scratch::new().record(&["--", &c("shares", &[]), "5"]);
    profile.assert_share(
        1.0,
        |row| row.has("compare") && row.complete,
        |row| {
            let mut in_libc =
                row.stack.iter().filter(|frame| frame.module.as_ref().is_some_and(|path| path.contains("libc.so")));
            in_libc.clone().any(|frame| frame.file.as_ref().is_some_and(|file| file.ends_with("sort.c")))
                && in_libc.all(|frame| frame.function.is_some() && frame.line.is_some())
        },
    );
}

fn depth(row: &Row) -> usize {
    row.stack.iter().filter(|frame| frame.is("recurse")).count()
}

/// Records a recursion that spins at its deepest level. It runs so little code that the kernel soon has all of it.
fn record_recursion(scratch: &Scratch, levels: usize, flags: &[&str]) -> SteadyRecording {
    let mut workload = Running::start(scratch.command(&c("lives", &[])).args(["stay-deep", &levels.to_string()]));
    workload.line();
    scratch.record_until_steady(&workload, flags, 1.0)
}

case!(recursion_is_complete_up_to_the_limit, Both, Root, Tool("cc"));
fn recursion_is_complete_up_to_the_limit() {
    // The deeper stack is larger than the kernel's largest copy.
    let cases: &[(usize, &str)] = if in_guest() { &[(500, "1024")] } else { &[(500, "1024"), (5000, "8000")] };
    for &(levels, limit) in cases {
        let recording = record_recursion(&Scratch::new(), levels, &["--max-stack", limit]);
        recording.assert_complete(1.0);
        recording.whole.assert_share(1.0, |row| row.complete, |row| row.has("main") && depth(row) == levels);
    }
}

case!(a_recursion_that_fits_a_copy_is_complete_from_its_first_sample, Host, Root, Tool("cc"));
fn a_recursion_that_fits_a_copy_is_complete_from_its_first_sample() {
    // The ring has room for a copy of every sample, so the reader's speed does not matter.
    let profile = Scratch::new().record(&["-F", "49", "--", &c("lives", &[]), "recurse", "400", "150"]);
    profile.assert_share(1.0, |row| row.has("work"), |row| row.complete && depth(row) == 400);
}

case!(past_the_limit_the_leaf_frames_are_kept_as_truncated, Host, Root, Tool("cc"));
fn past_the_limit_the_leaf_frames_are_kept_as_truncated() {
    let scratch = Scratch::new();
    let SteadyRecording { whole, steady } = record_recursion(&scratch, 5000, &[]);
    whole.assert_share(1.0, |_| true, |row| !row.complete && !row.has("main"));
    // `work` is the 1,024th frame.
    let is_own = |leaf: &Frame| leaf.module.as_ref().is_some_and(|path| path.ends_with("/lives"));
    let is_stub = |leaf: &Frame| leaf.function.as_ref().is_some_and(|name| name.ends_with("@plt"));
    let is_in_work = |row: &Row| row.stack.last().is_some_and(|leaf| is_own(leaf) && !is_stub(leaf));
    steady.assert_share(1.0, is_in_work, |row| depth(row) == 1023);
    assert!(scratch.spent(&["export", "--format", "folded"]).stdout.contains("lives;[truncated];recurse;"));
    assert!(scratch.spent(&["report"]).stdout.contains("--max-stack"));
}

case!(fifty_thousand_call_paths_are_neither_lost_nor_merged, Host, Root, Tool("cc"));
fn fifty_thousand_call_paths_are_neither_lost_nor_merged() {
    let scratch = Scratch::new();
    let flags = ["record", "-e", "page-faults", "-c", "1", "--", &c("lives", &[]), "paths", "50000"];
    scratch.spent(&flags).succeeded();
    let folded = scratch.spent(&["export", "--format", "folded"]).succeeded().stdout;
    let path_of = |line: &str| {
        let turns: Vec<_> = line.split([';', ' ']).filter(|name| ["left", "right"].contains(name)).collect();
        (turns.len() == 16 && line.contains(";main;"))
            .then(|| turns.iter().fold(0, |path, &turn| path * 2 + u32::from(turn == "left")))
    };
    let paths: std::collections::BTreeSet<u32> = folded.lines().filter_map(path_of).collect();
    assert_eq!((paths.len(), paths.last()), (50_000, Some(&49_999)));
}
