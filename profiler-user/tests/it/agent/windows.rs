//! The folder of windows: seams, retention, kills and full disks.

use std::time::{Duration, SystemTime};

use super::*;

fn ns(profile: &Profile, keep: impl Fn(&Row) -> bool) -> f64 {
    profile.rows.iter().filter(|row| keep(row)).map(|row| row.ns.unwrap() as f64).sum()
}

case!(ten_windows_add_up_and_a_burst_is_found_by_its_time, Host, Root, Tool("cc"));
fn ten_windows_add_up_and_a_burst_is_found_by_its_time() {
    let (scratch, service) = (Scratch::new(), c("service", &[]));
    let flags = ["agent", "--dir", "windows", "--every", "1", "-e", "cpu-clock", "-F", "2999"];
    let ran = scratch.spent(&[&flags[..], &["--", &service, "10600", "4300"]].concat()).succeeded();
    assert!(files(&scratch.path("windows"), "spent").len() >= 10);

    let all = profile_of(&scratch, &["windows"]);
    let total = ran.figure("cpu_ns");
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
    assert!((own - 20e6..wall + 20e6).contains(&found), "{found} of a burst that ran for {own} in {wall}");
    assert_eq!([burst(&["--to", &from]), burst(&["--from", &to])], [0.0; 2]);
}

case!(no_event_and_no_wait_is_lost_or_counted_twice_at_a_seam, Host, Root, Tool("cc"));
fn no_event_and_no_wait_is_lost_or_counted_twice_at_a_seam() {
    let (scratch, workload) = (Scratch::new(), c("steady_faults", &[]));
    let flags = ["agent", "--dir", "windows", "--every", "1", "-e", "page-faults", "-c", "1", "--off-cpu"];
    let ran = scratch.spent(&[&flags[..], &["--", &workload, "3600"]].concat()).succeeded();
    assert!(files(&scratch.path("windows"), "spent").len() >= 3);

    let faults = profile_of(&scratch, &["windows", "--state", "running"]);
    assert_eq!(faults.weight(|row| row.user_leaf().is_some_and(|leaf| leaf.is("touch"))), ran.figure("faults"));
    let waits = profile_of(&scratch, &["windows", "--state", "off-cpu"]);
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
    run(&mut Agent::command(&scratch, &folder, &service, &["--max-size", "1", "-d", "0.2"])).succeeded();
    let (old, new): (Vec<_>, Vec<_>) = files(&folder, "spent").into_iter().partition(|file| before.contains(file));
    assert_eq!((old, new.len()), (strangers.to_vec(), 1));
}

case!(a_restart_finishes_the_window_that_a_kill_cut_short, Host, Root, Tool("cc"));
fn a_restart_finishes_the_window_that_a_kill_cut_short() {
    let scratch = Scratch::new();
    let program = scratch.path("service");
    fs::copy(c("service", &[]), &program).unwrap();
    let service = Running::start(Command::new(&program).arg("600000"));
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
    mended.assert_share(0.9, |_| true, |row| row.has("main"));
}

case!(the_agent_outlasts_a_full_disk, Host, Root, Tool("cc"), Tool("unshare"));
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
    after.assert_share(0.9, |_| true, |row| row.has("main"));
}
