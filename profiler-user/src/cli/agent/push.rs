//! The flags that say where the agent pushes.

use std::path::PathBuf;

use anyhow::{Result, bail};
use spent_sys::launch::{BASIC_AUTH_VARIABLE, BEARER_TOKEN_VARIABLE};

use crate::agent::push::pyroscope::{self, Labels, Pyroscope};
use crate::agent::push::{Client, Credentials, Destination, Endpoint, Protocol, Secret, environment, otlp};

#[derive(clap::Args)]
#[command(next_help_heading = "Pushing", group(clap::ArgGroup::new("server")))]
pub struct PushFlags {
    /// Send each window to the Pyroscope server at this address
    #[arg(long, value_name = "URL", group = "server")]
    push: Option<String>,
    /// Send each window to an OpenTelemetry receiver, over HTTP [default: $OTEL_EXPORTER_OTLP_ENDPOINT, or http://localhost:4318]
    #[arg(long, value_name = "URL", group = "server")]
    otlp: Option<Option<String>>,
    /// Add this label to every profile; an empty VALUE removes the agent's own label; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label, requires = "server")]
    labels: Vec<(String, String)>,
    /// The tenant ID, for a multi-tenant server
    #[arg(long, value_name = "ID", value_parser = pyroscope::tenant, requires = "server")]
    tenant: Option<String>,
    /// A file that holds USER:PASSWORD [default: the value of $SPENT_BASIC_AUTH]
    #[arg(long, value_name = "FILE", requires = "server")]
    basic_auth_file: Option<PathBuf>,
    /// A file that holds a bearer token [default: the value of $SPENT_BEARER_TOKEN]
    #[arg(long, value_name = "FILE", requires = "server", conflicts_with = "basic_auth_file")]
    bearer_token_file: Option<PathBuf>,
    /// Trust the certificate authorities in this PEM file, instead of the system's
    #[arg(long, value_name = "FILE", requires = "server")]
    ca_file: Option<PathBuf>,
}

fn label(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or_else(|| "write KEY=VALUE".to_owned())
}

impl PushFlags {
    pub fn destination(self) -> Result<Option<Destination>> {
        let (mut endpoint, protocol): (_, Box<dyn Protocol>) = match (self.push, self.otlp) {
            (Some(url), _) => (pyroscope::endpoint(&url)?, Box::new(Pyroscope(Labels::new(self.labels)?))),
            (_, Some(url)) => {
                let (endpoint, protocol) = otlp::variables::read(url, self.labels)?;
                (endpoint, Box::new(protocol))
            }
            _ => return Ok(None),
        };
        if let Some(tenant) = self.tenant {
            endpoint.headers.insert("x-scope-orgid", tenant.try_into()?);
        }
        let variable = |name| environment(name).map(|value| value.map(Secret::Value));
        let credentials = match (self.basic_auth_file, self.bearer_token_file) {
            (Some(file), _) => Some(Credentials::Basic(Secret::File(file))),
            (_, Some(file)) => Some(Credentials::Bearer(Secret::File(file))),
            _ => match (variable(BASIC_AUTH_VARIABLE)?, variable(BEARER_TOKEN_VARIABLE)?) {
                (Some(_), Some(_)) => {
                    bail!("both {BASIC_AUTH_VARIABLE} and {BEARER_TOKEN_VARIABLE} are set; unset one")
                }
                (basic, bearer) => basic.map(Credentials::Basic).or(bearer.map(Credentials::Bearer)),
            },
        };
        let client = Client::new(Endpoint { credentials, ca: self.ca_file.or(endpoint.ca), ..endpoint })?;
        Ok(Some(Destination { client, protocol }))
    }
}
