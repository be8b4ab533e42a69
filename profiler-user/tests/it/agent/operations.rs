//! The metrics and the systemd unit, each before its own checker.

use super::*;

case!(the_metrics_agree_with_the_windows_and_pass_promtool, Host, Root, Tool("cc"), Tool("promtool"));
fn the_metrics_agree_with_the_windows_and_pass_promtool() {
    let scratch = Scratch::new();
    let (service, folder) = (start_service(&scratch), scratch.path("windows"));
    let server = pyroscope::Pyroscope::start(Default::default());
    let agent = Agent::start(&scratch, &folder, &service, &["--max-stack", "2", "--push", &server.url()]);
    agent.wait_for("spent_windows_total", 1.0);
    let page = Ran { status: 0, stdout: agent.metrics(), stderr: String::new() };
    agent.stop();

    fs::write(scratch.path("page"), &page.stdout).unwrap();
    run(scratch.command("promtool").args(["check", "metrics"]).stdin(File::open(scratch.path("page")).unwrap()))
        .succeeded();
    let windows = &files(&folder, "spent")[..page.figure("spent_windows_total") as usize];
    let truncated: f64 =
        windows.iter().filter_map(|it| info(&scratch, it)["incomplete_stacks"]["too-deep"].as_f64()).sum();
    assert!(truncated > 0.0 && page.figure("spent_samples_total") >= truncated);
    assert_eq!(page.figure("spent_incomplete_stacks_total{cause=\"too-deep\"}"), truncated);
    for own_cost in ["process_cpu_seconds_total", "process_resident_memory_bytes", "spent_bpf_map_bytes"] {
        assert!(page.figure(own_cost) > 0.0, "{own_cost}");
    }
}

case!(systemd_accepts_the_unit, Host, Tool("systemd-analyze"));
fn systemd_accepts_the_unit() {
    let scratch = Scratch::new();
    let unit = include_str!("../../../../packaging/spent-agent.service");
    fs::write(scratch.path("spent-agent.service"), unit.replace("/usr/bin/spent", env!("CARGO_BIN_EXE_spent")))
        .unwrap();
    let verified = run(scratch.command("systemd-analyze").args(["verify", "--man=no", "./spent-agent.service"]));
    // A setting that it doesn't know is only a warning.
    assert!(!verified.succeeded().stderr.contains("spent-agent"));
}
