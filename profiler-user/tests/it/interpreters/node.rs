use super::*;

const NAMES: Names = Names { runtime: "v8", functions: ["light", "total", "größe"], callers: ["choose", "outer"] };

const NODE: Need = Tool("node");

fn node() -> String {
    env::var("SPENT_TEST_NODE").unwrap_or("node".into())
}

fn record_kinds(scratch: &Scratch, flags: &[&str], kinds: &[&str]) -> Profile {
    let (node, script) = (node(), script("kinds.mjs"));
    record_lingering(scratch, &[], &[&[&*node], flags, &[&*script], kinds].concat())
}

fn assert_shares_with(flags: &[&str]) -> Profile {
    let (node, script) = (node(), script("shares.mjs"));
    assert_shares(&[&[&*node], flags, &[&*script]].concat(), &NAMES, false)
}

case!(functions_have_their_shares_and_lines, Host, Root, Alone, NODE);
fn functions_have_their_shares_and_lines() {
    let profile = assert_shares_with(&[]);
    let is_inlined = |row: &Row| interpreted(&row.stack).any(|frame| frame.inline && frame.is("größe"));
    profile.assert_share(0.5, |row| row.has("größe"), is_inlined);
}

case!(the_interpreter_and_the_baseline_compiler_give_the_same_functions_and_lines, Host, Root, Alone, NODE);
fn the_interpreter_and_the_baseline_compiler_give_the_same_functions_and_lines() {
    for (flag, kind) in [("--max-optimized-bytecode-size=0", "jit"), ("--jitless", "interpreted")] {
        let has_kind = |row: &Row| interpreted(&row.stack).next_back().is_some_and(|leaf| leaf.kind == kind);
        assert_shares_with(&[flag]).assert_share(NEARLY_ALL, |row| row.has("light"), has_kind);
    }
}

case!(a_function_shows_once_beside_nodes_own_perf_map, Host, Root, NODE);
fn a_function_shows_once_beside_nodes_own_perf_map() {
    let profile =
        record_kinds(&Scratch::new(), &["--perf-basic-prof", "--interpreted-frames-native-stack"], &["builtIns"]);
    fs::remove_file(format!("/tmp/perf-{}.map", profile.rows[0].pid)).unwrap();
    profile.assert_share(NEARLY_ALL, |row| row.has("spin"), |row| row.has("compare") && mentions(row, "compare") == 1);
}

case!(a_hot_function_is_named_under_the_built_in_that_calls_it, Both, EachArch, Root, NODE);
fn a_hot_function_is_named_under_the_built_in_that_calls_it() {
    let profile = record_kinds(&Scratch::new(), &[], &["builtIns"]);
    let is_in_order = |row: &Row| row.complete && row.passes(&["builtIns", "sort", "compare", "spin"]);
    profile.assert_share(0.95, |row| row.has("spin"), is_in_order);
    profile.assert_share(0.95, |row| row.has("RegExp"), |row| row.complete && row.passes(&["builtIns", "RegExp"]));
}

case!(javascript_and_an_add_on_call_each_other, Host, Root, NODE, Tool("cc"));
fn javascript_and_an_add_on_call_each_other() {
    let scratch = Scratch::new();
    fs::copy(c("addon", &["-shared", "-fPIC"]), scratch.path("addon.node")).unwrap();
    let profile = record_kinds(&scratch, &[], &["addon"]);
    for inner in [&["in_c"][..], &["calledBack", "spin"]] {
        let is_in_order = |row: &Row| row.complete && row.passes(&[&["addon", "through_c"], inner].concat());
        profile.assert_share(0.98, |row| row.has(inner[inner.len() - 1]), is_in_order);
    }
}

case!(a_worker_thread_has_its_functions, Host, Root, NODE);
fn a_worker_thread_has_its_functions() {
    let profile = record_kinds(&Scratch::new(), &[], &["worker"]);
    profile.assert_share(0.98, |row| row.has("spin"), |row| row.complete && row.tid != row.pid && row.has("inWorker"));
}

case!(a_stuck_thread_has_its_javascript_frames, Host, Root, NODE);
fn a_stuck_thread_has_its_javascript_frames() {
    let (profile, line) =
        (record_stuck(&[&node(), &script("kinds.mjs"), "stuck"]), line_of(&script("kinds.mjs"), "never returns"));
    let is_on_line = |row: &Row| row.stack.iter().any(|frame| frame.is("stuck") && frame.line == Some(line));
    profile.assert_share(
        1.0,
        |row| row.state == "blocked" && row.tid == row.pid,
        |row| row.complete && is_on_line(row),
    );
}

case!(a_collected_function_never_gives_its_name_to_another, Host, Root, NODE);
fn a_collected_function_never_gives_its_name_to_another() {
    let flags = ["--expose-gc", "--no-compilation-cache", "--stress-compaction"];
    assert_made_functions_keep_their_names(&record_kinds(&Scratch::new(), &flags, &["reuse"]), ["callEven", "callOdd"]);
}

case!(an_unknown_build_has_native_frames_and_says_so, Host, Root, NODE, Tool("unshare"));
fn an_unknown_build_has_native_frames_and_says_so() {
    let (node, script) = (node(), script("kinds.mjs"));
    let command = [&*node, &script, "builtIns"];
    let library = mapped_file(&start(&Scratch::new(), &command), "node");
    let mut bytes = fs::read(&library).unwrap();
    let name = memchr::memmem::find(&bytes, b"v8dbg_type_ScopeInfo__").unwrap();
    bytes[name + "v8dbg_type_".len()] = b'x';
    assert_has_native_frames_and_says_so(&command, (&library, bytes), "an unknown build of V8");
}
