use std::fs;

use super::*;

/// The functions with the most own time, with their own and total nanoseconds.
fn top_functions(report: &Value) -> Vec<(&str, u64, u64)> {
    let named = |name: &'static str| rows(report).iter().filter(move |row| row["function"] == name);
    let top = rows(report).iter().take(1).chain(["main", "heavy", "nested"].into_iter().flat_map(named));
    top.map(|row| (row["function"].as_str().unwrap(), row["self"].as_u64().unwrap(), row["total"].as_u64().unwrap()))
        .collect()
}

fn go(scratch: &Scratch, arguments: &[&str]) -> Ran {
    run(scratch.command("go").args(arguments).env("PPROF_TMPDIR", scratch.path(""))).succeeded()
}

pub(super) fn pprof(scratch: &Scratch, flags: &[&str]) -> String {
    go(scratch, &[&["tool", "pprof", "-unit=ns", "-nodefraction=0"], flags, &["out.pb.gz"]].concat()).stdout
}

case!(the_pprof_export_has_start_lines_and_guides_gos_compiler, Host, Root, Tool("go"));
fn the_pprof_export_has_start_lines_and_guides_gos_compiler() {
    let scratch = Scratch::new();
    fs::copy(workload_source("guided.go"), scratch.path("guided.go")).unwrap();
    let inlines = |flags: &[&str]| {
        let compile = ["tool", "compile", "-p", "main", "-m", "-o", "guided.o"];
        go(&scratch, &[&compile, flags, &["guided.go"]].concat()).stdout.contains("inlining call to mix")
    };
    go(&scratch, &["build", "guided.go"]);
    scratch.spent(&["record", "--", "./guided"]).succeeded();
    printed(&scratch, &["export", "--format", "pprof", "-o", "out.pb.gz"]);
    let source = fs::read_to_string(workload_source("guided.go")).unwrap();
    let start_line = 1 + line_with(&source, &["func mix"]);
    line_with(&pprof(&scratch, &["-raw"]), &["main.mix", &format!(" s={start_line}")]);

    // Debian 12's Go predates it. `go build -pgo` passes the same flag, but rebuilds the standard library too.
    if go(&scratch, &["help", "build"]).stdout.contains("-pgo") {
        assert!(!inlines(&[]) && inlines(&["-pgoprofile=out.pb.gz"]));
    }
}

case!(an_export_of_a_damaged_recording_says_so_and_diff_does_not_judge_it, Host, Root, Tool("cc"));
fn an_export_of_a_damaged_recording_says_so_and_diff_does_not_judge_it() {
    let (scratch, _) = recorded(&[], &[]);
    let mut bytes = fs::read(scratch.path("profile.spent")).unwrap();
    let events = chunk_starts(&bytes).into_iter().find(|&at| word_at(&bytes, at + 4) == EVENTS).unwrap();
    bytes[events + CHUNK_PREFIX] ^= 1;
    fs::write(scratch.path("damaged.spent"), bytes).unwrap();
    let ran = scratch.spent(&["export", "--format", "callgrind", "damaged.spent"]).succeeded();
    line_with(&ran.stderr, &["damaged.spent", "is damaged"]);
    line_with(&ran.stdout, &["desc: Warning:", "is damaged"]);
    assert_eq!(scratch.spent(&["diff", "profile.spent", "damaged.spent", "--fail-above", "5"]).status, 1);
}

case!(pprof_reads_the_same_totals_lines_and_labels, Host, Root, Tool("cc"), Tool("go"));
fn pprof_reads_the_same_totals_lines_and_labels() {
    let (scratch, _) = recorded(&[], &[]);
    printed(&scratch, &["export", "--format", "pprof", "-o", "out.pb.gz"]);
    let (ours, theirs) = (report(&scratch, &["--by", "function"]), pprof(&scratch, &["-top"]));
    line_with(&theirs, &[&format!("of {}ns total", ours["total"])]);
    assert_eq!(line_with(&theirs, &["spin (inline)"]), line_with(&theirs, &["flat%"]) + 1);
    for (function, own, total) in top_functions(&ours) {
        let mut lines = theirs.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let words = lines.find(|words| words.get(5) == Some(&function)).unwrap();
        assert_eq!([words[0], words[3]].map(|ns| ns.trim_end_matches("ns").parse()), [Ok(own), Ok(total)], "{theirs}");
    }
    line_with(&pprof(&scratch, &["-top", "-lines"]), &["heavy", "viewed.c:"]);
    let tags = pprof(&scratch, &["-tags"]);
    assert!(line_with(&tags, &["comm:"]) < line_with(&tags, &["viewed"]));
}

case!(callgrind_annotate_reads_the_same_totals, Host, Root, Tool("cc"), Tool("callgrind_annotate"));
fn callgrind_annotate_reads_the_same_totals() {
    let (scratch, _) = recorded(&[], &[]);
    printed(&scratch, &["export", "--format", "callgrind", "-o", "out"]);
    let ours = report(&scratch, &["--by", "function"]);
    let annotate = |flag: &str| {
        let ran =
            run(scratch.command("callgrind_annotate").args([flag, "--auto=no", "--threshold=100", "out"])).succeeded();
        assert_eq!(ran.stderr, "");
        ran.stdout.replace(',', "")
    };
    let (own_costs, total_costs) = (annotate("--inclusive=no"), annotate("--inclusive=yes"));
    line_with(&own_costs, &[&format!("{} ", ours["total"]), "PROGRAM TOTALS"]);
    for (function, own, total) in top_functions(&ours) {
        line_with(&total_costs, &[&format!("{total} "), &format!(":{function}")]);
        if own > 0 {
            line_with(&own_costs, &[&format!("{own} "), &format!(":{function}")]);
        }
    }
}

case!(the_firefox_export_has_each_thread_s_time_and_waits, Host, Root, Tool("cc"));
fn the_firefox_export_has_each_thread_s_time_and_waits() {
    let (scratch, profile) = recorded(&["--off-cpu"], &["waits"]);
    printed(&scratch, &["export", "--format", "firefox", "--state", "all", "-o", "out.json"]);
    let export: Value = serde_json::from_slice(&fs::read(scratch.path("out.json")).unwrap()).unwrap();
    let interval_ns = export["meta"]["interval"].as_f64().unwrap() * 1e6;
    let threads = export["threads"].as_array().unwrap();
    let list = |value: &Value| value.as_array().unwrap().clone();
    for (name, function) in [("reader", "read_table"), ("idler", "await_job")] {
        let thread = threads.iter().find(|thread| thread["name"] == name).unwrap();
        let weight: f64 = list(&thread["samples"]["weight"]).iter().map(|weight| weight.as_f64().unwrap()).sum();
        // The track also has the time before the thread named itself.
        let tid = profile.rows.iter().find(|row| row.comm == name).unwrap().tid;
        let recorded: u64 = profile.rows.iter().filter(|row| row.tid == tid).filter_map(|row| row.ns).sum();
        // Each of the three states is rounded by at most half an interval.
        assert_near(name, weight * interval_ns, recorded as f64, 2.0 * interval_ns);

        let text = |index: &Value| &thread["stringArray"][index.as_u64().unwrap() as usize];
        assert!(list(&thread["funcTable"]["name"]).iter().any(|index| text(index) == function));
        assert!(list(&thread["markers"]["data"]).iter().any(|wait| text(&wait["syscall"]) == "futex"));
    }
}
