//! `--push`, against a stand-in for Pyroscope.

use std::net::TcpListener;

use super::pyroscope::{Pyroscope, RETRY_AFTER_SECONDS, State};
use super::*;

const SENT: &str = "spent_push_windows_total{outcome=\"sent\"}";
/// Gives samples however short the run is.
const ANY_SAMPLES: [&str; 6] = ["-e", "page-faults", "-c", "1", "--", "true"];

fn recorded_ns(scratch: &Scratch, state: &str) -> f64 {
    profile_of(scratch, &["windows", "--state", state]).rows.iter().map(|row| row.ns.unwrap() as f64).sum()
}

fn push_once(scratch: &Scratch, url: &str, flags: &[&str]) -> Ran {
    run(scratch.spent_command(&["agent", "--dir", "windows", "--push", url]).args(flags).env("NO_PROXY", "*"))
}

case!(cpu_time_and_waits_arrive_as_labelled_profiles_that_pprof_reads, Host, Root, Tool("cc"), Tool("go"));
fn cpu_time_and_waits_arrive_as_labelled_profiles_that_pprof_reads() {
    let (scratch, service) = (Scratch::new(), c("service", &[]));
    let wanted_headers = vec![("X-Scope-OrgID", "team-a".into()), ("Authorization", "Basic YW5uOm9wZW46dXA=".into())];
    let server = Pyroscope::start(State { wanted_headers, ..State::default() });
    fs::write(scratch.path("login"), "ann:open:up\n").unwrap();
    let flags = ["--tenant", "team-a", "--basic-auth-file", "login", "--label", "env=prod", "--off-cpu", "-F", "499"];
    let flags = [&flags[..], &["-e", "cpu-clock", "--every", "1", "--", &service, "1500"]].concat();
    push_once(&scratch, &server.url(), &flags).succeeded();

    assert!(files(&scratch.path("windows"), "unsent").is_empty());
    for (name, state, kind, function) in
        [("process_cpu", "running", "cpu", "serve"), ("off_cpu", "off-cpu", "off_cpu", "nap")]
    {
        assert_eq!(server.total(name), recorded_ns(&scratch, state), "{name}");
        let mut tops = String::new();
        for profile in server.profiles(name) {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            assert_eq!([&profile.labels["env"], &profile.labels["host"]], ["prod", &host]);
            fs::write(scratch.path("body.pb.gz"), &profile.zipped).unwrap();
            let top = run(scratch.command("go").args(["tool", "pprof", "-top", "body.pb.gz"])).succeeded().stdout;
            assert!(top.contains(&format!("Type: {kind}\n")), "{top}");
            tops += &top;
        }
        assert!(tops.contains(&format!(" {function}\n")), "{tops}");
    }
}

case!(every_window_arrives_once_after_an_outage_and_a_kill, Host, Root, Tool("cc"));
fn every_window_arrives_once_after_an_outage_and_a_kill() {
    let (scratch, address) = (Scratch::new(), Pyroscope::vacant_address());
    let (service, folder, url) = (start_service(&scratch), scratch.path("windows"), format!("http://{address}"));
    let flags = ["--push", &url, "--off-cpu", "-e", "cpu-clock"];
    let agent = Agent::start(&scratch, &folder, &service, &flags);
    agent.wait_for("spent_push_queue_windows", 5.0);
    assert!(agent.metric("spent_push_failures_total{cause=\"network\"}") > 0.0);
    assert!(agent.log().contains("the windows wait in the folder"), "{}", agent.log());
    drop(agent);

    // The next agent is killed half-way through a window: its waits have arrived, and its samples have not.
    let server = Pyroscope::start_at(address, State { script: [200, 429].into(), ..State::default() });
    let agent = Agent::start(&scratch, &folder, &service, &flags);
    agent.wait_for("spent_push_failures_total{cause=\"throttled\"}", 1.0);
    drop(agent);

    let agent = Agent::start(&scratch, &folder, &service, &flags);
    wait_until("the queue is empty", || agent.metric("spent_push_queue_windows") == 0.0);
    agent.stop();
    assert_eq!((files(&folder, "unsent").len(), files(&folder, "part").len()), (0, 0));
    assert_eq!(server.total("process_cpu"), recorded_ns(&scratch, "running"));
    assert_eq!(server.total("off_cpu"), recorded_ns(&scratch, "off-cpu"));
}

case!(a_refusal_is_final_and_a_throttle_is_obeyed, Host, Root, Tool("cc"));
fn a_refusal_is_final_and_a_throttle_is_obeyed() {
    let scratch = Scratch::new();
    let server = Pyroscope::start(State { script: [400, 503, 429].into(), ..State::default() });
    let service = start_service(&scratch);
    let agent = Agent::start(&scratch, &scratch.path("windows"), &service, &["--push", &server.url()]);
    agent.wait_for(SENT, 1.0);
    assert_eq!(agent.metric("spent_push_windows_total{outcome=\"refused\"}"), 1.0);
    assert!(agent.stop().contains("400 Bad Request, as the script says"));

    let requests = server.state().requests.clone();
    let times_sent = |body: &Vec<u8>| requests.iter().filter(|request| request.1 == *body).count();
    assert_eq!([times_sent(&requests[0].1), times_sent(&requests[1].1)], [1, 3]);
    assert!((requests[3].0 - requests[2].0).as_secs() >= RETRY_AFTER_SECONDS);
}

case!(a_silent_server_stalls_nothing_and_what_retention_takes_is_counted, Host, Root, Tool("cc"));
fn a_silent_server_stalls_nothing_and_what_retention_takes_is_counted() {
    let (scratch, silent) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (service, url) = (start_service(&scratch), format!("http://{}", silent.local_addr().unwrap()));
    let agent = Agent::start(&scratch, &scratch.path("windows"), &service, &["--push", &url, "--keep", "1s"]);
    agent.wait_for("spent_push_windows_total{outcome=\"deleted\"}", 2.0);
    assert_eq!(agent.metric("spent_lost_total{kind=\"samples\"}"), 0.0);
    drop(silent);
    let log = agent.stop();
    assert!(log.contains("deleted before they were pushed: ") && log.contains("what is left: "), "{log}");
}

case!(a_token_can_be_replaced_and_is_never_logged, Host, Root, Tool("cc"));
fn a_token_can_be_replaced_and_is_never_logged() {
    let scratch = Scratch::new();
    let wanted_headers = vec![("Authorization", "Bearer new-s3cret".into())];
    let (server, service) = (Pyroscope::start(State { wanted_headers, ..State::default() }), start_service(&scratch));
    fs::write(scratch.path("token"), "old-s3cret").unwrap();
    let flags = ["--push", &server.url(), "--bearer-token-file", "token", "-vv"];
    let agent = Agent::start(&scratch, &scratch.path("windows"), &service, &flags);
    agent.wait_for("spent_push_failures_total{cause=\"setup\"}", 1.0);
    fs::write(scratch.path("token"), "new-s3cret\n").unwrap();
    agent.wait_for(SENT, 1.0);
    assert_eq!(agent.metric("spent_push_windows_total{outcome=\"refused\"}"), 0.0);
    let log = agent.stop();
    assert!(log.contains("401 Unauthorized") && !log.contains("s3cret"), "{log}");
}

case!(tls_needs_a_trusted_authority, Host, Root, Tool("cc"), Tool("openssl"), Tool("python3"));
fn tls_needs_a_trusted_authority() {
    let (scratch, service) = (Scratch::new(), c("service", &[]));
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    for own in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        run(scratch.command("openssl").args(request.split(' ')).args(own.split(' '))).succeeded();
    }
    let wanted_headers = vec![("Authorization", "Bearer from-the-environment".into())];
    let server = Pyroscope::start(State { wanted_headers, ..State::default() });
    let mut front = scratch.command("python3");
    front.arg(workload_source("tls_front.py")).args(["server.pem", "server.key", &server.address.to_string()]);
    let mut front = Running::start(&mut front);
    let url = format!("https://127.0.0.1:{}/", front.line());

    let untrusted = push_once(&scratch, &url, &["-F", "499", "--", &service, "200"]).succeeded();
    assert!(untrusted.stderr.contains("--ca-file") && server.state().requests.is_empty(), "{untrusted:?}");
    let mut trusted = scratch.spent_command(&["agent", "--dir", "windows", "--push", &url, "--ca-file", "ca.pem"]);
    trusted.args(["--", "true"]).env("SPENT_BEARER_TOKEN", "from-the-environment").env("NO_PROXY", "*");
    let trusted = run(&mut trusted).succeeded();
    assert!(!server.profiles("process_cpu").is_empty(), "{trusted:?}");

    let before = server.state().stored.len();
    let mut by_the_system = scratch.spent_command(&["agent", "--dir", "windows", "--push", &url]);
    by_the_system.args(ANY_SAMPLES).env("SPENT_BEARER_TOKEN", "from-the-environment").env("NO_PROXY", "*");
    run(by_the_system.env("SSL_CERT_FILE", "ca.pem")).succeeded();
    assert!(server.state().stored.len() > before);
}

case!(an_event_that_is_no_clock_gets_a_type_that_the_server_takes, Host, Root, Tool("cc"));
fn an_event_that_is_no_clock_gets_a_type_that_the_server_takes() {
    let (scratch, server, workload) = (Scratch::new(), Pyroscope::start(State::default()), c("steady_faults", &[]));
    let ran = push_once(&scratch, &server.url(), &["-e", "page-faults", "-c", "1", "--", &workload, "200"]).succeeded();
    assert!(server.total("perf_event") >= ran.figure("faults"));
}

case!(a_wrong_call_is_refused_before_anything_is_written, Host);
fn a_wrong_call_is_refused_before_anything_is_written() {
    let (scratch, url) = (Scratch::new(), format!("http://{}", Pyroscope::vacant_address()));
    fs::write(scratch.path("login"), "s3cret").unwrap();
    for (url, flags, words) in [
        (&*url.replace("//", "//ann:s3cret@"), &[][..], "use --basic-auth-file"),
        (&url.replace("http://", ""), &[], "the server's address"),
        (&url, &["--label", "a-b=c"], "letters, digits and underscores"),
        (&url, &["--label", "env"], "write KEY=VALUE"),
        (&url, &["--label", "a=b", "--label", "a=c"], "given twice"),
        (&url, &["--tenant", "a/b"], "a tenant is"),
        (&url, &["--basic-auth-file", "login"], "USER:PASSWORD"),
        (&url, &["--bearer-token-file", "absent"], "cannot read the credentials"),
        (&url, &["--ca-file", "login"], "no certificate"),
        (&url, &["--every", "1500ms"], "whole number of seconds"),
        (&url, &["--max-size", "much"], "such as 500M"),
    ] {
        let ran = push_once(&scratch, url, &[flags, &["--", "true"]].concat());
        assert!(ran.status == 2 && ran.stderr.contains(words) && !ran.stderr.contains("s3cret"), "{ran:?}");
    }
    assert!(!scratch.path("windows").exists());
}

case!(a_series_past_the_limit_holds_up_no_other, Host, Root, Tool("cc"));
fn a_series_past_the_limit_holds_up_no_other() {
    let scratch = Scratch::new();
    // A window's waits go first.
    let server = Pyroscope::start(State { past_series_limit: Some("off_cpu"), ..State::default() });
    let (service, flags) = (start_service(&scratch), ["--push", &server.url(), "--off-cpu", "-e", "cpu-clock"]);
    let agent = Agent::start(&scratch, &scratch.path("windows"), &service, &flags);
    wait_until("samples arrive", || server.total("process_cpu") > 0.0);
    agent.wait_for("spent_push_windows_total{outcome=\"refused\"}", 1.0);
    assert_eq!(agent.metric("spent_push_failures_total{cause=\"throttled\"}"), 0.0);
    assert!(agent.stop().contains("series limit"));
}

case!(a_backlog_that_is_too_old_for_the_server_is_counted, Host, Root, Tool("cc"));
fn a_backlog_that_is_too_old_for_the_server_is_counted() {
    let (scratch, down) = (Scratch::new(), format!("http://{}", Pyroscope::vacant_address()));
    (0..3).for_each(|_| drop(push_once(&scratch, &down, &ANY_SAMPLES).succeeded()));
    let oldest_ns = jiff::Timestamp::now().as_nanosecond() as u64;
    let (server, service) = (Pyroscope::start(State { oldest_ns, ..State::default() }), start_service(&scratch));
    let agent = Agent::start(&scratch, &scratch.path("windows"), &service, &["--push", &server.url()]);
    agent.wait_for(SENT, 1.0);
    assert_eq!(agent.metric("spent_push_windows_total{outcome=\"expired\"}"), 3.0);
    let log = agent.stop();
    assert!(log.contains("reject-older-than") && log.contains("3 expired"), "{log}");
}

case!(the_push_follows_the_usual_proxy_rules, Host, Root);
fn the_push_follows_the_usual_proxy_rules() {
    let (scratch, server) = (Scratch::new(), Pyroscope::start(State::default()));
    let dead_proxy = format!("http://{}", Pyroscope::vacant_address());
    let is_direct = |variable: &str, no_proxy: &str| {
        let before = server.state().requests.len();
        let mut command = scratch.spent_command(&["agent", "--dir", "windows", "--push", &server.url()]);
        command.env_clear().envs([("PATH", "/usr/bin:/bin"), (variable, &dead_proxy), ("NO_PROXY", no_proxy)]);
        run(command.args(ANY_SAMPLES)).succeeded();
        server.state().requests.len() > before
    };
    assert!(is_direct("HTTPS_PROXY", ""));
    assert!(is_direct("http_proxy", "127.0.0.0/8"));
    assert!(!is_direct("http_proxy", "10.0.0.0/8"));
}
