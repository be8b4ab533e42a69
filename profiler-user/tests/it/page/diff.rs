use std::fs;

use serde_json::Value;

use super::{browser, in_browser};
use crate::support::*;

fn record_budget(scratch: &Scratch, output: &str, extra_ms: u32) {
    let program = c("budget", &[&format!("-DEXTRA_MS={extra_ms}")]);
    scratch.spent(&["record", "-o", output, "--", &program]).succeeded();
}

fn json(ran: &Ran) -> Value {
    serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
}

fn change_ms(diff: &Value, name: &str, part: &str) -> f64 {
    let function = diff["functions"].as_array().unwrap().iter().find(|function| function["function"] == name);
    function.unwrap()[part]["change"].as_f64().unwrap() / 1e6
}

case!(equal_runs_pass_and_a_function_that_got_slower_fails, Host, Root, Tool("cc"));
fn equal_runs_pass_and_a_function_that_got_slower_fails() {
    let scratch = Scratch::new();
    for (folder, extra_ms) in [("first", 0), ("second", 0), ("slower", 300)] {
        fs::create_dir(scratch.path(folder)).unwrap();
        record_budget(&scratch, &format!("{folder}/run.spent"), extra_ms);
    }
    scratch.spent(&["diff", "first/run.spent", "second/run.spent", "--fail-above", "5"]).succeeded();
    scratch.spent(&["diff", "slower", "first", "--fail-above", "5"]).succeeded();
    scratch.spent(&["diff", "first", "slower", "--fail-above", "50"]).succeeded();

    let left_pipe = std::io::pipe().unwrap().1;
    let mut to_left_pipe = scratch.spent_command(&["diff", "first", "slower", "--fail-above", "5", "-o", "-"]);
    assert_eq!(run(to_left_pipe.stdout(left_pipe)).status, 3);

    let ran = scratch.spent(&["diff", "first", "slower", "--fail-above", "5", "--json"]);
    assert!(ran.status == 3 && ran.stderr.contains("parse's self time grew"), "{ran:?}");
    let diff = json(&ran);
    // The kernel's work does differ from run to run.
    let own = diff["functions"].as_array().unwrap().iter().filter(|function| function["kernel"] == false);
    let real = own.filter(|function| function["self"]["significant"] == true);
    assert_eq!(real.map(|function| &function["function"]).collect::<Vec<_>>(), ["parse"]);
    let [first, slower] = ["first", "slower"].map(|run| scratch.profile_of(run, &[]));
    for function in ["parse", "main"] {
        let growth = slower.weight(|row| row.has(function)) - first.weight(|row| row.has(function));
        assert_near(function, change_ms(&diff, function, "total"), growth / 1e6, 0.001);
    }
}

case!(a_run_that_failed_or_was_recorded_otherwise_gets_no_verdict, Host, Root, Tool("cc"));
fn a_run_that_failed_or_was_recorded_otherwise_gets_no_verdict() {
    let (scratch, program) = (Scratch::new(), c("viewed", &[]));
    scratch.spent(&["record", "-o", "whole.spent", "--", &program]).succeeded();
    scratch.spent(&["record", "-o", "user.spent", "--mode", "user", "--", &program]).succeeded();
    scratch.spent(&["record", "-o", "failed.spent", "--", "sh", "-c", "\"$0\" hostile; exit 7", &program]);
    for (after, reason) in [("failed.spent", "AFTER's command exited with 7"), ("user.spent", "differ in --mode")] {
        let ran = scratch.spent(&["diff", "whole.spent", after, "--fail-above", "1000", "--json"]);
        assert!(ran.status == 1 && ran.stderr.contains(reason) && json(&ran)["failed"] == true, "{ran:?}");
        assert!(scratch.spent(&["diff", "whole.spent", after]).succeeded().stdout.contains(reason));
    }
    scratch.spent(&["diff", "whole.spent", "user.spent", "--fail-above", "1000", "--mode", "user"]).succeeded();
}

case!(two_ranges_of_one_recording_are_compared_and_names_stay_text, Host, Root, Tool("cc"));
fn two_ranges_of_one_recording_are_compared_and_names_stay_text() {
    let scratch = Scratch::new();
    let late = scratch.record_once(&["--", &c("acts", &[])]).weight(|row| row.has("late"));
    let ranges = ["diff", "--before", "..300ms", "--after", "300ms.."];
    let diff = json(&scratch.spent(&[&ranges[..], &["--json"]].concat()));
    assert_near("late's growth", change_ms(&diff, "late", "total"), late / 1e6, 0.001);
    assert!(diff["notes"].to_string().contains("--normalize"), "{diff}");

    let text = run(scratch.spent_command(&ranges).env("CLICOLOR_FORCE", "1")).succeeded().stdout;
    assert!(text.contains("\\u{1b}[31m漢") && !text.contains("\x1b[31m漢"), "{text}");
    let page = scratch.spent(&[&ranges[..], &["-o", "-"]].concat()).succeeded().stdout;
    assert!(page.starts_with("<!doctype html>") && !page.contains("<img"));

    let empty = scratch.spent(&["diff", "--before", "..1s", "--after", "1h..", "--fail-above", "5"]);
    assert!(empty.status == 1 && empty.stderr.contains("AFTER is empty"), "{empty:?}");
}

case!(the_page_is_red_where_time_grew_and_blue_where_it_shrank, Host, Root, Tool("cc"), Check(browser));
fn the_page_is_red_where_time_grew_and_blue_where_it_shrank() {
    let scratch = Scratch::new();
    record_budget(&scratch, "fast.spent", 0);
    record_budget(&scratch, "slow.spent", 300);
    for (before, after, direction) in [("fast.spent", "slow.spent", "slower"), ("slow.spent", "fast.spent", "faster")] {
        scratch.spent(&["diff", before, after, "-o", "diff.html"]).succeeded();
        in_browser(&scratch, &["diff", "diff.html", direction]);
    }
}

/// Records edited.c as the command `name`.
fn record_edited(scratch: &Scratch, name: &str, flags: &[&str]) {
    fs::copy(c("edited", flags), scratch.path(name)).unwrap();
    scratch.spent(&["record", "-o", &format!("{name}.spent"), "--", &format!("./{name}")]).succeeded();
}

case!(a_renamed_function_is_compared_with_its_old_self, Host, Root, Tool("cc"));
fn a_renamed_function_is_compared_with_its_old_self() {
    let scratch = Scratch::new();
    record_edited(&scratch, "old", &[]);
    record_edited(&scratch, "new", &["-DLATER", "-DPARSE=read_input"]);
    let diff = json(&scratch.spent(&["diff", "old.spent", "new.spent", "--fail-above", "25", "--json"]).succeeded());
    let functions = diff["functions"].as_array().unwrap();
    let renamed =
        Vec::from_iter(functions.iter().filter(|it| !it["was"].is_null()).map(|it| [&it["was"], &it["function"]]));
    assert_eq!(renamed, [["parse", "read_input"]]);
}

case!(the_page_follows_moved_lines_and_a_renamed_program_as_the_table_does, Host, Root, Tool("cc"), Check(browser));
fn the_page_follows_moved_lines_and_a_renamed_program_as_the_table_does() {
    let scratch = Scratch::new();
    record_edited(&scratch, "app-v1", &[]);
    record_edited(&scratch, "renamed", &["-DLATER", "-DSPACED", "-DPARSE_MS=30"]);
    let ran = scratch.spent(&["diff", "app-v1.spent", "renamed.spent", "-o", "diff.html", "--json"]).succeeded();
    fs::write(scratch.path("diff.json"), ran.stdout).unwrap();
    in_browser(&scratch, &["edited", "diff.html"]);
}

case!(a_wrong_call_says_what_to_give, Host);
fn a_wrong_call_says_what_to_give() {
    for (arguments, remedy) in [
        (&["diff", "one.spent"][..], "name two recordings"),
        (&["diff", "a", "b", "--fail-above", "NaN"], "a number from 0 up"),
        (&["diff", "--before", "1s", "--after", "2s..3s"], "FROM..TO"),
        (&["annotate", "--source-map", "/build"], "OLD=NEW"),
    ] {
        let ran = Scratch::new().spent(arguments);
        assert!(ran.status == 2 && ran.stderr.contains(remedy), "{ran:?}");
    }
}
