use super::*;

const NAMES: Names = Names {
    runtime: "jvm",
    functions: ["shop.Shares.light", "shop.Shares$Cart.total", "shop.Shares.größe"],
    callers: ["shop.Shares.timed", "shop.Shares.outer"],
};

const JAVA: Need = Tool("java");
const JAVAC: Need = Tool("javac");

fn java() -> String {
    env::var("SPENT_TEST_JAVA").unwrap_or("java".into())
}

/// One that has virtual threads.
fn recent_java() -> Option<String> {
    let is_recent = |java: &String| {
        let version = Command::new(java).arg("-version").output().map(|ran| ran.stderr).unwrap_or_default();
        let version = String::from_utf8_lossy(&version).into_owned();
        version.split_once('"').and_then(|(_, rest)| rest.split(['"', '.', '-']).next()?.parse().ok()) >= Some(21)
    };
    env::var("SPENT_TEST_JAVA").map_or(vec!["java".into(), "java21".into()], |it| vec![it]).into_iter().find(is_recent)
}

/// The flag that puts the compiled workloads on the class path.
fn classes() -> String {
    let sources = ["Shares.java", "Kinds.java"].map(script);
    format!("-Djava.class.path={}", compile_java(&sources).display())
}

fn record_kinds(flags: &[&str], vm_flags: &[&str], kinds: &[&str]) -> (Profile, Scratch) {
    let (scratch, java, classes) = (Scratch::new(), java(), classes());
    (record_lingering(&scratch, flags, &[&[&*java, &classes], vm_flags, &["shop.Kinds"], kinds].concat()), scratch)
}

fn assert_shares_with(flags: &[&str]) -> Profile {
    let (java, classes) = (java(), classes());
    assert_shares_of(&[&[&*java, &classes], flags, &["shop.Shares"]].concat(), &script("Shares.java"), &NAMES, false)
}

case!(methods_have_their_shares_and_lines, Host, Root, Alone, JAVA, JAVAC);
fn methods_have_their_shares_and_lines() {
    let profile = assert_shares_with(&[]);
    let is_inlined = |row: &Row| interpreted(&row.stack).any(|frame| frame.inline);
    profile.assert_share(0.5, |row| row.has(NAMES.functions[2]), is_inlined);
}

case!(the_interpreter_and_c1_give_the_same_methods_and_lines, Host, Root, Alone, JAVA, JAVAC);
fn the_interpreter_and_c1_give_the_same_methods_and_lines() {
    for (flag, kind) in [("-Xint", "interpreted"), ("-XX:TieredStopAtLevel=1", "jit")] {
        let has_kind = |row: &Row| interpreted(&row.stack).next_back().is_some_and(|leaf| leaf.kind == kind);
        assert_shares_with(&[flag]).assert_share(NEARLY_ALL, |row| row.has(NAMES.functions[0]), has_kind);
    }
}

case!(a_hot_method_is_named_under_its_callers, Both, EachArch, Root, JAVA, JAVAC);
fn a_hot_method_is_named_under_its_callers() {
    // With waits, each kernel's verifier gets the programs for those too.
    let (profile, _) = record_kinds(&["--off-cpu"], if in_guest() { &["-Dslowness=6"] } else { &[] }, &["hot"]);
    let is_in_order =
        |row: &Row| row.complete && row.passes(&["JavaMain", "shop.Kinds.main", "shop.Kinds.hot", "shop.Kinds.spin"]);
    profile.assert_share(0.95, |row| row.has("shop.Kinds.spin"), is_in_order);
    // The rest is the start of its compilation.
    let is_compiled = |row: &Row| row.stack.iter().any(|frame| frame.is("shop.Kinds.spin") && frame.kind == "jit");
    profile.assert_share(0.5, |row| row.has("shop.Kinds.spin"), is_compiled);
}

case!(java_and_c_call_each_other, Host, Root, JAVA, JAVAC, Tool("cc"));
fn java_and_c_call_each_other() {
    let library = format!("-Dlibrary={}", c("jni", &["-shared", "-fPIC"]));
    let (profile, _) = record_kinds(&[], &[&library], &["jni"]);
    let to_c = ["shop.Kinds.main", "shop.Kinds.jni", "shop.Kinds.throughC", "Java_shop_Kinds_throughC"];
    for inner in [&["in_c"][..], &["shop.Kinds.calledBack", "shop.Kinds.spin"]] {
        let is_in_order = |row: &Row| row.complete && row.passes(&[&to_c, inner].concat());
        profile.assert_share(0.98, |row| row.has(inner[inner.len() - 1]), is_in_order);
    }
}

case!(an_intrinsic_is_named_under_the_method_that_calls_it, Host, Root, JAVA, JAVAC);
fn an_intrinsic_is_named_under_the_method_that_calls_it() {
    // Or the method may end before a compiler thread gets a CPU.
    let (profile, _) = record_kinds(&[], &["-Xbatch"], &["intrinsic"]);
    let is_copy = |row: &Row| {
        let leaf = row.user_leaf().filter(|leaf| leaf.kind == "jit" && leaf.runtime.is_none());
        leaf.and_then(|leaf| leaf.function.as_ref()).is_some_and(|name| name.contains("arraycopy"))
    };
    // Until the method is compiled, the VM's C++ code copies.
    profile.assert_share(0.1, |row| row.has("shop.Kinds.intrinsic"), is_copy);
    profile.assert_share(NEARLY_ALL, is_copy, |row| {
        row.complete && row.passes(&["shop.Kinds.main", "shop.Kinds.intrinsic"])
    });
}

case!(a_contended_lock_shows_its_waiter_and_its_holder, Host, Root, JAVA, JAVAC);
fn a_contended_lock_shows_its_waiter_and_its_holder() {
    let (profile, scratch) = record_kinds(&["--off-cpu"], &[], &["locks"]);
    let is_blocked_in = |row: &Row, method: &str| row.state == "blocked" && row.has(&format!("shop.Kinds.{method}"));
    for (lock, object) in [("Monitor", "monitor"), ("Lock", "ReentrantLock")] {
        // Before Java 15, it first waits for the VM to revoke the monitor's bias.
        let is_waiting =
            |row: &Row| is_blocked_in(row, &format!("await{lock}")) && row.object.as_deref() != Some("safepoint");
        profile.assert_share(0.95, is_waiting, |row| row.complete && row.object.as_deref() == Some(object));
        let is_holder = |frame: &Frame| frame.is(&format!("shop.Kinds.hold{lock}"));
        // A wait for a monitor has parts, and one that the recording's checkpoint divides loses the first ones' waker.
        profile
            .assert_share(0.85, is_waiting, |row| row.waker.as_ref().is_some_and(|it| it.stack.iter().any(is_holder)));
    }
    let is_asleep = |row: &Row| {
        row.state == "blocked" && row.syscall.as_deref() == Some("futex") && row.has("java.lang.Thread.sleep")
    };
    profile.assert_share(0.9, is_asleep, |row| row.reason.as_deref() == Some("sleep"));

    // The VM's own threads wait all the time, and yet it is these that the first screen lists.
    let report = scratch.spent(&["report"]).succeeded().stdout;
    let waits =
        Vec::from_iter(report.lines().filter(|line| line.contains(" blocked ") && line.contains("futex: lock")));
    assert!(waits.len() >= 2 && waits[..2].iter().all(|line| line.contains("Kinds.java:")), "{report}");
    assert!(report.contains(&format!("Kinds.java:{}", line_of(&script("Kinds.java"), "awaits the lock"))), "{report}");
}

case!(a_pause_for_garbage_collection_is_named, Host, Root, JAVA, JAVAC);
fn a_pause_for_garbage_collection_is_named() {
    for collector in ["-XX:+UseG1GC", "-XX:+UseSerialGC"] {
        let (profile, _) = record_kinds(&["--off-cpu"], &[collector, "-Xmx128m"], &["allocate"]);
        let is_paused = |row: &Row| row.reason.as_deref() == Some("lock") && row.has("shop.Kinds.allocate");
        profile.assert_share(0.9, is_paused, |row| row.complete && row.object.as_deref() == Some("GC"));
    }
}

case!(a_stuck_thread_has_its_java_frames, Host, Root, JAVA, JAVAC);
fn a_stuck_thread_has_its_java_frames() {
    let profile = record_stuck(&[&java(), &classes(), "shop.Kinds", "stuck"]);
    profile.assert_share(0.9, |row| row.state == "blocked", |row| row.complete);
    let line = Some(line_of(&script("Kinds.java"), "never returns"));
    let is_on_line = |frame: &Frame| frame.is("shop.Kinds.lockAgain") && frame.line == line;
    let is_right = |row: &Row| row.stack.iter().any(is_on_line) && row.object.as_deref() == Some("ReentrantLock");
    profile.assert_share(1.0, |row| row.has("shop.Kinds.lockAgain"), is_right);
}

case!(an_unloaded_method_never_gives_its_name_to_another, Host, Root, JAVA, JAVAC);
fn an_unloaded_method_never_gives_its_name_to_another() {
    let (profile, _) = record_kinds(&[], &["-XX:+UseSerialGC", "-Xmx32m"], &["reuse"]);
    assert_made_functions_keep_their_names(&profile, ["shop.Kinds.callEven", "shop.Kinds.callOdd"]);
}

const VIRTUAL_THREADS: fn() -> Option<String> =
    || recent_java().is_none().then(|| "it needs Java 21 or later, as java or java21".to_owned());

case!(a_virtual_thread_has_the_frames_that_are_still_in_the_heap, Host, Root, JAVAC, Check(VIRTUAL_THREADS));
fn a_virtual_thread_has_the_frames_that_are_still_in_the_heap() {
    for flags in [
        &[][..],
        &["-Xint", "-XX:-UseCompressedOops"],
        &["-Xcomp", "-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,shop.Kinds::*"],
    ] {
        let (java, classes) = (recent_java().unwrap(), classes());
        let profile =
            record_lingering(&Scratch::new(), &[], &[&[&*java, &classes], flags, &["shop.Kinds", "virtual"]].concat());
        let is_whole = |row: &Row| {
            let depth = row.stack.iter().filter(|frame| frame.is("shop.Kinds.descend")).count();
            depth == 101 && row.passes(&["jdk.internal.vm.Continuation.run", "shop.Kinds.descend"])
        };
        profile.assert_share(1.0, |row| row.has("shop.Kinds.spin") && row.complete, is_whole);
        // The heap is not in a copy of the stack, from which the first few samples are walked.
        profile.assert_share(0.9, |row| row.has("shop.Kinds.spin"), |row| row.complete);
    }
}

case!(a_busy_compiler_has_complete_stacks, Host, Root, JAVA, JAVAC);
fn a_busy_compiler_has_complete_stacks() {
    let javac = Path::new(&java()).with_file_name("javac").into_os_string().into_string().unwrap();
    let profile = Scratch::new().record(&["--", &javac, "-encoding", "UTF-8", "-d", ".", &script("Kinds.java")]);
    let is_compiling =
        |row: &Row| interpreted(&row.stack).any(|frame| frame.function.as_ref().unwrap().contains("javac"));
    profile.assert_share(NEARLY_ALL, |_| true, |row| row.complete);
    profile.assert_share(1.0, |row| row.complete && is_compiling(row), |row| row.has("JavaMain"));
}

case!(a_method_shows_once_beside_the_vms_own_perf_map, Host, Root, JAVA, JAVAC);
fn a_method_shows_once_beside_the_vms_own_perf_map() {
    let flags = [
        "-XX:+IgnoreUnrecognizedVMOptions",
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:+DumpPerfMapAtExit",
        "-XX:+PreserveFramePointer",
    ];
    let profile =
        record_script(&Scratch::new(), &[], &[&[&*java(), &classes()], &flags[..], &["shop.Kinds", "hot"]].concat());
    _ = fs::remove_file(format!("/tmp/perf-{}.map", profile.rows[0].pid));
    profile.assert_share(
        NEARLY_ALL,
        |row| row.has("shop.Kinds.spin"),
        |row| row.complete && mentions(row, "Kinds.spin") == 1,
    );
}

case!(a_vm_whose_tables_lack_a_field_has_native_frames_and_says_so, Host, Root, JAVA, JAVAC, Tool("unshare"));
fn a_vm_whose_tables_lack_a_field_has_native_frames_and_says_so() {
    let (scratch, java, classes) = (Scratch::new(), java(), classes());
    let command = [&*java, &classes, "shop.Kinds", "hot"];
    let library = mapped_file(&start(&scratch, &command), "libjvm.so");
    let mut bytes = fs::read(&library).unwrap();
    let name = memchr::memmem::find(&bytes, b"_log2_segment_size\0").unwrap();
    bytes[name + 1] = b'x';
    assert_has_native_frames_and_says_so(&command, (&library, bytes), "CodeHeap::_log2_segment_size");
}
