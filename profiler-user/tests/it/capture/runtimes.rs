//! Stacks and names of Go, musl, Rust, C++ and JIT runtimes.

use std::process::Command;

use super::frames::{assert_chain, assert_complete, assert_handler_leads_to_interrupted_code, calls, has_chain};
use crate::support::*;

const STRIPPED: &str = "-ldflags=-s -w";
const NODE_FLAGS: &str = "--perf-basic-prof --interpreted-frames-native-stack";
const JAVA_FLAGS: &str = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";

fn source(name: &str) -> String {
    workload_source(name).into_os_string().into_string().unwrap()
}

fn shell(scratch: &Scratch, script: &str) {
    run(scratch.command("sh").args(["-ec", script])).succeeded();
}

/// Removes the perf maps that the runtimes leave in /tmp.
fn record_shell(scratch: &Scratch, script: &str) -> Profile {
    record_shell_with(scratch, &[], script)
}

fn record_without_runtimes(scratch: &Scratch, script: &str) -> Profile {
    record_shell_with(scratch, &["--no-runtimes"], script)
}

fn record_shell_with(scratch: &Scratch, flags: &[&str], script: &str) -> Profile {
    let profile = scratch.record(&[flags, &["--", "sh", "-ec", script]].concat());
    for row in &profile.rows {
        let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", row.pid));
    }
    profile
}

/// Whether the stack is complete, and has names with these parts in this order.
fn passes_like(row: &Row, parts: &[&str]) -> bool {
    let mut names = row.stack.iter().filter_map(|frame| frame.function.as_deref());
    row.complete && parts.iter().all(|part| names.any(|name| name.contains(part)))
}

fn has_like(row: &Row, part: &str) -> bool {
    row.stack.iter().any(|frame| frame.function.as_ref().is_some_and(|name| name.contains(part)))
}

case!(musl_is_complete_without_its_cfi, Host, EachArch, Root, Tool("musl-gcc"), Tool("strip"));
fn musl_is_complete_without_its_cfi() {
    let scratch = Scratch::new();
    let program = compile("musl-gcc", "frames.c", &["-O2", "-fno-builtin", "-static"]);
    let profile = scratch.record(&["--", &program, "libc", "clock", "thread", "signal"]);
    assert_complete(&profile, NEARLY_ALL);
    assert_handler_leads_to_interrupted_code(&profile, NEARLY_ALL);
    profile.assert_share(
        NEARLY_ALL,
        |row| row.has("fmt_fp"),
        |row| has_chain(row, &["uses_libc", "snprintf", "vsnprintf"]),
    );
    profile.assert_share(NEARLY_ALL, |row| row.has("thread_main"), |row| calls(row).starts_with(&["__clone", "start"]));

    shell(&scratch, &format!("strip -o stripped {program}"));
    let dynamic = compile("musl-gcc", "frames.c", &["-O2", "-fno-builtin"]);
    for program in ["./stripped", &dynamic] {
        // The loader's first instructions have no caller to show, and their share depends on the speed of the disk.
        let profile = scratch.record(&["--paused", "--", program, "resume", "libc", "thread", "signal"]);
        assert_complete(&profile, NEARLY_ALL);
    }
}

fn build_go(scratch: &Scratch, flags: &[&str], files: &[&str]) {
    std::fs::copy(go(files, flags), scratch.path("goroutines")).unwrap();
}

/// Go switches stacks all the time, and a copy holds only one. So its stacks are whole once the kernel walks them.
fn record_go(scratch: &Scratch, kinds: &[&str]) -> Profile {
    let workload = Running::start(scratch.command("./goroutines").arg("forever").args(kinds));
    // Each of up to five kinds of work needs samples of its own.
    scratch.record_steady_samples(&workload, &[], 0.97, 500).steady
}

case!(go_is_complete_stripped_or_not, Host, EachArch, Root, Tool("go"));
fn go_is_complete_stripped_or_not() {
    for flags in [&[][..], &[STRIPPED]] {
        let scratch = Scratch::new();
        build_go(&scratch, flags, &["goroutines.go"]);
        let profile = record_go(&scratch, &["compute", "clock", "allocate", "schedule", "signal"]);
        assert_complete(&profile, 0.97);
        assert_chain(
            &profile,
            &["runtime.goexit", "runtime.main", "main.main", "main.repeat", "main.computes", "main.leaf"],
        );
        // These run on the thread's own stack, and on the signal stack.
        let in_vdso = |row: &Row| row.user_leaf().is_some_and(|leaf| leaf.module.as_deref() == Some("[vdso]"));
        // Go 1.19 does not find the vDSO of arm64's newer kernels, and makes a system call from that stack instead.
        let in_kernel = |row: &Row| row.stack.last().is_some_and(|leaf| leaf.kind == "kernel");
        profile.assert_share(
            0.9,
            |row| (in_vdso(row) || in_kernel(row)) && row.has("time.now"),
            |row| row.passes(&["main.repeat", "main.readsClock"]),
        );
        profile.assert_share(0.9, |row| row.has("runtime.systemstack"), |row| row.complete);
        // The runtime also sends signals by the clock, to preempt any other code.
        profile.assert_share(0.9, |row| row.has("runtime.sigtramp"), |row| row.complete);
        assert!(profile.weight(|row| row.passes(&["main.repeat", "main.signals", "runtime.sigtramp"])) > 0.0);
    }
}

case!(stripped_go_is_followed_into_c_and_back, Host, EachArch, Root, Tool("go"), Tool("cc"));
fn stripped_go_is_followed_into_c_and_back() {
    let scratch = Scratch::new();
    build_go(&scratch, &[STRIPPED], &["goroutines.go", "goroutines_cgo.go"]);
    let profile = record_go(&scratch, &["c"]);
    assert_complete(&profile, 0.9);
    let into_c = ["runtime.goexit", "main.repeat", "main.callsC", "runtime.asmcgocall"];
    profile.assert_share(0.9, |row| row.has("runtime.asmcgocall"), |row| row.passes(&into_c));
    let back = [&into_c[..], &["crosscall2", "runtime.cgocallback", "main.leaf"]].concat();
    profile.assert_share(0.9, |row| row.has("main.leaf"), |row| row.passes(&back));
}

const GO_1_19: &str = "/usr/lib/go-1.19/bin/go";
case!(
    a_go_runtime_that_switches_stacks_with_no_frame_loses_no_caller,
    Host,
    Root,
    Tool("cc"),
    Installed(GO_1_19, "golang-1.19-go")
);
fn a_go_runtime_that_switches_stacks_with_no_frame_loses_no_caller() {
    let scratch = Scratch::new();
    let sources = ["goroutines.go", "goroutines_cgo.go"].map(source);
    run(scratch.command(GO_1_19).env_remove("GOROOT").args(["build", "-o", "goroutines"]).args(sources)).succeeded();
    let profile = record_go(&scratch, &["allocate", "c"]);
    let is_whole_from = |row: &Row, function| row.complete && row.passes(&["runtime.goexit", function]);
    let in_c = |row: &Row| is_whole_from(row, "runtime.asmcgocall");
    profile.assert_share(1.0, in_c, |row| has_chain(row, &["runtime.cgocall", "runtime.asmcgocall"]));
    // Each closure that runs there is named after the function that made the switch.
    let closure = |row: &Row| {
        let calls = calls(row);
        let around = calls.windows(3).find(|around| around[1] == "runtime.systemstack")?;
        around[2].strip_suffix(".func1").map(str::to_owned)
    };
    profile.assert_share(1.0, |row| row.complete && closure(row).is_some(), |row| row.has(&closure(row).unwrap()));
}

case!(rust_is_complete_and_demangled, Host, Root, Tool("rustc"), Tool("cc"));
fn rust_is_complete_and_demangled() {
    let profile = Scratch::new().record(&["--", &compile("rustc", "sorter.rs", &["-O"])]);
    assert_complete(&profile, NEARLY_ALL);
    profile.assert_share(
        0.9,
        |_| true,
        |row| passes_like(row, &["thread_start", "<sorter::Sorter<T> as sorter::Task>::run"]),
    );
}

case!(cpp_is_complete_and_demangled_while_it_throws, Host, Root, Tool("c++"));
fn cpp_is_complete_and_demangled_while_it_throws() {
    let profile = Scratch::new().record(&["--", &compile("c++", "sorter.cpp", &["-O2"])]);
    // A throw ends by overwriting its own return address, so its last moments have no true caller.
    let is_landing = |row: &Row| row.has("_Unwind_RaiseException") && !row.has("__cxa_throw");
    profile.assert_share(0.98, |row| !is_landing(row), |row| row.complete);
    profile.assert_share(1.0, |row| row.complete && row.has("_Unwind_RaiseException"), |row| row.has("main"));
    let is_throwing = |row: &Row| row.has("_Unwind_RaiseException") && row.has("__cxa_throw");
    profile.assert_share(0.98, is_throwing, |row| passes_like(row, &["main", "shop::Sorter<std::", "__cxa_throw"]));
}

case!(with_no_runtimes_node_is_named_by_perf_map_or_jitdump, Host, Root, Tool("node"));
fn with_no_runtimes_node_is_named_by_perf_map_or_jitdump() {
    for flags in [NODE_FLAGS, "--perf-prof --interpreted-frames-native-stack"] {
        let profile = record_without_runtimes(&Scratch::new(), &format!("node {flags} {} 700", source("jitted.js")));
        assert_complete(&profile, 0.98);
        profile.assert_share(
            0.98,
            |row| has_like(row, "JsonParse") && has_like(row, "outer"),
            |row| passes_like(row, &["node::Start", "outer", "JsonParse"]),
        );
    }
}

case!(with_no_runtimes_java_is_named_by_perf_map, Host, Root, Tool("java"), Tool("javac"));
fn with_no_runtimes_java_is_named_by_perf_map() {
    let scratch = Scratch::new();
    shell(&scratch, &format!("javac -d . {}", source("Jitted.java")));
    let profile = record_without_runtimes(&scratch, &format!("java {JAVA_FLAGS} Jitted 700"));
    assert_complete(&profile, 0.98);
    profile.assert_share(
        0.98,
        |row| has_like(row, "Jitted.inner"),
        |row| passes_like(row, &["JavaCalls::call_helper", "Jitted.inner"]),
    );
}

fn assert_brief_is_called_by_middle(profile: &Profile) {
    let is = |frame: &Frame, part| frame.function.as_ref().is_some_and(|name| name.contains(part));
    let in_brief = |row: &Row| row.stack.last().is_some_and(|leaf| is(leaf, "brief"));
    profile.assert_share(0.2, |row| has_like(row, "middle"), in_brief);
    profile.assert_share(0.97, in_brief, |row| {
        row.complete && matches!(&row.stack[..], [.., outer, caller, _] if is(caller, "middle") && !is(outer, "middle"))
    });
}

case!(a_short_javascript_function_keeps_its_caller, Host, Root, Tool("node"));
fn a_short_javascript_function_keeps_its_caller() {
    let script = format!("node {NODE_FLAGS} --no-turbo-inlining {} 1000", source("short_calls.js"));
    assert_brief_is_called_by_middle(&record_without_runtimes(&Scratch::new(), &script));
    let script = format!("node --max-inlined-bytecode-size=0 {} 700", source("short_calls.js"));
    assert_brief_is_called_by_middle(&record_shell(&Scratch::new(), &script));
}

case!(a_short_java_method_keeps_its_caller, Host, Root, Tool("java"), Tool("javac"));
fn a_short_java_method_keeps_its_caller() {
    let scratch = Scratch::new();
    shell(&scratch, &format!("javac -d . {}", source("ShortCalls.java")));
    // With one compiler, no method is compiled again, so the map at the exit names them all.
    let script = format!("java {JAVA_FLAGS} -XX:-Inline -XX:-TieredCompilation ShortCalls 1500");
    assert_brief_is_called_by_middle(&record_without_runtimes(&scratch, &script));
    for flag in ["-XX:-TieredCompilation", "-XX:TieredStopAtLevel=1"] {
        assert_brief_is_called_by_middle(&record_shell(&scratch, &format!("java -XX:-Inline {flag} ShortCalls 700")));
    }
}

case!(java_without_frame_pointers_skips_no_caller, Host, Root, Tool("java"), Tool("javac"));
fn java_without_frame_pointers_skips_no_caller() {
    let scratch = Scratch::new();
    shell(&scratch, &format!("javac -d . {}", source("ShortCalls.java")));
    let flags = JAVA_FLAGS.replace("+PreserveFramePointer", "-PreserveFramePointer");
    let profile =
        record_without_runtimes(&scratch, &format!("java {flags} -XX:-Inline -XX:-TieredCompilation ShortCalls 1000"));
    let is_right =
        |row: &Row| matches!(calls(row)[..], [.., caller, _] if caller.contains("middle") || caller == "Interpreter");
    let in_brief = |row: &Row| calls(row).last().is_some_and(|leaf| leaf.contains("brief"));
    profile.assert_share(1.0, in_brief, |row| !row.complete || is_right(row));
}

case!(a_runtime_without_its_flag_is_told_which_it_needs, Host, Root, Tool("node"));
fn a_runtime_without_its_flag_is_told_which_it_needs() {
    let scratch = Scratch::new();
    assert_complete(&scratch.record(&["--no-runtimes", "--", "node", &source("jitted.js"), "400"]), 0.98);
    let report = scratch.spent(&["report"]).succeeded().stdout;
    assert!(report.contains("--perf-basic-prof"), "{report}");
}

fn python_with_trampolines() -> Option<&'static str> {
    const CHECK: &str = "import sysconfig; assert sysconfig.get_config_var('PY_HAVE_PERF_TRAMPOLINE')";
    let works = |name: &&str| Command::new(name).args(["-c", CHECK]).output().is_ok_and(|ran| ran.status.success());
    ["python3.12", "python3.13", "python3"].into_iter().find(works)
}

const PYTHON_3_12: fn() -> Option<String> =
    || python_with_trampolines().is_none().then(|| "Python 3.12 or later is not installed".to_owned());

case!(with_no_runtimes_pythons_own_perf_map_names_its_functions, Host, Root, Check(PYTHON_3_12));
fn with_no_runtimes_pythons_own_perf_map_names_its_functions() {
    let script = format!("{} -X perf {} 400", python_with_trampolines().unwrap(), source("interpreted.py"));
    let profile = record_without_runtimes(&Scratch::new(), &script);
    assert_complete(&profile, 0.98);
    let chain = ["Py_BytesMain", "py::outer", "_PyEval_EvalFrameDefault", "py::inner"];
    profile.assert_share(0.98, |row| has_like(row, "py::inner"), |row| passes_like(row, &chain));
}

case!(
    every_program_of_a_mixed_load_is_complete,
    Host,
    Root,
    Tool("c++"),
    Tool("redis-server"),
    Tool("redis-benchmark"),
    Tool("sqlite3"),
    Tool("node"),
    Tool("java"),
    Tool("javac"),
    Tool("python3"),
    Tool("go"),
    Tool("openssl"),
);
fn every_program_of_a_mixed_load_is_complete() {
    let scratch = Scratch::new();
    build_go(&scratch, &[STRIPPED], &["goroutines.go"]);
    shell(&scratch, &format!("javac -d . {}", source("Jitted.java")));
    let redis = "redis-server --port 0 --unixsocket socket --save '' & until [ -S socket ]; do sleep 0.1; done
        redis-benchmark -s socket -n 30000 -t set,lpush -q; kill $!";
    let query =
        "with recursive n(i) as (select 1 union all select i + 1 from n limit 600000) select max(hex(i)) from n";
    let jobs = [
        format!("c++ -O2 -c {} -o one.o", source("sorter.cpp")),
        format!("c++ -O0 -c {} -o two.o", source("sorter.cpp")),
        redis.to_owned(),
        format!("sqlite3 :memory: '{query}'"),
        format!("{} -X perf {} 500", python_with_trampolines().unwrap_or("python3"), source("interpreted.py")),
        format!("node {} 700", source("jitted.js")),
        "java Jitted 500".to_owned(),
        "./goroutines 300ms compute allocate schedule".to_owned(),
        "openssl speed -seconds 2 -bytes 1024 sha256 rsa2048".to_owned(),
    ];
    let profile = record_shell(&scratch, &(jobs.map(|job| format!("({job}) >/dev/null &\n")).concat() + "wait"));
    assert_complete(&profile, 0.995);
    for program in ["cc1plus", "redis-server", "sqlite3", "python", "node", "java", "goroutines", "openssl"] {
        let pids = Vec::from_iter(profile.rows.iter().filter(|row| row.comm.starts_with(program)).map(|row| row.pid));
        profile.assert_share(NEARLY_ALL, |row| pids.contains(&row.pid), |row| row.complete);
    }
}
