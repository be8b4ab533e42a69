use std::path::Path;

use serde_json::Value;

use super::assert_refused;
use crate::support::*;

fn listed(scratch: &Scratch, flags: &[&str]) -> Vec<Value> {
    serde_json::from_str(&scratch.spent(&[&["events", "--json"], flags].concat()).succeeded().stdout).unwrap()
}

fn name(event: &Value) -> &str {
    event["name"].as_str().unwrap()
}

// The emulated processor has no PMU.
case!(without_a_pmu_only_the_default_event_falls_back, Guest, X86, Root, Tool("cc"));
fn without_a_pmu_only_the_default_event_falls_back() {
    let scratch = Scratch::new();
    let profile = scratch.record(&["--", "true"]);
    assert_eq!(profile.info["event"], "cpu-clock");
    let said = profile.recorder.unwrap().stderr;
    assert_eq!(said.lines().filter(|line| line.contains("cpu-clock") && line.contains("no PMU")).count(), 1, "{said}");

    assert_refused(
        &scratch.spent(&["record", "-e", "cycles", "--", "true"]),
        &["\"cycles\"", "no counter", "cpu-clock"],
    );
    assert!(scratch.spent(&["events"]).succeeded().stdout.contains("For a plain CPU profile use cpu-clock"));
}

case!(an_unknown_event_is_refused_with_events_that_work, Host, Root);
fn an_unknown_event_is_refused_with_events_that_work() {
    let scratch = Scratch::new();
    let ran = scratch.spent(&["record", "-e", "cylces", "--", "touch", "ran"]);
    assert_refused(&ran, &["\"cylces\"", "no such event", "cpu-clock", "spent events"]);
    assert!(!scratch.path("ran").exists() && !scratch.path("profile.spent").exists());
}

fn lacks_tsc() -> Option<String> {
    (!Path::new("/sys/bus/event_source/devices/msr/events/tsc").exists()).then(|| "there is no msr/tsc".to_owned())
}

case!(an_event_that_only_counts_is_refused_and_not_listed, Host, Root, Check(lacks_tsc));
fn an_event_that_only_counts_is_refused_and_not_listed() {
    let scratch = Scratch::new();
    for spelling in ["msr/tsc/", "msr/tsc", "tsc", "msr/event=0/"] {
        let ran = scratch.spent(&["record", "-e", spelling, "--", "true"]);
        assert_refused(&ran, &["counts but raises no interrupts", "cpu-clock"]);
    }
    let is_listed = |flags| listed(&scratch, flags).iter().any(|event| name(event) == "msr/tsc/");
    assert!(is_listed(&["--all"]) && !is_listed(&[]));
}

case!(every_listed_software_event_records, Host, Root);
fn every_listed_software_event_records() {
    let scratch = Scratch::new();
    let events = listed(&scratch, &[]);
    let software: Vec<_> = events.iter().filter(|event| event["kind"] == "software").map(name).collect();
    assert!(["cpu-clock", "page-faults", "context-switches"].iter().all(|name| software.contains(name)));
    for event in software {
        assert_eq!(scratch.record(&["-e", event, "--", "true"]).info["event"], event);
    }
}

case!(faults_and_switches_are_charged_to_the_code_that_causes_them, Both, Root, Tool("cc"));
fn faults_and_switches_are_charged_to_the_code_that_causes_them() {
    let (scratch, program) = (Scratch::new(), c("faults", &[]));
    for (event, function) in [("page-faults", "touch_pages"), ("context-switches", "take_naps")] {
        let profile = scratch.record(&["-e", event, "-c", "1", "--", &program]);
        let counted = profile.weight(|row| row.complete && row.passes(&["main", function]));
        // The kernel's own count also has what happens as the function reads that count.
        assert_near(event, counted, profile.figure(event), 0.05 * profile.figure(event));
    }
}

/// The type and config in the log of `perf stat -vv`, which leaves out zeros and may add names.
fn perf_encoding(log: &str) -> (u64, u64) {
    let attributes = log.split("perf_event_attr:").nth(1).unwrap().split("-----").next().unwrap();
    let field = |name| {
        let value = attributes.split_whitespace().skip_while(|word| *word != name).nth(1).unwrap_or("0");
        value.strip_prefix("0x").map_or_else(|| value.parse(), |digits| u64::from_str_radix(digits, 16)).unwrap()
    };
    (field("type"), field("config"))
}

case!(events_are_encoded_as_perf_encodes_them, Host, Root, Tool("perf"));
fn events_are_encoded_as_perf_encodes_them() {
    let scratch = Scratch::new();
    let mut compared = 0;
    for event in listed(&scratch, &["--all"]).iter().filter(|event| event["kind"] != "pmu") {
        let log = run(scratch.command("perf").args(["stat", "-vv", "-e", name(event), "true"])).stderr;
        // perf refuses what makes no sense, such as stores to the instruction cache.
        if log.contains("perf_event_attr:") {
            let (perf_type, config) = perf_encoding(&log);
            // On a hybrid processor, the upper half names one of its PMUs.
            let ours = (event["type"].as_u64().unwrap(), event["config"].as_u64().unwrap() as u32);
            assert_eq!(ours, (perf_type, config as u32), "{event}");
            compared += 1;
        }
    }
    assert!(compared >= 50, "perf knew only {compared} events");
}

case!(an_idle_cpu_is_neither_throttled_nor_said_to_have_skipped_samples, Host, Root, Alone);
fn an_idle_cpu_is_neither_throttled_nor_said_to_have_skipped_samples() {
    let scratch = Scratch::new();
    scratch.spent(&["record", "-e", "cpu-clock", "-F", "5000", "--", "sleep", "1"]).succeeded();
    let info = scratch.spent(&["info"]).succeeded().stdout;
    assert!(info.contains("0 lost") && !info.contains("throttle"), "{info}");
    // Work from outside the tests can make the kernel really skip samples. It takes 2% of the time to be reported.
    let profile = scratch.profile(&[]);
    let sum = |key: &str| profile.info["cpus"].as_array().unwrap().iter().map(|cpu| cpu[key].as_f64().unwrap()).sum();
    let (busy, seen, all): (f64, f64, f64) = (sum("busy_ns"), sum("event_seen"), sum("event_count"));
    assert!(!info.contains("skipped") || busy - seen > 0.02 * all, "{info}");
}
