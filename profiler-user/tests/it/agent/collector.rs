//! `--otlp` and `export --format otlp`, against a real OpenTelemetry Collector.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use super::pyroscope::Pyroscope;
use super::*;

const COLLECTOR: Need = Check(|| {
    let is_missing = std::env::var_os("SPENT_TEST_COLLECTOR").is_none();
    is_missing.then(|| "it needs a Collector: cargo xtask collector".to_owned())
});

/// Nanoseconds, by sample type, service, cgroup, thread name and the frames from the root.
type Sums = BTreeMap<Vec<String>, u64>;

fn start_collector(scratch: &Scratch, address: SocketAddr) -> Running {
    let settings = serde_json::json!({
        "receivers": { "otlp": { "protocols": { "http": { "endpoint": address.to_string() } } } },
        "exporters": { "file": { "path": "received.json" } },
        "service": {
            "pipelines": { "profiles": { "receivers": ["otlp"], "exporters": ["file"] } },
            "telemetry": { "metrics": { "level": "none" } },
        },
    });
    fs::write(scratch.path("collector.yaml"), settings.to_string()).unwrap();
    let mut command = scratch.command(&std::env::var("SPENT_TEST_COLLECTOR").unwrap());
    let collector =
        Running::start(command.args(["--config=collector.yaml", "--feature-gates=service.profilesSupport"]));
    wait_until("the Collector listens", || TcpStream::connect(address).is_ok());
    collector
}

fn list(value: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Stops the Collector. Also returns the attributes of each resource.
fn received(scratch: &Scratch, collector: Running) -> (Sums, Vec<BTreeMap<String, String>>) {
    collector.signal(Signal::TERM);
    collector.finish().succeeded();
    let (mut sums, mut resources) = (Sums::new(), Vec::new());
    for line in fs::read_to_string(scratch.path("received.json")).unwrap().lines() {
        let request: Value = serde_json::from_str(line).unwrap();
        let entry = |table: &str, index: &Value| &request["dictionary"][table][index.as_u64().unwrap_or(0) as usize];
        let string = |index: &Value| entry("stringTable", index).as_str().unwrap().to_owned();
        let text = |value: &Value| {
            value["stringValue"].as_str().map_or_else(|| string(&value["stringValueStrindex"]), Into::into)
        };
        let key = |pair: &Value| pair["key"].as_str().map_or_else(|| string(&pair["keyStrindex"]), Into::into);
        for resource in list(&request["resourceProfiles"]) {
            let pairs = list(&resource["resource"]["attributes"]).map(|pair| (key(pair), text(&pair["value"])));
            let labels = BTreeMap::from_iter(pairs);
            for profile in list(&resource["scopeProfiles"][0]["profiles"]) {
                assert_eq!(string(&profile["sampleType"]["unitStrindex"]), "nanoseconds");
                for sample in list(&profile["samples"]) {
                    let mut attributes = list(&sample["attributeIndices"]).map(|index| entry("attributeTable", index));
                    let thread = text(&attributes.find(|pair| key(pair) == "thread.name").unwrap()["value"]);
                    let locations = list(&entry("stackTable", &sample["stackIndex"])["locationIndices"]);
                    let frames =
                        locations.flat_map(|index| list(&entry("locationTable", index)["lines"])).map(|line| {
                            let name = string(&entry("functionTable", &line["functionIndex"])["nameStrindex"]);
                            // jsonl has no name for a function with no symbol.
                            format!(
                                "{}:{}",
                                if name.contains("+0x") { "" } else { &name },
                                line["line"].as_str().unwrap_or("0")
                            )
                        });
                    let [service, cgroup] = ["service.name", "process.linux.cgroup"]
                        .map(|key| labels.get(key).cloned().unwrap_or_default());
                    let mut key = vec![string(&profile["sampleType"]["typeStrindex"]), service, cgroup, thread];
                    key.extend(Vec::from_iter(frames).into_iter().rev());
                    *sums.entry(key).or_default() += sample["values"][0].as_str().unwrap().parse::<u64>().unwrap();
                }
            }
            resources.push(labels);
        }
    }
    (sums, resources)
}

fn sums_of(profile: &Profile) -> Sums {
    let mut sums = Sums::new();
    for row in &profile.rows {
        let kind = if row.state == "running" { "cpu" } else { "off_cpu" };
        let mut key =
            vec![kind.into(), row.labels["service"].clone(), row.cgroup.clone().unwrap_or_default(), row.comm.clone()];
        key.extend((!row.complete).then(|| "[truncated]:0".to_owned()));
        key.extend(
            row.stack
                .iter()
                .map(|frame| format!("{}:{}", frame.function.as_deref().unwrap_or(""), frame.line.unwrap_or(0))),
        );
        *sums.entry(key).or_default() += row.ns.unwrap();
    }
    sums
}

case!(every_window_arrives_once_after_the_collector_was_down_for_a_minute, Apart, Root, Tool("cc"), COLLECTOR);
fn every_window_arrives_once_after_the_collector_was_down_for_a_minute() {
    let (scratch, address) = (Scratch::new(), Pyroscope::vacant_address());
    let (service, url) = (start_service(&scratch), format!("http://{address}"));
    let flags = ["--otlp", &url, "--off-cpu", "-e", "cpu-clock", "--label", "deployment.environment.name=test"];
    let agent = Agent::start(&scratch, &scratch.path("windows"), &service, &flags);
    std::thread::sleep(Duration::from_secs(60));
    let collector = start_collector(&scratch, address);
    // The agent's wait for its next try may be a minute by now.
    while agent.metric("spent_push_queue_windows") > 1.0 && agent.metric("spent_windows_total") < 200.0 {
        std::thread::sleep(Duration::from_millis(200));
    }
    assert!(agent.stop().contains("pushing works again"));
    assert!(files(&scratch.path("windows"), "unsent").is_empty());

    let (sums, resources) = received(&scratch, collector);
    let windows = files(&scratch.path("windows"), "spent");
    let mut expected = Sums::new();
    for window in &windows {
        let of_window = sums_of(&profile_of(&scratch, &[window.to_str().unwrap()]));
        of_window.into_iter().for_each(|(key, ns)| *expected.entry(key).or_default() += ns);
    }
    assert!(windows.len() >= 55 && expected.len() > 4);
    assert_eq!(sums, expected);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    assert!(resources.iter().all(|it| it["deployment.environment.name"] == "test" && it["host.name"] == host));
}

case!(an_export_can_be_posted_to_the_collector, Apart, Root, Tool("cc"), COLLECTOR);
fn an_export_can_be_posted_to_the_collector() {
    let (scratch, address) = (Scratch::new(), Pyroscope::vacant_address());
    let recorded = scratch.record(&["--off-cpu", "--", &c("service", &[]), "500"]);
    scratch.spent(&["export", "--format", "otlp", "-o", "profile.pb"]).succeeded();
    let collector = start_collector(&scratch, address);
    let request = ureq::post(format!("http://{address}/v1development/profiles")).config().proxy(None).build();
    request.content_type("application/x-protobuf").send(fs::read(scratch.path("profile.pb")).unwrap()).unwrap();
    assert_eq!(received(&scratch, collector).0, sums_of(&recorded));
}
