//! What only arm64 has. The tests that both architectures share are marked `EachArch` where they stand.

use crate::support::*;
use crate::unwinding::{assert_chain, calls};

const SIGNED: &str = "-mbranch-protection=standard";

fn lacks_pointer_authentication() -> Option<String> {
    let has_it = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" paca");
    (!has_it).then(|| "this CPU does not sign return addresses".to_owned())
}

case!(signed_code_without_frame_pointers_has_its_shares, Arm64, Root, Tool("cc"), Check(lacks_pointer_authentication));
fn signed_code_without_frame_pointers_has_its_shares() {
    let profile = Scratch::new().record(&["--", &c("shares", &[SIGNED]), "40"]);
    assert_eq!(profile.info["event"], "cycles");
    let names = ["half", "fifth", "compare"];
    let total = profile.weight(|row| names.iter().any(|name| row.has(name)));
    let true_total: f64 = names.iter().map(|name| profile.figure(name)).sum();
    for name in names {
        // A call can gain or lose a sample at each end, and an emulated counter's interrupt may be late.
        assert_near(name, profile.weight(|row| row.has(name)) / total, profile.figure(name) / true_total, 0.03);
    }
    profile.assert_share(NEARLY_ALL, |_| true, |row| row.complete);
    profile.assert_share(NEARLY_ALL, |row| row.has("compare"), |row| row.passes(&["main", "sort", "compare"]));
    assert!(profile.count("unwound_in_kernel") > profile.count("unwound_in_user"), "{}", profile.info);
}

case!(a_leaf_with_no_frame_and_a_plt_stub_keep_their_caller, Arm64, Root, Tool("cc"));
fn a_leaf_with_no_frame_and_a_plt_stub_keep_their_caller() {
    for flags in [[SIGNED, "-fno-omit-frame-pointer"], ["-g0", "-fno-asynchronous-unwind-tables"]] {
        let program = c("frames", &[&flags[..], &["-fno-builtin", "-fno-unwind-tables"]].concat());
        let profile = Scratch::new().record(&["--", &program, "small", "small", "small"]);
        assert_chain(&profile, &["main", "enter", "small_calls", "leaf"]);
        assert_chain(&profile, &["main", "enter", "small_calls", "saver"]);
        assert_chain(&profile, &["main", "enter", "small_calls", "abs@plt"]);
        assert!(profile.rows.iter().flat_map(calls).all(|name| !name.starts_with('$')));
    }
}

case!(count_refuses_lines_before_it_runs_anything, Arm64, Root);
fn count_refuses_lines_before_it_runs_anything() {
    let scratch = Scratch::new();
    let ran = scratch.spent(&["count", "--lines", "-f", "main", "--", "touch", "ran"]);
    assert!(ran.status != 0 && ran.stderr.contains("--lines works only on x86-64"), "{}", ran.stderr);
    assert!(!scratch.path("ran").exists() && !scratch.path("profile.spent").exists());
}

case!(debians_python_is_complete, Arm64, Root, Installed("/usr/bin/python3", "python3"));
fn debians_python_is_complete() {
    let script = "import json\nfor _ in range(3000): json.loads(json.dumps({str(i): [i, 1.5] for i in range(50)}))";
    let profile = Scratch::new().record(&["-F", "199", "--", "/usr/bin/python3", "-c", script]);
    profile.assert_share(NEARLY_ALL, |_| true, |row| row.complete);
    profile.assert_share(NEARLY_ALL, |row| row.has("_PyEval_EvalFrameDefault"), |row| row.has("Py_BytesMain"));
}
