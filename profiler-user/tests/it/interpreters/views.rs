//! How an interpreter's frames are shown.

use super::python::{DEBIANS, PYTHON};
use super::*;

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

case!(screens_keep_the_programs_frames_and_exports_keep_all, Host, Root, PYTHON);
fn screens_keep_the_programs_frames_and_exports_keep_all() {
    let (scratch, source) = (Scratch::new(), script("shares.py"));
    let all = record_script(&scratch, &[], &[DEBIANS, &source]);
    let [app, native] = ["app", "native"].map(|frames| scratch.profile(&["--frames", frames]));
    assert_eq!([&app, &native].map(|profile| profile.weight(|_| true)), [all.weight(|_| true); 2]);
    all.assert_share(NEARLY_ALL, |row| row.has("light"), |row| row.passes(&[EVALUATOR, "<module>", "light"]));
    app.assert_share(1.0, |row| row.has("light"), |row| !row.has(EVALUATOR) && row.has("__libc_start_main"));
    native.assert_share(1.0, |_| true, |row| interpreted(&row.stack).next().is_none());

    let output = |arguments: &[&str]| scratch.spent(arguments).succeeded().stdout;
    let report = output(&["report"]);
    let first_row = report.lines().skip_while(|line| !line.contains("FUNCTION")).nth(1).unwrap();
    let hottest_line = format!("shares.py:{}", line_of(&source, "total"));
    assert!(first_row.contains("Cart.total") && first_row.contains(&hottest_line), "{report}");
    assert!(report.contains("--frames all") && !report.contains(EVALUATOR), "{report}");
    assert!(output(&["annotate"]).contains("while count: count -= 1  # total"));
    for arguments in
        [&["report", "--tree", "--json"][..], &["export", "--format", "folded"], &["export", "--format", "callgrind"]]
    {
        assert!([EVALUATOR, "Cart.total"].iter().all(|name| output(arguments).contains(name)), "{arguments:?}");
    }
}

case!(a_recording_with_no_runtimes_compares_by_its_native_frames, Host, Root, PYTHON);
fn a_recording_with_no_runtimes_compares_by_its_native_frames() {
    let (scratch, command) = (Scratch::new(), [DEBIANS, &script("kinds.py"), "in_child"]);
    let without = record_script(&scratch, &["--no-runtimes"], &command);
    without.assert_share(1.0, |_| true, |row| interpreted(&row.stack).next().is_none());
    fs::rename(scratch.path("profile.spent"), scratch.path("before.spent")).unwrap();
    record_script(&scratch, &[], &command);
    let advises = |flags: &[&str]| {
        let ran = scratch.spent(&[&["diff", "before.spent", "profile.spent"], flags].concat());
        (ran.stdout + &ran.stderr).contains("a runtime's frames")
    };
    assert_eq!([advises(&[]), advises(&["--frames", "native"])], [true, false]);
}
