//! One call of Pyroscope's `push.v1.PusherService/Push`, in the Connect protocol, and what its answer means.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use spent_analysis::view::text::fit;
use spent_sys::http;
use ureq::http::{HeaderValue, Response, Uri};
use ureq::tls::{self, PemItem, RootCerts};

const PROCEDURE: &str = "/push.v1.PusherService/Push";
const TIMEOUT: Duration = Duration::from_secs(30);
/// Pyroscope takes nothing older than an hour, unless it is told to.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(1800);
const MAX_SECRET_BYTES: u64 = 64 << 10;
const MAX_RESPONSE_BYTES: u64 = 64 << 10;
/// Only the server's words tell these limits from its rate limit. Waiting for them would hold up all other series.
const LIMITS_ON_SOME_SERIES: [&str; 2] = ["active series limit", "for usage group"];
const OUTSIDE_INGESTION_WINDOW: &str = "outside of ingestion window";

pub enum Secret {
    /// Read for each request, so that it can be replaced while the agent runs.
    File(PathBuf),
    Value(String),
}

pub enum Credentials {
    /// `USER:PASSWORD`
    Basic(Secret),
    Bearer(Secret),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Network,
    /// The server is overloaded or broken.
    Server,
    Throttled,
    /// The credentials or the URL are wrong, which is no fault of the window's.
    Setup,
    /// The same request would be refused again.
    Refused,
}

impl Cause {
    pub const ALL: [Self; 5] = [Self::Network, Self::Server, Self::Throttled, Self::Setup, Self::Refused];

    pub fn word(self) -> &'static str {
        ["network", "server", "throttled", "setup", "refused"][self as usize]
    }
}

pub struct Failure {
    pub cause: Cause,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The profile's time is outside what the server takes, as is that of every other in its window.
    pub is_expired: bool,
}

pub struct Client {
    agent: ureq::Agent,
    url: String,
    tenant: Option<String>,
    credentials: Option<Credentials>,
}

/// Checks a tenant's ID against Pyroscope's rules.
pub fn tenant(text: &str) -> Result<String, String> {
    let is_valid = (1..=150).contains(&text.len())
        && !matches!(text, "." | "..")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "!-_.*'()".contains(c));
    is_valid.then(|| text.to_owned()).ok_or_else(|| "a tenant is 1 to 150 letters, digits and !-_.*'()".to_owned())
}

/// Takes off what editors add: a byte-order mark, spaces, and ends of lines.
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

impl Credentials {
    /// The header, and every text that would give the secret away.
    fn authorization(&self) -> Result<(HeaderValue, Vec<String>)> {
        let (Self::Basic(secret) | Self::Bearer(secret)) = self;
        let mut text = String::new();
        match secret {
            Secret::Value(value) => text.clone_from(value),
            Secret::File(path) => drop(
                std::fs::File::open(path)
                    .and_then(|file| file.take(MAX_SECRET_BYTES).read_to_string(&mut text))
                    .with_context(|| format!("cannot read the credentials in {path:?}"))?,
            ),
        }
        let text = trim(&text);
        ensure!(!text.is_empty(), "the credentials are empty");
        ensure!(!text.contains(char::is_control), "the credentials must be one line of text");
        let (scheme, secrets) = match self {
            Self::Bearer(_) => ("Bearer", vec![text.to_owned()]),
            Self::Basic(_) => {
                let (_, password) = text.split_once(':').context("basic credentials are written USER:PASSWORD")?;
                ("Basic", vec![BASE64_STANDARD.encode(text), password.to_owned()])
            }
        };
        let mut header = HeaderValue::try_from(format!("{scheme} {}", secrets[0]))?;
        header.set_sensitive(true);
        Ok((header, secrets))
    }
}

fn root_certificates(path: &Path) -> Result<RootCerts> {
    let mut certificates = Vec::new();
    let bytes = std::fs::read(path)?;
    let text = Vec::from_iter(String::from_utf8_lossy(&bytes).lines().map(trim)).join("\n");
    for item in tls::parse_pem(text.as_bytes()) {
        if let PemItem::Certificate(certificate) = item? {
            certificates.push(certificate);
        }
    }
    ensure!(!certificates.is_empty(), "it holds no certificate in PEM form");
    Ok(certificates.into())
}

/// Seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until_date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    let seconds =
        text.trim().parse().ok().or_else(|| Some(until_date()?.as_second() - jiff::Timestamp::now().as_second()));
    Some(Duration::from_secs(seconds?.try_into().ok()?).min(MAX_RETRY_AFTER))
}

fn check_response(response: Response<ureq::Body>, secrets: &[String]) -> Result<(), Failure> {
    let status = response.status();
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
    let retry_after = header("retry-after").and_then(retry_after);
    let is_page = header("content-type").is_some_and(|kind| kind.starts_with("text/html"));
    let mut body = Vec::new();
    // The status is the answer; the body only explains it.
    let _ = response.into_body().into_reader().take(MAX_RESPONSE_BYTES).read_to_end(&mut body);
    let error = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
    let reason = error["message"].as_str().map_or_else(|| String::from_utf8_lossy(&body), Into::into).into_owned();
    let is_expired = status == 400 && reason.contains(OUTSIDE_INGESTION_WINDOW);
    let (cause, remedy) = match status.as_u16() {
        200..300 if is_page => (Cause::Setup, " (that is a web page; give --push the address of Pyroscope itself)"),
        200..300 => return Ok(()),
        400 | 413 | 422 => (Cause::Refused, ""),
        429 if LIMITS_ON_SOME_SERIES.iter().any(|words| reason.contains(words)) => (Cause::Refused, ""),
        429 => (Cause::Throttled, ""),
        401 | 403 => (Cause::Setup, " (check the credentials and --tenant)"),
        408 | 409 | 499.. => (Cause::Server, ""),
        _ => (Cause::Setup, " (check the URL of --push)"),
    };
    // A proxy may quote the request in its answer.
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    let reason = secrets.fold(reason, |reason, secret| reason.replace(secret, "[secret]"));
    let reason =
        if is_page || reason.trim().is_empty() { String::new() } else { format!(", {}", fit(reason.trim(), 400)) };
    Err(Failure { cause, message: format!("{status}{reason}{remedy}"), retry_after, is_expired })
}

impl Client {
    /// No error repeats the URL, since it may hold a password.
    pub fn new(url: &str, tenant: Option<String>, credentials: Option<Credentials>, ca: Option<&Path>) -> Result<Self> {
        const FORM: &str =
            "--push takes the server's address, such as https://pyroscope.example.com or http://HOST:4040";
        if url.contains('@') {
            bail!("every user can see a password in --push; use --basic-auth-file or SPENT_BASIC_AUTH");
        }
        let uri: Uri = url.parse().ok().context(FORM)?;
        let has_host = uri.host().is_some_and(|host| !host.is_empty());
        ensure!(matches!(uri.scheme_str(), Some("http" | "https")) && has_host && !url.contains(['?', '#']), FORM);
        credentials.as_ref().map(Credentials::authorization).transpose()?;
        let roots = ca.map(|path| root_certificates(path).with_context(|| format!("cannot use --ca-file {path:?}")));
        let config = http::agent_for(url, roots.transpose()?)?
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            // A redirect would turn the POST into a GET, whose success means nothing.
            .max_redirects(0);
        let url = url.trim_end_matches('/').trim_end_matches(PROCEDURE).to_owned();
        Ok(Self { agent: config.build().new_agent(), url, tenant, credentials })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// `request` is an encoded `PushRequest`.
    pub fn send(&self, request: &[u8]) -> Result<(), Failure> {
        let failure = |cause, message| Failure { cause, message, retry_after: None, is_expired: false };
        let mut call = self.agent.post(format!("{}{PROCEDURE}", self.url));
        call = call.content_type("application/proto").header("Connect-Protocol-Version", "1");
        if let Some(tenant) = &self.tenant {
            call = call.header("X-Scope-OrgID", tenant);
        }
        let mut secrets = Vec::new();
        if let Some(credentials) = &self.credentials {
            let header;
            (header, secrets) =
                credentials.authorization().map_err(|error| failure(Cause::Setup, format!("{error:#}")))?;
            call = call.header("Authorization", header);
        }
        let response = call.send(request).map_err(|error| {
            let remedy = if error.to_string().contains("UnknownIssuer") { " (see --ca-file)" } else { "" };
            failure(Cause::Network, format!("{error}{remedy}"))
        })?;
        check_response(response, &secrets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_editor_adds_is_no_part_of_the_credentials() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let header = |text: &str| {
            std::fs::write(&file, text).unwrap();
            Credentials::Basic(Secret::File(file.path().to_owned())).authorization().map(|(header, _)| header)
        };
        for text in ["ann:a b", "\u{feff}ann:a b\r\n", "\n\n ann:a b \t\n\n"] {
            assert_eq!(header(text).unwrap(), "Basic YW5uOmEgYg==", "{text:?}");
        }
        assert!(header("ann:a\nbob:b").is_err());
    }

    #[test]
    fn what_an_editor_adds_hides_no_certificate() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let one = "\u{feff}-----BEGIN CERTIFICATE----- \r\n\r\n  AQID \r\n-----END CERTIFICATE----- \r\n";
        std::fs::write(&file, one.repeat(2)).unwrap();
        let RootCerts::Specific(found) = root_certificates(file.path()).unwrap() else { panic!("they are the file's") };
        assert_eq!(Vec::from_iter(found.iter().map(|certificate| certificate.der())), [[1, 2, 3]; 2]);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(retry_after("7"), Some(Duration::from_secs(7)));
        assert_eq!(retry_after("Fri, 31 Dec 2100 23:59:59 GMT"), Some(MAX_RETRY_AFTER));
        assert_eq!(["Sun, 06 Nov 1994 08:49:37 GMT", "-3", "soon"].map(retry_after), [None; 3]);
    }
}
