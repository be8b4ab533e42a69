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
    in_browser(&scratch, &["cpu", "flame.html"]);
}

case!(the_page_shows_what_a_wait_was_on_and_who_ended_it, Host, Root, Tool("cc"), Check(browser));
fn the_page_shows_what_a_wait_was_on_and_who_ended_it() {
    let scratch = acts(&["--off-cpu"]);
    scratch.spent(&["flame", "-o", "waits.html"]).succeeded();
    in_browser(&scratch, &["waits", "waits.html"]);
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
