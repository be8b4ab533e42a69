//! Binaries that change between their run and their naming.

use std::process::Stdio;
use std::thread;
use std::time::Duration;

use super::synthetic::*;
use super::*;

case!(a_binary_deleted_or_replaced_before_the_recording_keeps_its_names, Host, Root, Tool("cc"));
fn a_binary_deleted_or_replaced_before_the_recording_keeps_its_names() {
    for change in ["rm app".to_owned(), format!("rm app; cp {} app", other_app())] {
        let scratch = with_app(&[]);
        let mut app = Running::start(scratch.command("./app").arg("60000"));
        app.line();
        shell(&scratch, &change);
        assert_lines(&scratch.record(&["-p", &app.pid(), "-d", "0.3"]));
    }
}

case!(a_binary_replaced_during_the_recording_keeps_its_names, Host, Root, Tool("cc"));
fn a_binary_replaced_during_the_recording_keeps_its_names() {
    for change in ["touch app".to_owned(), format!("rm app; cp {} app", other_app())] {
        assert_lines(&with_app(&[]).record(&["--", "sh", "-c", &format!("./app 400; {change}")]));
    }
}

case!(a_binary_overwritten_in_place_never_lends_its_new_names, Host, Root, Tool("cc"));
fn a_binary_overwritten_in_place_never_lends_its_new_names() {
    let scratch = with_app(&[]);
    shell(&scratch, "mkdir copy; cp app copy");
    let profile = scratch.record(&["--", "sh", "-c", &format!("./app 400; cat {} > app", other_app())]);
    assert_leaf(&profile, None);
    assert!(remedy(&profile, "/app").contains("overwritten"));
    scratch.spent(&["symbolize", "--debug-dir", "copy"]).succeeded();
    assert_lines(&scratch.profile(&[]));
}

case!(binaries_with_one_path_and_date_and_no_build_id_keep_their_own_names, Host, Root, Tool("cc"));
fn binaries_with_one_path_and_date_and_no_build_id_keep_their_own_names() {
    const NO_ID: &str = "-Wl,--build-id=none";
    let scratch = with_app(&[NO_ID]);
    shell(&scratch, &format!("cp {} next; touch -d @1 app next", c("named", &[NO_ID, "-DOUTER=impostor"])));
    let profile = scratch.record(&["--", "sh", "-c", "./app 400; mv next app; ./app 400"]);
    profile.assert_true_share(0.5, in_app, |row| row.has("outer"));
    profile.assert_true_share(0.5, in_app, |row| row.has("impostor"));
}

case!(touch_has_no_effect_on_a_binary_without_a_build_id, Host, Root, Tool("cc"));
fn touch_has_no_effect_on_a_binary_without_a_build_id() {
    let scratch = with_app(&["-Wl,--build-id=none"]);
    let mut app = Running::start(scratch.command("./app").arg("600000"));
    app.line();
    let recorder = scratch.start_recording(&["-p", &app.pid()]);
    wait_until("there are samples", || scratch.spent(&["export", "--format", "jsonl"]).stdout.contains("/app"));
    shell(&scratch, "touch app");
    drop(app);
    recorder.finish().succeeded();
    assert_lines(&scratch.profile(&[]));
}

case!(a_file_that_is_truncated_while_it_is_named_never_crashes_spent, Host, Tool("cc"));
fn a_file_that_is_truncated_while_it_is_named_never_crashes_spent() {
    let scratch = with_app(&[]);
    let (whole, offsets) = (fs::read(scratch.path("app")).unwrap(), offsets_of(&scratch, "app", "outer"));
    write_offsets(&scratch, &["app"], offsets.into_iter().flatten());
    let unnamed = fs::read(scratch.path("profile.spent")).unwrap();
    // Each round leaves the file whole for longer, so that the truncations meet each step of the naming.
    for round in 0..12 {
        fs::write(scratch.path("profile.spent"), &unnamed).unwrap();
        let mut namer = Running::start(scratch.spent_command(&["symbolize"]).stderr(Stdio::piped()));
        while namer.child.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_micros(10 << round));
            fs::write(scratch.path("app"), &whole).unwrap();
        }
        namer.finish().succeeded();
        assert!(chains(&scratch).iter().filter_map(|chain| chain.first()).all(|place| place.function == "outer"));
    }
}

/// A program with fixed addresses that patchelf has changed, and its debug file from before, in `debug`.
/// Returns the offsets at which some functions now start.
fn with_patched_app() -> (Scratch, [u64; 3]) {
    let scratch = with_app(&["-no-pie", "-falign-functions=4096", "-fno-toplevel-reorder"]);
    let starts = || ["outer", "main", "_start"].map(|name| offsets_of(&scratch, "app", name)[0].start);
    let before = starts();
    shell(
        &scratch,
        "mkdir debug; objcopy --only-keep-debug app debug/app.debug; patchelf --set-rpath /opt/some/lib app",
    );
    let after = starts();
    assert_ne!(before, after, "patchelf did not move the code");
    shell(&scratch, "strip app");
    (scratch, after)
}

case!(a_debug_file_alone_names_code_that_patchelf_moved, Host, Root, Tool("cc"), Tool("patchelf"));
fn a_debug_file_alone_names_code_that_patchelf_moved() {
    let (scratch, _) = with_patched_app();
    scratch.record(&["--", "./app"]);
    shell(&scratch, "rm app");
    scratch.spent(&["symbolize", "--debug-dir", "debug"]).succeeded();
    assert_lines(&scratch.profile(&[]));
}

case!(moved_code_in_an_old_recording_gets_its_right_names_or_none, Host, Tool("cc"), Tool("patchelf"));
fn moved_code_in_an_old_recording_gets_its_right_names_or_none() {
    for (offset_in_function, expected) in [(Some(0), &["outer", "main", "_start"][..]), (None, &[])] {
        let (scratch, starts) = with_patched_app();
        write_recording(&scratch, &["app"], &starts.map(|start| (start, offset_in_function)));
        shell(&scratch, "rm app");
        scratch.spent(&["symbolize", "--debug-dir", "debug"]).succeeded();
        let outermost = Vec::from_iter(chains(&scratch).iter().filter_map(|chain| chain.first().cloned()));
        assert_eq!(functions(&outermost), expected);
    }
}
