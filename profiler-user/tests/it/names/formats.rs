//! The ways in which compilers, linkers and packagers store names.

use std::path::Path;

use super::*;
use crate::unwinding::calls;

case!(every_linker_and_base_gives_the_same_names, Host, Root, Tool("cc"), Tool("ld.lld"));
fn every_linker_and_base_gives_the_same_names() {
    let lld = "-fuse-ld=lld";
    for flags in [&[][..], &["-no-pie"], &["-static"], &["-Wl,-Ttext-segment=0x7000000"], &[lld], &[lld, "-no-pie"]] {
        assert_lines(&with_app(flags).record(&["--", "./app"]));
    }
}

case!(compressed_dwarf_gives_lines, Host, Root, Tool("cc"), Tool("objcopy"));
fn compressed_dwarf_gives_lines() {
    for method in ["zlib", "zlib-gnu", "zstd"] {
        let scratch = with_app(&[]);
        shell(&scratch, &format!("objcopy --compress-debug-sections={method} app"));
        assert_lines(&scratch.record(&["--", "./app"]));
    }
}

/// It takes a disk with room.
fn lacks_room_for_a_cache() -> Option<String> {
    let disk = rustix::fs::statfs(env!("CARGO_TARGET_TMPDIR")).unwrap();
    (disk.f_type == libc::TMPFS_MAGIC || disk.f_bavail * (disk.f_bsize as u64) < 2 << 30)
        .then(|| "the build is in memory, or on a disk with under 2 GiB free".to_owned())
}

case!(inflated_dwarf_is_kept_private_whole_and_within_its_limit, Host, Root, Tool("cc"), Check(lacks_room_for_a_cache));
fn inflated_dwarf_is_kept_private_whole_and_within_its_limit() {
    use std::os::unix::fs::{MetadataExt, chown};
    let (scratch, home) = (Scratch::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let cache = home.path().join("spent/inflated");
    let copies = || Vec::from_iter(fs::read_dir(&cache).unwrap().map(|entry| entry.unwrap().path()));
    let build = |function: &str| {
        let types = String::from_iter((0..10_000).map(|index| format!("struct s{index} {{ int a, b; }} v{index};")));
        let body = "{ for (volatile int turn = 0; turn < 100000000; turn++); }";
        let source = format!("{types}\n__attribute__((always_inline)) static inline void {function}(void) {body}");
        fs::write(scratch.path("app.c"), format!("{source}\nint main(void) {{ {function}(); }}")).unwrap();
        shell(&scratch, "cc -g -gz -Wl,--build-id=0x1234 app.c -o built && cp -p built app");
    };
    let assert_names = |function: &str| {
        run(scratch.spent_command(&["record", "--", "./app"]).env("XDG_CACHE_HOME", home.path())).succeeded();
        scratch.profile(&[]).assert_share(0.5, |row| row.has("main"), |row| row.has(function));
    };
    build("first");
    chown(home.path(), Some(12345), None).unwrap();
    assert_names("first");
    assert!(!home.path().join("spent").exists());

    chown(home.path(), Some(0), None).unwrap();
    assert_names("first");
    let own = copies().into_iter().find(|path| path.file_name().unwrap().as_encoded_bytes().starts_with(b"1234-"));
    let (own, status) = own.map(|path| (path.clone(), path.metadata().unwrap())).unwrap();
    assert_eq!([cache.metadata().unwrap().mode() & 0o777, status.mode() & 0o777], [0o700, 0o600]);
    assert_names("first");
    assert!(own.metadata().unwrap().ino() == status.ino());

    let resize = |path: &Path, bytes| fs::File::create(path).unwrap().set_len(bytes).unwrap();
    resize(&own, 100);
    resize(&cache.join("unused.section"), 256 << 20);
    assert_names("first");
    assert!(own.metadata().unwrap().len() == status.len() && !cache.join("unused.section").exists());

    // The same inode, size and build ID.
    build("other");
    assert_names("other");
}

case!(dwarf_that_dwz_shares_gives_lines, Host, Root, Tool("cc"), Tool("dwz"));
fn dwarf_that_dwz_shares_gives_lines() {
    for standard in ["", "--dwarf-5"] {
        let scratch = with_app(&[]);
        shell(&scratch, &format!("cp {} other; mkdir .dwz; dwz {standard} -m .dwz/shared -r app other", other_app()));
        assert_lines(&scratch.record(&["--", "./app"]));
        fs::remove_file(scratch.path(".dwz/shared")).unwrap();
        assert_leaf(&scratch.record(&["--", "./app"]), Some("outer"));
    }
}

case!(split_dwarf_gives_inline_frames, Host, Root, Tool("cc"), Tool("clang"), Tool("llvm-dwp"));
fn split_dwarf_gives_inline_frames() {
    for (compiler, version) in [("cc", 4), ("cc", 5), ("clang", 5)] {
        let (scratch, source) = (Scratch::new(), workload_source("named.c"));
        shell(&scratch, &format!("{compiler} -O2 -gdwarf-{version} -gsplit-dwarf -c {source:?}; cc named.o -o app"));
        assert_lines(&scratch.record(&["--", "./app"]));
        shell(&scratch, "llvm-dwp named.dwo -o app.dwp; rm named.dwo");
        assert_lines(&scratch.record(&["--", "./app"]));
    }
}

case!(mini_debug_info_gives_names, Host, Root, Tool("cc"), Tool("objcopy"), Tool("xz"));
fn mini_debug_info_gives_names() {
    let scratch = with_stripped_app(&[]);
    shell(&scratch, "objcopy -S -K outer app.dbg mini; xz mini; objcopy --add-section .gnu_debugdata=mini.xz app");
    assert_leaf(&scratch.record(&["--", "./app"]), Some("outer"));
}

case!(a_function_without_a_symbol_never_takes_its_neighbours_name, Host, Root, Tool("cc"), Tool("objcopy"));
fn a_function_without_a_symbol_never_takes_its_neighbours_name() {
    // Without `neighbour`, the nearest symbol is a label that states no size.
    for removed in ["-N outer", "-N outer -N neighbour"] {
        let scratch = with_app(&["-fno-toplevel-reorder", "-Wl,-z,now"]);
        shell(&scratch, &format!("objcopy --strip-debug {removed} app"));
        let profile = scratch.record(&["--", "./app"]);
        assert_leaf(&profile, None);
        assert!(remedy(&profile, "/app").contains("-g"));
        let folded = scratch.spent(&["export", "--format", "folded", "--mode", "user"]).stdout;
        assert_eq!(
            folded.lines().filter(|line| line.contains(";main;app+0x") && !line.contains("clock")).count(),
            1,
            "{folded}"
        );
    }
}

case!(plt_stubs_and_aliases_have_the_names_that_people_know, Host, Root, Tool("cc"), Tool("ld.lld"));
fn plt_stubs_and_aliases_have_the_names_that_people_know() {
    for linking in ["-fuse-ld=bfd", "-fuse-ld=lld", "-Wl,-z,ibtplt,-z,now"] {
        let scratch = Scratch::new();
        fs::copy(c("stubs", &["-fno-builtin", linking]), scratch.path("app")).unwrap();
        let profile = scratch.record(&["-F", "5000", "--", "./app", "plt"]);
        let is_stub = |row: &Row| ["abs@plt", "malloc@plt", "free@plt"].iter().any(|stub| row.has(stub));
        let is_below_main = |row: &Row| in_app(row) && row.has("main") && calls(row).last() != Some(&"main");
        // The loop also reads the clock, through a stub of its own.
        profile.assert_share(NEARLY_ALL, |row| is_below_main(row) && !row.has("cpu_ns"), is_stub);
        for known in ["malloc", "free"] {
            assert!(profile.weight(|row| row.passes(&["main", known])) > 0.0, "{known}");
        }
    }
}

case!(the_vdso_has_names, Both, EachArch, Root, Tool("cc"));
fn the_vdso_has_names() {
    let profile = Scratch::new().record(&["--", &c("stubs", &[]), "vdso"]);
    let in_vdso = |row: &Row| row.stack.iter().any(|frame| frame.module.as_deref() == Some("[vdso]"));
    let name = if cfg!(target_arch = "aarch64") { "__kernel_clock_gettime" } else { "__vdso_clock_gettime" };
    profile.assert_share(NEARLY_ALL, in_vdso, |row| row.has(name));
}

case!(stripped_go_has_names_lines_and_inline_frames, Host, Root, Tool("go"), Tool("cc"));
fn stripped_go_has_names_lines_and_inline_frames() {
    let (scratch, source) = (Scratch::new(), workload_source("named.go"));
    for (mode, linker) in [("exe", "internal"), ("pie", "internal"), ("pie", "external")] {
        shell(&scratch, &format!("go build -buildmode={mode} -ldflags='-s -w -linkmode={linker}' -o app {source:?}"));
        let mut profile = scratch.record(&["--", "./app"]);
        // The runtime's own threads run by the clock, so their share grows on a busy machine.
        profile.rows.retain(|row| row.has("main.main"));
        assert_lines_of(&profile, "named.go", "main.");
    }
}

case!(a_damaged_file_costs_only_its_own_names, Host, Root, Tool("cc"));
fn a_damaged_file_costs_only_its_own_names() {
    use object::ObjectSection;
    let scratch = with_app(&[]);
    let whole = fs::read(scratch.path("app")).unwrap();
    let section = |name| object::File::parse(&*whole).unwrap().section_by_name(name).unwrap().file_range().unwrap();
    let section_table_offset = (0x28, 8);
    for ((start, length), leaf) in [
        (section(".debug_info"), Some("outer")),
        (section(".debug_abbrev"), Some("outer")),
        (section_table_offset, None),
    ] {
        let mut damaged = whole.clone();
        damaged[start as usize..][..length as usize].fill(0x7f);
        fs::write(scratch.path("app"), damaged).unwrap();
        let profile = scratch.record(&["--", "./app"]);
        assert_leaf(&profile, leaf);
        profile.assert_share(IN_HOT_LOOP, in_app, |row| row.has("__libc_start_main"));
    }
}
