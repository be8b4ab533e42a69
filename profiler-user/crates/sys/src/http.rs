//! The HTTP client of the push and of debuginfod.

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::client::proxy::matcher::Matcher;
use ureq::config::ConfigBuilder;
use ureq::http::{HeaderValue, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Proxy, ProxyProtocol};

/// The settings of an agent for the server at `url`, with the proxy that the environment gives for it.
/// Without `authorities`, it trusts the system's.
pub fn agent_for(url: &str, authorities: Option<RootCerts>) -> Result<ConfigBuilder<AgentScope>> {
    let server = url.parse().context("the server's address is not a URL")?;
    Ok(ureq::Agent::config_builder()
        .user_agent(concat!("spent/", env!("CARGO_PKG_VERSION")))
        .proxy(proxy(&Matcher::from_env(), &server)?)
        .tls_config(TlsConfig::builder().root_certs(authorities.unwrap_or_else(system_authorities)).build()))
}

/// A minimal container has none, and gets Mozilla's list, which is built in.
fn system_authorities() -> RootCerts {
    let found = rustls_native_certs::load_native_certs().certs;
    if found.is_empty() {
        return RootCerts::WebPki;
    }
    found.iter().map(|der| Certificate::from_der(der).to_owned()).into()
}

fn proxy(rules: &Matcher, server: &Uri) -> Result<Option<Proxy>> {
    let Some(found) = rules.intercept(server) else { return Ok(None) };
    let (protocol, default_port) = match found.uri().scheme_str() {
        Some("http") => (ProxyProtocol::Http, 80),
        Some("https") => (ProxyProtocol::Https, 443),
        _ => bail!("SOCKS proxies are not supported; set an HTTP proxy, or put the server in NO_PROXY"),
    };
    let (host, port) = (found.uri().host().unwrap_or_default(), found.uri().port_u16().unwrap_or(default_port));
    let mut proxy = Proxy::builder(protocol).host(host).port(port);
    if let Some((user, password)) = found.basic_auth().and_then(login) {
        proxy = proxy.username(&user).password(&password);
    }
    Ok(Some(proxy.build()?))
}

/// The matcher gives a proxy's user and password only as a header, and ureq takes them only apart.
fn login(header: &HeaderValue) -> Option<(String, String)> {
    let text = String::from_utf8(BASE64_STANDARD.decode(header.as_bytes().strip_prefix(b"Basic ")?).ok()?).ok()?;
    text.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_chosen_by_the_usual_rules() {
        let rules = Matcher::builder().https("ann:a%40b@proxy.test:3128").no("10.0.0.0/8, inside.test").build_lossy();
        let chosen = |url: &str| proxy(&rules, &url.parse().unwrap()).unwrap();
        for direct in ["http://outside.test", "https://10.1.2.3:4040", "https://inside.test", "https://a.inside.test"] {
            assert!(chosen(direct).is_none(), "{direct}");
        }
        let found = chosen("https://notinside.test").unwrap();
        assert_eq!((found.host(), found.port()), ("proxy.test", 3128));
        assert_eq!((found.username(), found.password()), (Some("ann"), Some("a@b")));
    }

    #[test]
    fn a_socks_proxy_is_refused_and_not_bypassed() {
        let rules = Matcher::builder().all("socks5://proxy.test").build_lossy();
        assert!(proxy(&rules, &Uri::from_static("http://outside.test")).is_err());
    }
}
