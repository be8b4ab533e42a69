//! Time goes to the right function, with a whole stack.

use crate::support::*;

case!(functions_get_their_known_shares_through_libc, Both, Root, Tool("cc"));
fn functions_get_their_known_shares_through_libc() {
    let profile = Scratch::new().record(&["--", &c("shares", &[]), "40"]);
    let names = ["half", "fifth", "compare"];
    let total = profile.weight(|row| names.iter().any(|name| row.has(name)));
    let true_total: f64 = names.iter().map(|name| profile.figure(name)).sum();
    // An emulated timer skips ticks when the host is busy.
    let tolerance = if in_guest() { 0.05 } else { 0.02 };
    for name in names {
        assert_near(name, profile.weight(|row| row.has(name)) / total, profile.figure(name) / true_total, tolerance);
    }
    profile.assert_share(1.0, |row| row.has("compare"), |row| row.complete && row.passes(&["main", "sort", "compare"]));
    profile.assert_share(0.99, |_| true, |row| row.complete);
    assert_eq!(profile.count("lost_samples"), 0.0);
    assert!(profile.count("unwound_in_kernel") > profile.count("unwound_in_user"), "{}", profile.info);
}

const LIBC_DEBUG: &str = "/usr/share/doc/libc6-dbg";
case!(frames_in_libc_have_files_and_lines, Host, Root, Tool("cc"), Installed(LIBC_DEBUG, "libc6-dbg"));
fn frames_in_libc_have_files_and_lines() {
    let profile = Scratch::new().record(&["--", &c("shares", &[]), "5"]);
    profile.assert_share(
        1.0,
        |row| row.has("compare"),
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

case!(recursion_is_complete_up_to_the_limit, Both, Root, Tool("cc"));
fn recursion_is_complete_up_to_the_limit() {
    let program = c("lives", &[]);
    let cases: &[(usize, &str)] =
        if in_guest() { &[(500, "1024")] } else { &[(50, "1024"), (500, "1024"), (5000, "8000")] };
    for &(levels, limit) in cases {
        let profile = Scratch::new().record(&["--max-stack", limit, "--", &program, "recurse", &levels.to_string()]);
        // The deepest stack is larger than the kernel's copy, so it is whole only once its tables are loaded.
        // So is any deep stack while the ring is full of copies, which it soon is for an emulated reader.
        let least = if levels > 1000 || in_guest() { 0.5 } else { 0.95 };
        profile.assert_share(least, |row| row.has("work"), |row| row.complete && row.has("main"));
        profile.assert_share(1.0, |row| row.has("work") && row.complete, |row| depth(row) == levels);
    }
}

case!(past_the_limit_the_leaf_frames_are_kept_as_truncated, Host, Root, Tool("cc"));
fn past_the_limit_the_leaf_frames_are_kept_as_truncated() {
    let scratch = Scratch::new();
    let profile = scratch.record(&["--", &c("lives", &[]), "recurse", "5000"]);
    profile.assert_share(1.0, |row| row.has("work"), |row| !row.complete && !row.has("main"));
    profile.assert_share(0.7, |row| row.has("work"), |row| (1020..1024).contains(&depth(row)));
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
