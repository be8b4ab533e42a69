use std::io::{self, Write};

use super::*;
use crate::profile::fixture::{Fixture, header};
use crate::query::{self, Select, Selection, Split};

fn export(fixture: Fixture, split: Split, write: fn(&Selection, &mut dyn Write) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&query::run(&fixture.recordings(), &Select::default(), split).unwrap(), &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn no_folded_line_ends_in_two_numbers() {
    let mut fixture = Fixture::new(&header());
    fixture.run(&["trace 1"], 1).run(&["trace 2.5 "], 2).run(&["trace 3b"], 3);
    let expected = "app;trace 3b 3000000\napp;trace_1 1000000\napp;trace_2.5 2000000\n";
    assert_eq!(export(fixture, folded::SPLIT, folded::write), expected);
}

#[test]
fn folded_namesakes_get_their_module_only_where_they_would_merge() {
    let mut fixture = Fixture::new(&header());
    for (comm, program) in [("app", "/one.so"), ("app", "/two.so"), ("other", "/three.so")] {
        fixture.switch_to(comm, 10, 10, comm);
        fixture.program = program;
        fixture.run(&["pthread_once", "init"], 1);
    }
    let expected = "app;pthread_once;init (one.so) 1000000\napp;pthread_once;init (two.so) 1000000\n\
                    other;pthread_once;init 1000000\n";
    assert_eq!(export(fixture, folded::SPLIT, folded::write), expected);
}

#[test]
fn a_function_that_is_entered_again_passes_its_callgrind_cost_on() {
    let mut fixture = Fixture::new(&header());
    fixture.run(&["poll", "poll", "task", "poll", "work"], 2);
    let text = export(fixture, callgrind::SPLIT, callgrind::write);
    let calls = Vec::from_iter(text.lines().filter(|line| line.starts_with("fn=") || line.starts_with("cfn=")));
    let expected = [
        ["fn=(1) [all]", "cfn=(2) poll"],
        ["fn=(2)", "cfn=(3) task"],
        ["fn=(4) poll'2", "cfn=(5) work"],
        ["fn=(3)", "cfn=(4)"],
    ];
    assert_eq!(calls, [expected.as_flattened(), &["fn=(5)"]].concat());
}

#[test]
fn a_renamed_thread_has_one_firefox_track_under_its_last_name() {
    let mut fixture = Fixture::new(&header());
    for (tid, comm) in [(11, "idle"), (11, "busy"), (12, "other"), (11, "idle"), (11, "done")] {
        fixture.switch_to("app", 10, tid, comm);
        fixture.run(&["main"], 1);
    }
    let profile: serde_json::Value = serde_json::from_str(&export(fixture, firefox::SPLIT, firefox::write)).unwrap();
    let tracks = profile["threads"].as_array().unwrap().iter();
    let tracks =
        Vec::from_iter(tracks.map(|it| (it["name"].as_str().unwrap(), it["samples"]["length"].as_u64().unwrap())));
    assert_eq!(tracks, [("done", 4), ("other", 1)]);
}

#[test]
fn json_exports_hold_no_raw_controls() {
    let hostile = || {
        let mut fixture = Fixture::new(&header());
        fixture.run(&["a\u{9b}2J\u{7f}"], 1);
        fixture
    };
    for text in [export(hostile(), jsonl::SPLIT, jsonl::write), export(hostile(), firefox::SPLIT, firefox::write)] {
        assert!(text.contains(r"a\u009b2J\u007f"), "{text}");
    }
}
