//! From a wait to its cause: the timeline, `why`, `--critical-path` and `slowest`.

use std::fs;

use serde_json::Value;

use crate::support::*;

const CC: Need = Tool("cc");

fn requests() -> String {
    c("requests", &[])
}

fn json(scratch: &Scratch, arguments: &[&str]) -> Value {
    serde_json::from_str(&scratch.spent(&[arguments, &["--json"]].concat()).succeeded().stdout).unwrap()
}

/// The rows of `why --json`, or of `slowest --json`.
fn rows(answer: &Value) -> impl Iterator<Item = &Value> {
    answer["rows"].as_array().unwrap().iter()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// What follows "Cause:" on the first screen.
fn cause(scratch: &Scratch, flags: &[&str]) -> String {
    let screen = scratch.spent(&[&["why"], flags].concat()).succeeded().stdout;
    println!("{screen}");
    screen.split_once("Cause:").unwrap().1.split_once("Quality:").unwrap().0.replace("\n        ", "")
}

/// Each culprit's own clock covers one function.
fn assert_chain_is_followed(scratch: &Scratch, recorded: &Profile) {
    let (path, why) = (scratch.profile(&["--critical-path"]), json(scratch, &["why"]));
    let main = recorded.info["threads"].as_array().unwrap().iter().find(|it| it["tid"] == why["tid"]).unwrap();
    let wall = number(&main["wall_ns"]);
    assert_near("the path over the wall time", number(&why["wall_ns"]) / wall, 1.0, 0.002);
    assert_near(
        "the sum of its rows",
        rows(&why).map(|row| number(&row["self_ns"])).sum::<f64>() / number(&why["wall_ns"]),
        1.0,
        1e-9,
    );
    assert!(number(&why["followed"]) > 0.95, "{why}");
    assert_eq!(path.weight(|row| row.comm == "decoy"), 0.0);
    assert!(rows(&why).all(|row| row["comm"] != "decoy"));
    if in_guest() {
        // Under emulation, a sample costs a good part of its period.
        let is_at = |depth: u32, comm: &str| {
            rows(&why).any(|row| row["depth"] == depth && row["comm"] == comm && row["state"] == "running")
        };
        return assert!(is_at(1, "server") && is_at(2, "worker") && is_at(3, "child"), "{why}");
    }
    let stolen = path.stolen_ns();
    assert_near("its stacks over the wall time", path.weight(|_| true) / wall, 1.0, 0.02 + stolen / wall);
    for (name, function) in [("server", "parse"), ("worker", "compute"), ("child", "render")] {
        let (at_work, own) = (path.weight(|row| row.has(function)), recorded.figure(name));
        assert_near(name, at_work / own, 1.0, 0.1 + stolen / own);
    }
}

case!(a_path_crosses_a_socket_a_semaphore_and_a_process_and_avoids_a_decoy, Both, EachArch, Root, CC);
fn a_path_crosses_a_socket_a_semaphore_and_a_process_and_avoids_a_decoy() {
    let (scratch, (rate, turns)) = (Scratch::new(), if in_guest() { ("99", "20") } else { ("999", "100") });
    let recorded = scratch.record(&["--timeline", "-F", rate, "--", &requests(), "chain", turns]);
    assert_chain_is_followed(&scratch, &recorded);
}

case!(long_waits_are_followed_without_a_timeline, Host, Root, CC);
fn long_waits_are_followed_without_a_timeline() {
    let scratch = Scratch::new();
    let recorded = scratch.record(&["--off-cpu", "--", &requests(), "chain", "100"]);
    assert_chain_is_followed(&scratch, &recorded);
}

case!(short_waits_are_followed_only_with_a_timeline_and_the_screen_says_so, Host, Root, CC);
fn short_waits_are_followed_only_with_a_timeline_and_the_screen_says_so() {
    let scratch = Scratch::new();
    // At this rate, a wait of up to 100 ms is short.
    scratch.record(&["--off-cpu", "-F", "10", "--", &requests(), "brief", "3000"]);
    let screen = scratch.spent(&["why"]).succeeded().stdout;
    assert!(screen.contains("record with --timeline"), "{screen}");

    let recorded = scratch.record(&["--timeline", "-F", "10", "--", &requests(), "brief", "3000"]);
    let why = json(&scratch, &["why"]);
    assert!(number(&why["followed"]) > 0.99, "{why}");
    let in_server = rows(&why).filter(|row| row["comm"] == "server" && row["state"] != "blocked");
    // It reads the clock only while the first thread waits for it.
    assert!(in_server.map(|row| number(&row["ns"])).sum::<f64>() > 0.5 * recorded.figure("server"), "{why}");
}

case!(a_timer_is_told_from_the_task_that_it_interrupts, Both, EachArch, Root, CC, Tool("taskset"));
fn a_timer_is_told_from_the_task_that_it_interrupts() {
    let scratch = Scratch::new();
    // On one CPU, each timer interrupts the busy program.
    let script = format!(
        "taskset -c 0 {} saturated 1000000 & for turn in 1 2 3 4; do taskset -c 0 sleep 0.2; done; kill $!",
        requests()
    );
    let recorded = scratch.record(&["--timeline", "-F", "99", "--", "sh", "-c", &script]);
    let why = json(&scratch, &["why"]);
    let (by_timer, others): (Vec<_>, Vec<_>) =
        rows(&why).filter(|row| row["reason"] == "sleep").partition(|row| row["ended_by"] == "timer");
    assert!(!by_timer.is_empty() && others.len() as u64 <= recorded.missed_switches(), "{why}");
    assert!(others.iter().all(|row| row["ended_by"] == "unseen" || row["ended_by"] == "lost"), "{why}");
}

case!(a_waker_that_is_not_recorded_is_named_and_counted, Host, Root, Tool("sh"));
fn a_waker_that_is_not_recorded_is_named_and_counted() {
    let scratch = Scratch::new();
    scratch.record(&["--timeline", "--no-children", "--", "sh", "-c", "sleep 0.5; true"]);
    let cause = cause(&scratch, &[]);
    assert!(cause.contains("sleep (pid") && cause.contains("not recorded"), "{cause}");
    let why = json(&scratch, &["why"]);
    assert!(number(&why["not_followed_ns"]) >= 0.45e9, "{why}");
}

case!(why_names_the_slow_stage_of_a_pipeline_and_the_tail_of_a_build, Host, Root, CC, Tool("make"), Tool("xz"));
fn why_names_the_slow_stage_of_a_pipeline_and_the_tail_of_a_build() {
    let scratch = Scratch::new();
    scratch.record(&["--timeline", "--", "sh", "-c", "head -c 2000000 /dev/urandom | base64 | xz -1 -T1 | wc -c"]);
    let largest = |cause: String| cause.split("; and").next().unwrap().to_owned();
    assert!(largest(cause(&scratch, &[])).contains("xz (pid"));

    let rules = "all: tail\ntail: a b c d\n\tsh tail.sh\na b c d:\n\tsleep 0.05\n";
    fs::write(scratch.path("Makefile"), rules).unwrap();
    fs::write(scratch.path("tail.sh"), format!("exec {} saturated 100", requests())).unwrap();
    scratch.record(&["--timeline", "--", "make", "-sj4"]);
    assert!(largest(cause(&scratch, &[])).contains("requests"));
}

case!(a_python_thread_behind_the_gil_is_followed_to_its_holder, Host, Root, Tool("python3"));
fn a_python_thread_behind_the_gil_is_followed_to_its_holder() {
    let (scratch, example) = (Scratch::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/orders.py"));
    let recorded = scratch.record(&["--timeline", "--", "python3", example]);
    let waiter = recorded.rows.iter().find(|row| row.has("heartbeat")).unwrap().tid.to_string();
    let path = scratch.profile(&[&format!("--critical-path={waiter}")]);
    let (waited, followed) = (
        recorded.weight(|row| row.object.as_deref() == Some("GIL") && row.has("heartbeat")),
        path.weight(|row| row.tid == row.pid),
    );
    assert!(followed > 0.8 * waited, "{followed} of {waited}");
    path.assert_share(0.7, |row| row.tid == row.pid, |row| row.has("Catalog.price"));
}

case!(a_quota_is_told_from_a_busy_cpu, Guest, Root, CC, Tool("taskset"));
fn a_quota_is_told_from_a_busy_cpu() {
    let scratch = Scratch::new();
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu").unwrap();
    fs::create_dir_all("/sys/fs/cgroup/limited/inner").unwrap();
    fs::write("/sys/fs/cgroup/limited/cpu.max", "20000 100000").unwrap();
    let script = format!("echo $$ >/sys/fs/cgroup/limited/inner/cgroup.procs; exec {} saturated 2", requests());
    let limited = scratch.record(&["--timeline", "-F", "99", "--", "sh", "-c", &script]);
    let is_runnable = |row: &Row| row.state == "runnable" && row.has("rehash_table");
    limited.assert_share(0.8, is_runnable, |row| row.delayed_by.as_deref() == Some("quota"));
    assert!(cause(&scratch, &[]).contains("throttled by its cgroup's CPU quota"));

    let script = format!("{0} saturated 2 & {0} saturated 2; wait", requests());
    let crowded = scratch.record(&["--off-cpu", "-F", "99", "--", "taskset", "-c", "1", "sh", "-c", &script]);
    crowded.assert_share(1.0, is_runnable, |row| row.delayed_by.as_deref() == Some("busy"));
    crowded.assert_share(0.5, is_runnable, |row| row.behind.as_ref().is_some_and(|it| it.starts_with("requests")));
}

case!(the_slow_turn_of_an_event_loop_is_the_first_row, Host, Root, CC);
fn the_slow_turn_of_an_event_loop_is_the_first_row() {
    let scratch = Scratch::new();
    let recorded = scratch.record(&["--timeline", "--", &requests(), "loop", "1000"]);
    let slowest = json(&scratch, &["slowest", "--limit", "3"]);
    let first = rows(&slowest).next().unwrap();
    let [start, end] = ["start_ns", "end_ns"].map(|key| number(&first[key]));
    assert!(end - start >= 150e6 && number(&first["median_ns"]) < (end - start) / 10.0, "{slowest}");
    assert_eq!(first["parts"].as_array().unwrap().iter().map(|part| number(&part["ns"])).sum::<f64>(), end - start);

    // The screen's own range and thread open it in another view.
    let screen = scratch.spent(&["slowest"]).succeeded().stdout;
    assert!(screen.lines().nth(3).unwrap().contains("rebuild_index"), "{screen}");
    let flags = screen.split_once("spent why ").unwrap().1.split_whitespace().take(6);
    scratch.profile(&Vec::from_iter(flags)).assert_share(
        0.95,
        |row| row.state == "running",
        |row| row.has("rebuild_index"),
    );

    // The same system call is idle in the loop, and not in a job.
    let is_blocked_in = |row: &Row, function: &str| row.state == "blocked" && row.has(function);
    let is_in_loop = |row: &Row| row.syscall.as_deref() == Some("epoll_wait") && !row.has("handle");
    recorded.assert_share(1.0, is_in_loop, |row| row.idle == Some(true));
    recorded.assert_share(1.0, |row| is_blocked_in(row, "handle"), |row| row.idle == Some(false));
    for function in ["pooled", "housekeeper"] {
        recorded.assert_share(NEARLY_ALL, |row| is_blocked_in(row, function), |row| row.idle == Some(true));
    }
    let busy = scratch.profile(&["--no-idle"]);
    assert_eq!(busy.weight(|_| true), recorded.weight(|row| row.idle != Some(true)));
    let waits = json(&scratch, &["report", "--by", "wait"]);
    assert!(rows(&waits).any(|row| row["from"] == "call_backend" && row["for_work"].is_null()), "{waits}");
    assert!(recorded.rows.iter().all(|row| row.ppid.is_some()));
}

case!(a_burst_in_a_saturated_thread_is_the_first_row, Host, Root, CC);
fn a_burst_in_a_saturated_thread_is_the_first_row() {
    let scratch = Scratch::new();
    let recorded = scratch.record(&["--timeline", "--", &requests(), "saturated", "400"]);
    let slowest = json(&scratch, &["slowest"]);
    let first = rows(&slowest).next().unwrap();
    assert_eq!(first["burst"], "rehash_table", "{slowest}");
    let length = number(&first["end_ns"]) - number(&first["start_ns"]);
    assert_near("the burst over its own clock", length / recorded.figure("burst"), 1.0, 0.1);
}

case!(a_perfetto_trace_has_each_threads_states_its_wake_ups_and_its_samples, Host, Root, CC, Tool("protoc"));
fn a_perfetto_trace_has_each_threads_states_its_wake_ups_and_its_samples() {
    let scratch = Scratch::new();
    let recorded = scratch.record(&["--timeline", "--", &requests(), "chain", "10"]);
    scratch.spent(&["export", "--format", "perfetto", "-o", "trace"]).succeeded();
    let text = run(scratch.command("sh").args(["-c", "protoc --decode_raw <trace"])).succeeded().stdout;
    let count = |start: &str| text.lines().filter(|line| line.starts_with(start)).count() as u64;
    let samples = recorded.rows.iter().filter(|row| row.state == "running").map(|row| row.samples);
    assert_eq!(count("  66 {"), samples.sum::<u64>());
    // Slices that begin and end; and flows, of which each request makes six unless a thread is quicker than its waiter.
    assert_eq!(count("    9: 1"), count("    9: 2"));
    assert!(count("    47: ") == count("    48: ") && count("    47: ") >= 30);
    assert!(["\"server\"", "\"Running\"", "in ask\"", "\"compute\""].iter().all(|name| text.contains(name)));
}

case!(a_question_that_a_recording_cannot_answer_gets_the_remedy, Host, Root);
fn a_question_that_a_recording_cannot_answer_gets_the_remedy() {
    let scratch = Scratch::new();
    let assert_refused = |arguments: &[&str], status, remedy: &str| {
        let ran = scratch.spent(arguments);
        assert!(ran.status == status && ran.stderr.contains(remedy), "{ran:?}");
    };
    scratch.record(&["--", "true"]);
    for command in [&["why"][..], &["slowest"], &["report", "--critical-path"]] {
        assert_refused(command, 1, "record with --timeline");
    }
    scratch.record(&["--timeline", "--", "sleep", "0.05"]);
    assert_refused(&["why", "--thread", "nobody"], 1, "report --by thread");
    assert_refused(&["why", "--focus", "main"], 2, "--critical-path");
    assert_refused(&["record", "--timeline", "--mode", "user", "--", "true"], 2, "--no-kernel");
}
