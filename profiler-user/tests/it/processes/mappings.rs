//! Code that is moved, touched, unmapped or deleted while it is recorded.

use super::*;

fn library() -> String {
    c("churn", &["-shared", "-fPIC", "-nostartfiles", "-DLIBRARY"])
}

fn has_user_leaf(row: &Row, module: &str) -> bool {
    row.user_leaf().and_then(|leaf| leaf.module.as_ref()).is_some_and(|path| path.contains(module))
}

/// Records `moved_text`, which moves its code before the recording starts or while it runs.
fn record_moved_text(filling: &str, is_attached: bool) -> Profile {
    let (scratch, program) = (Scratch::new(), c("moved_text", &[]));
    let script = format!("echo ready; read line; exec {program} {filling}");
    let mut target = start_stepped(scratch.command("sh").args(["-c", &script]));
    if is_attached {
        step(&mut target);
    }
    let recorder = scratch.start_recording(&["-p", &target.pid()]);
    if !is_attached {
        step(&mut target);
    }
    step(&mut target);
    stop(&scratch, recorder)
}

case!(text_that_is_copied_to_anonymous_memory_keeps_its_names_and_callers, Host, X86, Root, Tool("cc"));
fn text_that_is_copied_to_anonymous_memory_keeps_its_names_and_callers() {
    for is_attached in [false, true] {
        let profile = record_moved_text("copy", is_attached);
        let is_in_moved_code = |row: &Row| row.has("moved") || has_user_leaf(row, "[jit]");
        profile.assert_share(1.0, is_in_moved_code, |row| row.complete && row.passes(&["main", "caller", "moved"]));
    }
}

case!(other_code_in_the_place_of_text_does_not_get_its_names, Host, X86, Root, Tool("cc"));
fn other_code_in_the_place_of_text_does_not_get_its_names() {
    for is_attached in [false, true] {
        let profile = record_moved_text("other", is_attached);
        profile.assert_share(1.0, |row| row.has("moved") || has_user_leaf(row, "[jit]"), |row| !row.has("moved"));
    }
}

case!(touching_a_mapped_library_has_no_effect, Host, Root, Tool("cc"));
fn touching_a_mapped_library_has_no_effect() {
    let scratch = Scratch::new();
    fs::copy(library(), scratch.path("touched.so")).unwrap();
    let mut target = start_stepped(scratch.command(&c("churn", &[])).args(["touch", "./touched.so"]));
    let recorder = scratch.start_recording(&["-p", &target.pid()]);
    behind_its_back(&recorder, || assert_eq!(step(&mut target), "touched 0"));
    step(&mut target);
    let is_whole = |row: &Row| row.complete && row.passes(&["main", "run", "in_library"]);
    stop(&scratch, recorder).assert_share(1.0, |row| has_user_leaf(row, "touched.so"), is_whole);
}

case!(a_low_limit_on_open_files_is_named_as_the_cause, Host, Root, Tool("cc"), Tool("setpriv"));
fn a_low_limit_on_open_files_is_named_as_the_cause() {
    let scratch = Scratch::new();
    // Each CPU takes a few descriptors too.
    let limit = 100 + 16 * fs::read_to_string("/proc/stat").unwrap().matches("\ncpu").count();
    let (spent, churn, library) = (env!("CARGO_BIN_EXE_spent"), c("churn", &[]), library());
    // Without that capability, root can't raise the limit again.
    let record = format!("setpriv --bounding-set -sys_resource {spent} record -- {churn} hold {library} {limit}");
    run(scratch.command("sh").args(["-c", &format!("ulimit -n {limit}; exec {record}")])).succeeded();
    let profile = scratch.profile(&[]);
    assert!(profile.info["warnings"].to_string().contains("ulimit -n"), "{}", profile.info);
    let last = scratch.path(&format!("copy-{}.so", limit - 1));
    assert!(profile.info["remedies"][last.to_str().unwrap()].to_string().contains("ulimit -n"), "{}", profile.info);
}

fn lacks_btrfs() -> Option<String> {
    let has_btrfs = fs::read_to_string("/proc/filesystems").unwrap().contains("btrfs");
    (!has_btrfs || !fs::exists("/dev/loop-control").unwrap()).then(|| "there is no btrfs or no loop device".into())
}

case!(
    programs_that_share_device_inode_and_path_keep_their_own_names,
    Host,
    Root,
    Tool("cc"),
    Tool("unshare"),
    Tool("mount"),
    Tool("chroot"),
    Tool("mkfs.btrfs"),
    Check(lacks_btrfs)
);
fn programs_that_share_device_inode_and_path_keep_their_own_names() {
    let [one, other] = ["one", "other"].map(|name| c("named", &["-static", &format!("-DOUTER={name}")]));
    // Each subvolume numbers its inodes from the same start.
    let script = format!(
        "truncate -s 128M disk; mkfs.btrfs -q disk; mkdir top; mount -o loop disk top
        btrfs subvolume create top/one; cp {one} top/one/app
        btrfs subvolume create top/other; cp {other} top/other/app; touch -d @1 top/other/app
        {} record -- sh -c 'chroot top/one /app 200; chroot top/other /app 200'",
        env!("CARGO_BIN_EXE_spent")
    );
    let scratch = Scratch::new();
    run(scratch.command("unshare").args(["--mount", "sh", "-ec", &script])).succeeded();
    let profile = scratch.profile(&[]);
    for name in ["one", "other"] {
        let pid = profile.rows.iter().find(|row| row.has(name)).unwrap_or_else(|| panic!("no time in {name}")).pid;
        profile.assert_share(1.0, |row| row.pid == pid && row.has("inner"), |row| row.has(name));
    }
}

case!(the_agents_memory_stays_flat_while_code_is_mapped_and_unmapped, Host, Root, Tool("cc"));
fn the_agents_memory_stays_flat_while_code_is_mapped_and_unmapped() {
    let scratch = Scratch::new();
    let mut target = start_stepped(scratch.command(&c("churn", &[])).arg("code"));
    let agent = start_agent(&scratch, &target);
    let mut kilobytes_after_round = || {
        step(&mut target);
        // One checkpoint finds the mappings gone, and the next drops them.
        let wanted = windows(&scratch).len() + 2;
        wait_until("two more windows are written", || windows(&scratch).len() >= wanted);
        let status = fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with("RssAnon:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<i64>().unwrap()
    };
    let kilobytes = [(); 4].map(|()| kilobytes_after_round());
    // Keeping a round's mappings takes over 3 MB. The allocator's own reserve may grow in any round, but not in each.
    assert!(kilobytes.windows(2).any(|pair| pair[1] - pair[0] < 1000), "{kilobytes:?}");
}

case!(the_agent_closes_plugins_that_were_unloaded_and_deleted, Host, Root, Tool("cc"));
fn the_agent_closes_plugins_that_were_unloaded_and_deleted() {
    let scratch = Scratch::new();
    let mut target = start_stepped(scratch.command(&c("churn", &[])).args(["plugins", &library()]));
    let agent = start_agent(&scratch, &target);
    let open_plugins = || {
        let links = fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().flatten();
        let paths = links.filter_map(|link| fs::read_link(link.path()).ok());
        paths.filter(|path| path.to_string_lossy().contains("/copy-")).count()
    };
    wait_until("the agent holds a plugin", || step(&mut target) == "done 1" && open_plugins() > 0);
    wait_until("the agent has closed them all", || open_plugins() == 0);
}
