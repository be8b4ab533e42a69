//! The environment variables that OpenTelemetry's exporters share.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use spent_analysis::export::otlp::Options;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use super::Otlp;
use crate::agent::push::client::{Endpoint, check_url};
use crate::agent::push::environment;

const PATH: &str = "/v1development/profiles";
const DEFAULT_SERVER: &str = "http://localhost:4318";
const DEFAULT_TIMEOUT_MS: u64 = 10_000;

struct Variable {
    name: String,
    value: String,
}

fn variable(name: &str) -> Result<Option<Variable>> {
    Ok(environment(name)?.map(|value| Variable { name: name.to_owned(), value }))
}

/// The one for profiles, or else that for all signals.
fn setting(name: &str) -> Result<Option<Variable>> {
    Ok(variable(&format!("OTEL_EXPORTER_OTLP_PROFILES_{name}"))?.or(variable(&format!("OTEL_EXPORTER_OTLP_{name}"))?))
}

impl Variable {
    /// `KEY=VALUE,KEY=VALUE`, with percent escapes.
    fn pairs(&self) -> Result<Vec<(String, String)>> {
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let pair = |entry: &str| {
            let pair = entry.split_once('=').map(|(key, value)| (decode(key), decode(value)));
            pair.filter(|(key, _)| !key.is_empty())
                .with_context(|| format!("write {} as KEY=VALUE,KEY=VALUE", self.name))
        };
        self.value.split(',').filter(|entry| !entry.trim().is_empty()).map(pair).collect()
    }

    fn choice(&self, choices: &[&'static str]) -> Result<&'static str> {
        let found = choices.iter().find(|choice| choice.eq_ignore_ascii_case(&self.value));
        found
            .copied()
            .with_context(|| format!("{} is {:?}; spent takes {}", self.name, self.value, choices.join(" or ")))
    }
}

fn url(given: Option<String>) -> Result<String> {
    let given = given.map(|value| Variable { name: "--otlp".to_owned(), value });
    let Some(Variable { name, value }) = given.or(setting("ENDPOINT")?) else {
        return Ok(format!("{DEFAULT_SERVER}{PATH}"));
    };
    check_url(&value, &name, "https://collector.example.com or http://HOST:4318")?;
    // The variable for one signal is the whole URL.
    Ok(if name.contains("PROFILES") {
        value
    } else {
        value.trim_end_matches('/').trim_end_matches(PATH).to_owned() + PATH
    })
}

fn headers() -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    let Some(variable) = setting("HEADERS")? else { return Ok(headers) };
    for (name, value) in variable.pairs()? {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, mut value) = header.with_context(|| format!("{} has a header that HTTP forbids", variable.name))?;
        value.set_sensitive(true);
        headers.append(name, value);
    }
    Ok(headers)
}

/// What the flags give wins over the variables.
pub fn read(given_url: Option<String>, labels: Vec<(String, String)>) -> Result<(Endpoint, Otlp)> {
    setting("PROTOCOL")?.map(|protocol| protocol.choice(&["http/protobuf"])).transpose()?;
    if let Some(Variable { name, .. }) = setting("CLIENT_CERTIFICATE")?.or(setting("CLIENT_KEY")?) {
        bail!("client certificates are not supported; unset {name}, and push through a Collector on this machine");
    }
    let is_gzipped = setting("COMPRESSION")?.map(|it| it.choice(&["gzip", "none"])).transpose()? != Some("none");
    let milliseconds =
        |it: Variable| it.value.parse().ok().with_context(|| format!("give {} in milliseconds", it.name));
    let timeout = setting("TIMEOUT")?.map(milliseconds).transpose()?.unwrap_or(DEFAULT_TIMEOUT_MS);

    let mut headers = headers()?;
    headers.insert("content-type", HeaderValue::from_static("application/x-protobuf"));
    if is_gzipped {
        headers.insert("content-encoding", HeaderValue::from_static("gzip"));
    }
    let endpoint = Endpoint {
        url: url(given_url)?,
        headers,
        timeout: (timeout > 0).then(|| Duration::from_millis(timeout)),
        credentials: None,
        ca: setting("CERTIFICATE")?.map(|it| it.value.into()),
    };
    let common = variable("OTEL_RESOURCE_ATTRIBUTES")?.map(|it| it.pairs()).transpose()?.unwrap_or_default();
    ensure!(labels.iter().all(|(key, _)| !key.is_empty()), "--label needs a key before the =");
    let options = Options { attributes: common.into_iter().chain(labels).collect(), has_no_ids: true };
    Ok((endpoint, Otlp { options, is_gzipped }))
}
