//! One HTTP request to a server of profiles, with its credentials.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use spent_analysis::view::text::fit;
use spent_sys::http;
use ureq::http::{HeaderMap, HeaderValue, Response, StatusCode, Uri};
use ureq::tls::{self, PemItem, RootCerts};

/// Pyroscope takes nothing older than an hour, unless it is told to.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(1800);
const MAX_SECRET_BYTES: u64 = 64 << 10;
const MAX_RESPONSE_BYTES: u64 = 4 << 20;
/// A shorter value of a header, such as a tenant, is no secret, and would be found all over a message.
const LEAST_SECRET_BYTES: usize = 6;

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

impl Failure {
    pub fn new(cause: Cause, message: String) -> Self {
        Self { cause, message, retry_after: None, is_expired: false }
    }
}

pub struct Answer {
    pub status: StatusCode,
    /// It is HTML.
    pub is_page: bool,
    pub body: Vec<u8>,
    retry_after: Option<Duration>,
    secrets: Vec<String>,
}

pub struct Endpoint {
    /// Has passed [`check_url`].
    pub url: String,
    /// The values that are marked as sensitive are kept out of messages.
    pub headers: HeaderMap,
    pub timeout: Option<Duration>,
    pub credentials: Option<Credentials>,
    /// A PEM file of certificate authorities.
    pub ca: Option<PathBuf>,
}

pub struct Client {
    agent: ureq::Agent,
    endpoint: Endpoint,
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

/// `source` is where the URL was given. No error repeats the URL, since it may hold a password.
pub fn check_url(url: &str, source: &str, example: &str) -> Result<()> {
    if url.contains('@') {
        bail!("every user can see a password in {source}; use --basic-auth-file or SPENT_BASIC_AUTH");
    }
    let is_web =
        |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some_and(|it| !it.is_empty());
    ensure!(
        url.parse().is_ok_and(is_web) && !url.contains(['?', '#']),
        "{source} takes the server's address, such as {example}"
    );
    Ok(())
}

impl Answer {
    fn read(response: Response<ureq::Body>, secrets: Vec<String>) -> Self {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let (status, retry_after) = (response.status(), header("retry-after").and_then(retry_after));
        let is_page = header("content-type").is_some_and(|kind| kind.starts_with("text/html"));
        let mut body = Vec::new();
        // The status is the answer; the body only explains it.
        let _ = response.into_body().into_reader().take(MAX_RESPONSE_BYTES).read_to_end(&mut body);
        Self { status, is_page, body, retry_after, secrets }
    }

    /// The server's words, made fit for the log. A proxy may quote the request in its answer.
    pub fn quote(&self, words: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        let words = secrets.fold(words.to_owned(), |words, secret| words.replace(secret, "[secret]"));
        fit(words.trim(), 400).into_owned()
    }

    pub fn failure(&self, cause: Cause, reason: &str, remedy: &str) -> Failure {
        let reason =
            if self.is_page || reason.trim().is_empty() { String::new() } else { format!(", {}", self.quote(reason)) };
        Failure { retry_after: self.retry_after, ..Failure::new(cause, format!("{}{reason}{remedy}", self.status)) }
    }
}

impl Client {
    pub fn new(endpoint: Endpoint) -> Result<Self> {
        endpoint.credentials.as_ref().map(Credentials::authorization).transpose()?;
        let roots = (endpoint.ca.as_ref())
            .map(|path| root_certificates(path).with_context(|| format!("cannot use --ca-file {path:?}")));
        let config = http::agent_for(&endpoint.url, roots.transpose()?)?
            .timeout_global(endpoint.timeout)
            .http_status_as_error(false)
            // A redirect would turn the POST into a GET, whose success means nothing.
            .max_redirects(0);
        Ok(Self { agent: config.build().new_agent(), endpoint })
    }

    pub fn url(&self) -> &str {
        &self.endpoint.url
    }

    pub fn send(&self, request: &[u8]) -> Result<Answer, Failure> {
        let mut headers = self.endpoint.headers.clone();
        let sensitive = headers.values().filter(|value| value.is_sensitive()).filter_map(|value| value.to_str().ok());
        let words =
            sensitive.flat_map(|value| value.rsplit(' ').next()).filter(|word| word.len() >= LEAST_SECRET_BYTES);
        let mut secrets = Vec::from_iter(words.map(str::to_owned));
        if let Some(credentials) = &self.endpoint.credentials {
            let (header, more) =
                credentials.authorization().map_err(|error| Failure::new(Cause::Setup, format!("{error:#}")))?;
            headers.insert("authorization", header);
            secrets.extend(more);
        }
        let call = headers.iter().fold(self.agent.post(self.url()), |call, (name, value)| call.header(name, value));
        let response = call.send(request).map_err(|error| {
            let remedy = if error.to_string().contains("UnknownIssuer") { " (see --ca-file)" } else { "" };
            Failure::new(Cause::Network, format!("{error}{remedy}"))
        })?;
        Ok(Answer::read(response, secrets))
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
