use std::fs;

use super::{browser, in_browser};
use crate::support::*;

fn acts(flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.record_once(&[flags, &["--", &c("acts", &[])]].concat());
    scratch
}

case!(the_page_zooms_searches_filters_and_keeps_names_as_text, Host, Root, Tool("cc"), Check(browser));
fn the_page_zooms_searches_filters_and_keeps_names_as_text() {
    let scratch = acts(&[]);
    scratch.spent(&["flame", "--source"]).succeeded();
    fs::write(scratch.path("slices.json"), scratch.spent(&["report", "--by", "time,function", "--json"]).stdout)
        .unwrap();
    in_browser(&scratch, &["cpu", "flame.html"]);
}

case!(the_page_shows_what_a_wait_was_on_and_who_ended_it, Host, Root, Tool("cc"), Check(browser));
fn the_page_shows_what_a_wait_was_on_and_who_ended_it() {
    let scratch = acts(&["--off-cpu"]);
    scratch.spent(&["flame", "-o", "waits.html"]).succeeded();
    in_browser(&scratch, &["waiting", "waits.html"]);
}

case!(the_timeline_leads_from_a_slow_turn_to_its_code_by_mouse_and_by_keys, Host, Root, Tool("cc"), Check(browser));
fn the_timeline_leads_from_a_slow_turn_to_its_code_by_mouse_and_by_keys() {
    let scratch = Scratch::new();
    scratch.record(&["--timeline", "--", &c("requests", &[]), "loop", "300"]);
    scratch.spent(&["flame", "--source"]).succeeded();
    scratch.spent(&["flame", "--from", "0.15s", "-o", "later.html"]).succeeded();
    fs::write(scratch.path("report.json"), scratch.spent(&["report", "--json"]).stdout).unwrap();
    in_browser(&scratch, &["loop", "flame.html"]);
}

case!(the_page_follows_a_wait_to_its_waker_and_a_thread_along_its_path, Host, Root, Tool("cc"), Check(browser));
fn the_page_follows_a_wait_to_its_waker_and_a_thread_along_its_path() {
    let scratch = Scratch::new();
    scratch.record(&["--timeline", "--", &c("requests", &[]), "chain", "20"]);
    scratch.spent(&["flame"]).succeeded();
    scratch.spent(&["flame", "--critical-path", "-o", "path.html"]).succeeded();
    for (name, flags) in [("path.json", &["--critical-path"][..]), ("wakers.json", &["--by", "waker"])] {
        fs::write(scratch.path(name), scratch.spent(&[&["report", "--json"], flags].concat()).stdout).unwrap();
    }
    in_browser(&scratch, &["chain", "flame.html"]);
}

case!(one_command_can_be_kept_and_a_click_on_it_shows_when_it_ran, Host, Root, Tool("cc"), Check(browser));
fn one_command_can_be_kept_and_a_click_on_it_shows_when_it_ran() {
    let scratch = Scratch::new();
    scratch.record(&["--", "sh", "-c", &format!("{}; {}", c("budget", &[]), c("acts", &[]))]);
    scratch.spent(&["flame"]).succeeded();
    in_browser(&scratch, &["commands", "flame.html"]);
}

case!(the_frames_switch_gives_what_the_flag_does, Host, Root, Installed("/usr/bin/python3", "python3"), Check(browser));
fn the_frames_switch_gives_what_the_flag_does() {
    let scratch = Scratch::new();
    let script = "import time\ndef price():\n  while time.process_time() < 1: sum(range(9999))\n\
        def down(n): down(n - 1) if n else price()\ndown(40)";
    scratch.record(&["--", "/usr/bin/python3", "-c", script]);
    scratch.spent(&["flame"]).succeeded();
    for frames in ["app", "all", "native"] {
        let report = scratch.spent(&["report", "--by", "function", "--frames", frames, "--json"]).stdout;
        fs::write(scratch.path(&format!("{frames}.json")), report).unwrap();
    }
    in_browser(&scratch, &["frames", "flame.html"]);
}

case!(
    the_svg_colours_the_kernel_and_each_state_and_keeps_names_as_text,
    Host,
    Root,
    Tool("cc"),
    Tool("taskset"),
    Check(browser)
);
fn the_svg_colours_the_kernel_and_each_state_and_keeps_names_as_text() {
    let scratch = Scratch::new();
    // Two on one CPU, as a lone program on an idle machine is never runnable for long enough to be drawn.
    let rivals = format!("{0} & {0}; wait", c("acts", &[]));
    let cpu = rustix::thread::sched_getcpu().to_string();
    scratch.spent(&["record", "--off-cpu", "--", "taskset", "-c", &cpu, "sh", "-c", &rivals]).succeeded();
    scratch.spent(&["flame", "--comm", "acts", "-o", "flame.svg"]).succeeded();
    in_browser(&scratch, &["svg", "flame.svg"]);
}

case!(an_empty_selection_leaves_the_last_page_alone, Host, Root, Tool("cc"));
fn an_empty_selection_leaves_the_last_page_alone() {
    let scratch = acts(&[]);
    fs::write(scratch.path("flame.html"), "kept").unwrap();
    let ran = scratch.spent(&["flame", "--focus", "no_such_function"]);
    assert!(ran.status == 1 && ran.stderr.contains("matches nothing"), "{ran:?}");
    assert_eq!(fs::read_to_string(scratch.path("flame.html")).unwrap(), "kept");
}

fn save_report(scratch: &Scratch, name: &str, flags: &[&str]) {
    fs::write(scratch.path(name), scratch.spent(&[&["report", "--json"], flags].concat()).succeeded().stdout).unwrap();
}

case!(goroutines_are_a_section_of_their_own, Host, Root, Tool("go"), Check(browser));
fn goroutines_are_a_section_of_their_own() {
    let (scratch, program) = (Scratch::new(), go(&["parked.go"], &["-ldflags=-s -w"]));
    let mut workload = Running::start(scratch.command(program.to_str().unwrap()).stdin(std::process::Stdio::piped()));
    assert_eq!(workload.line(), "ready");
    scratch.record(&["--off-cpu", "-d", "1", "-p", &workload.pid()]);
    drop(workload);
    scratch.spent(&["flame"]).succeeded();
    save_report(&scratch, "parked.json", &["--state", "parked", "--no-idle"]);
    save_report(&scratch, "all-parked.json", &["--state", "parked"]);
    save_report(&scratch, "threads.json", &["--no-idle"]);
    in_browser(&scratch, &["goroutines", "flame.html"]);
}

case!(a_tokio_service_opens_on_its_own_code, Host, Root, Tool("rustc"), Tool("cc"), Check(browser));
fn a_tokio_service_opens_on_its_own_code() {
    let scratch = Scratch::new();
    scratch.record(&["--off-cpu", "--no-kernel", "--", &with_tokio("tasks.rs", &["-O", "-g"]), "stalls"]);
    scratch.spent(&["flame"]).succeeded();
    save_report(&scratch, "app.json", &["--by", "function", "--frames", "app", "--state", "running"]);
    in_browser(&scratch, &["tasks", "flame.html"]);
}
