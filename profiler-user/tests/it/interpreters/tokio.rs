//! Rust that can be read, and tasks that hold up their executor.

use serde_json::Value;

use super::*;

fn service() -> String {
    with_tokio("tasks.rs", &["-O", "-g"])
}

case!(a_blocking_read_and_a_long_loop_lead_the_first_screen, Host, Root, Tool("rustc"), Tool("cc"));
fn a_blocking_read_and_a_long_loop_lead_the_first_screen() {
    let scratch = Scratch::new();
    let all = scratch.record(&["--off-cpu", "--", &service(), "stalls"]);
    let cause = cause(&scratch);
    assert!(cause.contains("tasks::load_settings blocked in recvfrom") && cause.contains("tasks::hash_passwords ran"));
    assert!(cause.contains("Async tasks that wait are not seen") && !cause.contains("compact_logs"));

    let report: Value = serde_json::from_str(&scratch.spent(&["report", "--json"]).stdout).unwrap();
    let stalls = report["stalls"].as_array().unwrap();
    let read = stalls.iter().find(|stall| stall["syscall"] == "recvfrom").unwrap();
    assert_eq!(read["line"], line_of(&workload_source("tasks.rs").display().to_string(), "read"));
    let blocked = all.weight(|row| row.state == "blocked" && row.has("tasks::read_settings"));
    assert_eq!(read["ns"].as_f64().unwrap(), blocked);

    // The time of inlined code stays, with the program's function, just under the thread's start.
    let own = scratch.profile(&["--frames", "app", "--no-kernel", "--state", "running"]);
    let is_hashing = |frame: &Frame| frame.function.as_ref().is_some_and(|name| name.contains("hash_passwords"));
    let hashes = |row: &Row| row.state == "running" && row.stack.iter().any(is_hashing);
    assert_eq!(own.weight(hashes), all.weight(hashes));
    all.assert_share(0.9, hashes, |row| row.stack.len() > 20);
    own.assert_share(NEARLY_ALL, hashes, |row| row.stack.len() <= 3 && is_hashing(row.stack.last().unwrap()));
}

case!(a_sleep_in_the_blocking_pool_is_no_cause, Host, Root, Tool("rustc"), Tool("cc"));
fn a_sleep_in_the_blocking_pool_is_no_cause() {
    let scratch = Scratch::new();
    let profile = scratch.record(&["--off-cpu", "--", &service(), "behaves"]);
    assert!(profile.weight(|row| row.has("tasks::compact_logs")) > 1e9);
    let cause = cause(&scratch);
    assert!(cause.contains("Async tasks that wait") && !cause.contains("compact_logs") && !cause.contains("held up"));
}

case!(rust_with_no_executor_is_folded_only_when_asked, Host, Root, Tool("rustc"), Tool("cc"));
fn rust_with_no_executor_is_folded_only_when_asked() {
    let scratch = Scratch::new();
    scratch.record(&["--", &compile("rustc", "sorter.rs", &["-O"])]);
    let has_std = |flags: &[&str]| scratch.spent(&[&["report", "--tree"], flags].concat()).stdout.contains("core::");
    assert_eq!([has_std(&[]), has_std(&["--frames", "app"])], [true, false]);
}
