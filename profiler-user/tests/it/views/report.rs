use super::*;

case!(the_first_screen_names_the_hot_line_and_its_caller, Host, Root, Tool("cc"));
fn the_first_screen_names_the_hot_line_and_its_caller() {
    let (scratch, profile) = recorded(&[], &[]);
    let screen = printed(&scratch, &["report"]);
    assert!(screen.lines().count() <= 30 && screen.lines().all(|line| line.chars().count() <= 100), "{screen}");
    assert!(!screen.contains('\x1b'), "{screen}");
    assert_eq!(line_with(&screen, &["spin", "viewed", "spin.h:", "heavy"]), line_with(&screen, &["SELF"]) + 1);
    line_with(&screen, &["Quality:", "complete stacks", "±"]);

    let truth = profile.figure("heavy") / (profile.figure("heavy") + profile.figure("light"));
    let functions = report(&scratch, &["--by", "function"]);
    let tolerance = sampling_error(truth, profile.count("samples"));
    assert_near("heavy's share", figure_of(&functions, ("function", "heavy"), "total_share"), truth, tolerance);
    let callers = report(&scratch, &["--callers", "spin"]);
    let direct: Vec<_> = rows(&callers).iter().filter(|row| row["depth"] == 1).map(|row| &row["function"]).collect();
    assert_eq!(direct, ["heavy", "light"]);
    let tree = printed(&scratch, &["report", "--tree"]);
    assert_eq!(line_with(&tree, &["nested"]) + 1, line_with(&tree, &["light"]), "recursion is one row");
}

case!(a_suggested_command_keeps_the_selection, Host, Root, Tool("cc"));
fn a_suggested_command_keeps_the_selection() {
    let (scratch, _) = recorded(&[], &[]);
    let screen = printed(&scratch, &["report", "--ignore", "heavy|x y", "--from", "1ms"]);
    let suggested = screen.split_once("Next:").unwrap().1.split("  |  ").next().unwrap().trim();
    let command = suggested.replacen("spent", env!("CARGO_BIN_EXE_spent"), 1);
    let callers = run(scratch.command("sh").args(["-c", &command])).succeeded().stdout;
    line_with(&callers, &["Only:", "0.001s to", "without /heavy|x y/"]);
    line_with(&callers, &["light"]);
}

case!(every_key_accounts_for_the_whole_total, Host, Root, Tool("cc"));
fn every_key_accounts_for_the_whole_total() {
    let (scratch, profile) = recorded(&["--off-cpu"], &["waits"]);
    let total: u64 = profile.rows.iter().filter_map(|row| row.ns).sum();
    let keys = "function line file module process command thread comm cgroup host cpu time state reason syscall object \
                waker,state thread,function";
    for keys in keys.split_whitespace() {
        for kernel in [&[][..], &["--no-kernel"]] {
            let groups = report(&scratch, &[&["--by", keys], kernel].concat());
            assert_eq!(rows(&groups).iter().map(|row| row["self"].as_u64().unwrap()).sum::<u64>(), total, "{keys}");
        }
    }
}

case!(the_wall_screen_puts_a_mutex_above_a_wait_for_work, Host, Root, Tool("cc"));
fn the_wall_screen_puts_a_mutex_above_a_wait_for_work() {
    let (scratch, profile) = recorded(&["--off-cpu", "--syscalls"], &["waits"]);
    let screen = printed(&scratch, &["report"]);
    assert!(screen.lines().all(|line| line.chars().count() <= 100), "{screen}");
    line_with(&screen, &["THREAD", "WALL", "RUNNING", "RUNNABLE", "BLOCKED"]);
    let mutex = line_with(&screen, &["blocked", "futex: lock", "table_lock", "read_table"]);
    assert!(mutex < line_with(&screen, &["idle", "condition variable", "await_job"]));

    line_with(&printed(&scratch, &["report", "--by", "waker"]), &["reader (pid ", "for holder (pid ", "`publish`"]);
    let waited = figure_of(&report(&scratch, &["--by", "object"]), ("object", "table_lock"), "self");
    // The workload's figure also has the time that it was runnable, or running to enter and leave the wait.
    let not_blocked = profile.weight(|row| row.comm == "reader" && row.state != "blocked");
    let locked_out = profile.figure("locked_out");
    assert_near("the wait", waited, locked_out, not_blocked + 0.01 * locked_out);
    line_with(&printed(&scratch, &["report", "--syscalls", "--limit", "0"]), &["close", " 1,234 "]);
}

case!(hostile_names_stay_text, Host, Root, Tool("cc"));
fn hostile_names_stay_text() {
    const FUNCTION: &str = "a;b <&> </script> 日本";
    let scratch = Scratch::new();
    let profile = scratch.record(&["--", &c("viewed", &["-g0"]), "hostile", "\x1b[2J"]);
    assert!(profile.rows.iter().any(|row| row.has(FUNCTION) && row.comm.starts_with("#\x1b[31m;\n")));
    let views: [&[&str]; 6] = [
        &["report"],
        &["report", "--by", "thread,function"],
        &["report", "--callers", FUNCTION],
        &["info"],
        &["export", "--format", "callgrind"],
        &["export", "--format", "folded"],
    ];
    for arguments in views {
        // With colour forced, nothing strips escapes on the way out.
        let text = run(scratch.spent_command(arguments).env("CLICOLOR_FORCE", "1")).succeeded().stdout;
        assert!(!text.replace("\x1b[1m", "").replace("\x1b[0m", "").contains('\x1b'), "{text:?}");
    }
    let folded = printed(&scratch, &["export", "--format", "folded"]);
    let counts = folded.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap());
    assert_eq!(counts.sum::<u64>(), profile.rows.iter().filter_map(|row| row.ns).sum::<u64>());
    assert!(folded.contains(";main;a:b <&> </script> 日本") && !folded.starts_with('#'), "{folded}");
}
