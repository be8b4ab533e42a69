//! Debug files apart from their binaries.

use super::*;

/// Records `app` with the test's `debug` folder in the place of /usr/lib/debug.
fn record_with_system_directory(scratch: &Scratch) -> Profile {
    let script = "mount --bind debug /usr/lib/debug; exec \"$0\" record -- ./app";
    run(scratch.command("unshare").args(["--mount", "sh", "-ec", script, env!("CARGO_BIN_EXE_spent")])).succeeded();
    scratch.profile(&[])
}

fn lacks_system_directory() -> Option<String> {
    [Tool("unshare"), Tool("mount"), Installed("/usr/lib/debug", "libc6-dbg")].iter().find_map(|need| need.missing())
}

case!(a_debug_file_is_found_by_build_id_or_path, Host, Root, Tool("cc"), Check(lacks_system_directory));
fn a_debug_file_is_found_by_build_id_or_path() {
    for by_build_id in [true, false] {
        let scratch = with_stripped_app(&[]);
        let place = if by_build_id { build_id_path(&scratch) } else { "$PWD/app.debug".into() };
        shell(&scratch, &format!("install -D app.dbg debug/{place}; cp {} app.debug", other_app()));
        assert_lines(&record_with_system_directory(&scratch));
    }
}

case!(a_debuglink_skips_a_stale_file, Host, Root, Tool("cc"), Check(lacks_system_directory));
fn a_debuglink_skips_a_stale_file() {
    for (id, place) in [("-Wl,--build-id=none", ".debug"), ("-Wl,--build-id", "debug/$PWD")] {
        let scratch = with_stripped_app(&[id]);
        shell(
            &scratch,
            &format!(
                "mkdir debug; objcopy --add-gnu-debuglink=app.dbg app; mv app.dbg kept; cp {} app.dbg",
                other_app()
            ),
        );
        assert_leaf(&record_with_system_directory(&scratch), None);
        shell(&scratch, &format!("install -D kept {place}/app.dbg"));
        assert_lines(&record_with_system_directory(&scratch));
    }
}

case!(debug_dir_takes_a_tree_a_package_or_loose_files, Host, Root, Tool("cc"), Tool("objcopy"));
fn debug_dir_takes_a_tree_a_package_or_loose_files() {
    let scratch = with_stripped_app(&[]);
    let by_id = build_id_path(&scratch);
    for place in [&by_id, &format!("usr/lib/debug/{by_id}"), "app.debug", "app"] {
        shell(&scratch, &format!("rm -rf given; install -D app.dbg given/{place}"));
        assert_lines(&scratch.record(&["--debug-dir", "given", "--", "./app"]));
    }
    let refused = scratch.spent(&["symbolize", "--debug-dir", "absent"]);
    assert!(refused.status == 2 && refused.stderr.contains("--debug-dir \"absent\""), "{refused:?}");
}

case!(fifos_loops_and_rubbish_in_a_debug_files_place_are_passed_over, Host, Root, Tool("cc"), Tool("objcopy"));
fn fifos_loops_and_rubbish_in_a_debug_files_place_are_passed_over() {
    let scratch = with_stripped_app(&[]);
    let by_id = build_id_path(&scratch);
    shell(
        &scratch,
        &format!(
            "mkdir -p $(dirname given/{by_id}) given/$PWD; mkfifo given/{by_id}; ln -s app.debug app.debug
            head -c 2000 app.dbg > given/$PWD/app.debug; ln -s /dev/zero given/app.debug; ln -s ../app.dbg given/app"
        ),
    );
    assert_lines(&scratch.record(&["--debug-dir", "given", "--", "./app"]));
}

case!(a_container_has_its_own_binary_and_debug_file, Host, Root, Tool("cc"), Check(lacks_containers));
fn a_container_has_its_own_binary_and_debug_file() {
    let scratch = with_stripped_app(&[]);
    let prepare =
        format!("cp inside $ROOT$HERE/app; install -D app.dbg $ROOT/usr/lib/debug/{}", build_id_path(&scratch));
    shell(&scratch, &format!("mv app inside; cp {} app", other_app()));
    assert_lines(&record_in_container(&scratch, &prepare, "./app 300"));
}

case!(the_remedy_names_the_package_in_the_containers_records, Host, Root, Tool("cc"), Check(lacks_containers));
fn the_remedy_names_the_package_in_the_containers_records() {
    let dpkg = r"mkdir -p $ROOT/var/lib/dpkg/info; printf 'Package: hot\nArchitecture: amd64\n\n' > $ROOT/var/lib/dpkg/status
        echo /bin/app > $ROOT/var/lib/dpkg/info/hot:amd64.list";
    let apk = r"rm -f $ROOT/var/lib/dpkg/status; mkdir -p $ROOT/lib/apk/db
        printf 'P:hot-tools\no:hot\nF:usr/bin\nR:app\n\n' > $ROOT/lib/apk/db/installed";
    for (records, expected) in [(dpkg, "install hot-dbgsym"), (apk, "install hot-dbg")] {
        let prepare = format!("cp app $ROOT/usr/bin/app; {records}");
        let profile = record_in_container(&with_stripped_app(&[]), &prepare, "/usr/bin/app 300");
        assert_eq!(remedy(&profile, "/usr/bin/app"), expected);
    }
}

case!(a_containers_links_do_not_lead_out_of_it, Host, Root, Tool("cc"), Check(lacks_containers));
fn a_containers_links_do_not_lead_out_of_it() {
    let scratch = with_stripped_app(&[]);
    shell(&scratch, "objcopy --add-gnu-debuglink=app.dbg app");
    let prepare =
        "cp app $ROOT$HERE; rm -f $ROOT$HERE/app.dbg; ln -s ../../../../../..$HERE/app.dbg $ROOT$HERE/app.debug";
    assert_leaf(&record_in_container(&scratch, prepare, "./app 300"), None);
}

case!(a_lack_of_descriptors_is_not_taken_for_a_missing_file, Host, Tool("cc"), Tool("objcopy"));
fn a_lack_of_descriptors_is_not_taken_for_a_missing_file() {
    let scratch = with_stripped_app(&[]);
    shell(&scratch, "mv app.dbg app.debug");
    let offsets = synthetic::offsets_of(&with_app(&[]), "app", "outer");
    let mut was_blamed = false;
    for limit in 4..32 {
        synthetic::write_offsets(&scratch, &["app"], [offsets[0].start]);
        let script = format!("ulimit -n {limit}; exec \"$0\" symbolize");
        let ran = run(scratch.command("sh").args(["-ec", &script, env!("CARGO_BIN_EXE_spent")]));
        if synthetic::chains(&scratch)[0].last().is_some_and(|place| place.line > 0) {
            return assert!(was_blamed);
        }
        was_blamed |= ran.stderr.contains("ulimit -n");
        assert!(ran.status != 0 || ran.stderr.contains("ulimit -n"), "{limit}: {ran:?}");
    }
    panic!("no limit was high enough");
}
