//! One debuginfod server, and what its answers have shown.

use std::io::{self, ErrorKind};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use spent_sys::http;
use ureq::{Agent, Body, Error, Timeout};

use super::RETRY_AFTER;

/// A server may take long over one file, which it has to unpack. One that is silent this often in a row is down.
const MAX_SILENCES: u32 = 3;

pub struct Server {
    pub url: String,
    /// Whether its files need an IMA signature.
    pub is_enforcing: bool,
    agent: Agent,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    down_since: Option<Instant>,
    silences: u32,
    /// By build ID, for those whose source was asked for.
    has_build: FxHashMap<String, bool>,
}

fn is_unreachable(error: &Error) -> bool {
    use ErrorKind::*;
    match error {
        Error::Io(error) => matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable),
        Error::Timeout(stage) => matches!(stage, Timeout::Resolve | Timeout::Connect),
        _ => matches!(error, Error::HostNotFound | Error::ConnectionFailed),
    }
}

impl Server {
    /// `timeout` is for each step of a request, and `max_time` for the whole.
    pub fn new(address: &str, is_enforcing: bool, timeout: Duration, max_time: Option<Duration>) -> Result<Self> {
        let scheme = if address.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{}", address.trim_end_matches('/'));
        let config = http::agent_for(&url, None)
            .context("cannot use DEBUGINFOD_URLS")?
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_recv_response(Some(timeout))
            .timeout_per_read(Some(timeout))
            .timeout_global(max_time);
        Ok(Self { url, is_enforcing, agent: config.build().new_agent(), state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn is_down(&self) -> bool {
        self.state().down_since.is_some_and(|time| time.elapsed() < RETRY_AFTER)
    }

    /// `None` if the server doesn't have the file.
    pub fn get(&self, id: &str, artifact: &str) -> io::Result<Option<Body>> {
        let response = self.agent.get(format!("{}/buildid/{id}/{artifact}", self.url)).call();
        let mut state = self.state();
        let is_answer = matches!(response, Ok(_) | Err(Error::StatusCode(_)));
        state.silences = if is_answer { 0 } else { state.silences + 1 };
        if state.silences >= MAX_SILENCES || response.as_ref().is_err_and(is_unreachable) {
            state.down_since = Some(Instant::now());
        }
        match response {
            Err(Error::StatusCode(404)) => Ok(None),
            response => Ok(Some(response.map_err(Error::into_io)?.into_body())),
        }
    }

    /// The servers answer only GET, so this starts to fetch the debug file, and hangs up.
    pub fn has_build(&self, id: &str) -> io::Result<bool> {
        if let Some(&known) = self.state().has_build.get(id) {
            return Ok(known);
        }
        let has_build = self.get(id, "debuginfo")?.is_some();
        self.state().has_build.insert(id.to_owned(), has_build);
        Ok(has_build)
    }
}
