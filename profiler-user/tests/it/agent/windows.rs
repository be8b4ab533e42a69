//! The folder of windows: seams, retention, kills and full disks.

use std::time::{Duration, SystemTime};

use super::*;

fn ns(profile: &Profile, keep: impl Fn(&Row) -> bool) -> f64 {
    profile.rows.iter().filter(|row| keep(row)).map(|row| row.ns.unwrap() as f64).sum()
}

/// Makes it 1 MiB long.
fn pad(window: &Path) {
    File::options().write(true).open(window).unwrap().set_len(1 << 20).unwrap();
}

/// Runs an agent for one short window.
fn one_window(scratch: &Scratch, flags: &[&str]) -> Ran {
    scratch.spent(&[&["agent", "--dir", "windows", "-e", "page-faults", "-c", "1"], flags, &["--", "true"]].concat())
}

/// The path in the agent's folder of a window that started in this year.
fn window_of(scratch: &Scratch, year: u32, extension: &str) -> PathBuf {
    let id = fs::read_to_string(scratch.path("windows/.agent-id")).unwrap();
    scratch.path(&format!("windows/{year}0101T000000.000Z-{}.{extension}", id.trim()))
}

// Each time that other work preempts it, it can gain or lose a sample.
case!(windows_add_up_and_a_burst_is_found_by_its_time, Host, Root, Alone, Tool("cc"));
fn windows_add_up_and_a_burst_is_found_by_its_time() {
    let (scratch, service) = (Scratch::new(), c("service", &[]));
    let flags = ["agent", "--dir", "windows", "--every", "1", "-e", "cpu-clock", "-F", "2999"];
    let ran = scratch.spent(&[&flags[..], &["--", &service, "4600", "2300"]].concat()).succeeded();
    // Five, unless a slow machine makes the agent skip checkpoints. The sums need only some seams.
    assert!(files(&scratch.path("windows"), "spent").len() >= 3);

    let all = profile_of(&scratch, &["windows"]);
    let total = ran.figure("cpu_ns");
    // A call can gain or lose a sample at either end, and hundreds of calls average that to under 0.3%.
    all.assert_cpu_time("the total", ns(&all, |_| true), total, 0.01 * total);
    for function in ["serve", "tidy"] {
        let own = ran.figure(&format!("{function}_ns"));
        all.assert_cpu_time(function, ns(&all, |row| row.has(function)), own, 0.01 * total);
    }

    let [from, to] = [("burst_from", -5e6), ("burst_to", 5e6)].map(|(name, margin)| {
        jiff::Timestamp::from_nanosecond((ran.figure(name) + margin) as i128).unwrap().to_string()
    });
    let burst = |select: &[&str]| ns(&profile_of(&scratch, &[&["windows"], select].concat()), |row| row.has("burst"));
    let (own, wall) = (ran.figure("burst_ns"), ran.figure("burst_to") - ran.figure("burst_from"));
    let found = burst(&["--from", &from, "--to", &to]);
    // The range has 5 ms to spare at each end, and the burst can lose a sample at each switch.
    assert!((own - 20e6..wall + 20e6).contains(&found), "{found} of a burst that ran for {own} in {wall}");
    assert_eq!([burst(&["--to", &from]), burst(&["--from", &to])], [0.0; 2]);
}

case!(no_event_and_no_wait_is_lost_or_counted_twice_at_a_seam, Host, EachArch, Root, Tool("cc"));
fn no_event_and_no_wait_is_lost_or_counted_twice_at_a_seam() {
    let (scratch, workload) = (Scratch::new(), c("steady_faults", &[]));
    let flags = ["agent", "--dir", "windows", "--every", "1", "-e", "page-faults", "-c", "1", "--off-cpu"];
    let ran = scratch.spent(&[&flags[..], &["--", &workload, "3600"]].concat()).succeeded();
    assert!(files(&scratch.path("windows"), "spent").len() >= 2);

    let faults = profile_of(&scratch, &["windows", "--state", "running"]);
    assert_eq!(faults.weight(|row| row.user_leaf().is_some_and(|leaf| leaf.is("touch"))), ran.figure("faults"));
    let waits = profile_of(&scratch, &["windows", "--state", "off-cpu"]);
    // The workload's figure also has the time that it ran to enter and leave the sleep.
    assert_near("the sleep", ns(&waits, |row| row.has("doze")), ran.figure("doze_ns"), 0.01 * 3.6e9);
}

case!(retention_deletes_only_the_agents_own_oldest_windows, Host, Root, Tool("cc"));
fn retention_deletes_only_the_agents_own_oldest_windows() {
    let scratch = Scratch::new();
    let (service, folder) = (start_service(&scratch), scratch.path("windows"));
    let agent = Agent::start(&scratch, &folder, &service, &[]);
    agent.wait_for("spent_windows_total", 1.0);
    let second = run(&mut Agent::command(&scratch, &folder, &service, &[]));
    assert!(second.status == 1 && second.stderr.contains("another agent is writing there"), "{second:?}");
    agent.stop();

    let own = files(&folder, "spent");
    let strangers = ["20200101T000000.000Z-00000000.spent", "keep-me.spent"].map(|name| folder.join(name));
    strangers.iter().for_each(|stranger| _ = fs::copy(&own[0], stranger).unwrap());
    for old in strangers.iter().chain(&own[..1]) {
        File::open(old).unwrap().set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    }
    run(&mut Agent::command(&scratch, &folder, &service, &["--keep", "1h", "-d", "0.2"])).succeeded();
    assert_eq!([&own[0], &own[1], &strangers[0], &strangers[1]].map(|file| file.exists()), [false, true, true, true]);

    let before = files(&folder, "spent");
    before.iter().for_each(|window| pad(window));
    run(&mut Agent::command(&scratch, &folder, &service, &["--max-size", "1M", "-d", "0.2"])).succeeded();
    let (old, new): (Vec<_>, Vec<_>) = files(&folder, "spent").into_iter().partition(|file| before.contains(file));
    assert_eq!((old, new.is_empty()), (strangers.to_vec(), false));
}

case!(a_restart_finishes_the_window_that_a_kill_cut_short, Host, Root, Tool("cc"));
fn a_restart_finishes_the_window_that_a_kill_cut_short() {
    let scratch = Scratch::new();
    let program = scratch.path("service");
    fs::copy(c("service", &[]), &program).unwrap();
    let mut service = Running::start(Command::new(&program).arg("600000"));
    service.line();
    let (folder, pid) = (scratch.path("windows"), service.pid());
    let flags = ["agent", "--dir", "windows", "-F", "99", "-p", &pid];
    let agent = Agent::spawn(&scratch, scratch.spent_command(&flags).args(["--metrics", "127.0.0.1:0"]));
    agent.wait_for("spent_samples_total", 1.0);
    drop(agent);
    let [draft] = &files(&folder, "part")[..] else { panic!("one window was open") };
    // What a power cut may leave of a chunk.
    fs::write(draft, [fs::read(draft).unwrap(), vec![7; 20]].concat()).unwrap();

    scratch.spent(&[&flags[..], &["-d", "0.2"]].concat()).succeeded();
    assert_eq!((files(&folder, "part").len(), files(&folder, "spent").len()), (0, 2));
    fs::remove_file(program).unwrap();
    let mended = profile_of(&scratch, &[draft.with_extension("spent").to_str().unwrap()]);
    mended.assert_share(NEARLY_ALL, |row| row.user_leaf().is_some(), |row| row.has("main"));
}

case!(the_agent_outlasts_a_full_disk, Host, Root, Tool("cc"), Tool("unshare"), Tool("mount"));
fn the_agent_outlasts_a_full_disk() {
    let scratch = Scratch::new();
    let mount = "mkdir disk && mount -t tmpfs -o size=1M none disk && echo mounted && exec sleep 600";
    let mut namespace = Running::start(scratch.command("unshare").args(["--mount", "sh", "-c", mount]));
    assert_eq!(namespace.line(), "mounted");
    let disk = PathBuf::from(format!("/proc/{}/cwd/disk", namespace.pid()));
    let (service, folder) = (start_service(&scratch), disk.join("windows"));
    let agent = Agent::start(&scratch, &folder, &service, &[]);
    agent.wait_for("spent_windows_total", 2.0);

    let mut filler = File::create(disk.join("filler")).unwrap();
    let mut fill = || std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
    fill();
    agent.wait_for("spent_full_disk_total", 1.0);
    agent.wait_for("spent_windows_deleted_total", 1.0);
    // Now it is left nothing to trade.
    wait_until("a window can't be written", || {
        files(&folder, "spent").iter().for_each(|window| _ = fs::remove_file(window));
        fill();
        agent.metric("spent_windows_damaged_total") > 0.0
    });
    filler.set_len(0).unwrap();
    agent.wait_for("spent_windows_total", agent.metric("spent_windows_total") + 2.0);
    assert!(agent.stop().contains("the disk is full"));

    assert!(files(&folder, "part").is_empty());
    let windows = files(&folder, "spent");
    windows.iter().for_each(|window| assert!(info(&scratch, window)["duration_ns"].as_u64() > Some(0)));
    let after = profile_of(&scratch, &[windows[windows.len() - 2].to_str().unwrap()]);
    after.assert_share(NEARLY_ALL, |row| row.user_leaf().is_some(), |row| row.has("main"));
}

case!(retention_survives_a_clock_that_ran_ahead, Host, Root);
fn retention_survives_a_clock_that_ran_ahead() {
    let scratch = Scratch::new();
    one_window(&scratch, &[]).succeeded();
    let [old, future] = [2001, 2200].map(|year| window_of(&scratch, year, "spent"));
    for window in [&old, &future] {
        File::create(window).unwrap().set_modified(SystemTime::now() + Duration::from_secs(1 << 28)).unwrap();
    }
    one_window(&scratch, &[]).succeeded();
    assert!(!old.exists() && future.exists());

    pad(&future);
    let present = files(&scratch.path("windows"), "spent").len() - 1;
    one_window(&scratch, &["--max-size", "1M"]).succeeded();
    assert!(!future.exists());
    assert_eq!(files(&scratch.path("windows"), "spent").len(), present + 1);
}

case!(a_limit_with_no_unit_is_a_usage_error_and_deletes_nothing, Host, Root);
fn a_limit_with_no_unit_is_a_usage_error_and_deletes_nothing() {
    let scratch = Scratch::new();
    one_window(&scratch, &[]).succeeded();
    let old = window_of(&scratch, 2001, "spent");
    File::create(&old).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    for (flags, words) in [
        (["--keep", "7"], "7d for days"),
        (["--keep", "90"], "90d for days"),
        (["--keep", "30s"], "less than one window"),
        (["--max-size", "500"], "500M"),
        (["--max-size", "500B"], "500M"),
    ] {
        let ran = one_window(&scratch, &flags);
        assert!(ran.status == 2 && ran.stderr.contains(words) && old.exists(), "{ran:?}");
    }
}

case!(a_window_that_cannot_be_mended_or_renamed_is_set_aside, Host, Root);
fn a_window_that_cannot_be_mended_or_renamed_is_set_aside() {
    let scratch = Scratch::new();
    one_window(&scratch, &[]).succeeded();
    let whole = fs::read(&files(&scratch.path("windows"), "spent")[0]).unwrap();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    let drafts = [(2001, flipped(12)), (2002, flipped(whole.len() - 2)), (2003, whole.clone())];
    drafts.iter().for_each(|(year, bytes)| fs::write(window_of(&scratch, *year, "part"), bytes).unwrap());
    fs::create_dir(window_of(&scratch, 2003, "spent")).unwrap();

    let log = one_window(&scratch, &[]).succeeded().stderr;
    assert_eq!(log.matches("set aside").count(), 3, "{log}");
    for (year, bytes) in drafts {
        assert_eq!(fs::read(window_of(&scratch, year, "damaged")).unwrap(), bytes);
    }
}

case!(the_agent_makes_its_folder_again_and_keeps_the_open_window, Host, Root);
fn the_agent_makes_its_folder_again_and_keeps_the_open_window() {
    let scratch = Scratch::new();
    let remove = "until [ -s windows/*.part ]; do sleep 0.02; done; rm -r windows";
    let agent = |script: &str| scratch.spent(&["agent", "--dir", "windows", "--", "sh", "-c", script]);
    let log = agent(remove).succeeded().stderr;
    assert!(log.contains("was removed"), "{log}");
    assert_eq!(info(&scratch, Path::new("windows"))["finished"], true);

    let ran = agent(&format!("{remove}; : >windows"));
    assert!(ran.status == 125 && ran.stderr.contains("cannot be made again"), "{ran:?}");
}

case!(a_flipped_bit_in_one_window_hides_no_other, Host, Root);
fn a_flipped_bit_in_one_window_hides_no_other() {
    let scratch = Scratch::new();
    (0..2).for_each(|_| drop(one_window(&scratch, &[]).succeeded()));
    let [sound, damaged] = &files(&scratch.path("windows"), "spent")[..] else { panic!("two agents ran") };
    let (whole, least) = (fs::read(damaged).unwrap(), info(&scratch, sound)["samples"].as_u64().unwrap());
    // A byte in each chunk: that after the start of its zstd frame.
    for at in (4..whole.len()).filter(|&at| whole[..at].ends_with(b"\x28\xb5\x2f\xfd")) {
        fs::write(damaged, [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat()).unwrap();
        let ran = scratch.spent(&["report", "windows"]).succeeded();
        let said = ran.stdout + &ran.stderr;
        assert!(
            said.contains(damaged.file_name().unwrap().to_str().unwrap()) && said.contains("damaged"),
            "byte {at}: {said}"
        );
        assert!(info(&scratch, Path::new("windows"))["samples"].as_u64() >= Some(least) && least > 0);
    }
}

case!(a_stall_is_found_and_explained_in_the_folder_of_a_flight_recorder, Host, Root, Alone, Tool("cc"));
fn a_stall_is_found_and_explained_in_the_folder_of_a_flight_recorder() {
    let (scratch, requests) = (Scratch::new(), c("requests", &[]));
    let flags =
        ["agent", "--dir", "windows", "--every", "1", "--timeline", "-F", "199", "--", &requests, "loop", "2500"];
    scratch.spent(&flags).succeeded();
    assert!(files(&scratch.path("windows"), "spent").len() >= 3);
    let screen = scratch.spent(&["slowest", "windows"]).succeeded().stdout;
    let first = screen.lines().skip_while(|line| !line.contains("FILLED BY")).nth(1).unwrap();
    assert!(first.contains("rebuild_index"), "{screen}");
    let why = Vec::from_iter(screen.split_once("spent why ").unwrap().1.split_whitespace().take(7));
    let screen = scratch.spent(&[&["why"], &why[..]].concat()).succeeded().stdout;
    assert!(screen.split_once("Cause:").unwrap().1.contains("rebuild_index"), "{screen}");
}

case!(
    every_window_has_lines_from_compressed_debug_data,
    Host,
    Root,
    Tool("cc"),
    Installed("/usr/share/doc/libc6-dbg", "libc6-dbg")
);
fn every_window_has_lines_from_compressed_debug_data() {
    let (scratch, folder) = (Scratch::new(), tempfile::tempdir().unwrap());
    let (windows, program) = (folder.path().to_str().unwrap(), c("frames", &[]));
    let mut agent = Running::start(&mut scratch.spent_command(&[
        "agent",
        "--dir",
        windows,
        "--every",
        "1",
        "-F",
        "199",
        "--",
        "sh",
        "-c",
        &format!("while :; do {program} libc; done"),
    ]));
    wait_until("three windows are filed", || files(folder.path(), "spent").len() >= 3);
    agent.signal(Signal::TERM);
    agent.child.wait().unwrap();
    for window in &files(folder.path(), "spent")[..3] {
        let is_libcs = |frame: &&Frame| frame.module.as_ref().is_some_and(|it| it.ends_with("libc.so.6"));
        let has_lines = |row: &Row| row.stack.iter().filter(is_libcs).all(|frame| frame.line.is_some());
        scratch.profile_of(window.to_str().unwrap(), &[]).assert_share(0.9, |row| row.has("uses_libc"), has_lines);
    }
}
