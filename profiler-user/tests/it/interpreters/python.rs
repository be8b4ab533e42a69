use super::*;

pub const DEBIANS: &str = "/usr/bin/python3";
pub const PYTHON: Need = Installed(DEBIANS, "python3");

pub const NAMES: Names = Names {
    runtime: "python",
    functions: ["light", "Cart.total", "outer.<locals>.größe"],
    callers: ["timed", "outer"],
};

/// A guest tests the kernel's side, for which one is enough.
fn pythons() -> Vec<String> {
    interpreters("SPENT_TEST_PYTHON", if in_guest() { &[DEBIANS] } else { &[DEBIANS, "python3.12"] })
}

fn for_each_python(flags: &[&str], kinds: &[&str], check: impl Fn(Profile)) {
    for python in pythons() {
        check(record_script(&Scratch::new(), flags, &[&[&*python, &script("kinds.py")], kinds].concat()));
    }
}

fn is_true(python: &str, expression: &str) -> bool {
    run(Command::new(python).args(["-c", &format!("import sys, sysconfig; assert {expression}")])).status == 0
}

case!(functions_have_their_shares_and_lines, Host, EachArch, Root, Alone, PYTHON);
fn functions_have_their_shares_and_lines() {
    pythons().iter().for_each(|python| _ = assert_shares(&[python, &script("shares.py")], &NAMES, false));
}

case!(a_function_shows_once_beside_pythons_own_perf_map, Host, Root, Alone, Tool("python3.12"));
fn a_function_shows_once_beside_pythons_own_perf_map() {
    let profile = assert_shares(&["python3.12", "-X", "perf", &script("shares.py")], &NAMES, false);
    fs::remove_file(format!("/tmp/perf-{}.map", profile.rows[0].pid)).unwrap();
    profile.assert_share(1.0, |row| row.has("light"), |row| row.stack.iter().all(|frame| frame.kind != "jit"));
}

case!(native_and_python_frames_are_in_the_order_of_their_calls, Host, EachArch, Root, PYTHON);
fn native_and_python_frames_are_in_the_order_of_their_calls() {
    for_each_python(&[], &["callback", "generators", "deep"], |profile| {
        let is_sort = |frame: &Frame| frame.function.as_ref().is_some_and(|name| name.contains("qsort"));
        profile.assert_share(
            NEARLY_ALL,
            |row| row.has("compare"),
            |row| {
                let from_sort = row.stack.iter().position(is_sort).map(|sort| row.stack.split_at(sort));
                from_sort.is_some_and(|(outer, inner)| {
                    row.complete
                        && ends_with(outer, &["<module>", "callback"])
                        && inner.iter().any(|it| it.is("compare"))
                })
            },
        );
        for resumer in ["first_resumer", "second_resumer"] {
            let is_resumed = |row: &Row| ends_with(&row.stack, &["generators", resumer, "numbers", "spin"]);
            profile.assert_share(0.97, |row| row.has(resumer), is_resumed);
        }
        let is_awaited = |row: &Row| row.passes(&["generators", "run", "Handle._run", "handle", "fetch"]);
        profile.assert_share(NEARLY_ALL, |row| row.has("fetch"), is_awaited);
        let depth = |row: &Row| row.stack.iter().filter(|frame| frame.is("recurse")).count();
        profile.assert_share(
            NEARLY_ALL,
            |row| row.has("spin") && depth(row) > 0 && row.complete,
            |row| depth(row) == 301,
        );
    });
}

case!(
    numpy_and_cython_are_between_the_python_frames,
    Host,
    Root,
    Installed("/usr/lib/python3/dist-packages/numpy", "python3-numpy")
);
fn numpy_and_cython_are_between_the_python_frames() {
    let profile = record_script(&Scratch::new(), &[], &[DEBIANS, &script("kinds.py"), "with_numpy"]);
    for (called, module) in [("element", "_multiarray_umath"), ("with_numpy.<locals>.Deck.__setitem__", "mtrand")] {
        let is_between = |row: &Row| {
            let frames = row.stack.iter().skip_while(|frame| !frame.is("with_numpy"));
            frames.take_while(|frame| !frame.is(called)).any(|frame| frame.module.as_ref().unwrap().contains(module))
        };
        profile.assert_share(NEARLY_ALL, |row| row.has(called), |row| row.complete && is_between(row));
    }
}

fn assert_made_functions_keep_their_names(profile: &Profile, kind: &str) {
    let mut seen = std::collections::BTreeSet::new();
    for row in &profile.rows {
        let made = |frame: &Frame| frame.function.as_ref()?.strip_prefix("made_")?.parse::<u32>().ok();
        let Some((number, frame)) = row.stack.iter().find_map(|frame| Some((made(frame)?, frame))) else { continue };
        let caller = if number % 2 == 0 { "call_even" } else { "call_odd" };
        assert!(row.has(&format!("{kind}.<locals>.{caller}")), "{row:?}");
        assert_eq!(frame.file, Some(format!("<made {number:02}>")));
        seen.insert(number);
    }
    // Each of the 60 runs for five samples, unless the machine stalls.
    assert!(seen.len() >= 50, "{seen:?}");
}

case!(code_at_a_reused_address_never_takes_the_old_name, Host, Root, PYTHON);
fn code_at_a_reused_address_never_takes_the_old_name() {
    for_each_python(&[], &["reuse"], |profile| {
        assert!(profile.figure("addresses") < 45.0, "the workload must reuse addresses");
        assert_made_functions_keep_their_names(&profile, "reuse");
    });
}

case!(code_of_a_new_interpreter_never_takes_a_name_from_the_last, Host, Root, PYTHON);
fn code_of_a_new_interpreter_never_takes_a_name_from_the_last() {
    let kind = "reuse_interpreters";
    for_each_python(&[], &[kind], |profile| assert_made_functions_keep_their_names(&profile, kind));
}

case!(a_cyclic_or_corrupt_chain_is_a_counted_truncation, Host, Root, PYTHON);
fn a_cyclic_or_corrupt_chain_is_a_counted_truncation() {
    for_each_python(&[], &["corrupt"], |profile| {
        // All but the steps that make and mend the damage.
        profile.assert_share(0.9, |_| true, |row| row.cut.as_deref() == Some("broken-chain"));
        assert!(profile.rows.iter().all(|row| row.stack.iter().filter(|frame| frame.is("damage")).count() <= 1));
    });
}

case!(a_wait_for_the_gil_is_charged_to_its_holder, Both, EachArch, Root, PYTHON);
fn a_wait_for_the_gil_is_charged_to_its_holder() {
    for python in pythons() {
        let is_free_threaded = is_true(&python, "sysconfig.get_config_var('Py_GIL_DISABLED')");
        let flag = if is_free_threaded { "-Xgil=1" } else { "-B" };
        assert_global_lock_is_charged_to_the_spinner(
            &[&python, flag, &script("kinds.py"), "gil"],
            ["wake_often", "hog"],
        );
    }
}

case!(a_stuck_thread_has_its_python_frames, Host, EachArch, Root, PYTHON);
fn a_stuck_thread_has_its_python_frames() {
    for python in pythons() {
        assert_stuck_thread_has_its_frames(&[&python, &script("kinds.py"), "stuck"], "Store.lock_twice");
    }
}

case!(a_forked_child_has_python_frames_from_its_first_sample, Host, Root, PYTHON);
fn a_forked_child_has_python_frames_from_its_first_sample() {
    for_each_python(&[], &["fork"], |profile| {
        assert_eq!(profile.info["incomplete_stacks"].get("runtime-not-ready"), None);
        profile.assert_share(NEARLY_ALL, |row| row.has("spin"), |row| row.passes(&["<module>", "fork", "in_child"]));
    });
}

case!(processes_of_30_ms_have_their_functions_named, Host, Root, Alone, PYTHON);
fn processes_of_30_ms_have_their_functions_named() {
    let (scratch, python) = (Scratch::new(), &pythons()[0]);
    let source = "import time\ndef brief():\n    end = time.thread_time() + 0.015\n    while time.thread_time() < end: pass\nbrief()";
    fs::write(scratch.path("brief.py"), source).unwrap();
    let profile = scratch.record(&["--", "sh", "-c", &format!("for run in $(seq 40); do {python} brief.py; done")]);
    let named = profile.rows.iter().filter(|row| row.passes(&["<module>", "brief"])).map(|row| row.pid);
    assert_eq!(std::collections::BTreeSet::from_iter(named).len(), 40);
}

case!(
    an_embedded_python_is_read_on_any_thread,
    Host,
    Root,
    Tool("cc"),
    Installed("/usr/lib/x86_64-linux-gnu/libpython3.11.a", "libpython3.11-dev")
);
fn an_embedded_python_is_read_on_any_thread() {
    let source = "import sys, time\nprint('ready', flush=True)\nsys.stdin.readline()\n\
        def hosted():\n    end = time.thread_time() + 0.2\n    while time.thread_time() < end: pass\nhosted()";
    // The static one exports nothing.
    for linking in [&["-lpython3.11"][..], &["-no-pie", "-l:libpython3.11.a", "-lm", "-lz", "-lexpat"]] {
        let (scratch, host) = (Scratch::new(), c("embeds", &[&["-I/usr/include/python3.11"], linking].concat()));
        record_script(&scratch, &[], &[&host, source]);
        let is_hosted = |row: &Row| row.passes(&["host_thread", "<module>", "hosted"]) && !row.has("PyEval_EvalCode");
        scratch.profile(&["--frames", "app"]).assert_share(0.95, |row| row.has("host_thread"), is_hosted);
    }
}

case!(a_python_in_other_namespaces_is_read, Host, Root, PYTHON, Tool("unshare"));
fn a_python_in_other_namespaces_is_read() {
    let (scratch, python) = (Scratch::new(), &pythons()[0]);
    fs::create_dir(scratch.path("app")).unwrap();
    let inside =
        format!("mount -t tmpfs app app; cp {} app; exec {python} app/kinds.py generators", script("kinds.py"));
    let profile = record_script(&scratch, &[], &["unshare", "--mount", "--pid", "--fork", "sh", "-ec", &inside]);
    profile.assert_share(NEARLY_ALL, |row| row.has("fetch"), |row| row.complete && row.has("Handle._run"));
}

case!(an_unknown_version_has_native_frames_and_says_so, Host, Root, PYTHON);
fn an_unknown_version_has_native_frames_and_says_so() {
    let (scratch, mut bytes) = (Scratch::new(), fs::read(DEBIANS).unwrap());
    let minor_version = offset_of_export(&bytes, "Py_Version") + 2;
    bytes[minor_version] = 99;
    fs::copy(DEBIANS, scratch.path("future")).unwrap();
    fs::write(scratch.path("future"), bytes).unwrap();
    let profile = record_script(&scratch, &[], &["./future", &script("kinds.py"), "in_child"]);
    profile.assert_share(1.0, |_| true, |row| interpreted(&row.stack).next().is_none());
    let report = scratch.spent(&["report"]).succeeded().stdout.replace("\n         ", " ");
    assert!(report.contains("Python 3.99") && report.contains("only native frames"), "{report}");
}
