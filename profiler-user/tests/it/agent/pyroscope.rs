//! A stand-in for Pyroscope's distributor on the loopback interface, with its default limits.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Instant, SystemTime};

use prost::Message;
use tiny_http::{Header, Request, Response, Server};

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct Pair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
}

/// Decoding refuses strings that are not UTF-8, as the server does.
#[derive(Clone, Message)]
pub struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<Numbered>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Numbered>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Numbered>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    pub time_ns: u64,
}

/// A location's or a function's ID, or the name of a type.
#[derive(Clone, Message)]
struct Numbered {
    #[prost(uint64, tag = "1")]
    number: u64,
}

#[derive(Clone, Message)]
pub struct Sample {
    #[prost(int64, repeated, tag = "2")]
    pub values: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = "3")]
    labels: Vec<Vec<u8>>,
}

#[derive(Clone)]
pub struct Stored {
    pub labels: BTreeMap<String, String>,
    pub zipped: Vec<u8>,
    pub pprof: Pprof,
}

#[derive(Default)]
pub struct State {
    /// Headers that a request must have, or get 401.
    pub wanted_headers: Vec<(&'static str, String)>,
    /// The statuses of the next answers; 200 lets a request through to the checks.
    pub script: VecDeque<u16>,
    /// The `__name__` of series that are past the limit on series.
    pub past_series_limit: Option<&'static str>,
    /// As after a long outage, it refuses every profile from before this time.
    pub oldest_ns: u64,
    /// When each request came, and its body.
    pub requests: Vec<(Instant, Vec<u8>)>,
    pub stored: Vec<Stored>,
    pub broken_rules: Vec<String>,
}

pub struct Pyroscope {
    pub address: SocketAddr,
    server: Arc<Server>,
    state: Arc<Mutex<State>>,
}

pub const RETRY_AFTER_SECONDS: u64 = 2;

fn rule(holds: bool, what: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| what.to_owned())
}

fn check_labels(pairs: &[Pair]) -> Result<BTreeMap<String, String>, String> {
    let is_name = |name: &str| regex::Regex::new("^[a-zA-Z_][a-zA-Z0-9_]*$").unwrap().is_match(name);
    let labels: BTreeMap<_, _> = pairs.iter().map(|pair| (pair.name.clone(), pair.value.clone())).collect();
    rule(labels.len() == pairs.len(), "a label is there twice")?;
    rule(labels.len() <= 30, "too many labels")?;
    rule(labels.get("__name__").is_some_and(|name| is_name(name)), "no valid __name__")?;
    rule(labels.get("service_name").is_some_and(|name| !name.is_empty()), "no service_name")?;
    rule(labels.iter().all(|(name, value)| is_name(name) && name.len() <= 1024 && value.len() <= 2048), "a bad label")?;
    Ok(labels)
}

fn check_profile(plain: &[u8]) -> Result<Pprof, String> {
    let pprof = Pprof::decode(plain).map_err(|error| error.to_string())?;
    let age = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - pprof.time_ns as f64 / 1e9;
    rule((-600.0..3600.0).contains(&age), "outside the ingestion window")?;
    rule(plain.len() <= 4 << 20 && pprof.samples.len() <= 16_000, "too large")?;
    rule(pprof.samples.iter().all(|sample| sample.labels.len() <= 100), "a sample has too many labels")?;
    rule(pprof.locations.iter().chain(&pprof.functions).all(|entry| entry.number != 0), "an ID is 0")?;
    rule(pprof.sample_types.iter().all(|kind| !pprof.strings[kind.number as usize].contains('-')), "a type has a -")?;
    Ok(pprof)
}

fn check(body: &[u8]) -> Result<Vec<Stored>, String> {
    let (mut stored, mut plain_bytes) = (Vec::new(), 0);
    for series in PushRequest::decode(body).map_err(|error| error.to_string())?.series {
        for RawSample { raw_profile: zipped } in series.samples {
            let mut plain = Vec::new();
            plain_bytes +=
                flate2::read::GzDecoder::new(&zipped[..]).read_to_end(&mut plain).map_err(|it| it.to_string())?;
            stored.push(Stored { labels: check_labels(&series.labels)?, pprof: check_profile(&plain)?, zipped });
        }
    }
    rule(plain_bytes <= 2 << 20, "larger than the rate limit's burst")?;
    rule(!stored.is_empty(), "no profiles").map(|()| stored)
}

impl State {
    /// The status, and the error's message.
    fn answer(&mut self, request: &mut Request) -> (u16, String) {
        let mut body = Vec::new();
        if request.as_reader().read_to_end(&mut body).is_err() {
            return (499, "the client went away".to_owned());
        }
        self.requests.push((Instant::now(), body.clone()));
        let header = |name| {
            request.headers().iter().find(|header| header.field.equiv(name)).map_or("", |header| header.value.as_str())
        };
        if (request.method().as_str(), request.url()) != ("POST", "/push.v1.PusherService/Push") {
            return (404, "no such procedure".to_owned());
        } else if header("Content-Type") != "application/proto" {
            return (415, "no such codec".to_owned());
        } else if self.wanted_headers.iter().any(|(name, value)| header(name) != value) {
            return (401, format!("{} is not known here", header("Authorization")));
        }
        match (self.script.pop_front().unwrap_or(200), check(&body)) {
            (200, Ok(stored)) if stored[0].pprof.time_ns < self.oldest_ns => {
                return (400, "profile with labels '{}' is outside of ingestion window".to_owned());
            }
            (200, Ok(stored)) if self.past_series_limit == Some(&stored[0].labels["__name__"]) => {
                return (429, "Maximum active series limit exceeded (5000/5000)".to_owned());
            }
            (200, Ok(stored)) => self.stored.extend(stored),
            (200, Err(broken)) => return (400, self.broken_rules.push_mut(broken).clone()),
            (status, _) => return (status, "as the script says".to_owned()),
        }
        (200, String::new())
    }
}

impl Pyroscope {
    /// An address at which nothing listens yet. No other test uses its host.
    pub fn vacant_address() -> SocketAddr {
        let [_, a, b, c] = std::process::id().to_be_bytes();
        TcpListener::bind((Ipv4Addr::new(127, a + 1, b, c), 0)).unwrap().local_addr().unwrap()
    }

    pub fn start(state: State) -> Self {
        Self::start_at((Ipv4Addr::LOCALHOST, 0).into(), state)
    }

    pub fn start_at(address: SocketAddr, state: State) -> Self {
        let (server, state) = (Arc::new(Server::http(address).unwrap()), Arc::new(Mutex::new(state)));
        let this =
            Self { address: server.server_addr().to_ip().unwrap(), server: server.clone(), state: state.clone() };
        std::thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let (status, message) = state.lock().unwrap().answer(&mut request);
                let body = if status == 200 { message } else { serde_json::json!({ "message": message }).to_string() };
                let mut response = Response::from_string(body).with_status_code(status);
                if status == 429 {
                    response.add_header(Header::from_bytes("Retry-After", RETRY_AFTER_SECONDS.to_string()).unwrap());
                }
                let _ = request.respond(response);
            }
        });
        this
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    #[track_caller]
    pub fn state(&self) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap();
        assert!(state.broken_rules.is_empty(), "{:?}", state.broken_rules);
        state
    }

    /// The stored profiles with this `__name__`.
    pub fn profiles(&self, name: &str) -> Vec<Stored> {
        self.state().stored.iter().filter(|stored| stored.labels["__name__"] == name).cloned().collect()
    }

    /// The sum of their values.
    pub fn total(&self, name: &str) -> f64 {
        self.profiles(name).iter().flat_map(|it| &it.pprof.samples).map(|sample| sample.values[1] as f64).sum()
    }
}

impl Drop for Pyroscope {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
