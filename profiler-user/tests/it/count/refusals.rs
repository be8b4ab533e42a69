//! What cannot be counted. Before COMMAND has done anything it is refused, and later it spoils only itself.

use std::fs;

use super::{Counts, count};
use crate::support::*;

/// Returns what COMMAND printed.
#[track_caller]
fn assert_refused(arguments: &[&str], reason: &str) -> String {
    let scratch = Scratch::new();
    count(&scratch, &["-f", "work", "--", &c("counted", &[]), "times", "1"]);
    let older = fs::read(scratch.path("profile.spent")).unwrap();
    let ran = scratch.spent(&[&["count"], arguments].concat());
    assert!(ran.status == 125 && ran.stderr.contains(reason), "{arguments:?}: {ran:?}");
    assert!(fs::read(scratch.path("profile.spent")).unwrap() == older && !scratch.path("profile.spent.old").exists());
    ran.stdout
}

case!(what_cannot_be_counted_is_refused_with_the_reason, Host, Root, Uprobes, Tool("cc"));
fn what_cannot_be_counted_is_refused_with_the_reason() {
    let program = c("callers", &[]);
    assert_refused(&["-f", "wor", "-m", "callers", "--", &program], "similar names: work");
    assert_refused(&["-f", "only_inlined", "--", &program], "only inlined copies");
    assert_refused(&["-f", "strlen", "-m", "libc.*", "--", &program], "several versions");
    assert_refused(&["-f", "work", "--", "./absent"], "cannot run");
}

case!(an_early_refusal_runs_nothing, Host, X86, Root, Uprobes, Tool("cc"));
fn an_early_refusal_runs_nothing() {
    let arguments = ["-f", "*", "-m", "libc.*", "--lines", "--", &c("counted", &[]), "times", "1"];
    assert_eq!(assert_refused(&arguments, "past the limit"), "");
}

case!(
    a_32_bit_program_is_refused,
    Host,
    X86,
    Root,
    Uprobes,
    Tool("cc"),
    Installed("/usr/lib32/libc.so", "gcc-multilib")
);
fn a_32_bit_program_is_refused() {
    assert_eq!(assert_refused(&["-f", "work", "--", &c("counted", &["-m32"]), "times", "1"], "32-bit"), "");
}

case!(a_program_under_valgrind_runs_uncounted, Host, Root, Uprobes, Tool("cc"), Tool("valgrind"));
fn a_program_under_valgrind_runs_uncounted() {
    let arguments = ["-f", "work", "--", "valgrind", "--tool=none", &c("counted", &[]), "times", "1"];
    assert_eq!(assert_refused(&arguments, "runs under"), "done\n");
}

case!(counting_stops_before_valgrind_meets_a_probe, Host, Root, Uprobes, Tool("cc"), Tool("valgrind"));
fn counting_stops_before_valgrind_meets_a_probe() {
    let (scratch, script) = (Scratch::new(), "./app times 5; valgrind --tool=none ./app times 7");
    fs::copy(c("counted", &[]), scratch.path("app")).unwrap();
    let ran = scratch.spent(&["count", "-f", "work", "--", "sh", "-c", script]);
    assert_eq!((ran.status, &*ran.stdout), (125, "done\ndone\n"), "{ran:?}");
    let counts = Counts::read(&scratch, &[]);
    assert!(counts.calls("work") == Some(5) && counts.warns_of("stopped early"), "{counts:?}");
}

case!(a_later_file_past_the_probe_limit_is_skipped_with_a_warning, Host, X86, Root, Uprobes, Tool("cc"));
fn a_later_file_past_the_probe_limit_is_skipped_with_a_warning() {
    let arguments = ["-f", "*", "-m", "counted", "-m", "libc.*", "--lines", "--", &c("counted", &[]), "times", "9"];
    let (counts, ran) = count(&Scratch::new(), &arguments);
    assert_eq!((counts.calls("work"), &*ran.stdout), (Some(9), "done\n"));
    assert!(counts.warns_of("libc.so.6 is not counted") && counts.warns_of("past the limit"), "{:?}", counts.warnings);
}
