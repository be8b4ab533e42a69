//! Parked goroutines, pprof labels and Go's own stacks.

use std::io::Read;

use prost::Message;
use serde_json::Value;

use super::*;

const GO: Need = Tool("go");
const STRIPPED: &str = "-ldflags=-s -w";
const PARKED: [&str; 2] = ["--state", "parked"];
const DEBIANS: &str = "/usr/lib/go-1.19/bin/go";

/// Each compiler that there is, with one set of flags. The one that a variable names gets them all.
fn builds(source: &str) -> Vec<String> {
    let builds = match env::var("SPENT_TEST_GO") {
        Ok(go) => [&[][..], &[STRIPPED], &[STRIPPED, "-buildmode=pie"]].map(|flags| (go.clone(), flags)).to_vec(),
        Err(_) => {
            let debians = (Path::new(DEBIANS).exists() && !in_guest()).then(|| (DEBIANS.to_owned(), &[][..]));
            [("go".to_owned(), &[STRIPPED][..])].into_iter().chain(debians).collect()
        }
    };
    builds.iter().map(|(go, flags)| go_with(go, &[source], flags).display().to_string()).collect()
}

fn source(name: &str) -> String {
    workload_source(name).display().to_string()
}

fn endpoint(row: &Row) -> &str {
    row.pprof_labels.get("endpoint").map_or("", String::as_str)
}

fn json(scratch: &Scratch, arguments: &[&str]) -> Value {
    serde_json::from_str(&scratch.spent(&[&["report", "--json"], arguments].concat()).succeeded().stdout).unwrap()
}

case!(each_parked_goroutine_has_its_stack_its_reason_and_its_labels, Both, EachArch, Root, GO);
fn each_parked_goroutine_has_its_stack_its_reason_and_its_labels() {
    for program in builds("parked.go") {
        let scratch = Scratch::new();
        let recorded = scratch.record_until_steady(&start(&scratch, &[&program]), &["--off-cpu"], 0.9);
        let (parked, threads) = (scratch.profile(&PARKED), recorded.steady);
        let at_once = |function| parked.weight(|row| row.has(function)) / parked.count("duration_ns");
        for (function, count, reason, label) in [
            ("main.onMutex", 60.0, "mutex", "/cart"),
            ("main.onChannel", 2.0, "channel", "/order"),
            ("main.onSelect", 3.0, "select", ""),
            ("main.onSleep", 4.0, "sleep", ""),
            ("main.onGroup", 5.0, "wait-group", ""),
            ("main.onPipe", 6.0, "pipe", ""),
        ] {
            // They never move, so only a look that the end of the recording overtook can be missing.
            assert_near(function, at_once(function) / at_once("main.onMutex"), count / 60.0, 0.001);
            assert_near(function, at_once(function) / count, 1.0, if in_guest() { 0.3 } else { 0.1 });
            parked.assert_share(
                1.0,
                |row| row.has(function),
                |row| {
                    row.complete
                        && row.passes(&["runtime.goexit", "main.handle", function, "runtime.gopark"])
                        && (row.reason.as_deref(), row.idle, endpoint(row)) == (Some(reason), Some(false), label)
                },
            );
        }
        parked.assert_share(
            1.0,
            |row| {
                row.has("main.consume")
                    || row.has("runtime.forcegchelper") && row.reason.as_deref() != Some("scheduler")
            },
            |row| row.idle == Some(true),
        );
        assert!(recorded.whole.rows.iter().all(|row| row.state != "parked"));
        let place = format!("mutex in main.onMutex (parked.go:{})", line_of(&source("parked.go"), "mutex"));
        let by_wait = json(&scratch, &["--state", "parked", "--by", "wait"]);
        assert!(by_wait["rows"][0]["from"] == "main.onMutex" && by_wait["rows"][0]["parked"].as_u64() > Some(0));
        assert!(cause(&scratch).contains(&place));

        let runs = |row: &Row, function| row.state == "running" && row.has(function);
        threads.assert_share(
            1.0,
            |row| runs(row, "main.countsOrders"),
            |row| endpoint(row) == "/order" && row.pprof_labels.len() == 1,
        );
        threads.assert_share(
            1.0,
            |row| runs(row, "main.countsCarts"),
            |row| {
                endpoint(row) == "/cart"
                    && row.pprof_labels["region"] == "süd"
                    && row.pprof_labels["state"] == "x".repeat(256)
            },
        );
        threads.assert_share(1.0, |row| runs(row, "main.recurse"), |row| row.pprof_labels.is_empty());
        // The collector shrinks stacks with the same function.
        let grows = |row: &Row| runs(row, "runtime.copystack") && row.has("runtime.newstack");
        threads.assert_share(0.9, grows, |row| row.passes(&["main.recurse", "runtime.morestack"]));
    }
}

case!(labels_select_and_group_and_are_in_the_exports, Host, Root, GO);
fn labels_select_and_group_and_are_in_the_exports() {
    let scratch = Scratch::new();
    scratch.record_until_steady(&start(&scratch, &[&builds("parked.go")[0]]), &["--off-cpu"], 0.9);
    let (all, orders) = (scratch.profile(&[]), scratch.profile(&["--where", " Label:endpoint = /order"]));
    assert_eq!(orders.weight(|_| true), all.weight(|row| endpoint(row) == "/order"));
    let groups = json(&scratch, &["--by", "label:endpoint", "--state", "running"]);
    let group = groups["rows"].as_array().unwrap().iter().find(|row| row["label:endpoint"] == "/order").unwrap();
    assert_eq!(group["running"].as_f64().unwrap(), orders.weight(|row| row.state == "running"));

    scratch.spent(&["export", "--format", "pprof", "-o", "own.pprof"]).succeeded();
    let exported = Pprof::read(&scratch.path("own.pprof"));
    assert_eq!(exported.time_with("endpoint", "/order"), orders.weight(|row| row.state == "running"));
    assert!(exported.time_with("label:state", &"x".repeat(256)) > 0.0 && exported.time_with("state", "running") > 0.0);
    scratch.spent(&["export", "--format", "otlp", "--state", "parked", "-o", "otlp"]).succeeded();
    let bytes = fs::read(scratch.path("otlp")).unwrap();
    for text in ["process.context.label.endpoint", "/cart", "parked", "main.onMutex"] {
        assert!(memchr::memmem::find(&bytes, text.as_bytes()).is_some(), "{text}");
    }
    assert_eq!(scratch.spent(&["export", "--format", "firefox", "--state", "parked"]).status, 2);
}

case!(a_random_subset_stands_for_a_crowd_within_its_margin, Host, Root, GO);
fn a_random_subset_stands_for_a_crowd_within_its_margin() {
    let scratch = Scratch::new();
    let workload = start(&scratch, &[&builds("parked.go")[0], "15000"]);
    scratch.record(&["--off-cpu", "-d", "1", "-p", &workload.pid()]);
    let parked = scratch.profile(&PARKED);
    let margin = json(&scratch, &PARKED)["quality"]["share_margin"].as_f64().unwrap();
    assert_near(
        "the sleepers' share",
        parked.weight(|row| row.has("main.onSleep")) / parked.weight(|_| true),
        0.75,
        margin.min(0.02),
    );
    assert_near("all of them", parked.weight(|_| true) / parked.count("duration_ns") / 20_000.0, 1.0, 0.1);
}

case!(without_runtimes_the_screen_says_that_goroutines_are_not_seen, Host, Root, GO);
fn without_runtimes_the_screen_says_that_goroutines_are_not_seen() {
    let scratch = Scratch::new();
    let workload = start(&scratch, &[&builds("parked.go")[0], "3"]);
    scratch.record(&["--off-cpu", "--no-runtimes", "-d", "0.2", "-p", &workload.pid()]);
    assert!(scratch.spent(&["report"]).stdout.contains("Goroutines that wait"));
    assert!(scratch.spent(&["report", "--state", "parked"]).stderr.contains("holds no parked goroutines"));
}

case!(an_unknown_layout_says_so_and_guesses_nothing, Host, Root, GO);
fn an_unknown_layout_says_so_and_guesses_nothing() {
    let (scratch, program) = (Scratch::new(), &builds("parked.go")[0]);
    let mut bytes = fs::read(program).unwrap();
    let field = memchr::memmem::find(&bytes, b"\x0catomicstatus").unwrap();
    bytes[field + 1] = b'x';
    fs::copy(program, scratch.path("odd")).unwrap();
    fs::write(scratch.path("odd"), bytes).unwrap();
    let workload = start(&scratch, &["./odd"]);
    let profile = scratch.record(&["--off-cpu", "-d", "0.3", "-p", &workload.pid()]);
    assert!(profile.info["warnings"][0].as_str().unwrap().contains("parked goroutines and its labels are not seen"));
    assert!(scratch.profile(&PARKED).rows.is_empty() && profile.rows.iter().all(|row| row.pprof_labels.is_empty()));
}

// On a busy machine, the two profiles of the CPU time differ more.
case!(a_service_agrees_with_gos_own_profiles, Host, Root, Alone, GO);
fn a_service_agrees_with_gos_own_profiles() {
    // Go takes about 40 samples a second of this work, and 3 points are four standard deviations of 3,600.
    let is_long = env::var_os("SPENT_TEST_LONG").is_some();
    // It samples at the kernel's ticks, and so moves time from short requests to long ones. These then work alike.
    let (seconds, scale) = if is_long { ("90", "10") } else { ("3", "1") };
    for program in builds("shop.go").into_iter().take(2) {
        let scratch = Scratch::new();
        let threads = record_script(&scratch, &["--off-cpu", "--no-children"], &[&program, seconds, scale]);
        let parked = scratch.profile(&PARKED);
        for (function, reason) in [("main.reserve", "mutex"), ("main.charge", "select")] {
            let is_there = |row: &Row| row.has(function) && row.reason.as_deref() == Some(reason);
            // One that moved as it was read may have been at either.
            let moved = parked.weight(|row| !row.complete) / threads.figure(function);
            assert_near(function, parked.weight(is_there) / threads.figure(function), 1.0, 0.1 + moved);
            parked.assert_share(1.0, is_there, |row| endpoint(row) == "/checkout" && row.idle == Some(false));
        }
        parked.assert_share(
            0.9,
            |row| row.idle == Some(false) && row.reason.as_deref() != Some("scheduler"),
            |row| row.has("main.serve"),
        );
        let place = format!("mutex in main.reserve (shop.go:{})", line_of(&source("shop.go"), "mutex"));
        assert!(cause(&scratch).contains(&place));

        let computes = |row: &Row| row.state == "running" && row.has("main.compute") && !endpoint(row).is_empty();
        let (all, browse) = (threads.weight(computes), threads.weight(|it| computes(it) && endpoint(it) == "/browse"));
        let truth = threads.figure("/browse") / (threads.figure("/browse") + threads.figure("/checkout"));
        assert_near("the share of the work", browse / all, truth, sampling_error(truth, all / 1e6));
        if !is_long {
            continue;
        }
        let own = Pprof::read(&scratch.path("cpu.pprof"));
        let [browse, checkout] = ["/browse", "/checkout"].map(|value| own.time_with("endpoint", value));
        let time = |value| threads.weight(|row| row.state == "running" && endpoint(row) == value);
        assert_near(
            "the share of /browse",
            time("/browse") / (time("/browse") + time("/checkout")),
            browse / (browse + checkout),
            0.03,
        );
    }
}

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    value: u64,
}

impl Pprof {
    fn read(path: &Path) -> Self {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(fs::File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
        Self::decode(&bytes[..]).unwrap()
    }

    fn time_with(&self, key: &str, value: &str) -> f64 {
        let is_it = |label: &Label| [label.key, label.value].map(|it| &self.strings[it as usize]) == [key, value];
        self.samples.iter().filter(|sample| sample.labels.iter().any(is_it)).map(|sample| sample.values[1] as f64).sum()
    }
}
