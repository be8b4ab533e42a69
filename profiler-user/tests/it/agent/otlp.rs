//! `--otlp`, against a stand-in for a receiver that answers as it is told.

use std::io::Read;
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;

use prost::Message;
use tiny_http::{Header, Response, Server};

use super::*;

/// `ExportProfilesServiceResponse`s, with one rejected profile and with none.
const PARTIAL_SUCCESS: &[u8] = b"\x0a\x0b\x08\x01\x12\x07too old";
const WARNING: &[u8] = b"\x0a\x09\x12\x07upgrade";

/// The fields of a message that hold messages or text, by their tags.
#[derive(Message)]
struct Parts {
    #[prost(bytes = "vec", repeated, tag = "1")]
    first: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    second: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Dictionary {
    #[prost(string, repeated, tag = "5")]
    strings: Vec<String>,
}

#[derive(Message)]
struct Numbers {
    #[prost(uint64, tag = "1")]
    index: u64,
    #[prost(uint64, repeated, tag = "4")]
    values: Vec<u64>,
}

#[derive(Message)]
struct Samples {
    #[prost(message, optional, tag = "1")]
    kind: Option<Numbers>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Numbers>,
}

struct Request {
    at: Instant,
    path: String,
    headers: Vec<String>,
    plain: Vec<u8>,
}

impl Request {
    fn total(&self, sample_type: &str) -> u64 {
        let parts = |bytes: &[u8]| Parts::decode(bytes).unwrap();
        let request = parts(&self.plain);
        let strings = Dictionary::decode(&request.second[0][..]).unwrap().strings;
        let profiles = request.first.iter().flat_map(|it| parts(it).second).flat_map(|scope| parts(&scope).second);
        let profiles = profiles.map(|profile| Samples::decode(&profile[..]).unwrap());
        let of_type = profiles.filter(|it| strings[it.kind.as_ref().unwrap().index as usize] == sample_type);
        of_type.flat_map(|profile| profile.samples).flat_map(|sample| sample.values).sum()
    }
}

/// It gives these answers, and then succeeds. Returns its URL.
fn start_receiver(script: Vec<(u16, &'static [u8])>) -> (String, Receiver<Request>) {
    let (server, (sender, requests)) = (Server::http("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", server.server_addr());
    std::thread::spawn(move || {
        let answers = script.into_iter().chain(std::iter::repeat((200, &[][..])));
        for (mut request, (status, body)) in server.incoming_requests().zip(answers) {
            let headers = Vec::from_iter(request.headers().iter().map(|header| header.to_string().to_lowercase()));
            let mut plain = Vec::new();
            if headers.iter().any(|header| header == "content-encoding: gzip") {
                flate2::read::GzDecoder::new(request.as_reader()).read_to_end(&mut plain).unwrap();
            } else {
                request.as_reader().read_to_end(&mut plain).unwrap();
            }
            let _ = sender.send(Request { at: Instant::now(), path: request.url().to_owned(), headers, plain });
            let response = Response::from_data(body).with_status_code(status);
            let _ = request.respond(response.with_header(Header::from_bytes("Retry-After", "2").unwrap()));
        }
    });
    (url, requests)
}

fn run_with(scratch: &Scratch, variables: &[(&str, &str)], command: &[&str]) -> Ran {
    let mut agent = scratch.spent_command(&["agent", "--dir", "windows", "--otlp", "--off-cpu", "-e", "cpu-clock"]);
    agent.envs(variables.iter().map(|(name, value)| (format!("OTEL_EXPORTER_OTLP_{name}"), value)));
    run(agent.env("NO_PROXY", "*").args(["-F", "499", "--"]).args(command))
}

case!(the_standard_variables_steer_a_push_whose_totals_are_the_recordings, Host, Root, Tool("cc"));
fn the_standard_variables_steer_a_push_whose_totals_are_the_recordings() {
    let (scratch, service) = (Scratch::new(), c("service", &[]));
    let (url, requests) = start_receiver(Vec::new());
    let variables = [("ENDPOINT", &*format!("{url}/base/")), ("HEADERS", "api-key = a%20b,, x=1\r\n")];
    run_with(&scratch, &variables, &[&service, "300"]).succeeded();
    let request = requests.try_recv().unwrap();
    assert_eq!(request.path, "/base/v1development/profiles");
    for header in ["api-key: a b", "x: 1", "content-type: application/x-protobuf", "content-encoding: gzip"] {
        assert!(request.headers.iter().any(|it| it == header), "{:?}", request.headers);
    }
    for (kind, state) in [("cpu", "running"), ("off_cpu", "off-cpu")] {
        let recorded: u64 =
            profile_of(&scratch, &["windows", "--state", state]).rows.iter().filter_map(|row| row.ns).sum();
        assert!(recorded > 0 && request.total(kind) == recorded, "{kind}");
    }

    let own = [("ENDPOINT", &*url), ("PROFILES_ENDPOINT", &*format!("{url}/own")), ("COMPRESSION", "None")];
    run_with(&scratch, &own, &[&service, "50"]).succeeded();
    let request = requests.try_recv().unwrap();
    assert!(request.path == "/own" && !request.headers.iter().any(|it| it.starts_with("content-encoding")));
    assert!(request.total("cpu") > 0);
}

case!(a_variable_that_cannot_be_followed_is_named_and_never_shown, Host);
fn a_variable_that_cannot_be_followed_is_named_and_never_shown() {
    for (name, value) in [
        ("PROTOCOL", "grpc"),
        ("HEADERS", "s3cret"),
        ("TIMEOUT", "10s"),
        ("CLIENT_KEY", "key.pem"),
        ("ENDPOINT", "http://a:s3cret@127.0.0.1"),
    ] {
        let ran = run_with(&Scratch::new(), &[("ENDPOINT", "http://127.0.0.1:1"), (name, value)], &["true"]);
        let is_named = ran.stderr.contains(&format!("OTEL_EXPORTER_OTLP_{name}"));
        assert!(ran.status == 2 && is_named && !ran.stderr.contains("s3cret"), "{ran:?}");
    }
}

case!(only_what_the_specification_allows_is_sent_again, Host, Root, Tool("cc"));
fn only_what_the_specification_allows_is_sent_again() {
    let scratch = Scratch::new();
    let script =
        vec![(200, PARTIAL_SUCCESS), (500, &b"\x12\x0ckey s3cret-1"[..]), (503, b""), (429, b""), (200, WARNING)];
    let ((url, requests), service) = (start_receiver(script), start_service(&scratch));
    let mut command = Agent::command(&scratch, &scratch.path("windows"), &service, &["--otlp", &url]);
    let agent = Agent::spawn(&scratch, command.env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer s3cret-1"));
    agent.wait_for("spent_push_windows_total{outcome=\"sent\"}", 1.0);
    assert_eq!(agent.metric("spent_push_windows_total{outcome=\"refused\"}"), 2.0);
    let log = agent.stop();
    assert!(
        log.contains("too old (1 profile rejected)") && log.contains("warns: upgrade") && !log.contains("s3cret"),
        "{log}"
    );

    let requests = Vec::from_iter(requests.try_iter());
    let times_sent = |number: usize| requests.iter().filter(|it| it.plain == requests[number].plain).count();
    assert_eq!([0, 1, 2].map(times_sent), [1, 1, 3]);
    assert!(requests[2..5].windows(2).all(|pair| (pair[1].at - pair[0].at).as_secs() >= 2));
}
