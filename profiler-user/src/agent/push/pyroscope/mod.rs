//! Pyroscope's `push.v1.PusherService/Push`, in the Connect protocol.
//!
//! A request holds one profile. The server may take some profiles of a request and refuse the others,
//! and then no answer would say what to send again.

mod labels;
mod profiles;

use std::time::Duration;

use anyhow::Result;
pub use labels::Labels;
use spent_analysis::query::Selection;
use ureq::http::{HeaderMap, HeaderValue};

use super::Protocol;
use super::client::{Answer, Cause, Endpoint, Failure, check_url};

const TIMEOUT: Duration = Duration::from_secs(30);
const PROCEDURE: &str = "/push.v1.PusherService/Push";
/// Only the server's words tell these limits from its rate limit. Waiting for them would hold up all other series.
const LIMITS_ON_SOME_SERIES: [&str; 2] = ["active series limit", "for usage group"];
const OUTSIDE_INGESTION_WINDOW: &str = "outside of ingestion window";

pub struct Pyroscope(pub Labels);

/// Checks a tenant's ID against Pyroscope's rules.
pub fn tenant(text: &str) -> Result<String, String> {
    let is_valid = (1..=150).contains(&text.len())
        && !matches!(text, "." | "..")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "!-_.*'()".contains(c));
    is_valid.then(|| text.to_owned()).ok_or_else(|| "a tenant is 1 to 150 letters, digits and !-_.*'()".to_owned())
}

pub fn endpoint(url: &str) -> Result<Endpoint> {
    check_url(url, "--push", "https://pyroscope.example.com or http://HOST:4040")?;
    let mut headers = HeaderMap::new();
    headers.insert("content-type", HeaderValue::from_static("application/proto"));
    headers.insert("connect-protocol-version", HeaderValue::from_static("1"));
    let url = format!("{}{PROCEDURE}", url.trim_end_matches('/').trim_end_matches(PROCEDURE));
    Ok(Endpoint { url, headers, timeout: Some(TIMEOUT), credentials: None, ca: None })
}

impl Protocol for Pyroscope {
    fn progress_base(&self) -> u64 {
        0
    }

    fn requests(&self, window: &Selection) -> Result<Vec<Vec<u8>>> {
        Ok(profiles::requests_of(window, &self.0)?)
    }

    fn judge(&self, answer: &Answer) -> Result<Option<String>, Failure> {
        let error = serde_json::from_slice::<serde_json::Value>(&answer.body).unwrap_or_default();
        let reason = error["message"].as_str().map_or_else(|| String::from_utf8_lossy(&answer.body), Into::into);
        let (cause, remedy) = match answer.status.as_u16() {
            200..300 if answer.is_page => {
                (Cause::Setup, " (that is a web page; give --push the address of Pyroscope itself)")
            }
            200..300 => return Ok(None),
            400 | 413 | 422 => (Cause::Refused, ""),
            429 if LIMITS_ON_SOME_SERIES.iter().any(|words| reason.contains(words)) => (Cause::Refused, ""),
            429 => (Cause::Throttled, ""),
            401 | 403 => (Cause::Setup, " (check the credentials and --tenant)"),
            408 | 409 | 499.. => (Cause::Server, ""),
            _ => (Cause::Setup, " (check the URL of --push)"),
        };
        let is_expired = answer.status == 400 && reason.contains(OUTSIDE_INGESTION_WINDOW);
        Err(Failure { is_expired, ..answer.failure(cause, &reason, remedy) })
    }
}
