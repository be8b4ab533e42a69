//! Two static functions called `step`, in two files of one program.

use std::fs;

use super::exports::pprof;
use super::*;

const LABELS: [&str; 2] = ["step (left.c)", "step (right.c)"];

/// Builds the program in a folder of its own, and records it to FOLDER.spent.
fn record_build(scratch: &Scratch, folder: &str, milliseconds: [u32; 2]) {
    fs::create_dir(scratch.path(folder)).unwrap();
    let source = fs::read_to_string(workload_source("namesakes.c")).unwrap();
    for (part, burn) in ["left", "right"].into_iter().zip(milliseconds) {
        let text = format!("#define PART {part}\n#define BURN_MS {burn}\n{source}");
        fs::write(scratch.path(&format!("{folder}/{part}.c")), text).unwrap();
    }
    fs::write(scratch.path(&format!("{folder}/main.c")), source).unwrap();
    let mut compiler = scratch.command("cc");
    compiler.current_dir(scratch.path(folder)).args(["-O2", "-g", "left.c", "right.c", "main.c", "-o", folder]);
    run(compiler.arg("-I").arg(workload_source(""))).succeeded();
    scratch.spent(&["record", "-o", &format!("{folder}.spent"), "--", &format!("{folder}/{folder}")]).succeeded();
}

fn recorded_build() -> Scratch {
    let scratch = Scratch::new();
    record_build(&scratch, "profile", [150, 50]);
    scratch
}

case!(two_statics_of_one_name_are_apart_in_every_view, Host, Root, Tool("cc"));
fn two_statics_of_one_name_are_apart_in_every_view() {
    let scratch = recorded_build();
    let functions = report(&scratch, &["--by", "function", "--no-kernel"]);
    let [left, right] = LABELS.map(|label| figure_of(&functions, ("label", label), "total"));
    assert_near("left's share", left / (left + right), 0.75, sampling_error(0.75, 200.0));
    let views: [&[&str]; 5] = [
        &["report"],
        &["report", "--tree"],
        &["annotate"],
        &["export", "--format", "folded"],
        &["export", "--format", "firefox"],
    ];
    printed(&scratch, &["flame", "-o", "flame.svg"]);
    let picture = fs::read_to_string(scratch.path("flame.svg")).unwrap();
    for text in views.map(|arguments| printed(&scratch, arguments)).into_iter().chain([picture]) {
        assert!(LABELS.iter().all(|label| text.contains(label)), "{text}");
    }
    let callers = printed(&scratch, &["report", "--callers", LABELS[1]]);
    assert!(callers.contains("right") && !callers.contains("left"), "{callers}");
}

case!(diff_matches_each_static_with_its_own_rebuild, Host, Root, Tool("cc"));
fn diff_matches_each_static_with_its_own_rebuild() {
    let scratch = Scratch::new();
    record_build(&scratch, "old", [250, 50]);
    record_build(&scratch, "new", [50, 250]);
    let ran = scratch.spent(&["diff", "old.spent", "new.spent", "--json"]).succeeded();
    let diff: Value = serde_json::from_str(&ran.stdout).unwrap();
    let steps = diff["functions"].as_array().unwrap().iter().filter(|function| function["function"] == "step");
    let mut steps = Vec::from_iter(steps.map(|step| {
        let [before, after] = ["before", "after"].map(|side| step["self"][side].as_u64().unwrap());
        (step["label"].as_str().unwrap(), before.min(after) > 0, after > before)
    }));
    steps.sort();
    assert_eq!(steps, [(LABELS[0], true, false), (LABELS[1], true, true)]);
}

case!(pprof_lists_two_statics_apart, Host, Root, Tool("cc"), Tool("go"));
fn pprof_lists_two_statics_apart() {
    let scratch = recorded_build();
    printed(&scratch, &["export", "--format", "pprof", "-o", "out.pb.gz"]);
    let top = pprof(&scratch, &["-top"]);
    assert!(line_with(&top, &[LABELS[0]]) < line_with(&top, &[LABELS[1]]));
}

case!(callgrind_annotate_lists_each_function_once_in_its_folder, Host, Root, Tool("cc"), Tool("callgrind_annotate"));
fn callgrind_annotate_lists_each_function_once_in_its_folder() {
    let scratch = recorded_build();
    printed(&scratch, &["export", "--format", "callgrind", "-o", "out"]);
    let flags = ["--inclusive=yes", "--auto=no", "--threshold=100", "out"];
    let table = run(scratch.command("callgrind_annotate").args(flags)).succeeded().stdout;
    for function in ["main.c:main", "left.c:left", "left.c:step", "right.c:step"] {
        assert_eq!(table.matches(function).count(), 1, "{function} in\n{table}");
    }
    let source = run(scratch.command("callgrind_annotate").args(["--auto=yes", "out"])).succeeded().stdout;
    line_with(&source, &["%", "i < 300000"]);
}
